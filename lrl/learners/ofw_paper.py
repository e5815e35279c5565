"""Algorithm 1 of Bullins, Hazan, Kalai and Livni (ALT 2019), as printed."""

import math
from typing import ClassVar

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.protocols import ADDED_FIELD, Setup
from lrl.core.representation import Representation
from lrl.core.symmetric import Symmetric
from lrl.learners._shared import corner, horizon, step_size


@attrs.frozen(eq=False)
class _State:
    B: Representation
    S: Symmetric  # minus the sum of the gradients
    eta: float
    t: int


@attrs.frozen
class PaperOFW:
    """A Frank-Wolfe step of length 1/t on F(B) = −ηS•B + 2/(λt^¼)·‖B − e₁e₁ᵀ‖².

    Its constants are made for a 1-Lipschitz loss and rows in the unit ball.

    Attributes:
        eta: η. By default 1/√T.
    """

    eta: float | None = attrs.field(default=None, converter=step_size, metadata=ADDED_FIELD)
    batched: ClassVar = False
    assumes_unit_ball: ClassVar = True

    def start(self, setup: Setup) -> _State:
        eta = self.eta or 1 / math.sqrt(horizon(setup))
        return _State(corner(setup.d), Symmetric.zero(setup.d), eta, 0)

    def step(self, state: _State, G: Array, setup: Setup) -> _State:
        t, S = state.t + 1, state.S + Symmetric.gram(G)
        pull = Symmetric.of(state.B) - Symmetric.of(corner(setup.d))
        v = setup.eigenpairs(state.eta * S - 4 / (setup.lam * t**0.25) * pull, 1).vectors
        B = Representation.from_factor(np.hstack([math.sqrt(t - 1) * state.B.F, v]))
        columns = min(setup.rank or setup.d, setup.d)
        if B.F.shape[1] > columns:
            B = B.truncate(columns)
        if len(S.weights) > 2 * columns:
            S = S.compress(columns)
        return _State(B, S, state.eta, t)

    def iterate(self, state: _State) -> Representation:
        return state.B

    def weight(self, t: int) -> float:
        return 1.0
