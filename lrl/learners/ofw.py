"""Online Frank-Wolfe (Hazan and Kale, ICML 2012) with a line search and an adaptive rate."""

import math
from typing import ClassVar

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.protocols import Setup
from lrl.core.representation import Representation
from lrl.core.symmetric import Symmetric
from lrl.learners._shared import corner


@attrs.frozen(eq=False)
class _State:
    B: Representation
    S: Symmetric  # minus the sum of the gradients
    squares: float  # the sum of their squared norms


@attrs.frozen
class OFW:
    """One exact Frank-Wolfe step per task on −ηS•B + ‖B‖², with η = 1/√Σ‖∇‖².

    Each step needs one eigenvector and adds at most 1 to the rank.
    """

    batched: ClassVar = True

    def start(self, setup: Setup) -> _State:
        return _State(corner(setup.d), Symmetric.zero(setup.d), 0.0)

    def step(self, state: _State, G: Array, setup: Setup) -> _State:
        if not G.any():
            return state
        # No task has used a direction outside this span, so the steps are taken within it.
        total = state.S + Symmetric.gram(G)
        basis = (total + Symmetric.of(state.B)).basis()
        S, B, squares = state.S.within(basis), Symmetric.of(state.B).within(basis), state.squares
        for g in G.T @ basis:
            S += np.outer(g, g)
            squares += float(g @ g) ** 2
            if squares:
                descent = S / math.sqrt(squares) - 2 * B
                v = setup.top(descent, 1).vectors
                direction = v @ v.T - B
                if length := np.vdot(direction, direction):
                    B += min(max(np.vdot(descent, direction) / (2 * length), 0), 1) * direction
        values, vectors = np.linalg.eigh(B)
        kept = np.flatnonzero(values > 1e-14)[::-1][: setup.rank]
        factor = basis @ vectors[:, kept] * np.sqrt(values[kept])
        return _State(Representation.from_factor(factor), total.compress(setup.rank), squares)

    def iterate(self, state: _State) -> Representation:
        return state.B

    def weight(self, t: int) -> float:
        return t
