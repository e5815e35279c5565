"""A model of the objective's Hessian, whose inverse preconditions L-BFGS.

Take the loss to have curvature h, and tasks to have many rows of covariance Σ. A task's unpenalised
estimate then varies about the mean by its sampling covariance λ(hΣ)⁻¹ plus the prior covariance B,
so its precision is N = (λ(hΣ)⁻¹ + B)⁻¹. The Hessian in the mean is λN + γ. With s = tr(SB), the
Hessian in a factor M is about the sum of

    2s·N ⊗ MᵀM  (turning its columns),  2s·I ⊗ MᵀNM  (stretching them),  2(sI − S) ⊗ I.

Each is taken as diagonal in the eigenvectors of N and of MᵀM. It cuts the passes about threefold.
"""

from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array


@attrs.frozen(eq=False)
class Curvature:
    """The model's diagonals, in a basis Q of the rows (None: the features) and R of columns."""

    Q: Array | None
    R: Array
    factor: Array
    mean: Array

    @classmethod
    def of(
        cls,
        M: Array,
        sampling_covariance: Array,
        S: Array | None,
        s: float,
        lam: float,
        ridge: float,
    ) -> Self:
        """Build the model at M. Where S is None, `sampling_covariance` is only the diagonal."""
        b, R = np.linalg.eigh(M.T @ M)
        if S is None:
            Q, n = None, sampling_covariance + np.einsum("jk,jk->j", M, M)
            MR, slack = M @ R, np.full(len(M), 0.15)
        else:
            n, Q = np.linalg.eigh(sampling_covariance + M @ M.T)
            n = np.maximum(n, 1e-14 * n[-1])
            MR, slack = Q.T @ M @ R, np.abs(np.vdot(M, S @ M) - np.einsum("ij,ij->j", Q, S @ Q)) / s
        # The constant stands for what the model leaves out, and keeps it positive.
        factor = np.outer(1 / n, np.maximum(b, 0)) + (1 / n) @ MR**2 + slack[:, None] + 0.05
        return cls(Q, R, 2 * s * factor, lam / n + ridge)

    def solve_factor(self, V: Array) -> Array:
        if self.Q is None:
            return (V @ self.R / self.factor) @ self.R.T
        return self.Q @ (self.Q.T @ V @ self.R / self.factor) @ self.R.T

    def solve_mean(self, V: Array) -> Array:
        return V / self.mean if self.Q is None else (V @ self.Q / self.mean) @ self.Q.T
