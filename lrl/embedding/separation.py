"""How well an embedding separates held-out classes, and whether one is clearly the better."""

import math
from collections.abc import Iterator
from typing import Self

import attrs
import numpy as np
from scipy import sparse, stats

from lrl.core.arrays import Array, Indices, Matrix

_MOST_CLASSES, _MOST_ROWS = 200, 40


def class_folds(codes: Indices, rng: np.random.Generator) -> list[Indices]:
    """Return three to five disjoint sets of two classes or more, or none if classes are too few."""
    # A held-out class needs a row to learn from and a row to be scored on.
    scorable = rng.permutation(np.flatnonzero(np.bincount(codes[codes >= 0]) > 1))
    size = max(len(scorable) // 5, 2)
    count = min(len(scorable) // size, 5)
    return np.split(scorable, size * np.arange(1, count)) if count >= 3 else []


@attrs.frozen(eq=False)
class FewShotTrials:
    """Few-shot trials, in which each class is known by the mean of one to five of its rows.

    Attributes:
        rows: The positions of the rows that take part.
        owners: The class of each, counted from 0.
        examples: For each trial, classes × rows, with a 1 where a row is a class's example.
    """

    rows: Indices
    owners: Indices
    examples: list[Matrix]

    @classmethod
    def draw(cls, codes: Indices, classes: Indices, rng: np.random.Generator) -> Self:
        members = [rng.permutation(np.flatnonzero(codes == code)) for code in np.sort(classes)]
        members = [members[k][:_MOST_ROWS] for k in rng.permutation(len(members))[:_MOST_CLASSES]]
        owners = np.repeat(np.arange(len(members)), [len(rows) for rows in members])
        examples = []
        for shots in (1, 1, 2, 5):
            chosen = np.zeros((len(members), len(owners)))
            for k in range(len(members)):
                own = rng.permutation(np.flatnonzero(owners == k))
                chosen[k, own[: min(shots, len(own) - 1)]] = 1.0
            examples.append(sparse.csr_array(chosen))
        return cls(np.concatenate(members), owners, examples)

    def errors(self, embedded: Array) -> Array:
        """Return how often each class's rows are nearer, by angle, to another class than to it.

        `embedded` holds the `rows` in order. A tie counts as half an error, so chance is 0.5.
        """
        return np.mean(list(self._trials(_unit(embedded))), axis=0)  # type: ignore[no-any-return]

    def _trials(self, E: Array) -> Iterator[Array]:
        for chosen in self.examples:
            asked = np.flatnonzero(chosen.sum(axis=0) == 0)
            owners, nearness = self.owners[asked], E[asked] @ _unit(chosen @ E).T
            lead = np.sign(nearness - nearness[np.arange(len(asked)), owners, None])
            errors = (1 + lead.sum(axis=1) / (chosen.shape[0] - 1)) / 2
            yield np.bincount(owners, errors) / np.bincount(owners)


def _unit(rows: Array) -> Array:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)  # type: ignore[no-any-return]


def margin(gains: Array) -> float:
    """Return half the width of Student's 95% interval for the mean of the classes' gains."""
    n = len(gains)
    return float(stats.t.ppf(0.975, n - 1) * gains.std(ddof=1) / math.sqrt(n))
