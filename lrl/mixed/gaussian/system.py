"""The linear mixed model on weighted Gaussian rows, with the tasks' coefficients integrated out.

    targets = Aβ + Zw + noise,        w ~ N(0, LLᵀ)

The rows are repeated for each response in turn, and each response has a β of its own. An array with
a value for each row is responses × rows, and one of coefficients is responses × columns.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import Array, Indices, Matrix, dense
from lrl.mixed.design.rows import repeated
from lrl.mixed.gaussian import kernels
from lrl.mixed.gaussian.equations import NormalEquations
from lrl.mixed.gaussian.precision import MarginalPrecision
from lrl.mixed.gaussian.whitening import Whitening
from lrl.training.passes import Sums, add


@attrs.frozen(eq=False)
class Marginals:
    """The posterior of each row's score.

    Attributes:
        variances: In units of the noise's.
        pulls: Each row's information times its residual. It is minus its site's slope at the mean.
    """

    means: Array
    variances: Array
    pulls: Array


@attrs.frozen(eq=False)
class Columns:
    """The design matrix of the shared coefficients, A = [features | levels].

    Attributes:
        levels: A sparse matrix.
        exact: The features whose block of the normal equations is formed.
        shrunk: The features that are levels of a large category.
    """

    features: Matrix
    levels: Matrix
    exact: Indices = attrs.Factory(lambda: np.zeros(0, np.int64))
    shrunk: Indices = attrs.Factory(lambda: np.zeros(0, np.int64))

    @property
    def width(self) -> int:
        return int(self.features.shape[1] + self.levels.shape[1])

    @property
    def block(self) -> Array:
        """The exact columns."""
        is_all = len(self.exact) == self.features.shape[1]
        return dense(self.features if is_all else self.features[:, self.exact])

    @cached_property
    def others(self) -> Matrix:
        """A as a sparse matrix, with 0 in its exact columns."""
        others = np.delete(np.arange(self.features.shape[1]), self.exact)
        return self._beside_levels(self.features[:, others], others)

    @cached_property
    def random(self) -> Matrix:
        """A as a sparse matrix, with only each row's own levels."""
        centred = self.features[:, self.shrunk]
        return self._beside_levels((centred > 0) * centred, self.shrunk)

    def _beside_levels(self, some: Matrix, places: Indices) -> Matrix:
        own = sparse.csr_array(some)
        own = sparse.csr_array((own.data, places[own.indices], own.indptr), self.features.shape)
        return sparse.hstack([own, self.levels], format="csr")

    def times(self, V: Array) -> Array:
        """Return AV for each response's V, which has any number of columns, with stacked rows."""
        (count, _, k), d = V.shape, self.features.shape[1]
        flat = V.swapaxes(0, 1).reshape(-1, count * k)
        product = self.features @ flat[:d]
        if len(flat) > d:
            product += self.levels @ flat[d:]
        return product.reshape(-1, count, k).swapaxes(0, 1).reshape(-1, k)  # type: ignore[no-any-return]

    def transposed_times(self, U: Array) -> Array:
        """Return AᵀU for each response's rows of U."""
        n, k = self.features.shape[0], U.shape[1]
        flat = U.reshape(-1, n, k).swapaxes(0, 1).reshape(n, -1)
        product = np.vstack([self.features.T @ flat, self.levels.T @ flat])
        return product.reshape(len(product), len(U) // n, k).swapaxes(0, 1)


@attrs.frozen(eq=False)
class System:
    """The model on the rows of some whole groups.

    Attributes:
        starts: Where each task's rows start.
        scores: Those of a group that has no rows, under the present β.
        ties: None, or the λ for which a row's responses have the precision diag(λ) − λλᵀ/Σλ, as the
            classes of a softmax do. Each task is solved under W alone, and β under that precision.
    """

    A: Columns
    Z: Array
    L: Array
    starts: Indices
    W: Whitening
    targets: Array
    scores: Array
    ties: Array | None = None

    @cached_property
    def S(self) -> MarginalPrecision:
        return MarginalPrecision.of(self._whitened_features(), self.starts)

    @cached_property
    def residuals(self) -> Array:
        """The whitened departures of the targets from `scores`, as one column."""
        return self.W @ (self.targets - self.scores).reshape(-1, 1)  # type: ignore[no-any-return]

    @property
    def log_determinant(self) -> float:
        """That of the rows' covariance over that of their noise."""
        free = 1.0 if self.ties is None else 1 - 1 / len(self.ties)
        return free * (self.S.log_determinant + self.W.log_determinant)

    @property
    def misfit(self) -> float:
        """rᵀSr: the squared residuals of the tasks' solutions, and their penalties."""
        return float(np.vdot(self.residuals, self.S @ self.residuals))

    def moved(self, change: Array) -> "System":
        """Return the system after this change of β. It keeps S, which does not depend on β."""
        shift = self.A.times(change[:, :, None])
        carried = 0.0 if self.ties is None else self._carried(shift).reshape(self.scores.shape)
        scores = self.scores + shift.reshape(self.scores.shape)
        moved = attrs.evolve(self, scores=scores, targets=self.targets - carried)
        object.__setattr__(moved, "S", self.S)
        return moved

    def pulls(self, M: Array) -> Array:
        """Return WᵀSW·M."""
        return self.W.transposed_times(self.S @ (self.W @ M))

    def by_task(self, pulls: Array) -> Array:
        """Return LᵀZᵀ·pulls for each task. For the residuals' pulls it is L⁻¹w."""
        return (
            kernels.weighted_sums(
                np.ascontiguousarray(pulls), np.ascontiguousarray(self.Z), self.starts
            )
            @ self.L
        )

    def freedom(self) -> Array:
        """Return the degrees of freedom that the tasks use, and what they would use if untied."""
        if self.ties is None:
            return np.ones(2)
        diagonal = (self.ties * (1 - self.ties / self.ties.sum(axis=0))).ravel()
        used = 1 - self.S.diagonal()
        return np.array([used @ np.minimum(diagonal / self.W.information, 1.0), used.sum()])

    def terms(self) -> tuple[Array, Array, Array]:
        """Return the exact block of AᵀSA, its diagonal, and the gradient AᵀSr."""
        count, A = len(self.scores), self.A
        block = self.S.grams(self.W @ repeated(A.block, count), count)
        diagonal = np.zeros((count, A.width))
        if len(A.exact) < A.width:
            # Where W ties rows together, these columns are only scaled, which is approximate.
            for own, entries in zip(diagonal, self._entries(A.others), strict=True):
                own += np.bincount(A.others.indices, A.others.data * entries, A.width)
        diagonal[:, A.exact] = np.einsum("hjj->hj", block)
        gradient = A.transposed_times(self.W.transposed_times(self.S @ self.residuals))
        return block, np.maximum(diagonal, 0.0), gradient[:, :, 0]

    def product(self, V: Array, tied: bool) -> tuple[Array]:
        """Return AᵀSA·V, with the terms that tie the responses together or without them."""
        shift = self.A.times(V)
        shift += self._carried(shift) if tied else 0.0
        return (self.A.transposed_times(self.pulls(shift)),)

    def joint(self) -> tuple[Array]:
        """Return the exact block of AᵀSA over all tied responses together."""
        assert self.ties is not None
        (count, n), ties, A = self.ties.shape, self.ties[:, :, None], self.A.block
        pulls = self.pulls(repeated(A, count)).reshape(count, n, -1)
        left = pulls / self.W.information.reshape(count, n, 1)
        across = (ties / np.sqrt(ties.sum(axis=0)) * left).swapaxes(0, 1).reshape(n, -1)
        own = (A - left).mT @ pulls + left.mT @ (ties * left)
        whole = np.einsum("hij,hk->hikj", own, np.eye(count)).reshape(across.shape[1], -1)
        return (whole - across.T @ across,)

    def marginals(self, precision: Array | None = None, penalty: Array | None = None) -> Marginals:
        """Return the scores' posteriors, given the precision of β and its prior's.

        With those, the variance of the levels counts, as if they were independent. That of other
        shared coefficients, which all rows determine, does not.
        """
        W, shape = self.W, self.scores.shape
        pulls, S = W.transposed_times(self.S @ self.residuals)[:, 0], self.S.diagonal()
        # A target's precision, given all other rows.
        apart = own = W.scales**2 * S
        if not W.is_diagonal:
            Phi = np.ascontiguousarray(self._whitened_features())
            asked = np.ascontiguousarray(W.transposed_times(Phi))
            apart = W.diagonal - kernels.posteriors(Phi, pulls, self.starts, asked, self.starts)[1]
        spread = 1 / np.maximum(apart, 1e-12 * W.alone)
        if precision is not None and penalty is not None and (A := self.A.random).nnz:
            rows = np.arange(A.shape[0]).repeat(np.diff(A.indptr))
            entries, own = self._entries(A), np.maximum(own, 1e-300).reshape(shape)[:, rows]
            rest = np.maximum(precision[:, A.indices] - entries**2 / own, penalty[:, A.indices])
            spread += np.ravel(
                [np.bincount(rows, v, shape[1]) for v in (entries / own) ** 2 / rest]
            )
        variances = np.maximum(1 - 1 / (spread * W.alone), 0.0) / W.information
        means = self.targets - (pulls / W.information).reshape(shape)
        # Moving all tied responses alike changes nothing, and the prior is least without it.
        means -= 0.0 if self.ties is None else (means - self.scores).mean(axis=0)
        return Marginals(means, variances.reshape(shape), pulls.reshape(shape))

    def _whitened_features(self) -> Array:
        return self.W @ repeated(self.Z @ self.L, len(self.scores))  # type: ignore[no-any-return]

    def _entries(self, A: Matrix) -> Array:
        """Return each response's entries of WᵀSW·A, at the places where the sparse A has one."""
        scales = self.W.scales.reshape(self.scores.shape).repeat(np.diff(A.indptr), axis=1)
        return scales * self.S.sampled(A, self.W.scales)

    def _carried(self, shift: Array) -> Array:
        """Return what the ties add to a shift of the scores, as each task alone feels it.

        Each task absorbs what it can of its own shift, and the tied precision is applied to the
        rest. That bounds the true S from above, and is exact if tasks absorb nothing or everything.
        """
        assert self.ties is not None
        ties, information = self.ties[:, :, None], self.W.information.reshape(*self.ties.shape, 1)
        left = self.pulls(shift).reshape(*self.ties.shape, -1) / information
        centred = left - (ties * left).sum(axis=0) / ties.sum(axis=0)
        return (ties * centred / information - left).reshape(shift.shape)  # type: ignore[no-any-return]


# Given a method of `System` and its arguments, it returns the sum of the results over all rows.
Systems = Callable[..., Any]


def over(systems: Sequence[System]) -> Systems:
    """Return the `Systems` of the rows that are in these."""

    def total(method: Callable[..., Sums], *arguments: Any) -> Sums:
        return add(method(system, *arguments) for system in systems)

    return total


def normal_equations(
    total: Systems, exact: Indices, penalty: Array, is_tied: bool
) -> tuple[NormalEquations, Array]:
    """Return the equations for a change of β under the prior precision `penalty`, and AᵀSr."""

    def product(tied: bool, V: Array) -> Any:
        return total(System.product, V, tied)[0]

    block, diagonal, gradient = total(System.terms)
    ties = (partial(product, True), lambda: total(System.joint)[0]) if is_tied else (None, None)
    equations = NormalEquations(exact, block, diagonal, penalty, partial(product, False), *ties)
    return equations, gradient


def deviance(misfit: float, log_determinant: float, observations: int, noise: float) -> float:
    """Return −2 log likelihood, up to a constant, of rows with this noise variance."""
    return log_determinant + observations * float(np.log(noise)) + misfit / noise
