"""Time and peak memory of `lrl fit --stream` and `lrl predict` on a table larger than memory.

python -m tests.benchmarks.stream [--rows 20000000] [--format csv|parquet] [--folder DIR]
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FEATURES, ROWS_A_TASK, RANK, NOISE = 20, 20, 3, 0.5
BLOCK = 500_000


def generate(path, n_rows):
    """Rows in shuffled order, from tasks whose slopes differ along a few shared directions."""
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(0)
    n_tasks = max(n_rows // ROWS_A_TASK, 1)
    tasks = rng.permutation(n_rows) % n_tasks
    mean, basis = rng.normal(size=FEATURES), np.linalg.qr(rng.normal(size=(FEATURES, RANK)))[0]
    positions = rng.normal(size=(n_tasks, RANK))
    blocks = []
    for start in range(0, n_rows, BLOCK):
        task = tasks[start : start + BLOCK]
        X = rng.normal(size=(len(task), FEATURES)).round(4)
        y = X @ mean + (X @ basis * positions[task]).sum(axis=1) + rng.normal(0, NOISE, len(task))
        frame = pl.DataFrame(X, schema=[f"x{j}" for j in range(FEATURES)], orient="row")
        blocks.append(path.with_name(f"block{start}"))
        frame.with_columns(task=task, y=y.round(4)).write_parquet(blocks[-1])
    table = pl.scan_parquet(blocks)
    (table.sink_csv if path.suffix == ".csv" else table.sink_parquet)(path)
    for block in blocks:
        block.unlink()


def run(*arguments):
    """The seconds and the peak resident MiB of one command."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "lrl", *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"lrl {arguments[0]} failed.")
    return time.perf_counter() - start, usage.ru_maxrss / 2 ** (
        20 if sys.platform == "darwin" else 10
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--format", choices=["csv", "parquet"], default="csv")
    parser.add_argument("--folder", help="where to work; it needs about 1 GB a million rows")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        table, model, out = (Path(name, f) for f in (f"t.{options.format}", "m.lrl", "out.csv"))
        # A child's peak starts from its parent's size, so this process stays small until the end.
        writer = multiprocessing.Process(target=generate, args=(table, options.rows))
        writer.start()
        writer.join()
        roles = "--task", "task", "--target", "y"
        results = {
            "fit --stream": run("fit", table, *roles, "--stream", "-o", model, "--scratch", name),
            "predict": run("predict", model, table, "-o", out, "--scratch", name),
        }
        import polars as pl

        error = (pl.col("prediction") - pl.col("y")).pow(2).mean().sqrt()
        n_rows, rmse = pl.scan_csv(out).select(pl.len(), error).collect(engine="streaming").row(0)
        gigabytes = table.stat().st_size / 1e9
    print(f"{n_rows:,} rows × {FEATURES} features, {gigabytes:.2f} GB of {options.format}")
    for command, (seconds, mib) in results.items():
        print(f"{command:14}{seconds:8.1f} s{n_rows / seconds:10,.0f} rows/s{mib:8,.0f} MiB")
    pooled = (NOISE**2 + RANK) ** 0.5
    print(f"RMSE on the same rows {rmse:.3f} (noise {NOISE}, one pooled model {pooled:.3f})")
    if n_rows != options.rows:
        sys.exit("Rows were lost.")


if __name__ == "__main__":
    main()
