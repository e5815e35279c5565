"""Wrote the files here, and the numbers that they gave: python -m tests.released.format2.make

It runs only under a release that writes format 2, and leaves the models that exist as they are.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri
from typer.testing import CliRunner

import lrl
from lrl.cli import app

FOLDER = Path(__file__).parent
STREAM = "--task g --target y --factor item --stream --chunk-rows 120 --checkpoint-every 0"


def uniform(k, stream):
    """Return numbers that look random, by a formula: NumPy's random streams may change."""
    return ((k + 3) ** 3 * (7919 + 104 * stream) % 1_000_003 * (k + 11 + stream) % 9973 + 1) / 9975


def normal(k, stream):
    return ndtri(uniform(k, stream))


def rows(first, groups, size=8):
    """Return the rows' numbers, X, and a score."""
    k = np.arange(size * first, size * (first + groups))
    g, x, item = k // size, normal(k, 1), (12 * uniform(k, 2)).astype(int)
    X = pd.DataFrame({"g": g, "x": x, "age": normal(g, 3), "item": item})
    return k, X, normal(g, 4) + (1 + 0.4 * normal(g, 5)) * x + 0.5 * X["age"] + normal(item, 6)


def factors(first, groups):
    k, X, score = rows(first, groups)
    return X, score + np.where(X["g"] % 4, 0.2, 1.5) * normal(k, 7)


def trees(first, groups):
    k, X, score = rows(first, groups)
    return X, score + 4 * np.sign(np.abs(X["x"]) - 0.7) + 0.3 * normal(k, 7)


def time(first, groups):
    k, X, score = rows(first, groups, 16)
    path = 2.5 * np.sin(k % 16 / 2.5 + 6 * uniform(k // 16, 8))
    return X.assign(week=k % 16), score + path + 0.3 * normal(k, 7)


def timed_labels(first, groups):
    X, y = time(first, groups)
    return X, y + normal(X.index.to_numpy(), 9) > 0


def counts(first, groups):
    k, X, score = rows(first, groups)
    X = X.assign(days=1 + k % 3, x=X["x"].where(k % 11 > 0))
    return X, np.floor(X["days"] * np.exp(1 + score / 2) * -np.log(uniform(k, 7)))


def labels(first, groups):
    k, X, score = rows(first, groups)
    return X, score + 1.7 * normal(k, 7) > 0


def constant_labels(first, groups):
    _, X, _ = rows(first, groups)
    return X.drop(columns="item"), 2 * X["age"] + normal(X["g"].to_numpy(), 7) > 0


def softmax(first, groups):
    k, X, score = rows(first, groups)
    return X, np.array(["low", "mid", "top"])[np.digitize(score + normal(k, 7), [-1, 1])]


def choices(first, groups):
    k, X, score = rows(first, groups, 15)
    felt = (score + normal(k, 7)).to_numpy().reshape(-1, 3)
    return X.drop(columns="age").assign(trip=k // 3), 1 * (felt == felt.max(1)[:, None]).ravel()


# Each file's table and estimator. All are fitted on 30 groups, but for the young stream.
MODELS = {
    "factors": (factors, lambda: lrl.MetaRegressor("g", factors=["item"])),
    "trees": (trees, lambda: lrl.MetaRegressor("g", trees=True)),
    "time": (time, lambda: lrl.MetaRegressor("g", time="week", varying=["x"])),
    "timed-labels": (timed_labels, lambda: lrl.MetaClassifier("g", time="week", varying=[])),
    "counts": (
        counts,
        lambda: lrl.MetaRegressor("g", factors=["item"], loss="poisson", exposure="days"),
    ),
    "labels": (labels, lambda: lrl.MetaClassifier("g", factors=["item"])),
    "constant-labels": (constant_labels, lambda: lrl.MetaClassifier("g")),
    "hinge": (labels, lambda: lrl.MetaClassifier("g", loss="hinge")),
    "softmax": (softmax, lambda: lrl.MetaClassifier("g", factors=["item"])),
    "choices": (choices, lambda: lrl.MetaChoice("g", "trip", factors=["item"])),
    "young": (factors, lambda: lrl.MetaRegressor("g", factors=["item"])),
}


def answers(name, model):
    """Return what a model says of two known groups and an unknown one, with some new levels."""
    X = MODELS[name][0](28, 3)[0]
    if "item" in X:
        X["item"] += 100 * (X.index % 5 == 0)
    if "week" in X:
        X["week"] *= 1.25
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)
    if hasattr(model, "classes_"):
        return model.decision_function(X)
    return np.array(model.predict(X, return_std=True))


def streamed(folder):
    """Run `lrl fit --stream` on 45 groups, with its files in `folder`."""
    X, y = factors(0, 45)
    X.assign(y=y).round(3).to_csv(folder / "stream.csv", index=False, lineterminator="\n")
    files = [str(folder / "stream.csv"), "-o", str(folder / "stream.lrl")]
    result = CliRunner().invoke(app, ["fit", *files, *STREAM.split()])
    (folder / "stream.csv").unlink()
    return result


def _deflate(path):
    with zipfile.ZipFile(path) as file:
        members = {name: file.read(name) for name in file.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)


def main():
    found = {}
    for name, (table, estimator) in MODELS.items():
        if not (path := FOLDER / f"{name}.lrl").exists():
            if name == "young":
                model = estimator().partial_fit(*table(10, 12)).partial_fit(*table(27, 3))
            else:
                model = estimator().fit(*table(0, 30))
            lrl.save(model, path)
            _deflate(path)
        found[name] = answers(name, lrl.load(path))
    lines = (f'"{name}": {json.dumps(a.round(9).tolist())}' for name, a in found.items())
    (FOLDER / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    # Without this method, the stream stops once it has written its first checkpoint.
    del lrl.MetaRegressor.partial_fit
    streamed(FOLDER)


if __name__ == "__main__":
    main()
