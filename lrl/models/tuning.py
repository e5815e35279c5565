"""Chooses the strength and the refinement on held-out tasks, and applies them to all tasks."""

import functools
import math
from collections.abc import Callable, Iterator
from statistics import NormalDist

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.representation import Representation
from lrl.core.results import Optimum, Progress, Reporter
from lrl.core.symmetric import Symmetric
from lrl.models.groups import Groups
from lrl.models.holdout import Fold, folds
from lrl.training import marginal, optimizer
from lrl.training.census import Census, census
from lrl.training.passes import Local, Passes, Threads
from lrl.training.refinement import NONE, Prior, reshapings
from lrl.training.shard import Objective

# The marginal likelihood costs d² a row and needs dense rows.
_NARROW = 256
_PLAIN = "a default, as there is no task to hold out"


@attrs.frozen
class Choice:
    """What `fit` chose.

    Attributes:
        strength: The κ that tasks are solved with, where λₜ = κ/mₜ.
        refinement: How B was made. Unless it is "none", B is not the one that is certified.
        training_strength: The κ of the certified objective.
        mean_ridge: Its γ.
    """

    strength: float
    refinement: str
    training_strength: float
    mean_ridge: float


@attrs.frozen
class Plan:
    """What tuning decided on a sample, in terms that carry over to all tasks."""

    training_strength: float
    refinement: str = NONE
    multiple: float = 1.0  # of the refined prior's own strength
    mean_penalty: float = 0.1  # against a sum of losses, and times κ where that is below 1
    by_likelihood: bool = False
    noise: float | None = None


@attrs.frozen(eq=False)
class Trainer:
    """An estimator's arguments, resolved. `mean` is a zero of the mean's shape."""

    objective: Objective
    mean: Array
    strength: float | None
    refine: bool
    rank: int | None
    tol: float
    progress: Reporter | None

    def plan(self, groups: Groups, rng: np.random.Generator, threads: Threads) -> Plan:
        """Tune on a sample of `groups`."""
        made = folds(groups, rng)
        if not made:
            # With nothing to hold out, the data say only what the mean is.
            return Plan(self.strength or 1e3, _PLAIN if self.refine else NONE)
        search = _Search(self, made, threads)
        is_narrow = isinstance(groups.X, np.ndarray) and groups.X.shape[1] <= _NARROW
        likely = self.refine and is_narrow and hasattr(self.objective.loss, "dispersed")
        wide = 10 * groups.X.shape[1] > len(groups.Y)
        return search.plan(likely, wide, float(groups.weights.mean()))

    def prior(self, passes: Passes, plan: Plan) -> tuple[Prior, Optimum | None]:
        """Return the prior that `plan` makes of all tasks, and the optimum if it took one."""
        if plan.by_likelihood:
            prior = next(p for name, p in self.likely(passes) if name == plan.refinement)
            return self.scaled(prior, plan.multiple), None
        optimum = self.optimum(passes, plan, self.blank, final=True)
        prior = Prior(optimum.representation, plan.training_strength)
        if plan.refinement == _PLAIN:
            return self.scaled(Prior.plain(prior.mean), 1.0), optimum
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
            Choice(prior.strength, plan.refinement, plan.training_strength, ridge),
        )

    def _ridge(self, plan: Plan, count: Census) -> float:
        # Below 10⁻⁶ the ridge changes no prediction, and only slows the certificate.
        ridge = max(plan.mean_penalty * self.heads / count.weight, 1e-6)
        return min(plan.training_strength, 1.0) * ridge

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
        for name, prior in marginal.path(passes, self.objective, self.mean):
            if self.rank is not None:
                B = Symmetric.of(prior.representation).normalize(self.rank)
                prior = Prior(B.with_mean(prior.mean), prior.strength)
            yield name, prior

    def scaled(self, prior: Prior, multiple: float) -> Prior:
        return Prior(prior.representation, self.strength or multiple * prior.strength)


class _Search:
    """Scores candidates, each of which is one prior for each fold."""

    def __init__(self, trainer: Trainer, made: list[Fold], threads: Threads) -> None:
        self.trainer, self.folds, self.threads = trainer, made, threads
        self.passes = [Local(fold.train.shards()) for fold in made]
        self.starts, self.scored = [trainer.blank] * len(made), 0
        self.optima = functools.cache(self._optima)

    def plan(self, likely: bool, wide: bool, weight: float) -> Plan:
        trainer, rivals = self.trainer, []
        if likely:
            paths = self.threads.map(lambda passes: dict(trainer.likely(passes)), self.passes)
            rivals.append(self._best(list(paths), math.sqrt(2)))
            strength = _geometric_mean([prior.strength for prior in rivals[0].priors])
            plan = Plan(trainer.strength or strength)
            self.starts = [prior.representation for prior in rivals[0].priors]
        else:
            plan = Plan(trainer.strength or weight)
            if wide:
                plan = self._climb(plan, "mean_penalty", 10.0)
            if trainer.strength is None:
                plan = self._climb(plan, "training_strength", 4.0)
        if not trainer.refine:
            return attrs.evolve(plan, noise=self._noise(self.optima(plan)))
        shapes = [reshapings(prior.representation, trainer.rank) for prior in self.optima(plan)]
        strength = plan.training_strength
        best = self._best([{name: Prior(B, strength) for name, B in s} for s in shapes], 2.0)
        # The likelihood's fits vary less between samples, so another must beat them clearly.
        if by_likelihood := likely and not _clearly_less(best.losses, rivals[0].losses):
            best = rivals[0]
        return attrs.evolve(
            plan,
            refinement=best.name,
            multiple=best.multiple,
            by_likelihood=by_likelihood,
            noise=self._noise(best.priors),
        )

    def _optima(self, plan: Plan) -> list[Prior]:
        def optimum(k: int) -> Representation:
            return self.trainer.optimum(self.passes[k], plan, self.starts[k]).representation

        self.starts = list(self.threads.map(optimum, range(len(self.folds))))
        return [Prior(B, plan.training_strength) for B in self.starts]

    def _climb(self, plan: Plan, field: str, ratio: float) -> Plan:
        """Return `plan` with the value of one field under which the optimum predicts best."""

        def varied(multiple: float) -> Plan:
            return attrs.evolve(plan, **{field: multiple * getattr(plan, field)})  # type: ignore[arg-type]

        return varied(descend(lambda m: self._losses(self.optima(varied(m))).sum(), ratio))

    def _best(self, offers: list[dict[str, Prior]], ratio: float) -> "_Candidate":
        """Return the best of the priors that every fold offers, at its best strength."""
        candidates, multiple = [], 1.0
        for name in (name for name in offers[0] if all(name in offer for offer in offers)):

            @functools.cache
            def at(multiple: float, name: str = name) -> _Candidate:
                priors = [self.trainer.scaled(offer[name], multiple) for offer in offers]
                return _Candidate(name, multiple, priors, self._losses(priors))

            if self.trainer.strength is None:
                multiple = descend(lambda m: at(m).losses.sum(), ratio, multiple)  # noqa: B023
            candidates.append(at(multiple))
        return min(candidates, key=lambda candidate: candidate.losses.sum())

    def _losses(self, priors: list[Prior]) -> Array:
        """Return the held-out loss of each task."""

        def of_fold(k: int) -> Array:
            losses = self.folds[k].episodes.losses(self.trainer.objective, priors[k])
            return losses.reshape(-1, self.folds[k].repeats).sum(axis=1)  # type: ignore[no-any-return]

        self.scored += 1
        if self.trainer.progress:
            self.trainer.progress(Progress("tuning", self.scored))
        return np.concatenate(list(self.threads.map(of_fold, range(len(priors)))))

    def _noise(self, priors: list[Prior]) -> float | None:
        """Return the noise variance under which 90% intervals cover 90% of held-out rows.

        Real errors have heavier tails than the normal, so their plain variance covers too much.
        """
        objective, ratios = self.trainer.objective, []
        if objective.loss.labels is not None or not hasattr(objective.loss, "curvature"):
            return None
        for fold, prior in zip(self.folds, priors, strict=True):
            scores, variances = fold.episodes.predict(objective, prior, True)
            ratios.append(((scores - fold.episodes.query.Y) ** 2 / (1 + variances))[:, 0])
        weights = np.concatenate([fold.episodes.query.weights for fold in self.folds])
        reach = np.quantile(np.concatenate(ratios), 0.9, weights=weights, method="inverted_cdf")
        return float(reach / NormalDist().inv_cdf(0.95) ** 2)


@attrs.frozen(eq=False)
class _Candidate:
    name: str
    multiple: float
    priors: list[Prior]
    losses: Array


def descend(cost: Callable[[float], float], ratio: float, start: float = 1.0) -> float:
    """Step from `start` by powers of `ratio`, up or else down, while `cost` falls noticeably."""
    best, least = start, cost(start)
    for factor in (ratio, 1 / ratio):
        while 1e-7 < best * factor < 1e7 and (now := cost(best * factor)) < least * (1 - 1e-5):
            best, least = best * factor, now
        if best != start:
            break
    return best


def _clearly_less(first: Array, second: Array) -> bool:
    """Whether paired losses favour `first` by over two standard errors."""
    gains = second - first
    return len(gains) > 1 and bool(gains.mean() > 2 * gains.std(ddof=1) / math.sqrt(len(gains)))


def _geometric_mean(values: list[float]) -> float:
    return float(np.exp(np.mean(np.log(values))))
