"""An estimator's arguments, resolved, and the paper's optimum under them."""

from typing import Any

import attrs

from lrl.core.protocols import EigenOracle, OnlineLearner
from lrl.core.representation import Representation
from lrl.core.results import Optimum, Reporter
from lrl.mixed.families import Family
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.time.drift import Drift
from lrl.training import optimizer
from lrl.training.census import census
from lrl.training.passes import Passes


@attrs.frozen(eq=False)
class Settings:
    """An estimator's arguments, checked, and with its components built."""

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
    progress: Reporter | None = None

    def drifting(self, drift: Drift | None) -> "Settings":
        return attrs.evolve(self, family=attrs.evolve(self.family, drift=drift))

    def scaled(self, prior: Prior, multiple: float) -> Prior:
        """Return `prior` with a multiple of its strength, unless the user has given one."""
        return Prior(prior.representation, self.strength or multiple * prior.strength)

    def optimum(
        self,
        tasks: Passes,
        start: Representation,
        strength: float,
        ridge: float = 1.0,
        *,
        rough: bool = False,
        near: bool = False,
    ) -> Optimum:
        """Return the paper's optimum. If `start` has a mean, that is fitted with this ridge."""
        return optimizer.optimize(
            tasks,
            census(tasks),
            self.family.objective(strength, ridge),
            start,
            tol=max(self.tol, 0.01) if rough else self.tol,
            rank=self.rank,
            max_passes=15 if rough else 1000,
            progress=None if rough else self.progress,
            near=near,
        )
