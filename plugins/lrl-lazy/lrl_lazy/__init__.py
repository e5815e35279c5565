"""Lazy projection, also called dual averaging: gradients are summed first and projected after."""

import math
from typing import ClassVar

import attrs
import numpy as np
from numpy.typing import NDArray

import lrl


@attrs.frozen(eq=False)
class _State:
    B: lrl.Representation
    S: lrl.Symmetric  # minus the sum of the gradients
    squares: float  # the sum of the tasks' squared gradient norms


@attrs.frozen
class Lazy:
    """B is the projection of ηS on {B ⪰ 0, tr B = 1}, with η = rate/√Σ‖∇‖².

    Attributes:
        rate: A larger one commits sooner to fewer directions.
    """

    rate: float = attrs.field(default=1.0, validator=attrs.validators.gt(0))
    batched: ClassVar = True

    def start(self, setup: lrl.Setup) -> _State:
        return _State(lrl.Representation.identity(setup.d), lrl.Symmetric.zero(setup.d), 0.0)

    def step(self, state: _State, G: NDArray[np.float64], setup: lrl.Setup) -> _State:
        squares = state.squares + float(np.sum(np.sum(G**2, axis=0) ** 2))
        if not squares:
            return state
        S = setup.eigenpairs(state.S + lrl.Symmetric.gram(G), setup.rank)
        values = self.rate / math.sqrt(squares) * S.values
        # The projection shifts all d eigenvalues by one amount, and stops them at 0. Those
        # outside S's span start at 0, so of them only the last can set the shift.
        totals = np.cumsum(values) - 1
        shift = max(np.max(totals / np.arange(1, len(values) + 1)), totals[-1] / setup.d)
        B = lrl.Representation.from_spectrum(values - shift, S.vectors, max(-shift, 0.0))
        return _State(B, lrl.Symmetric(S.vectors, S.values), squares)

    def iterate(self, state: _State) -> lrl.Representation:
        return state.B

    def weight(self, t: int) -> float:
        return t


@lrl.hookimpl
def lrl_learners() -> dict[str, type[lrl.OnlineLearner[_State]]]:
    return {"lazy": Lazy}
