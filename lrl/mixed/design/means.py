"""A feature's mean in each group, as a description of that group (Mundlak, 1978).

With its mean beside it, a feature's own effect is the one within groups. Few rows give a poor mean,
so it is shrunk towards 0, which is the mean of all groups.
"""

from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix, dense
from lrl.mixed.design.rows import Design


@attrs.frozen(eq=False)
class GroupMeans:
    """Some features, and how their means are shrunk.

    Attributes:
        inertia: For each, the weight of rows at which a mean is shrunk by half.
        doubt: How much more variance a mean has when it rests on one row than in a typical group.
    """

    features: Indices
    inertia: Array
    doubt: Array

    @classmethod
    def fit(cls, design: Design, features: Indices) -> Self:
        """Split each feature's variance into the parts within and between groups, by moments."""
        X, totals = (
            dense(design.X[:, features]),
            np.add.reduceat(design.weights, design.starts[:-1]),
        )
        means = design.summing(design.weights) @ X / totals[:, None]
        freedom = max(design.copies.sum() - len(design), 1)
        within = design.weights @ (X - means[design.owners]) ** 2 / freedom
        between = np.maximum((totals @ means**2 - len(design) * within) / totals.sum(), 1e-12)
        inertia = within / between
        left = inertia / (inertia + totals[:, None])
        doubt = between * np.maximum(inertia / (inertia + 1) - left.mean(axis=0), 0.0)
        return cls(features, inertia, doubt)

    def take(self, places: Indices) -> Self:
        return type(self)(self.features[places], self.inertia[places], self.doubt[places])

    def sums(self, design: Design) -> Array:
        """Return groups × features weighted sums."""
        weighted = design.weights[:, None] * dense(design.X[:, self.features])
        return np.add.reduceat(weighted, design.starts[:-1])

    def shrunk(self, sums: Array, totals: Array) -> Array:
        """Return the means of groups that have these sums and total weights."""
        return sums / np.maximum(totals[:, None] + self.inertia, 1e-300)

    def of(self, design: Design) -> Array:
        return self.shrunk(self.sums(design), np.add.reduceat(design.weights, design.starts[:-1]))

    def of_rows(self, X: Matrix) -> Array:
        """Return the means of groups that are each known by one row's features alone."""
        return dense(X[:, self.features]) / (1 + self.inertia)
