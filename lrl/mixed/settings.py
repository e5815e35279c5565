"""What was asked: an estimator's arguments, resolved."""

from typing import Any

import attrs

from lrl.core.protocols import EigenOracle, OnlineLearner
from lrl.core.results import Reporter
from lrl.mixed.families import Family
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.time.drift import Drift


@attrs.frozen(eq=False)
class Settings:
    """An estimator's arguments, checked, and with its components built.

    `unit` is what the targets were divided by.
    """

    family: Family
    learner: OnlineLearner[Any]
    oracle: EigenOracle
    strength: float | None
    refine: bool
    rank: int | None
    tol: float
    seed: int
    trees: bool = False
    timed: bool = False
    unit: float = 1.0
    progress: Reporter | None = None

    def drifting(self, drift: Drift | None) -> "Settings":
        return attrs.evolve(self, family=attrs.evolve(self.family, drift=drift))

    def scaled(self, prior: Prior, multiple: float) -> Prior:
        """Return `prior` with a multiple of its strength, unless the user has given one."""
        return Prior(prior.representation, self.strength or multiple * prior.strength)
