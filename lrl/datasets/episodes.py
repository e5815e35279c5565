"""Two-class tasks drawn from one labelled data set."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lrl.core.arrays import dense, finite_matrix, whole
from lrl.core.errors import InputError
from lrl.core.task import Task


def pair_tasks(
    X: Any,
    labels: Any,
    count: int,
    shots: int = 10,
    *,
    pairs: Sequence[tuple[Any, Any]] | None = None,
    seed: int = 0,
) -> Iterator[Task]:
    """Yield `count` tasks that each tell two classes apart, from up to `shots` rows of each.

    The classes are one of `pairs`, or any two. The first is labelled +1 and comes first. Each
    task is centred midway between its classes, so it needs no intercept.
    """
    X, labels, shots = finite_matrix(X, "X"), np.asarray(labels), whole(shots, "shots")
    if labels.shape != X.shape[:1]:
        raise InputError(f"X has {X.shape[0]} rows, labels shape {labels.shape}. Give one a row.")
    for row in np.flatnonzero([label is None or label != label for label in labels.tolist()])[:1]:
        raise InputError(f"labels[{row}] is missing. Drop that row, or give it a class.")
    classes, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(classes) < 2:
        raise InputError("The labels hold one class only. Give rows of at least two.")
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(sizes)[:-1])
    allowed = None if pairs is None else _places(pairs, classes.tolist())
    rng = np.random.default_rng(seed)
    for _ in range(whole(count, "count", 0)):
        if allowed:
            chosen = allowed[rng.integers(len(allowed))]
        else:
            chosen = rng.choice(len(classes), 2, replace=False).tolist()
        sides = [
            dense(X[rng.choice(members[k], min(shots, sizes[k]), replace=False)]) for k in chosen
        ]
        middle = (sides[0].mean(axis=0) + sides[1].mean(axis=0)) / 2
        yield Task(np.vstack(sides) - middle, np.repeat([1.0, -1.0], [len(s) for s in sides]))


def _places(pairs: Sequence[tuple[Any, Any]], classes: list[Any]) -> list[list[int]]:
    """Return each pair as two positions in `classes`."""
    if not len(pairs) or any(len(pair) != 2 or pair[0] == pair[1] for pair in pairs):
        raise InputError("pairs must hold pairs of two different classes. Leave it out for any.")
    place = {label: k for k, label in enumerate(classes)}
    if unknown := {label for pair in pairs for label in pair} - place.keys():
        raise InputError(f"No row has the labels {unknown}. Leave their pairs out.")
    return [[place[label] for label in pair] for pair in pairs]
