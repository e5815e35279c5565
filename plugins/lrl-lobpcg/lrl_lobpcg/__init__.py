"""SciPy's locally optimal block conjugate gradient method as an eigen-oracle."""

import warnings
from typing import Any

import attrs
import numpy as np
from scipy.sparse.linalg import LinearOperator, lobpcg

import lrl


@attrs.frozen
class LOBPCG:
    """Keeps three blocks of k vectors, however many steps it takes.

    Attributes:
        tol: The paper's ε: the residual ‖Av − θv‖ to reach, relative to the norm of A.
        max_steps: After this many steps, the `dense` oracle answers instead.
    """

    tol: float = attrs.field(default=1e-7, validator=attrs.validators.gt(0))
    max_steps: int = attrs.field(default=500, validator=attrs.validators.ge(1))

    def top(self, operator: "LinearOperator[Any]", k: int, seed: int) -> lrl.Eigenpairs:
        # SciPy's method needs n ≥ 5k, and breaks down where the operator has too few directions.
        found = self._iterate(operator, k, seed) if operator.shape[0] >= 5 * k else None
        dense: lrl.EigenOracle = lrl.component("oracle", "dense")
        return found or dense.top(operator, k, seed)

    def _iterate(self, operator: "LinearOperator[Any]", k: int, seed: int) -> lrl.Eigenpairs | None:
        """Return the pairs only if they meet the tolerance."""
        start = np.random.default_rng(seed).standard_normal((operator.shape[0], k))
        # SciPy's tolerance is absolute. One power step gives a lower bound on the norm.
        image = operator.matmat(start)
        if not image.any():
            return None
        norm = float(np.linalg.norm(operator.matmat(image / np.linalg.norm(image))))
        scaled = operator * (1 / norm)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            values, V = lobpcg(scaled, start, tol=self.tol / 2, maxiter=self.max_steps)
        residual = np.linalg.norm(scaled.matmat(V) - V * values, axis=0).max()
        if not (residual <= self.tol and np.allclose(V.T @ V, np.eye(k), rtol=0, atol=1e-10)):
            return None
        order = np.argsort(-values)
        return lrl.Eigenpairs(norm * values[order].astype(float), V[:, order].astype(float))


@lrl.hookimpl
def lrl_oracles() -> dict[str, type[lrl.EigenOracle]]:
    return {"lobpcg": LOBPCG}
