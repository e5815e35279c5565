"""Block Lanczos from a random start.

SciPy's `eigsh` refuses a zero matrix and k ≥ n, and can miss a top eigenvalue that is 0 or
repeated. Learners meet all of these. A block of k vectors finds k copies of an eigenvalue.
"""

from typing import Any

import attrs
import numpy as np
from scipy.sparse.linalg import LinearOperator

from lrl.core.arrays import Array
from lrl.core.results import Eigenpairs


@attrs.frozen
class Lanczos:
    """Uses only products with the operator. It is quicker for a small k and a large n.

    Attributes:
        tol: The paper's ε: the residual ‖Av − θv‖ to reach, relative to the norm of A.
    """

    tol: float = attrs.field(default=1e-10, validator=attrs.validators.gt(0))

    def top(self, operator: "LinearOperator[Any]", k: int, seed: int) -> Eigenpairs:
        n = operator.shape[0]
        rng = np.random.default_rng(seed)
        Q = AQ = np.empty((n, 0))
        block = rng.standard_normal((n, k))
        next_check = 8 * k
        while True:
            block = _orthonormal(block[:, : n - Q.shape[1]], Q, rng)
            Q, block = np.hstack([Q, block]), operator.matmat(block)
            AQ = np.hstack([AQ, block])
            if Q.shape[1] < min(next_check, n):
                continue
            values, small = np.linalg.eigh(Q.T @ AQ)
            top, small = values[::-1][:k], small[:, ::-1][:, :k]
            residual = np.linalg.norm(AQ @ small - Q @ small * top, axis=0).max()
            if Q.shape[1] == n or residual <= self.tol * np.abs(values).max():
                return Eigenpairs(top, Q @ small)
            next_check += next_check // 2


def _orthonormal(block: Array, Q: Array, rng: np.random.Generator) -> Array:
    """Orthonormalise `block` against Q. Columns that Q already spans become random ones."""
    size = np.linalg.norm(block, axis=0)
    fresh, R = np.linalg.qr(block - Q @ (Q.T @ block))
    spent = np.abs(np.diag(R)) <= 1e-12 * size
    fresh[:, spent] = rng.standard_normal((len(Q), int(spent.sum())))
    for _ in range(2 if spent.any() else 1):
        fresh = np.linalg.qr(fresh - Q @ (Q.T @ fresh))[0]
    return fresh
