"""The prior on a group's coefficients, and the two ways of estimating it.

The paper's objective is in-sample, so its optimum gives weight to noise. A `Reshaping` changes that
optimum's eigenvalues, and works for any loss. A `Covariance` is fitted by marginal likelihood,
which penalises each direction that it uses, but needs a loss that is a likelihood.
"""

import enum
from functools import cached_property

import attrs
import numpy as np

from lrl.core.arrays import DENSE_LIMIT, Array, Matrix
from lrl.core.representation import Representation
from lrl.core.symmetric import Symmetric
from lrl.mixed.design.layout import Layout

# Variances stay within this range, in units of the noise, for features of unit scale.
LEAST, MOST = 1e-7, 1e7


@attrs.frozen(eq=False)
class Prior:
    """The distribution of a task's coefficients: B with its mean, and the κ of λₜ = κ/mₜ.

    For a likelihood with the noise variance φ, it is N(μ, φC) with C = B/κ.
    """

    representation: Representation
    strength: float

    @classmethod
    def plain(cls, mean: Array) -> "Prior":
        """Return the default prior. Half of B's trace is on the intercept, the last feature."""
        d = mean.shape[-1]
        return cls(Representation(0.5 / d, np.sqrt(0.5) * np.eye(d, 1, 1 - d), mean), 1.0)

    @classmethod
    def from_root(cls, L: Array, mean: Array) -> "Prior":
        """Return the prior with C = LLᵀ."""
        return cls(Representation.from_factor(L).with_mean(mean), 1 / float(np.vdot(L, L)))

    @property
    def mean(self) -> Array:
        assert self.representation.mean is not None
        return self.representation.mean

    @cached_property
    def root(self) -> Array:
        """An L with C = LLᵀ."""
        return self.representation.factor() / np.sqrt(self.strength)  # type: ignore[no-any-return]

    @property
    def covariance(self) -> Array:
        return self.representation.matrix() / self.strength

    def features(self, Z: Matrix) -> Matrix:
        """Return a Φ with ΦΦᵀ = ZCZᵀ."""
        return self.representation.features(Z) / np.sqrt(self.strength)

    def with_mean(self, mean: Array) -> "Prior":
        shaped = np.reshape(mean, self.mean.shape)
        return Prior(self.representation.with_mean(shaped), self.strength)

    def encoded(self, layout: Layout, shared: Array) -> "Prior":
        """Return a prior on Z's coefficients as one on those of all the encoded features."""
        B, q = self.representation, len(layout.varying)
        if q == layout.d and layout.basis is None:
            return self
        mean = layout.encoded(shared, np.atleast_2d(self.mean)).reshape(*self.mean.shape[:-1], -1)
        if not B.c or q <= DENSE_LIMIT:
            return Prior.from_root(layout.embedding @ self.root, mean)
        # B's multiple of the identity has no thin factor, so it is extended to all features.
        F = layout.embedding @ B.F
        trace = B.c * layout.d + float(np.vdot(F, F))
        return Prior(type(B)(B.c / trace, F / np.sqrt(trace), mean), self.strength / trace)

    def restricted(self, null_space: Array, rank: int | None) -> "Prior":
        """Return the prior cut to `rank`, with no variance in the orthonormal `null_space`."""
        L = self.root
        L = L - null_space @ (null_space.T @ L)
        B = Symmetric.gram(L).normalize(rank)
        return Prior(B.with_mean(self.mean), 1 / float(np.vdot(L, L)))


@attrs.frozen
class Reshaping:
    """A sharper or a flatter version of the paper's optimum. The default leaves it as it is."""

    power: float = 1.0
    cut: int | None = None
    spread: float = 0.0

    def __str__(self) -> str:
        if self.power != 1:
            return f"eigenvalues to the power {self.power:g}"
        if self.cut:
            return f"cut to rank {self.cut}"
        return f"{self.spread:.0%} spread over all directions" if self.spread else "none"

    def apply(self, B: Representation, rank: int | None) -> Representation:
        if self.power != 1:
            values, vectors = B.spectrum()
            sharp = Representation.from_spectrum(values**self.power, vectors, B.c**self.power)
            return sharp.with_mean(B.mean)
        if self.spread:
            plain = Symmetric.of(Prior.plain(np.zeros(B.d)).representation)
            flat = (1 - self.spread) * Symmetric.of(B) + self.spread * plain
            return flat.normalize(rank).with_mean(B.mean)
        return B.truncate(self.cut) if self.cut and self.cut < B.F.shape[1] else B


AS_CERTIFIED = Reshaping()
# From few tasks the optimum gives no weight to directions that the next task will need.
RESHAPINGS = (
    AS_CERTIFIED,
    *(Reshaping(power=power) for power in (1.5, 2, 3)),
    *(Reshaping(cut=cut) for cut in (1, 2, 3, 4, 6, 8, 12, 16)),
    *(Reshaping(spread=spread) for spread in (0.1, 0.5, 0.9)),
)


class Structure(enum.Enum):
    FIXED = "a default, as there is no task to hold out"
    COMMON = "marginal likelihood, one variance for all slopes"
    DIAGONAL = "marginal likelihood, independent slopes"
    FULL = "marginal likelihood, correlated slopes (shrinkage {:g})"


@attrs.frozen
class Covariance:
    """A structure for C, shrunk towards a target as if by `shrinkage` fully observed tasks."""

    structure: Structure
    shrinkage: float = 0.0

    def __str__(self) -> str:
        return self.structure.value.format(self.shrinkage)

    def step(self, L: Array, P: Array, W: Array, target: Array) -> tuple[Array, float]:
        """Return the next root of C, and the size of the change weighted by degrees of freedom.

        In coordinates where C = I, let W be the sum of the tasks' wwᵀ/φ and P that of ΦᵀSΦ. The
        likelihood is stationary where they are equal. MacKay's update moves C by their ratio, and
        gets there in far fewer steps than EM. Unless the structure is FULL, L is diagonal.
        """
        if self.structure is Structure.FIXED:
            return L, 0.0
        expected, seen = self._shrunk(L, P, W, target)
        if self.structure is not Structure.FULL:
            old = np.diag(L) ** 2
            new = np.clip(old * np.diag(seen) / np.diag(expected), LEAST, MOST)
            return np.diag(np.sqrt(new)), float(np.diag(P) @ (new / old - 1) ** 2)
        # With RRᵀ = P, this is the positive definite G for which GPG = W.
        R = square_root(expected, self.shrinkage, np.inf)
        back = np.linalg.inv(R)
        G = back @ square_root(R @ seen @ R, 0.0, np.inf) @ back
        root = square_root((L @ G) @ (L @ G).T)
        relative = np.linalg.solve(L, root)
        moved = relative @ relative.T - np.eye(len(L))
        return root, float(np.vdot(moved @ P, moved))

    def bounds(self, L: Array, P: Array, W: Array, target: Array) -> tuple[float, float]:
        """Return twice what the shrinkage adds to the paper's objective, and twice the gap.

        The objective is convex in C, and its gradient is −W/2. So no C of this structure with the
        same tr(PC) can lower it by more than that gradient does.
        """
        expected, seen = self._shrunk(L, P, W, target)
        back = np.linalg.inv(square_root(expected, self.shrinkage, np.inf))
        largest = np.linalg.eigvalsh(back @ seen @ back)[-1]
        gap = largest * np.trace(expected) - np.trace(seen)
        return float(np.trace(seen) - np.trace(W)), max(float(gap), 0.0)

    def _shrunk(self, L: Array, P: Array, W: Array, target: Array) -> tuple[Array, Array]:
        """Return P and W with the shrinkage's tasks added, averaged within the structure."""
        if self.structure is Structure.FULL:
            inverse = np.linalg.inv(L)
            seen = W + self.shrinkage * inverse @ target @ inverse.T
            return P + self.shrinkage * np.eye(len(L)), seen
        seen = np.diag(W) + self.shrinkage * np.diag(target) / np.diag(L) ** 2
        expected = np.maximum(np.diag(P), 0.0) + self.shrinkage
        if self.structure is Structure.COMMON and len(L) > 1:
            seen[:-1], expected[:-1] = seen[:-1].mean(), expected[:-1].mean()
        return np.diag(expected), np.diag(seen)


POOLED = Covariance(Structure.FIXED)
COMMON = Covariance(Structure.COMMON, 0.25)
DIAGONAL = Covariance(Structure.DIAGONAL, 2.0)
CORRELATED = tuple(Covariance(Structure.FULL, shrinkage) for shrinkage in (256, 64, 16, 2, 0.25))


def square_root(A: Array, least: float = LEAST, most: float = MOST) -> Array:
    """Return the symmetric root of A, with its eigenvalues first clipped to this range."""
    values, vectors = np.linalg.eigh(A)
    return (vectors * np.sqrt(np.clip(values, least, most))) @ vectors.T  # type: ignore[no-any-return]
