"""What several learners have in common."""

import numpy as np

from lrl.core.arrays import Array, positive
from lrl.core.errors import InputError
from lrl.core.protocols import Setup
from lrl.core.representation import Representation


def horizon(setup: Setup) -> int:
    """Return T, which the paper's step sizes need."""
    if not setup.horizon:
        raise InputError(
            "The paper's learners set their step from the number of tasks, and this stream has no "
            "length. Pass horizon=, give the learner an eta, or use the learner 'mmw' or 'ofw'."
        )
    return setup.horizon


def step_size(eta: float | None) -> float | None:
    """Return the η that a caller chose, or None for the paper's."""
    return None if eta is None else positive(eta, "eta")


def corner(d: int) -> Representation:
    """Return e₁e₁ᵀ, the vertex from which the Frank-Wolfe learners start."""
    return Representation(0.0, np.eye(d, 1))


def exponential(values: Array, vectors: Array, eta: float) -> Representation:
    """Return B ∝ exp(ηS), for an S ⪰ 0 whose other eigenvalues are 0."""
    return Representation.from_spectrum(
        np.exp(eta * (values - values[0])), vectors, np.exp(-eta * values[0])
    )
