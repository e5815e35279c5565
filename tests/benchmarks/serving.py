"""The time to predict or add one record, and of `lrl predict` as a whole process.

python -m tests.benchmarks.serving [--rows NAME ...] [--quick]
"""

import functools
import itertools
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn.linear_model import SGDRegressor

import lrl
from tests.benchmarks.harness import command_line, race, table
from tests.models.mixed import draw, rmse

# What a user would write in place of `lrl predict`.
SCRIPT = """
import sys, lrl, polars
rows = polars.read_csv(sys.argv[2])
prediction = lrl.load(sys.argv[1]).predict(rows.drop("sales"))
rows.with_columns(prediction=prediction).write_csv(sys.argv[3])
"""


@functools.cache
def _fitted(groups, features, timed=False):
    rng, (g, week) = np.random.default_rng(0), np.divmod(np.arange(5 * groups), 5)
    X = pd.DataFrame(rng.normal(size=(len(g), features))).add_prefix("x")
    X = X.assign(g=g, week=week, kind=rng.choice(["a", "b", "c"], len(g)))
    levels = rng.normal(size=(groups, 5)).cumsum(axis=1).ravel()
    y = levels + X["x0"] * rng.normal(size=groups)[g] + 0.3 * rng.normal(size=len(g))
    more = {"time": "week"} if timed else {}
    return lrl.MetaRegressor("g", strength=1, refine=False, tol=0.1, **more).fit(X, y), X[9:10]


def _milliseconds(call):
    call()
    return min(timeit.repeat(call, number=100, repeat=3)) * 10


def _pooled(columns):
    """The peer is one linear model with no groups, on a row that is already an array."""
    row = np.ones((1, columns))
    model = SGDRegressor().partial_fit(row, [1.0])
    calls = (lambda: model.predict(row)), (lambda: model.partial_fit(row, [1.0]))
    return tuple(map(_milliseconds, calls))


def _ours(groups, features, timed=False, earlier=0):
    """Each update goes on from the last, so that the merging of their results is timed too."""
    model, row = _fitted(groups, features, timed)
    record, weeks = row.to_dict("records")[0], itertools.count(5 + earlier)
    if earlier:
        model = model.update([record | {"week": 5 + k} for k in range(earlier)], np.zeros(earlier))
    ids = itertools.repeat(record["g"]) if earlier else itertools.cycle(range(0, groups, 7))

    def update():
        nonlocal model
        model = model.update(record | {"g": next(ids), "week": next(weeks)}, 1.0)

    ahead = record | {"week": 5 + earlier}
    return _milliseconds(lambda: model.predict(ahead)), _milliseconds(update)


def records(options):
    groups, rows = 200 if options.quick else 100_000, []
    for columns in (4, 20):
        runs = [(_ours(groups, columns - 2), _pooled(columns)) for _ in range(7)]
        for call, (a, b) in zip(("predict", "update"), np.min(runs, axis=0).T, strict=True):
            rows.append((f"`{call}`, {columns} columns", *(f"{t:.2f}" for t in (a, b, a / b))))
    table([f"Milliseconds, among {groups:,} groups", "lrl", "`SGDRegressor`", "Ratio"], rows)


def growth(options):
    many, rows = 200 if options.quick else 100_000, []
    for timed, (groups, earlier) in itertools.product(
        (False, True), ((100, 0), (many, 0), (100, many))
    ):
        times = np.min([_ours(groups, 2, timed, earlier) for _ in range(3)], axis=0)
        rows.append((timed, f"{groups:,}", f"{5 + earlier:,}", *(f"{t:.2f}" for t in times)))
    table(["With `time`", "Groups", "The group's rows", "`predict`, ms", "`update`, ms"], rows)


def _python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def command(options):
    stores, rows = pl.DataFrame(lrl.datasets.stores(200)), []
    with tempfile.TemporaryDirectory() as folder:
        model, given, out = (Path(folder, name) for name in ("m.lrl", "given.csv", "out.csv"))
        lrl.save(lrl.MetaRegressor("store").fit(stores.drop("sales"), stores["sales"]), model)
        for count in (1, 5000 if options.quick else 500_000):
            stores.sample(count, with_replacement=True, seed=0).write_csv(given)
            a, b = race(
                functools.partial(_python, "-m", "lrl", "predict", model, given, "-o", out),
                functools.partial(_python, "-c", SCRIPT, model, given, out),
                repeats=2 if options.quick else 5,
            )
            rows.append((f"{count:,}", *(f"{t:.2f}" for t in (a, b, a / b))))
    table(["Rows", "`lrl predict`, seconds", "A script with Polars", "Ratio"], rows)


def closeness(options):
    """How far row-by-row updates end from `adapt` on the same 20 rows."""
    old, new, asked = draw(150, 12), draw(100, 20, first=500), draw(100, 50, first=500, seed=1)
    rows = []
    for loss in ("squared", "logistic", "hinge"):
        estimator, y = (
            (lrl.MetaRegressor, "y") if loss == "squared" else (lrl.MetaClassifier, "label")
        )
        updated = estimator("group", loss=loss).fit(old.X, getattr(old, y))
        adapted = updated.adapt(new.X, getattr(new, y))
        for record, target in zip(new.X.to_dict("records"), getattr(new, y), strict=True):
            updated = updated.update(record, target)
        models = updated, adapted
        a, b = (getattr(m, "decision_function", m.predict)(asked.X) for m in models)
        scores = (f"{m.score(asked.X, getattr(asked, y)):.3f}" for m in models)
        rows.append((loss, f"{rmse(a, b) / b.std():.1g}", *scores))
    table(["Loss", "Scores' distance, over their deviation", "`update`'s score", "`adapt`'s"], rows)


def main():
    options = command_line(__doc__, {r.__name__: r for r in (records, growth, command, closeness)})
    for row in options.rows:
        row(options)


if __name__ == "__main__":
    main()
