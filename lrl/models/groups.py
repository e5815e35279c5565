"""Encoded rows sorted by group: what an estimator's tasks are cut from."""

import itertools

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix
from lrl.core.batch import Batch, ranges
from lrl.training.shard import Shard, entries, shard_entries


@attrs.frozen(eq=False)
class Groups:
    """Group g has rows starts[g] to starts[g + 1], and is one task for each column of Y.

    Y has one column, or with three classes or more one for each, against the rest.
    """

    X: Matrix
    Y: Array
    weights: Array
    starts: Indices

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def sizes(self) -> Indices:
        return np.diff(self.starts)

    @property
    def owners(self) -> Indices:
        """Each row's group."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def select(self, rows: Indices, starts: Indices) -> "Groups":
        """Return these rows, grouped anew."""
        return Groups(self.X[rows], self.Y[rows], self.weights[rows], starts)

    def take(self, groups: Indices) -> "Groups":
        """Return these groups, whole."""
        return self.select(*ranges(self.starts[groups], self.sizes[groups]))

    def merged(self) -> "Groups":
        """Return all rows as one group."""
        return attrs.evolve(self, starts=self.starts[[0, -1]])

    def split(
        self, groups: Indices, first: Indices, last: Indices, rng: np.random.Generator
    ) -> tuple["Groups", "Groups"]:
        """Shuffle each of `groups`, and return its `first` rows and its `last` rows."""
        sizes = self.sizes[groups]
        rows, starts = ranges(self.starts[groups], sizes)
        rows = rows[np.argsort(np.repeat(np.arange(len(groups)), sizes) + rng.random(len(rows)))]
        head, tail = ranges(starts[:-1], first), ranges(starts[1:] - last, last)
        return self.select(rows[head[0]], head[1]), self.select(rows[tail[0]], tail[1])

    def chunks(self) -> list["Groups"]:
        """Cut the groups, in order, into views of about a shard's size."""
        count = max(entries(self.X) // shard_entries(self.X.shape[1]), 1)
        cuts = np.searchsorted(self.starts, np.linspace(0, len(self.Y), count + 1))
        parts = []
        for lo, hi in itertools.pairwise(np.unique([0, *cuts[1:-1], len(self)])):
            rows = slice(self.starts[lo], self.starts[hi])
            starts = self.starts[lo : hi + 1] - rows.start
            parts.append(Groups(self.X[rows], self.Y[rows], self.weights[rows], starts))
        return parts

    def head(self, k: int) -> Shard:
        """Return the tasks of Y's column k, with λₜ = κ/mₜ and ωₜ = mₜ. X is not copied."""
        m = np.add.reduceat(self.weights, self.starts[:-1])
        shares = self.weights / np.repeat(m, self.sizes)
        batch = Batch(X=self.X, y=self.Y[:, k], starts=self.starts, shares=shares, lam=1 / m)
        return Shard(batch, m, k)

    def heads(self) -> list[Shard]:
        """Return a shard for each column of Y."""
        return [self.head(k) for k in range(self.Y.shape[1])]

    def shards(self) -> list[Shard]:
        """Return all tasks, in shards."""
        return [shard for chunk in self.chunks() for shard in chunk.heads()]
