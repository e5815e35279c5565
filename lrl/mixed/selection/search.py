"""Chooses the refinement and the strength on held-out tasks of a sample."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.representation import Representation
from lrl.core.results import Progress
from lrl.mixed import loop as likelihood
from lrl.mixed.design.chunks import ChunkTasks, chunks
from lrl.mixed.design.layout import Layout
from lrl.mixed.families import Linked
from lrl.mixed.gaussian.priors import (
    AS_CERTIFIED,
    COMMON,
    CORRELATED,
    DIAGONAL,
    RESHAPINGS,
    Covariance,
    Prior,
    Structure,
    square_root,
)
from lrl.mixed.gaussian.shared import Shared
from lrl.mixed.gaussian.system import Estimate
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.selection import calibrating
from lrl.mixed.selection.holdout import Episodes, Fold, affordable_rounds, thinned
from lrl.mixed.selection.plan import Loop, Plan
from lrl.mixed.settings import Settings
from lrl.training.passes import Local, Threads

# Correlations are tried for at most this many columns of Z.
_MOST_CORRELATED = 256


@attrs.frozen(eq=False)
class _Candidate:
    """A prior for each fold, and the loss of each held-out task under it."""

    priors: Sequence[Prior]
    losses: Array
    plan: Plan

    @property
    def cost(self) -> float:
        return float(self.losses.sum())


class Search:
    """Compares priors by cross-validation.

    Each fold's shared part is fitted on its training groups, and then held fixed as offsets.
    """

    def __init__(
        self,
        settings: Settings,
        layout: Layout,
        start: Estimate | None,
        folds: list[Fold],
        threads: Threads,
    ) -> None:
        self.settings, self.layout, self.start, self.threads = settings, layout, start, threads
        prepared = list(threads.map(self._prepared, folds))
        self.folds, self.estimates, self.shared = zip(*prepared, strict=True)
        self.whole_folds = folds
        self.scored = 0

    def _prepared(self, fold: Fold) -> tuple[Fold, Estimate | None, Shared]:
        layout, at = self.layout, self.start
        train, support, query = map(
            layout.arranged, (fold.train, fold.episodes.support, fold.episodes.query)
        )
        shared = Shared.blank(layout, train)
        if at:
            plain = Prior.plain(at.prior.mean).covariance
            rounds = min(affordable_rounds(few := thinned(train)), 3)
            at = likelihood.maximize(Local(chunks(few)), at, COMMON, plain, rounds)
            shared = at.split(at.coef, layout)[0]
        level_variances = shared.level_variances(layout, query.X, query.codes)
        train, support, query = (
            design.given(shared.scores(design.X, design.codes))
            for design in (train, support, query)
        )
        return Fold(train, Episodes(support, query, level_variances), fold.repeats), at, shared

    @property
    def _knows_levels(self) -> bool:
        """Whether held-out rows' levels are well estimated. If not, their error mimics noise."""
        return bool(max(np.mean(fold.episodes.level_variances) for fold in self.folds) < 0.1)

    def by_likelihood(self, null_space: Array) -> Plan:
        """Fit ever more flexible covariances in all folds, until two in a row predict worse."""
        assert self.start
        paths, seen = [self._path(k) for k in range(len(self.folds))], []
        while all(steps := list(self.threads.map(lambda path: next(path, None), paths))):
            forms, estimates, targets = zip(*steps, strict=True)
            priors = [at.prior.restricted(null_space, self.settings.rank) for at in estimates]
            C = np.mean([at.prior.covariance for at in estimates], axis=0)
            root = square_root(C) if forms[0].structure is Structure.FULL else np.sqrt(C)
            start = attrs.evolve(self.start, prior=Prior.from_root(root, self.start.prior.mean))
            # With the least shrinkage and five tasks a column, shrink towards the estimate itself.
            is_free = forms[0] is CORRELATED[-1] and len(self.folds[0].train) >= 5 * len(C)
            target = C if is_free else np.mean(targets, axis=0)
            plan = Plan(
                layout=self.layout,
                loop=Loop(start, forms[0], target, affordable_rounds(self.folds[0].train, least=4)),
                prior=forms[0],
                training_strength=self.settings.strength or start.prior.strength,
            )
            seen.append(self._candidate(plan, priors))
            costs = [candidate.cost for candidate in seen[1:][-3:]]
            if len(costs) == 3 and costs == sorted(costs):
                break
        # Prefer the simplest covariance unless it loses by half a standard error, and any simpler
        # one that also loses by under 0.5%. Keep the likelihood's strength unless it loses by two.
        least = min(seen, key=_COST)
        contenders = seen[:1] + [c for c in seen if c.cost - least.cost <= 0.005 * abs(least.cost)]
        best = next(c for c in contenders if not _clearly_less(least.losses, c.losses, 0.5))
        # Under a link it is always kept. Large counts fix a group's intercept under any prior, so
        # held-out rows would let a multiple shrink the variance that a new group's interval needs.
        if self._knows_levels and not isinstance(self.settings.family, Linked):
            rescaled = self._rescaled(best, math.sqrt(2))
            best = rescaled if _clearly_less(rescaled.losses, best.losses, 2.0) else best
        return self._calibrated(best)

    def _path(self, k: int) -> Iterator[tuple[Covariance, Estimate, Array]]:
        """Yield one fold's fits with their forms and targets. Each starts from the one before."""
        at, design = self.estimates[k], thinned(self.folds[k].train)
        assert at
        yield COMMON, at, Prior.plain(at.prior.mean).covariance
        blocks, q = self.layout.blocks[self.layout.varying], len(self.layout.varying)
        layout, passes = Layout(np.arange(q), blocks, True), Local(chunks(design))
        shared = attrs.evolve(Shared.blank(layout, design), variances=at.shared.variances)
        at, target = attrs.evolve(at, layout=layout, shared=shared), at.prior.covariance
        for form in () if q == 1 else (DIAGONAL, *CORRELATED * (q <= _MOST_CORRELATED)):
            at = likelihood.maximize(passes, at, form, target, affordable_rounds(design))
            yield form, at, target
            target = at.prior.covariance if form is DIAGONAL else target

    def by_optimum(self) -> Plan:
        """Find the paper's optimum that predicts best, and then the best shape for it."""
        settings, first = self.settings, self.folds[0].train
        q = first.Z.shape[1]
        blank, trains, means = Representation.identity(q), [fold.train for fold in self.folds], []
        if settings.family.softmax_over:
            # The paper's problem holds the other classes or options fixed, so a softmax takes its
            # mean from the likelihood.
            means = [at.split(at.coef, self.layout)[1] for at in self.estimates if at]
            pairs = zip(trains, means, strict=True)
            trains = [rows.given(rows.Z @ np.atleast_2d(mean).T) for rows, mean in pairs]
        blank = blank if means else blank.with_mean(first.zero_mean)
        tasks = [ChunkTasks(Local(chunks(rows)), settings.family) for rows in trains]
        latest = [blank] * len(tasks)

        @functools.cache
        def optima(strength: float, penalty: float) -> _Candidate:
            plan = Plan(
                layout=self.layout,
                loop=Loop(self.start) if self.start else None,
                prior=AS_CERTIFIED,
                training_strength=strength,
                mean_penalty=penalty,
            )

            def optimum(k: int) -> Representation:
                ridge = plan.mean_ridge(float(self.folds[k].train.weights.sum()))
                return settings.optimum(
                    tasks[k], latest[k], strength, ridge, rough=True
                ).representation

            latest[:] = list(self.threads.map(optimum, range(len(tasks))))
            found = map(Representation.with_mean, latest, means) if means else latest
            return self._candidate(plan, [Prior(B, strength) for B in found])

        strength = settings.strength or float(
            first.weights @ (first.copies > 0) / first.copies.sum()
        )
        penalty = 0.1
        if 12 * q > first.copies.sum() and not means:
            penalty = descend(lambda value: optima(strength, value).cost, 10.0, penalty)
        if settings.strength is None:
            strength = descend(lambda value: optima(value, penalty).cost, 4.0, strength)
        best = optima(strength, penalty)
        return self._calibrated(self._reshaped(best) if settings.refine else best)

    def _reshaped(self, optimum: _Candidate) -> _Candidate:
        """Return the optimum's best reshaping, after tuning the strength of the top three."""
        candidates, rank = [], self.settings.rank
        columns = min(prior.representation.F.shape[1] for prior in optimum.priors)
        for shape in (shape for shape in RESHAPINGS if (shape.cut or 0) < max(columns, 1)):
            priors = [
                Prior(shape.apply(p.representation, rank), p.strength) for p in optimum.priors
            ]
            candidates.append(self._candidate(attrs.evolve(optimum.plan, prior=shape), priors))
        return min((self._rescaled(c, 2.0) for c in sorted(candidates, key=_COST)[:3]), key=_COST)

    def _rescaled(self, first: _Candidate, ratio: float) -> _Candidate:
        @functools.cache
        def at(multiple: float) -> _Candidate:
            plan = attrs.evolve(first.plan, multiple=multiple)
            return first if multiple == 1 else self._candidate(plan, first.priors)

        return first if self.settings.strength else at(descend(lambda m: at(m).cost, ratio))

    def _candidate(self, plan: Plan, priors: Sequence[Prior]) -> _Candidate:
        scaled = [self.settings.scaled(prior, plan.multiple) for prior in priors]

        def losses(k: int) -> Array:
            found = self.folds[k].episodes.losses(self.settings.family, scaled[k])
            return found.reshape(-1, self.folds[k].repeats).sum(axis=1)  # type: ignore[no-any-return]

        self.scored += 1
        if self.settings.progress:
            self.settings.progress(Progress("tuning", self.scored))
        by_fold = list(self.threads.map(losses, range(len(scaled))))
        return _Candidate(scaled, np.concatenate(by_fold), plan)

    def _calibrated(self, best: _Candidate) -> Plan:
        """Return the plan with its intervals or its scores calibrated on the held-out rows."""
        family, plan = self.settings.family, attrs.evolve(best.plan, cost=best.cost)
        if not family.smooth or (family.classifies and not self.settings.refine):
            return plan
        if family.classifies:
            return calibrating.of_scores(plan, family, self.folds, best.priors, self.whole_folds)
        parts = zip(self.shared, best.priors, strict=True)
        predictors = [Predictor(family, self.layout, shared, prior) for shared, prior in parts]
        if isinstance(family, Linked):
            return calibrating.of_means(plan, family, self.whole_folds, predictors)
        plan = calibrating.of_intervals(plan, self.whole_folds, predictors)
        return (
            plan
            if self._knows_levels
            else attrs.evolve(plan, covering_noise=1.0, holdout_weight=0.0)
        )


_COST = operator.attrgetter("cost")


def descend(cost: Callable[[float], float], ratio: float, start: float = 1.0) -> float:
    """Step from `start` by powers of `ratio`, up or else down, while `cost` falls noticeably."""
    best, least = start, cost(start)
    for factor in (ratio, 1 / ratio):
        while 1e-7 < best * factor < 1e7 and (now := cost(best * factor)) < least * (1 - 1e-5):
            best, least = best * factor, now
        if best != start:
            break
    return best


def _clearly_less(first: Array, second: Array, errors: float) -> bool:
    """Whether `first` is lower by `errors` standard errors of the paired differences.

    The bar is raised where there are few pairs.
    """
    gains, n = second - first, len(first)
    return n > 1 and bool(gains.mean() > errors * (1 + 5 / n) * gains.std(ddof=1) / math.sqrt(n))
