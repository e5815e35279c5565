"""Trains on stored tasks by a plan that tuning has made."""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.representation import Representation
from lrl.core.results import Optimum, Reporter
from lrl.core.symmetric import Symmetric
from lrl.models.calibration import AS_IS, Line
from lrl.training import marginal, optimizer
from lrl.training.census import Census, census
from lrl.training.passes import Passes
from lrl.training.refinement import NONE, Prior, reshapings
from lrl.training.shard import Objective

# Past this many tasks, the whole path of the likelihood is not worth its passes.
_MANY = 5000


def _pair(values: Sequence[float]) -> Line:
    slope, shift = values
    return float(slope), float(shift)


@attrs.frozen
class Choice:
    """What `fit` chose.

    Attributes:
        strength: The κ that tasks are solved with, where λₜ = κ/mₜ.
        refinement: How B was made. Unless it is "none", B is not the one that is certified.
        training_strength: The κ of the certified objective.
        mean_ridge: Its γ.
        calibration: The slope and the shift that a classifier applies to its scores.
    """

    strength: float
    refinement: str
    training_strength: float
    mean_ridge: float
    calibration: Line = attrs.field(default=AS_IS, converter=_pair)


@attrs.frozen
class Plan:
    """What tuning decided on a sample, in terms that carry over to all tasks."""

    training_strength: float
    refinement: str = NONE
    multiple: float = 1.0  # of the refined prior's own strength
    mean_penalty: float = 0.1  # against a sum of losses, and times κ where that is below 1
    sampled: Prior | None = attrs.field(default=None, eq=False)  # the likelihood's, if it won
    noise: float | None = None
    trust: float = 0.0  # how much `noise` counts beside the noise that the training rows show
    line: Line = AS_IS
    given: Prior | None = attrs.field(default=None, eq=False)  # a prior that needs no training


@attrs.frozen(eq=False)
class Trainer:
    """An estimator's arguments, resolved.

    `mean` is a zero of the mean's shape, and `idle` has the directions that change no prediction.
    """

    objective: Objective
    mean: Array
    strength: float | None
    refine: bool
    rank: int | None
    tol: float
    progress: Reporter | None
    idle: Array

    def prior(self, passes: Passes, plan: Plan) -> tuple[Prior, Optimum | None]:
        """Return the prior that `plan` makes of all tasks, and the optimum if it took one."""
        if plan.given:
            return self.scaled(plan.given, 1.0), None
        if plan.sampled:
            if census(passes).tasks > _MANY or marginal.is_nearly_free(plan.refinement):
                fit = marginal.carry_over(passes, self.objective, plan.refinement, plan.sampled)
                prior = self._confined(fit)
            else:
                prior = next(p for name, p in self.likely(passes) if name == plan.refinement)
            return self.scaled(prior, plan.multiple), None
        optimum = self.optimum(passes, plan, self.blank, final=True)
        prior = Prior(optimum.representation, plan.training_strength)
        # A cut is not on offer if the optimum has no more directions than it would keep.
        shapes = reshapings(prior.representation, self.rank)
        B = next((B for name, B in shapes if name == plan.refinement), prior.representation)
        return self.scaled(Prior(B, prior.strength), plan.multiple), optimum

    def train(self, passes: Passes, plan: Plan) -> tuple[Optimum, Prior, Choice]:
        """Return the certified optimum over all tasks, and the prior that `plan` makes."""
        prior, optimum = self.prior(passes, plan)
        optimum = optimum or self.optimum(passes, plan, prior.representation, final=True)
        ridge = self._ridge(plan, census(passes))
        return (
            optimum,
            prior,
            Choice(prior.strength, plan.refinement, plan.training_strength, ridge, plan.line),
        )

    def _ridge(self, plan: Plan, count: Census) -> float:
        # Below 10⁻⁶ the ridge changes no prediction, and only slows the certificate.
        ridge = max(plan.mean_penalty * self.heads / count.weight, 1e-6)
        return float(min(plan.training_strength, 1.0) * ridge)

    @property
    def blank(self) -> Representation:
        return Representation.identity(self.mean.shape[-1]).with_mean(self.mean)

    def optimum(
        self, passes: Passes, plan: Plan, start: Representation, final: bool = False
    ) -> Optimum:
        """Return the optimum, which is rough unless it is `final`."""
        count = census(passes)
        ridge = self._ridge(plan, count)
        objective = attrs.evolve(self.objective, lam=plan.training_strength, mean_ridge=ridge)
        tol, most = (self.tol, 1000) if final else (max(self.tol, 0.01), 15)
        progress = self.progress if final else None
        return optimizer.optimize(
            passes,
            count,
            objective,
            start,
            tol=tol,
            rank=self.rank,
            max_passes=most,
            progress=progress,
        )

    @property
    def heads(self) -> int:
        return len(np.atleast_2d(self.mean))

    def likely(self, passes: Passes) -> Iterator[tuple[str, Prior]]:
        """Yield the marginal likelihood's fits."""
        for name, prior in marginal.path(passes, self.objective, self.mean):
            yield name, self._confined(prior)

    def _confined(self, prior: Prior) -> Prior:
        """Return `prior` within the rank, and without the idle directions."""
        F = prior.representation.factor()
        F = F - self.idle @ (self.idle.T @ F)
        B = Symmetric.gram(F).normalize(self.rank)
        return Prior(B.with_mean(prior.mean), prior.strength / float(np.vdot(F, F)))

    def scaled(self, prior: Prior, multiple: float) -> Prior:
        return Prior(prior.representation, self.strength or multiple * prior.strength)
