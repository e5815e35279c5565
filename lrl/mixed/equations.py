"""The normal equations of the shared coefficients, with each group's own integrated out.

They are (AᵀSA + Λ)δ = g. Only a small block of AᵀSA is ever formed, so nothing is levels × levels.
"""

from collections.abc import Callable

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices

_MOST_STEPS, _MOST_MARGINAL = 200, 256


@attrs.frozen(eq=False)
class NormalEquations:
    """One system for each head. Vectors are heads × columns × any number of right-hand sides.

    Attributes:
        exact: The columns whose block of AᵀSA is known.
        block: That block, heads × exact × exact.
        diagonal: The diagonal of AᵀSA.
        penalty: The diagonal Λ.
        product: Multiplies by AᵀSA, in one pass over the rows.
    """

    exact: Indices
    block: Array
    diagonal: Array
    penalty: Array
    product: Callable[[Array], Array]
    inverse: Array = attrs.field(init=False)

    @property
    def precision(self) -> Array:
        """The diagonal of AᵀSA + Λ."""
        return self.diagonal + self.penalty

    @inverse.default
    def _invert(self) -> Array:
        H = self.block + self.penalty[:, self.exact, None] * np.eye(len(self.exact))
        scale = 1 / np.sqrt(self.precision)[:, self.exact, None]
        # The small ridge stands above the rounding error of dependent columns.
        unit = scale * H * scale.mT + 1e-13 * np.eye(len(self.exact))
        return scale * np.linalg.inv(unit) * scale.mT

    def solve(self, rhs: Array, tol: float) -> Array:
        """Solve by conjugate gradients, preconditioned by the exact block and the diagonal.

        It stops once every residual has fallen by the factor `tol`.
        """
        x = self._preconditioned(rhs)
        if len(self.exact) == rhs.shape[1]:
            return x
        residual = rhs - self._times(x)
        direction = self._preconditioned(residual)
        size = _dots(residual, direction)
        goal = np.maximum(tol**2 * np.minimum(size, _dots(rhs, x)), 1e-20)
        for _ in range(_MOST_STEPS):
            if not (active := size > goal).any():
                break
            image = self._times(direction)
            length = active * size / np.maximum(_dots(direction, image), 1e-300)
            x, residual = x + length * direction, residual - length * image
            scaled = self._preconditioned(residual)
            before, size = size, _dots(residual, scaled)
            direction = scaled + active * size / np.maximum(before, 1e-300) * direction
        return x

    def marginal_inverse(self) -> Array:
        """Return the exact columns' block of the whole inverse, or if they are many, `inverse`."""
        if (count := len(self.exact)) > _MOST_MARGINAL:
            return self.inverse
        parts = []
        for columns in np.array_split(self.exact, -(-count // 8)):
            units = np.zeros((*self.diagonal.shape, len(columns)))
            units[:, columns, np.arange(len(columns))] = 1.0
            parts.append(self.solve(units, 0.02)[:, self.exact])
        found = np.concatenate(parts, axis=2)
        return (found + found.mT) / 2

    def _times(self, V: Array) -> Array:
        return self.product(V) + self.penalty[:, :, None] * V

    def _preconditioned(self, V: Array) -> Array:
        out = V / self.precision[:, :, None]
        out[:, self.exact] = self.inverse @ V[:, self.exact]
        return out


def _dots(U: Array, V: Array) -> Array:
    return np.einsum("hjk,hjk->hk", U, V)[:, None]  # type: ignore[no-any-return]
