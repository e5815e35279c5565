"""The normal equations of the shared coefficients, with each group's own integrated out.

They are (AᵀSA + Λ)δ = g. Only a small block of AᵀSA is ever formed, so nothing is levels × levels.
"""

from collections.abc import Callable
from functools import partial

import attrs
import numpy as np

from lrl.core.arrays import DENSE_LIMIT, Array, Indices
from lrl.mixed.gaussian.shared import ExactBlock

_MOST_STEPS, _MOST_MARGINAL = 200, 256


@attrs.frozen(eq=False)
class NormalEquations:
    """One system for each response. Vectors are responses × columns × right-hand sides.

    Attributes:
        exact: The columns whose block of AᵀSA is known.
        block: That block, responses × exact × exact.
        diagonal: The diagonal of AᵀSA.
        penalty: The diagonal Λ.
        product: Multiplies by AᵀSA, in one pass over the rows.
        coupled: Likewise, with the terms that tie a softmax's responses together, if there are any.
        joint: Returns the exact columns' block with those terms, over all responses.
    """

    exact: Indices
    block: Array
    diagonal: Array
    penalty: Array
    product: Callable[[Array], Array]
    coupled: Callable[[Array], Array] | None = None
    joint: Callable[[], Array] | None = None
    inverse: Array = attrs.field(init=False)

    @property
    def precision(self) -> Array:
        """The diagonal of AᵀSA + Λ."""
        return self.diagonal + self.penalty

    @property
    def free_share(self) -> float:
        """The share of the responses that is identifiable. Moving K tied ones alike is no move."""
        return 1 - 1 / len(self.diagonal) if self.coupled else 1.0

    @inverse.default
    def _invert(self) -> Array:
        H = self.block + self.penalty[:, self.exact, None] * np.eye(len(self.exact))
        scale = 1 / np.sqrt(self.precision)[:, self.exact, None]
        # The small ridge stands above the rounding error of dependent columns.
        unit = scale * H * scale.mT + 1e-13 * np.eye(len(self.exact))
        return scale * np.linalg.inv(unit) * scale.mT

    def correlated(self, across: Array) -> "NormalEquations":
        """Return the equations whose Λ also has these entries off the exact block's diagonal."""

        def with_them(product: Callable[[Array], Array], V: Array) -> Array:
            image = product(V)
            image[:, self.exact] += across @ V[:, self.exact]
            return image

        product, coupled = partial(with_them, self.product), self.coupled
        coupled = partial(with_them, coupled) if coupled else None
        return attrs.evolve(self, block=self.block + across, product=product, coupled=coupled)

    def solve(self, rhs: Array, tol: float, *, by_response: bool = False) -> Array:
        """Solve by conjugate gradients, preconditioned by the exact block and the diagonal.

        It stops once every residual has fallen by the factor `tol`. `by_response` ignores the terms
        that couple a softmax's classes.
        """
        coupled = None if by_response else self.coupled
        if len(self.exact) == rhs.shape[1] and not coupled:
            return self._preconditioned(rhs)

        def preconditioned(V: Array) -> Array:
            if not coupled:
                return self._preconditioned(V)
            # Moving all classes together changes no probability, so the search leaves that out.
            V = self._preconditioned(V - V.mean(axis=0))
            return V - V.mean(axis=0)  # type: ignore[no-any-return]

        def times(V: Array) -> Array:
            return (coupled or self.product)(V) + self.penalty[:, :, None] * V

        def dots(U: Array, V: Array) -> Array:
            each = np.einsum("hjk,hjk->hk", U, V)[:, None]
            return each.sum(axis=0, keepdims=True) if coupled else each  # type: ignore[no-any-return]

        x = preconditioned(rhs)
        residual = rhs - times(x)
        direction = preconditioned(residual)
        size = dots(residual, direction)
        goal = np.maximum(tol**2 * np.minimum(size, dots(rhs, x)), 1e-20)
        for _ in range(_MOST_STEPS):
            if not (active := size > goal).any():
                break
            image = times(direction)
            length = active * size / np.maximum(dots(direction, image), 1e-300)
            x, residual = x + length * direction, residual - length * image
            scaled = preconditioned(residual)
            before, size = size, dots(residual, scaled)
            direction = scaled + active * size / np.maximum(before, 1e-300) * direction
        return x

    def covariance(self) -> ExactBlock | None:
        """Return the posterior covariance of the exact columns.

        If they are too many to marginalise over the others, it is conditional on those.
        """
        if self.joint:
            return self._joint_covariance(self.joint)
        if (count := len(self.exact)) > _MOST_MARGINAL or count == self.diagonal.shape[1]:
            return ExactBlock(self.exact, self.inverse)
        parts = []
        for columns in np.array_split(self.exact, -(-count // 8)):
            units = np.zeros((*self.diagonal.shape, len(columns)))
            units[:, columns, np.arange(len(columns))] = 1.0
            parts.append(self.solve(units, 0.02)[:, self.exact])
        found = np.concatenate(parts, axis=2)
        return ExactBlock(self.exact, self.inverse, (found + found.mT) / 2)

    def _joint_covariance(self, joint: Callable[[], Array]) -> ExactBlock | None:
        """Return that of the coefficients centred over the classes, or None if it is too large."""
        n_responses, count = len(self.diagonal), len(self.exact)
        if n_responses * count > DENSE_LIMIT:
            return None
        H = joint() + np.diag(self.penalty[:, self.exact].ravel())
        centring = np.kron(np.eye(n_responses) - 1 / n_responses, np.eye(count))
        whole = (centring @ np.linalg.solve(H, centring)).reshape(
            n_responses, count, n_responses, count
        )
        return ExactBlock(self.exact, self.inverse, np.einsum("hihj->hij", whole))

    def _preconditioned(self, V: Array) -> Array:
        out = V / self.precision[:, :, None]
        out[:, self.exact] = self.inverse @ V[:, self.exact]
        return out
