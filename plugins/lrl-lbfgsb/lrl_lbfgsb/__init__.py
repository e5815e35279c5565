"""L-BFGS-B on each task's dual, whose only constraints are the bounds of the conjugate's domain."""

from typing import Any, ClassVar, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, minimize

import lrl

Array: TypeAlias = NDArray[np.float64]
# The steps between two looks at the duality gap.
_ROUND = 100


@attrs.frozen
class LBFGSB:
    """Moves all of a task's duals at once, by products with its rows. It takes any loss.

    Attributes:
        max_steps: The most steps spent on a task.
    """

    max_steps: int = attrs.field(default=20_000, validator=attrs.validators.ge(1))
    needs: ClassVar = ()

    def solve(
        self, batch: lrl.Batch, representation: lrl.Representation, loss: lrl.Loss, tol: float
    ) -> lrl.Duals:
        alphas = [self._alpha(task, representation, loss, tol) for task in batch]
        return batch.duals(np.concatenate(alphas), representation, loss, tol)

    def _alpha(self, task: lrl.Batch, B: lrl.Representation, loss: lrl.Loss, tol: float) -> Array:
        low, high = np.transpose([loss.domain(y) for y in task.y])
        dual = _Dual(task, task.features(B), loss, low, high)
        b = task.slopes(task.warm, loss)
        for spent in range(0, self.max_steps, _ROUND):
            if task.duals(task.alpha(b), B, loss, tol).converged.all():
                break
            b, before = dual.improve(b, min(_ROUND, self.max_steps - spent)), b
            if np.array_equal(b, before):
                break
        return task.alpha(b)


@attrs.frozen(eq=False)
class _Dual:
    """One task's dual objective, negated, as a function of the slopes b in [low, high]."""

    task: lrl.Batch
    Z: Any
    loss: lrl.Loss
    low: Array
    high: Array

    def improve(self, start: Array, steps: int) -> Array:
        """Return the slopes after at most `steps` steps from `start`."""
        p = self.task.shares
        predictions = self.task.offsets + self._fit(start)
        conjugates = self._conjugate(start)

        # Measured from `start`, the last small gains are not lost in the rounding of the total.
        def change(move: Array) -> tuple[float, Array]:
            b, fit = np.clip(start + move, self.low, self.high), self._fit(move)
            value = p @ (self._conjugate(b) - conjugates - (b - start) * (predictions + fit / 2))
            return float(value), p * (self._conjugate_slope(b) - predictions - fit)

        result = minimize(
            change,
            np.zeros_like(start),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(self.low - start, self.high - start),
            options={"maxiter": steps, "ftol": 0.0, "gtol": 0.0, "maxls": 50},
        )
        return np.clip(start + result.x, self.low, self.high)

    def _fit(self, b: Array) -> Array:
        fit: Array = self.Z @ (self.Z.T @ self.task.alpha(b)) - self.task.smoothing * b
        return fit

    def _conjugate(self, b: Array) -> Array:
        return lrl.vectorized(self.loss, "conjugate", b, self.task.y)

    def _conjugate_slope(self, b: Array) -> Array:
        # A loss does not give this derivative. The difference narrows near a bound, where the
        # logistic conjugate becomes infinitely steep.
        room = np.minimum(b - self.low, self.high - b)
        h = np.clip(room / 1e3, 1e-10, 1e-3) * (1 + np.abs(b))
        left, right = np.maximum(b - h, self.low), np.minimum(b + h, self.high)
        slope: Array = (self._conjugate(right) - self._conjugate(left)) / (right - left)
        return slope


@lrl.hookimpl
def lrl_solvers() -> dict[str, type[lrl.DualSolver]]:
    return {"lbfgsb": LBFGSB}
