"""Matrix multiplicative weights with the AdaHedge rate (de Rooij et al., JMLR 2014)."""

import math
from typing import ClassVar

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.protocols import Setup
from lrl.core.representation import Representation
from lrl.core.symmetric import Symmetric
from lrl.learners._shared import exponential


@attrs.frozen(eq=False)
class _State:
    B: Representation
    S: Symmetric  # minus the sum of the gradients, as its eigendecomposition
    delta: float


@attrs.frozen
class MMW:
    """B ∝ exp(ηS) with η = log d / Δ, where Δ is the sum of the steps' mixability gaps.

    It needs neither a horizon nor the scale of the gradients.
    """

    batched: ClassVar = True

    def start(self, setup: Setup) -> _State:
        return _State(Representation.identity(setup.d), Symmetric.zero(setup.d), 0.0)

    def step(self, state: _State, G: Array, setup: Setup) -> _State:
        d, B = setup.d, state.B
        if d == 1 or not G.any():
            return state
        eigen = setup.eigenpairs(state.S + Symmetric.gram(G))
        eta = math.log(d) / state.delta if state.delta else math.inf
        rise = _log_sum_exp(eigen.values, d, eta) - _log_sum_exp(state.S.weights, d, eta)
        gain = B.c * np.vdot(G, G) + np.sum((B.F.T @ G) ** 2)
        # The gap is computed before S is truncated to `rank`, since truncation would hide it.
        delta = state.delta + max(rise - float(gain), 0.0)
        S = Symmetric(eigen.vectors[:, : setup.rank], eigen.values[: setup.rank])
        return _State(exponential(S.weights, S.V, math.log(d) / delta) if delta else B, S, delta)

    def iterate(self, state: _State) -> Representation:
        return state.B

    def weight(self, t: int) -> float:
        return t


def _log_sum_exp(values: Array, d: int, eta: float) -> float:
    """Return log tr exp(ηS) / η, where S has these eigenvalues and otherwise 0."""
    top = float(values.max(initial=0.0))
    if eta == math.inf:
        return top
    total = np.exp(eta * (values - top)).sum() + (d - len(values)) * math.exp(-eta * top)
    return top + math.log(total) / eta
