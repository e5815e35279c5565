"""Projected online gradient descent (Zinkevich, ICML 2003) with an adaptive rate."""

import math
from typing import ClassVar

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.protocols import Setup
from lrl.core.representation import Representation
from lrl.core.symmetric import Symmetric, gram_norm


@attrs.frozen(eq=False)
class _State:
    B: Representation
    squares: float  # the sum of the gradients' squared norms


@attrs.frozen
class OGD:
    """B ← the projection of B − η∇, with η = rate/√Σ‖∇‖².

    Attributes:
        rate: The length of the first step, in the Frobenius norm.
    """

    rate: float = attrs.field(default=0.3, validator=attrs.validators.gt(0))
    batched: ClassVar = True

    def start(self, setup: Setup) -> _State:
        return _State(Representation.identity(setup.d), 0.0)

    def step(self, state: _State, G: Array, setup: Setup) -> _State:
        squares = state.squares + gram_norm(G) ** 2
        if not squares:
            return state
        moved = Symmetric.of(state.B) + self.rate / math.sqrt(squares) * Symmetric.gram(G)
        eigen = setup.eigenpairs(moved)
        # The projection lowers all d eigenvalues by one amount, and stops them at 0.
        values = np.append(eigen.values, np.full(setup.d - len(eigen.values), moved.shift))
        cut = np.max((np.cumsum(values) - 1) / np.arange(1, setup.d + 1))
        floor = max(moved.shift - cut, 0.0)
        B = Representation.from_spectrum(eigen.values - cut, eigen.vectors, floor, setup.rank)
        return _State(B, squares)

    def iterate(self, state: _State) -> Representation:
        return state.B

    def weight(self, t: int) -> float:
        return t
