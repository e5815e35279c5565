"""Chooses the strength and the refinement on held-out tasks."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.representation import Representation
from lrl.core.results import Progress
from lrl.models import pooled
from lrl.models.calibration import covering_noise, fit_line
from lrl.models.groups import Groups
from lrl.models.holdout import Fold, folds
from lrl.models.trainer import Choice as Choice
from lrl.models.trainer import Plan
from lrl.models.trainer import Trainer as Trainer
from lrl.training.passes import Local, Threads
from lrl.training.refinement import Prior, reshapings

# The marginal likelihood costs d² a row and needs dense rows.
_NARROW = 256
_PLAIN = "a default, as there is no task to hold out"


def tune(trainer: Trainer, groups: Groups, rng: np.random.Generator, threads: Threads) -> Plan:
    """Return the plan that does best on a sample of `groups`."""
    is_narrow = isinstance(groups.X, np.ndarray) and groups.X.shape[1] <= _NARROW
    likely = trainer.refine and is_narrow and hasattr(trainer.objective.loss, "dispersed")
    if made := folds(groups, rng):
        wide = 10 * groups.X.shape[1] > len(groups.Y)
        return _Search(trainer, made, threads).plan(likely, wide, float(groups.weights.mean()))
    # With nothing to hold out, the data say only what the mean is.
    plan = Plan(trainer.strength or 1e3)
    if not trainer.refine:
        return plan
    mean, noise = pooled.ridge(groups, trainer.objective, likely)
    plain = Prior.plain(mean.reshape(trainer.mean.shape))
    # This mean already averages over the groups, so undo the moderation for the prior's variance.
    line = (math.sqrt(1 + math.pi / 8), 0.0) if len(groups) > 1 else plan.line
    return attrs.evolve(
        plan, refinement=_PLAIN, given=plain, noise=noise, trust=float(likely), line=line
    )


class _Search:
    """Scores candidates, each of which is one prior for each fold."""

    def __init__(self, trainer: Trainer, made: list[Fold], threads: Threads) -> None:
        self.trainer, self.folds, self.threads = trainer, made, threads
        self.passes = [Local(fold.train.shards()) for fold in made]
        self.starts, self.scored = [trainer.blank] * len(made), 0
        self.optima = functools.cache(self._optima)

    def plan(self, likely: bool, wide: bool, weight: float) -> Plan:
        trainer, rival = self.trainer, self._likelihood() if likely else None
        if rival:
            plan = Plan(_geometric_mean([prior.strength for prior in rival.priors]))
            plan = Plan(trainer.strength) if trainer.strength else plan
            self.starts = [prior.representation for prior in rival.priors]
        else:
            plan = Plan(trainer.strength or weight)
            if wide:
                plan = self._climb(plan, "mean_penalty", 10.0)
            if trainer.strength is None:
                plan = self._climb(plan, "training_strength", 4.0)
        if not trainer.refine:
            return self._calibrated(plan, self.optima(plan))
        best = self._challenged(rival, plan) if rival else self._spectrum(plan)
        plan = attrs.evolve(
            plan,
            refinement=best.name,
            multiple=best.multiple,
            sampled=best.priors[0] if best is rival else None,
        )
        return self._calibrated(plan, best.priors)

    def _optima(self, plan: Plan) -> list[Prior]:
        def optimum(k: int) -> Representation:
            return self.trainer.optimum(self.passes[k], plan, self.starts[k]).representation

        self.starts = list(self.threads.map(optimum, range(len(self.folds))))
        return [Prior(B, plan.training_strength) for B in self.starts]

    def _climb(self, plan: Plan, field: str, ratio: float) -> Plan:
        """Return `plan` with the value of one field under which the optimum predicts best."""

        def varied(multiple: float) -> Plan:
            return attrs.evolve(plan, **{field: multiple * getattr(plan, field)})

        return varied(descend(lambda m: self._losses(self.optima(varied(m))).sum(), ratio))

    def _likelihood(self) -> "_Candidate":
        """Follow the likelihood's path in all folds at once, until it has twice got worse."""
        paths, seen = [self.trainer.likely(passes) for passes in self.passes], []
        while all(step := list(self.threads.map(lambda path: next(path, None), paths))):
            names, priors = zip(*step, strict=True)
            seen.append(self._candidate(names[0], priors))
            costs = [candidate.cost for candidate in seen[1:][-3:]]
            if len(costs) == 3 and costs == sorted(costs):
                break
        # The luck of a few rows must not buy a freer fit, or move the likelihood's strength.
        best = min(seen, key=operator.attrgetter("cost"))
        best = best if _clearly_less(best.losses, seen[0].losses, 0.5) else seen[0]
        rescaled = self._best([best], math.sqrt(2), 1)
        return rescaled if _clearly_less(rescaled.losses, best.losses) else best

    def _challenged(self, holder: "_Candidate", plan: Plan) -> "_Candidate":
        """Return the likelihood's fit, unless a reshaped optimum is clearly better.

        That is rare, so the first fold alone decides whether the others are worth running.
        """
        trial = _Search(self.trainer, self.folds[:1], self.threads)
        trial.starts, trial.scored = self.starts[:1], self.scored
        first = trial._spectrum(plan, finalists=1).losses
        if first.sum() >= holder.losses[: len(first)].sum():
            return holder
        best = self._spectrum(plan)
        return best if _clearly_less(best.losses, holder.losses) else holder

    def _spectrum(self, plan: Plan, finalists: int = 3) -> "_Candidate":
        """Return the best of the reshapings that every fold's optimum offers."""
        optima = self.optima(plan)
        offers = [dict(reshapings(prior.representation, self.trainer.rank)) for prior in optima]
        candidates = [
            self._candidate(name, [Prior(offer[name], plan.training_strength) for offer in offers])
            for name in offers[0]
            if all(name in offer for offer in offers)
        ]
        return self._best(candidates, 2.0, finalists)

    def _candidate(self, name: str, priors: Sequence[Prior], multiple: float = 1.0) -> "_Candidate":
        scaled = [self.trainer.scaled(prior, multiple) for prior in priors]
        return _Candidate(name, multiple, scaled, self._losses(scaled))

    def _best(self, candidates: list["_Candidate"], ratio: float, finalists: int) -> "_Candidate":
        """Return the best candidate, once the leading few are each at their best strength."""

        def rescaled(first: _Candidate) -> _Candidate:
            at = functools.cache(
                lambda m: first if m == 1 else self._candidate(first.name, first.priors, m)
            )
            return first if self.trainer.strength else at(descend(lambda m: at(m).cost, ratio))

        cost = operator.attrgetter("cost")
        return min(map(rescaled, sorted(candidates, key=cost)[:finalists]), key=cost)

    def _losses(self, priors: list[Prior]) -> Array:
        """Return the held-out loss of each task."""

        def of_fold(k: int) -> Array:
            losses = self.folds[k].episodes.losses(self.trainer.objective, priors[k])
            return losses.reshape(-1, self.folds[k].repeats).sum(axis=1)  # type: ignore[no-any-return]

        self.scored += 1
        if self.trainer.progress:
            self.trainer.progress(Progress("tuning", self.scored))
        return np.concatenate(list(self.threads.map(of_fold, range(len(priors)))))

    def _calibrated(self, plan: Plan, priors: list[Prior]) -> Plan:
        """Return `plan` with the noise, or the line through the scores, that held-out rows show."""
        objective, loss = self.trainer.objective, self.trainer.objective.loss
        if not hasattr(loss, "curvature") or (loss.labels and not self.trainer.refine):
            return plan
        parts = [
            (*fold.episodes.predict(objective, prior, True), query.Y, query.weights / fold.repeats)
            for fold, prior in zip(self.folds, priors, strict=True)
            for query in [fold.episodes.query]
        ]
        scores, variances, Y, weights = map(np.concatenate, zip(*parts, strict=True))
        if loss.labels:
            return attrs.evolve(plan, line=fit_line(scores, Y, weights, loss))
        noise = covering_noise((scores - Y)[:, 0], variances[:, 0], weights)
        # A quantile needs some hundred distinct rows to be worth more than the model's own noise.
        rows = sum(len(fold.episodes.query.Y) / fold.repeats for fold in self.folds)
        return attrs.evolve(plan, noise=noise, trust=rows / (rows + 100))


@attrs.frozen(eq=False)
class _Candidate:
    name: str
    multiple: float
    priors: list[Prior]
    losses: Array

    @property
    def cost(self) -> float:
        return float(self.losses.sum())


def descend(cost: Callable[[float], float], ratio: float, start: float = 1.0) -> float:
    """Step from `start` by powers of `ratio`, up or else down, while `cost` falls noticeably."""
    best, least = start, cost(start)
    for factor in (ratio, 1 / ratio):
        while 1e-7 < best * factor < 1e7 and (now := cost(best * factor)) < least * (1 - 1e-5):
            best, least = best * factor, now
        if best != start:
            break
    return best


def _clearly_less(first: Array, second: Array, errors: float = 2.0) -> bool:
    """Whether paired losses favour `first` by so many standard errors, and more if they are few."""
    gains, n = second - first, len(first)
    return n > 1 and bool(gains.mean() > errors * (1 + 5 / n) * gains.std(ddof=1) / math.sqrt(n))


def _geometric_mean(values: list[float]) -> float:
    return float(np.exp(np.mean(np.log(values))))
