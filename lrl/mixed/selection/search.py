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
from lrl.mixed import loop
from lrl.mixed.design.chunks import chunks
from lrl.mixed.design.layout import Layout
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
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.holdout import Episodes, Fold, affordable_rounds, thinned
from lrl.mixed.loop import Estimate
from lrl.mixed.paper.optimum import ChunkTasks, optimum
from lrl.mixed.selection import noise
from lrl.mixed.selection.plan import Plan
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

    def __init__(self, first: Plan, folds: list[Fold], threads: Threads) -> None:
        self.first, self.threads = first, threads
        self.settings, self.layout, self.start = first.settings, first.layout, first.start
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
            at = loop.maximize(Local(chunks(few)), at, COMMON, plain, rounds)
            shared = at.split(at.coef, layout)[0]
        level_variances = shared.level_variances(layout, query.X, query.codes, query.starts)
        train, support, query = (
            design.given(shared.offsets(layout, design, seen))
            for design, seen in ((train, train), (support, support), (query, support))
        )
        return Fold(train, Episodes(support, query, level_variances), fold.repeats), at, shared

    @property
    def _knows_levels(self) -> bool:
        """Whether held-out rows' levels are well estimated. If not, their error mimics noise."""
        return bool(max(np.mean(fold.episodes.level_variances) for fold in self.folds) < 0.1)

    def by_likelihood(self) -> Plan:
        """Fit ever more flexible covariances in all folds, until two in a row predict worse."""
        assert self.start
        null_space = self.first.schema.null_space_within(self.layout)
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
            rounds = affordable_rounds(self.folds[0].train, least=4)
            plan = attrs.evolve(
                self.first, start=start, prior=forms[0], target=target, rounds=rounds
            )
            seen.append(self._candidate(plan, priors))
            costs = [candidate.cost for candidate in seen[1:][-3:]]
            if len(costs) == 3 and costs == sorted(costs):
                break
        # Prefer the simplest covariance unless it loses by half a standard error, and any simpler
        # one that also loses by under 0.5%.
        least = min(seen, key=_COST)
        contenders = seen[:1] + [c for c in seen if c.cost - least.cost <= 0.005 * abs(least.cost)]
        best = next(c for c in contenders if not _clearly_less(least.losses, c.losses, 0.5))
        return self._with_noise(best)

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
            at = loop.maximize(passes, at, form, target, affordable_rounds(design), stride=4)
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
            plan = attrs.evolve(
                self.first, prior=AS_CERTIFIED, training_strength=strength, mean_penalty=penalty
            )

            def in_fold(k: int) -> Representation:
                ridge = plan.mean_ridge(float(self.folds[k].train.weights.sum()))
                return optimum(
                    settings, tasks[k], latest[k], strength, ridge, rough=True
                ).representation

            latest[:] = list(self.threads.map(in_fold, range(len(tasks))))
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
        return self._with_noise(self._reshaped(best) if settings.refine else best)

    def _reshaped(self, found: _Candidate) -> _Candidate:
        """Return the optimum's best reshaping, after tuning the strength of the top three."""
        candidates, rank = [], self.settings.rank
        columns = min(prior.representation.F.shape[1] for prior in found.priors)
        for shape in (shape for shape in RESHAPINGS if (shape.cut or 0) < max(columns, 1)):
            priors = [Prior(shape.apply(p.representation, rank), p.strength) for p in found.priors]
            candidates.append(self._candidate(attrs.evolve(found.plan, prior=shape), priors))
        return min((self._rescaled(c) for c in sorted(candidates, key=_COST)[:3]), key=_COST)

    def _rescaled(self, first: _Candidate) -> _Candidate:
        @functools.cache
        def at(multiple: float) -> _Candidate:
            plan = attrs.evolve(first.plan, multiple=multiple)
            return first if multiple == 1 else self._candidate(plan, first.priors)

        return first if self.settings.strength else at(descend(lambda m: at(m).cost, 2.0))

    def _candidate(self, plan: Plan, priors: Sequence[Prior]) -> _Candidate:
        scaled = [self.settings.scaled(prior, plan.multiple) for prior in priors]

        def losses(k: int) -> Array:
            family, shared = self.settings.family, self.shared[k]
            found = self.folds[k].episodes.losses(family, scaled[k], shared.noise)
            return found.reshape(-1, self.folds[k].repeats).sum(axis=1)  # type: ignore[no-any-return]

        self.scored += 1
        if self.settings.progress:
            self.settings.progress(Progress("tuning", self.scored))
        by_fold = list(self.threads.map(losses, range(len(scaled))))
        return _Candidate(scaled, np.concatenate(by_fold), plan)

    def _with_noise(self, best: _Candidate) -> Plan:
        """Return the plan with its noise sized on the held-out rows, if its family needs that."""
        family, plan = self.settings.family, attrs.evolve(best.plan, cost=best.cost)
        # With more features than are solved for exactly, the posterior is too crude to be trusted.
        is_wide = len(self.layout.exact) + len(self.layout.levels) < self.layout.width
        if family.classifies and family.smooth and (is_wide or not family.propagates):
            return noise.of_labels(plan, self.folds, best.priors)
        if family.averages or not family.smooth:
            return plan
        parts = zip(self.shared, best.priors, strict=True)
        predictors = [Predictor(family, self.layout, shared, prior) for shared, prior in parts]
        plan = noise.of_intervals(plan, self.whole_folds, predictors)
        return plan if self._knows_levels else attrs.evolve(plan, holdout_weight=0.0)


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
