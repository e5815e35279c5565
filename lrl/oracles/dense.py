"""Eigenpairs from LAPACK."""

from typing import Any

import attrs
import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator

from lrl.core.results import Eigenpairs


@attrs.frozen
class Dense:
    """Exact, and the faster oracle up to an operator of about 200×200."""

    def top(self, operator: "LinearOperator[Any]", k: int, seed: int) -> Eigenpairs:
        n = operator.shape[0]
        matrix = operator.matmat(np.eye(n))
        if 4 * k < n:
            values, vectors = scipy.linalg.eigh(matrix, subset_by_index=(n - k, n - 1))
        # The subset driver can come back short where the top eigenvalue is repeated.
        if 4 * k >= n or len(values) < k:
            values, vectors = np.linalg.eigh(matrix)
        return Eigenpairs(values[::-1][:k], vectors[:, ::-1][:, :k])
