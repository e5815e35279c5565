"""Wrote the files here, and the numbers that they gave: python -m tests.released.format1.make

It runs only under a release that writes format 1, and leaves the models that exist as they are.
"""

import contextlib
import json
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse
from typer.testing import CliRunner

import lrl
from lrl.cli import app

FOLDER = Path(__file__).parent
LEARNERS = ("mmw", "ofw", "ogd", "mmw-paper", "ofw-paper")
STREAM = "--task region --task store --target y --stream --chunk-rows 60 --checkpoint-every 0"


def table(first, groups):
    """Return X and y for six rows of each group, by a formula: random streams may change."""
    k = np.arange(6 * first, 6 * (first + groups))
    group, price, colour = k // 6, np.sin(k * k), np.array(["red", "grün", "blue"])[k % 3]
    day = np.datetime64("2020-01-01") + k * k % 97
    X = {"region": group % 2, "store": [f"0{g}" for g in group], "price": price}
    y = np.cos(group) * (1 + 2 * price) + (colour == "red") + 0.3 * np.sin(7.0 * k)
    return pl.DataFrame(X | {"colour": colour, "day": day}), y


def classes(first, groups):
    X, y = table(first, groups)
    return X, np.array(["low", "mid", "high"])[np.digitize(y, [0, 1])]


def wide(first, groups):
    X, y = table(first, groups)
    tasks = first + np.arange(len(y)) // 6
    return sparse.csr_array(np.c_[tasks, X["price"], np.eye(len(y), 130)]), y


def pixels(first, groups):
    k = np.arange(6 * first, 6 * (first + groups))
    return np.sin(np.outer(k // 6, [1, 2, 3, 4])) + np.sin(np.outer(k * k, [5, 6, 7, 8])), k // 6


def levels(first, groups):
    X, y = table(first, groups)
    k = 6 * first + np.arange(len(y))
    return X.with_columns(item=pl.Series([f"i{n}" for n in k % 131])), y


TABLES = {"regressor": table, "classifier": classes, "wide": wide, "embedding": pixels}
TABLES |= {"levels": levels}


def tasks(count, then=None):
    for t in range(count):
        X, y = pixels(t, 1)
        yield lrl.Task(X / 4, np.sin(y + X[:, 0]))
    if then:
        raise then


def learned(learner, stream, checkpoint):
    options = {"loss": "squared", "lam": 0.1, "mean": True, "horizon": 60, "checkpoint_every": 25}
    B = lrl.learn(stream, learner=learner, checkpoint=checkpoint, **options).representation
    return np.vstack([B.matrix(), B.mean])


def streamed(folder):
    """Run `lrl fit --stream` on 30 groups, with its files in `folder`."""
    X, y = table(0, 30)
    X.with_columns(y=y).write_csv(folder / "stream.csv")
    files = [str(folder / "stream.csv"), "-o", str(folder / "stream.lrl")]
    result = CliRunner().invoke(app, ["fit", *files, *STREAM.split()])
    (folder / "stream.csv").unlink()
    return result


def answers(name, model):
    """Return what a model says of a known group and an unknown one, and once adapted to both."""
    X, y = TABLES[name](7, 2)
    if name == "embedding":
        embedded = model.transform(X[::3])
        return embedded @ embedded.T
    models = model, model.adapt(X, y, np.ones(len(y)))
    if name == "classifier":
        return np.array([each.predict_proba(X[::3]) for each in models])
    return np.array([each.predict(X[::3], return_std=True) for each in models])


def main():
    task = ["region", "store"]
    models = {
        "regressor": lrl.MetaRegressor(task).fit(*table(0, 6)).partial_fit(*table(6, 2)),
        "classifier": lrl.MetaClassifier(task, learner="ogd").partial_fit(*classes(0, 8)),
        "wide": lrl.MetaRegressor(0, rank=2, strength=1, refine=False).fit(*wide(0, 8)),
        "embedding": lrl.FewShotEmbedding().fit(*pixels(0, 8)),
        "levels": lrl.MetaRegressor(task, rank=2).fit(*levels(-18, 26), np.resize([2, 5], 156)),
    }
    found = {}
    for name, model in models.items():
        if not (path := FOLDER / f"{name}.lrl").exists():
            lrl.save(model, path)
        found[name] = answers(name, lrl.load(path))
    for learner in LEARNERS:
        with contextlib.suppress(KeyboardInterrupt):
            learned(learner, tasks(40, KeyboardInterrupt), FOLDER / f"{learner}.checkpoint")
        found[learner] = learned(learner, tasks(60), None)
    lines = (f'"{name}": {json.dumps(a.round(10).tolist())}' for name, a in found.items())
    (FOLDER / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    # Without this method, the stream stops once it has written its first checkpoint.
    del lrl.MetaRegressor.partial_fit
    streamed(FOLDER)


if __name__ == "__main__":
    main()
