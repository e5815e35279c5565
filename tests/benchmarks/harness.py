"""What the benchmarks share: their arguments, the clock, the memory, and Markdown tables."""

import argparse
import math
import multiprocessing
import os
import platform
import re
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from threadpoolctl import threadpool_limits


def command_line(description, rows):
    """Return the options, with `.rows` as the chosen functions of the mapping `rows`."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", nargs="?", type=Path, help="the folder of public data sets")
    parser.add_argument("--rows", nargs="+", choices=rows, default=list(rows))
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it runs")
    parser.add_argument("--brief", action="store_true", help="omit the longest fits, as CI does")
    options = parser.parse_args()
    if options.data and not options.data.is_dir():
        parser.error(f"{options.data} is not a folder.")
    options.rows = [rows[name] for name in options.rows]
    threadpool_limits(1)
    print(hardware() + (" Quick sizes: the bounds do not apply." if options.quick else ""))
    return options


def run_checked(description, bounded, others):
    """Run the chosen rows. `--check` offers only the `bounded`, and fails if one returns false."""
    if check := "--check" in sys.argv:
        sys.argv.remove("--check")
    rows = bounded if check else (*bounded, *others)
    options = command_line(description, {row.__name__: row for row in rows})
    kept = [row(options) for row in options.rows]
    require(not check or all(kept), "An accuracy bound was missed.")


def hardware():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "numba"))
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, one BLAS thread; "
        f"Python {platform.python_version()}, {libraries}."
    )


def race(*runners, repeats):
    """Return each runner's best time. They take turns, so that noise falls on all alike."""
    best = [math.inf] * len(runners)
    for _ in range(repeats):
        for place, run in enumerate(runners):
            start = time.perf_counter()
            run()
            best[place] = min(best[place], time.perf_counter() - start)
    return best


@contextmanager
def worker():
    """Yield a function that runs a function in a new process, whose peak of memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def peak_gib():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**30 if sys.platform == "darwin" else 2**20)


def table(header, rows):
    """Print a Markdown table, each row as soon as it is known."""
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def require(holds, message):
    """End the benchmark if its figures would mean nothing."""
    if not holds:
        raise SystemExit(message)
