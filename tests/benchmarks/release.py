"""The estimators' time and memory, beside those of the first release in the same run.

python -m tests.benchmarks.release [DATA_FOLDER] [--rows NAME ...] [--quick]

It takes that release from the checkout's git history. Only `tables` needs the data.
"""

import multiprocessing
import resource
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from tests.benchmarks.harness import command_line, require, table

RELEASE = "3412a3a"


@contextmanager
def worker(commit=None):
    """Yield a function that runs a function in a process of its own, with that commit's lrl."""
    with tempfile.TemporaryDirectory() as folder:
        if commit:
            packed = Path(folder, "source.zip")
            archive = subprocess.run(["git", "archive", "-o", packed, commit, "lrl"])
            require(not archive.returncode, f"Run this in a checkout that has commit {commit}.")
            shutil.unpack_archive(packed, folder)
        source = Path(folder) if commit else Path(__file__).parents[2]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(_import_from, source).result()
            yield lambda function, *arguments: pool.submit(function, *arguments).result()


def _import_from(source):
    sys.path.insert(0, str(source))
    import lrl

    require(Path(lrl.__file__).is_relative_to(source), "Another lrl was already imported.")


def peak_gib():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**30 if sys.platform == "darwin" else 2**20)


def _cell(data, name):
    from tests.benchmarks.accuracy import cell

    return cell(data, name, "new groups")[1]


def tables(options):
    from tests.benchmarks.accuracy import SUITE

    require(options.data, "Give the folder of public data sets.")
    names = list(SUITE)[: 2 if options.quick else None]
    with worker() as ours, worker(RELEASE) as theirs:
        # The sides take turns. The first round holds the compilation, so it is seldom the best.
        rounds = [
            [[run(_cell, options.data, name) for run in (ours, theirs)] for name in names]
            for _ in range(3)
        ]
    best = np.min(rounds, axis=0)
    rows = zip([*names, "all"], [*best, best.sum(axis=0)], strict=True)
    cells = [(name, f"{a:.2f}", f"{b:.2f}", f"{b / a:.1f}×") for name, (a, b) in rows]
    table(["Seconds to fit, new groups", "lrl", RELEASE, "Ratio"], cells)


def _planted(T, m=20, d=20):
    import lrl
    from tests.benchmarks.accuracy import timed

    rng, task = np.random.default_rng(0), np.repeat(np.arange(T), m)
    X = pd.DataFrame(rng.standard_normal((T * m, d)), columns=[f"x{j}" for j in range(d)])
    W = rng.standard_normal(d) + rng.standard_normal((T, 3)) @ rng.standard_normal((3, d))
    y = np.einsum("ij,ij->i", X, W[task]) + rng.standard_normal(T * m)
    X["task"] = task
    model, fitting = timed(lrl.MetaRegressor(task="task").fit, X, y)
    peak, new = peak_gib(), X[: 2 * T : 2].assign(task=lambda rows: -1 - rows["task"])
    _, adapting = timed(model.adapt, new, y[: 2 * T : 2])
    error = np.sqrt(np.mean((model.coefficients().to_numpy()[:, 2:] - W) ** 2))
    return fitting, adapting, peak, error


def large(options):
    T = 1000 if options.quick else 100_000
    with worker() as ours, worker(RELEASE) as theirs:
        for run in (ours, theirs):
            run(_planted, 20)
        best = np.min([[run(_planted, T) for run in (ours, theirs)] for _ in range(2)], axis=0)
    names = ("Seconds to fit", f"Seconds to adapt to {T // 10:,} tasks", "Peak GiB")
    rows = zip((*names, "RMSE of the coefficients"), *best, strict=True)
    cells = [(name, f"{a:#.3g}", f"{b:#.3g}", f"{b / a:.2f}×") for name, a, b in rows]
    table([f"{T:,} tasks × 20 rows × 20 features", "lrl", RELEASE, "Ratio"], cells)


def _rated(users, rows, items, factors):
    import lrl
    from tests.benchmarks.accuracy import timed

    rng, user = np.random.default_rng(0), np.repeat(np.arange(users), rows)
    item = rng.permutation(len(user)) % items
    y = rng.normal(size=users)[user] + rng.normal(size=items)[item] + rng.normal(size=len(user))
    X = pd.DataFrame({"user": user, "item": np.char.add("i", np.arange(items).astype(str))[item]})
    model, seconds = timed(lrl.MetaRegressor("user", factors=factors).fit, X, y)
    with tempfile.TemporaryDirectory() as folder:
        lrl.save(model, path := Path(folder, "model"))
        return f"{seconds:.1f}", f"{peak_gib():.2f}", f"{path.stat().st_size / 1e6:.1f}"


def levels(options):
    """The release has no factors, and runs out of memory on the category, so it does not run."""
    shrink, rows = 100 if options.quick else 1, []
    for users, each, items, factors in ((50_000, 2, 9000, None), (300_000, 10, 10**6, ["item"])):
        users, items, role = users // shrink, items // shrink, "factor" if factors else "category"
        with worker() as run:
            run(_rated, 200, each, 150, factors)
            found = run(_rated, users, each, items, factors)
        rows.append((f"{users:,} users × {each} rows, a {role} of {items:,} items", *found))
    table(["Table", "Seconds to fit", "Peak GiB", "File, MB"], rows)


def main():
    options = command_line(__doc__, {row.__name__: row for row in (tables, large, levels)})
    for row in options.rows:
        row(options)


if __name__ == "__main__":
    main()
