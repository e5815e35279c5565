"""The effects that all groups share: fixed effects, and the random intercepts of factors.

Both are coefficients of one design matrix A = [X | groups' means | levels], and differ only in
which block's prior variance they have. Nested factors need no special code, since nesting is a
pattern in A.
"""

from typing import Any, Self

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import Array, Indices, Matrix
from lrl.mixed.design.layout import CONSTANT, LEVELS, Layout
from lrl.mixed.design.rows import Design, indicators


@attrs.frozen(eq=False)
class ExactBlock:
    """The posterior covariance of some features' shared effects.

    For a feature in Z, the shared effect is the prior's mean.

    Attributes:
        columns: Those features.
        conditional: responses × columns × columns, given all other coefficients, such as the
            levels'.
        marginal: The same, with the other coefficients integrated out.
    """

    columns: Indices
    conditional: Array
    marginal: Array = attrs.Factory(lambda self: self.conditional, takes_self=True)

    def scaled(self, factor: Array | float) -> "ExactBlock":
        return ExactBlock(self.columns, factor * self.conditional, factor * self.marginal)


@attrs.frozen(eq=False)
class Shared:
    """The posterior of A's coefficients, in units of the noise variance.

    Attributes:
        coef: responses × columns. It is 0 for the features in Z, whose mean is the prior's.
        precision: The diagonal of the posterior's precision, likewise.
        blocks: Each column's block.
        width: The number of columns before the levels'.
        variances: Each block's prior variance.
        noise: The variance φ of a target about its score, as the likelihood estimates it.
        smoothing: The smoothing of a kinked loss, which sets the unit of the precision.
        covariance: The part of the posterior's covariance that is known, if any is.
        freedom: The degrees of freedom with which the variances between groups are known.
        settled: The columns that `fit` saw. Those after them are levels that are still learned.
    """

    coef: Array
    precision: Array
    blocks: Indices
    width: int
    variances: Array
    noise: float = 1.0
    smoothing: float = 1.0
    covariance: ExactBlock | None = None
    freedom: float = np.inf
    settled: int = 0

    @classmethod
    def blank(cls, layout: Layout, design: Design) -> Self:
        """Return the prior, before any row is seen."""
        variances = np.ones(max(layout.blocks.max() + 1, LEVELS) + design.codes.shape[1])
        blocks = np.append(layout.blocks, np.full(layout.width - layout.d, CONSTANT))
        zeros = np.zeros((design.n_responses, layout.width))
        return cls(zeros, zeros + 1, blocks, layout.width, variances).extended(
            design.factors, design.codes.shape[1]
        )

    @property
    def penalty(self) -> Array:
        """The prior's precision for each coefficient."""
        return np.broadcast_to(1 / self.variances[self.blocks], self.coef.shape)

    @property
    def has_levels(self) -> bool:
        """Whether there is a factor or a large category."""
        return len(self.variances) > LEVELS

    @property
    def t_inflation(self) -> float:
        """The factor on a variance that turns a normal 90% interval into Student's."""
        x = 1 / self.freedom
        # The squared ratio of the two 95th percentiles, times 1 + 1/freedom for the estimated mean.
        return (1 + 0.926 * x + 0.863 * x**2 + 1.05 * x**3) ** 2 * (1 + x)

    def extended(self, factors: Indices, count: int) -> Self:
        """Return the posterior with any new levels, of `count` factors, each at its prior."""
        factors = factors[len(self.blocks) - self.width :]
        if not len(factors):
            return self
        blocks = len(self.variances) - count + factors
        precision = np.tile(1 / self.variances[blocks], (len(self.coef), 1))
        return attrs.evolve(
            self,
            coef=np.hstack([self.coef, 0 * precision]),
            precision=np.hstack([self.precision, precision]),
            blocks=np.append(self.blocks, blocks),
        )

    def scores(self, X: Matrix, codes: Indices) -> Array:
        """Return rows × responses scores. A new or missing level adds nothing.

        The groups' means count only if X has their columns.
        """
        d = X.shape[1]
        scores = np.zeros((len(codes), len(self.coef)))
        if self.coef[:, :d].any():
            scores += X @ self.coef[:, :d].T
        for column in codes.T:
            scores += np.where(column >= 0, self.coef[:, self.width + column], 0.0).T
        return scores

    def of_means(self, means: Array) -> Array:
        """Return what groups with these `GroupMeans` add to their responses' scores."""
        return means @ self.coef[:, self.width - means.shape[1] : self.width].T

    def offsets(self, layout: Layout, design: Design, seen: Design | None = None) -> Array:
        """Like `scores`, with the effect of the groups' means over these rows, or over `seen`."""
        scores = self.scores(design.X, design.codes)
        if layout.means:
            scores += self.of_means(layout.means.of(seen or design))[design.owners]
        return scores

    def columns(self, X: Matrix, codes: Indices) -> Matrix:
        """Return A as a sparse matrix, with 0 for the groups' means."""
        features: Any = sparse.csr_array(X, copy=True)
        features.resize((X.shape[0], self.width))
        levels = indicators(codes, len(self.blocks) - self.width)
        return sparse.hstack([features, levels], format="csr")

    def level_variances(
        self,
        layout: Layout,
        X: Matrix,
        codes: Indices,
        starts: Indices,
        absorbed: Matrix | None = None,
    ) -> Array:
        """Return the variance of the levels' part of `scores`. An unknown level has the prior's.

        Group g has rows starts[g] to starts[g + 1], and its intercept has `absorbed` some levels.
        """
        total = np.zeros((len(codes), len(self.coef)))
        if not self.has_levels:
            return total
        total += 0.0 if absorbed is None else self._variance_absorbed(absorbed, X, codes, starts)
        for factor, column in enumerate(codes.T, -codes.shape[1]):
            known = 1 / self.precision[:, self.width + column]
            total += np.where(column >= 0, known, self.variances[factor]).T
        for block in np.unique(layout.blocks[layout.levels]):
            columns = np.flatnonzero(layout.blocks == block)
            known = X[:, columns] ** 2 @ (1 / self.precision[:, columns].T)
            total += np.where(known > 0, known, self.variances[block])
        return total

    def unknown_levels(self, layout: Layout, X: Matrix, codes: Indices) -> Array:
        """Return, for each row, the sum of the prior variances of its new or missing levels."""
        total: Array = (codes < 0) @ self.variances[len(self.variances) - codes.shape[1] :]
        for block in np.unique(layout.blocks[layout.levels]):
            own = X[:, np.flatnonzero(layout.blocks == block)]
            total += (abs(own).sum(axis=1) == 0) * self.variances[block]
        return total

    def _variance_absorbed(
        self, absorbed: Matrix, X: Matrix, codes: Indices, starts: Indices
    ) -> Array:
        """Return the correction to `level_variances` for what the groups' intercepts absorb.

        An error in level j moves a row's score by Aᵢⱼ, less what its group's intercept has
        absorbed. So uncertainty about a school's effect does not widen the interval of a
        well-observed class in it.
        """

        def variances(columns: Indices) -> Array:
            return ((self.blocks[columns] >= LEVELS) / self.precision[:, columns]).T

        owners = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        A: Any = self.columns(X, codes)
        A, own = A[:, : absorbed.shape[1]].tocoo(), absorbed.tocoo()
        by_group, by_row = (np.zeros((n, len(self.coef))) for n in (len(starts) - 1, len(codes)))
        np.add.at(by_group, own.row, own.data[:, None] ** 2 * variances(own.col))
        if A.nnz:
            products = A.data * absorbed[owners[A.row], A.col]
            np.add.at(by_row, A.row, products[:, None] * variances(A.col))
        return by_group[owners] - 2 * by_row
