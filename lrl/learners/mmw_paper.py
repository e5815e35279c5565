"""Algorithm 2 of Bullins, Hazan, Kalai and Livni (ALT 2019), as printed."""

import math
from typing import ClassVar

import attrs

from lrl.core.arrays import Array
from lrl.core.protocols import ADDED_FIELD, Setup
from lrl.core.representation import Representation
from lrl.core.symmetric import Symmetric
from lrl.learners._shared import exponential, horizon, step_size


@attrs.frozen(eq=False)
class _State:
    B: Representation
    S: Symmetric  # minus the sum of the gradients
    eta: float


@attrs.frozen
class PaperMMW:
    """B ∝ exp(ηS).

    With the default η, a 1-Lipschitz loss and rows in the unit ball, its regret over T ≥ log d
    tasks is at most 4√(T log d)/λ.

    Attributes:
        eta: η. By default (λ/2)·√(log d / T).
    """

    eta: float | None = attrs.field(default=None, converter=step_size, metadata=ADDED_FIELD)
    batched: ClassVar = False
    assumes_unit_ball: ClassVar = True

    def start(self, setup: Setup) -> _State:
        eta = self.eta or setup.lam / 2 * math.sqrt(math.log(setup.d) / horizon(setup))
        return _State(Representation.identity(setup.d), Symmetric.zero(setup.d), eta)

    def step(self, state: _State, G: Array, setup: Setup) -> _State:
        eigen = setup.eigenpairs(state.S + Symmetric.gram(G), setup.rank)
        B = exponential(eigen.values, eigen.vectors, state.eta)
        return _State(B, Symmetric(eigen.vectors, eigen.values), state.eta)

    def iterate(self, state: _State) -> Representation:
        return state.B

    def weight(self, t: int) -> float:
        return 1.0
