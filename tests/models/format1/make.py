"""Wrote the model files here, and the numbers that they gave: python -m tests.models.format1.make

Running it again defeats the test, which is that files written by an earlier lrl still open.
"""

import json
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

import lrl

FOLDER = Path(__file__).parent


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


TABLES = {"regressor": table, "classifier": classes, "wide": wide, "embedding": pixels}


def answers(name, model):
    """Return what a model says of a known group and an unknown one, and once adapted to both."""
    X, y = TABLES[name](7, 2)
    if name == "embedding":
        embedded = model.transform(X[::3])
        return embedded @ embedded.T
    models = model, model.adapt(X, y)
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
    }
    for name, model in models.items():
        lrl.save(model, FOLDER / f"{name}.lrl")
    lines = (f'"{n}": {json.dumps(answers(n, m).round(8).tolist())}' for n, m in models.items())
    (FOLDER / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
