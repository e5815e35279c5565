"""Run a Markdown page's examples in the current folder: `examples.py PAGE [LANGUAGE ...]`.

The `python` blocks share one namespace. Each `sh` block is a shell of its own, which stops at the
first command that fails.
"""

import subprocess
import sys
from pathlib import Path

from markdown_it import MarkdownIt


def run(page, languages):
    namespace = {"__name__": "__main__"}
    for block in MarkdownIt().parse(page.read_text(encoding="utf-8")):
        language = block.info.partition(" ")[0]
        if block.type != "fence" or language not in languages:
            continue
        # Leading newlines make a failure's line number that of the page.
        code = "\n" * (block.map[0] + 1) + block.content
        print(f"{page.name}:{block.map[0] + 1}: {language}", flush=True)
        if language == "python":
            exec(compile(code, page, "exec"), namespace)
        else:
            subprocess.run(["bash", "-eu", "-o", "pipefail", "-c", code, page], check=True)


if __name__ == "__main__":
    run(Path(sys.argv[1]), sys.argv[2:] or ["python", "sh"])
