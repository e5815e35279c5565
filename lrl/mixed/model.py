"""A fitted mixed model as a frozen value. Learning more makes a new one."""

import itertools
import warnings
from collections.abc import Sequence

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix
from lrl.core.errors import ConvergenceWarning
from lrl.core.results import Optimum, Status
from lrl.mixed import doubt, noise
from lrl.mixed.block import LATEST, Block
from lrl.mixed.calibration import AS_IS, Calibration, calibrated
from lrl.mixed.choice import Choice, pair
from lrl.mixed.chunks import chunks
from lrl.mixed.design import Design
from lrl.mixed.effects import Effects, check_size
from lrl.mixed.families import Linked
from lrl.mixed.families.linked import Spread
from lrl.mixed.lookup import Lookup
from lrl.mixed.noise import GroupNoise
from lrl.mixed.predictor import Predictor
from lrl.mixed.stream import Stream
from lrl.mixed.time.drift import Drift
from lrl.mixed.time.forecasts import Forecasting
from lrl.mixed.trees.columns import Trees, extended
from lrl.mixed.trees.examples import Examples
from lrl.training.passes import Local, Threads

# The most times of a group that `updated` carries on, so that its cost has a bound.
_MOST_TIMES = 1024


@attrs.frozen(eq=False)
class Query:
    """Rows to predict. X holds any tree columns, and row i is in the group keys[owners[i]].

    `offsets` are added to the scores, and `sets` numbers each row's choice set, if it has one.
    """

    X: Matrix
    codes: Indices
    times: Array
    keys: Sequence[str]
    owners: Indices
    offsets: Array | float = 0.0
    sets: Indices = attrs.Factory(lambda self: self.owners, takes_self=True)


@attrs.frozen(eq=False)
class Scores:
    """Rows × heads scores and their variances, which are NaN if not asked for or not known.

    Attributes:
        variances: Those of the targets about the scores, if they have one unit, else the scores'.
        lifts: Those of a linked family, or else 0.
        level_lifts: The part of them that comes from new or missing levels.
    """

    values: Array
    variances: Array
    lifts: Array
    level_lifts: Array | float = 0.0


@attrs.frozen(eq=False)
class Model:
    """A predictor, the groups that it knows, and the record of how it was fitted.

    Attributes:
        noise: The noise variance of a scaled target, as calibrated for intervals.
        trees: They add columns to the encoded features, which the predictor treats like any other.
        group_noise: The prior on each group's own noise, if they differ.
        unknown_calibration: A classifier's, for a group that it does not know.
        pooled: The heads × features that score such a group, if they do better than the mean.
        forecasting: None unless the rows have a time.
        spread: The calibration of a linked family.
    """

    predictor: Predictor
    noise: float
    optimum: Optimum
    choice: Choice
    stream: Stream
    effects: Effects = attrs.Factory(Effects)
    trees: Trees | None = None
    examples: Examples | None = None
    group_noise: GroupNoise | None = None
    unknown_calibration: Calibration = attrs.field(default=AS_IS, converter=pair)
    pooled: Array | None = None
    forecasting: Forecasting | None = None
    spread: Spread = attrs.Factory(Spread)

    def _seen(self, design: Design) -> Design:
        return self.predictor.layout.apply(extended(design, self.trees))

    def knowing(self, keys: Sequence[str], blocks: list[Block]) -> "Model":
        """Return the model that also knows the groups of `blocks`, which have these keys."""
        _tell_short(blocks)
        ends = itertools.accumulate(block.coef.shape[1] for block in blocks)
        named = (
            attrs.evolve(block, keys=keys[end - block.coef.shape[1] : end])
            for block, end in zip(blocks, ends, strict=True)
        )
        return attrs.evolve(self, effects=self.effects.add(*named))

    def adapted(self, keys: Sequence[str], design: Design, threads: Threads) -> "Model":
        """Return the model that also knows these groups, and any level that is new with them."""
        design = self._seen(design)
        predictor = self.predictor.learning_levels(design, threads, all_shared=False)
        return attrs.evolve(self, predictor=predictor)._solved(keys, design, threads, np.inf)

    def updated(self, keys: Sequence[str], design: Design, threads: Threads) -> "Model":
        """Return the model in which these rows are added to their groups' earlier ones."""
        design, predictor, blocks = self._seen(design), self.predictor, []
        lookup = Lookup(predictor, self.effects)
        check_size(len(design), design.heads, design.Z.shape[1])
        if len(design.factors) > len(predictor.shared.blocks) - predictor.layout.d:
            # A new level explains only what the group's own earlier rows do not.
            own = lookup.own_scores(design.Z, design.times, keys, design.owners)
            own -= design.Z @ np.atleast_2d(predictor.prior.mean).T
            rows = attrs.evolve(design, offsets=design.offsets + own)
            predictor = predictor.learning_levels(rows, threads, all_shared=False)
        for before, groups in lookup.posteriors(keys, apart=True, since=np.inf, before=_MOST_TIMES):
            rows = design if len(groups) == len(keys) else design.take(groups)
            named = [keys[g] for g in groups.tolist()]
            blocks.append(attrs.evolve(predictor.updated(before, rows), keys=named))
        _tell_short(blocks)
        return attrs.evolve(self, predictor=predictor, effects=self.effects.add(*blocks))

    def streamed(
        self, keys: Sequence[str], design: Design, threads: Threads, evidence_budget: float
    ) -> "Model":
        """Return the model whose every part has learned from these groups, and that knows them."""
        design = self._seen(design)
        predictor = self.predictor.learning_levels(design, threads, all_shared=True)
        stream, prior = self.stream.learn(
            predictor.task_term(design), predictor.prior.mean, threads
        )
        shared, exact = predictor.shared, predictor.shared.covariance
        exact = exact and exact.scaled(self.stream.total_weight / stream.total_weight)
        shared = attrs.evolve(shared, covariance=exact, freedom=shared.freedom + len(design))
        predictor = attrs.evolve(predictor, shared=shared, prior=prior)
        model = attrs.evolve(self, stream=stream, predictor=predictor)
        left = evidence_budget - sum(block.evidence_size for block in self.effects.blocks)
        affordable = design.Z.size * design.heads <= left
        return model._solved(keys, design, threads, np.inf if affordable else 0)

    def walking(self, rate: float, start: float) -> "Model":
        """Return the model whose levels also take a random walk, at a rate in the score's units."""
        family, effects = self.predictor.family, self.effects
        if not rate:
            return self
        drift = family.drift or Drift(unit=self.predictor.shared.noise)
        effects = effects if family.drift else effects.starting_to_drift()
        family = attrs.evolve(
            family, drift=attrs.evolve(drift, rate=rate / drift.unit, start=start)
        )
        predictor = attrs.evolve(self.predictor, family=family)
        stream = attrs.evolve(self.stream, family=family)
        return attrs.evolve(self, predictor=predictor, stream=stream, effects=effects)

    def warmed(self, design: Design, threads: Threads) -> "Model":
        """Return the model whose learner has seen the fit's groups, so as not to start cold."""
        tasks = self.predictor.task_term(self._seen(design))
        return attrs.evolve(
            self,
            stream=attrs.evolve(
                self.stream.feed(tasks, self.predictor.prior.mean, threads), weight=0.0
            ),
        )

    def _solved(
        self, keys: Sequence[str], design: Design, threads: Threads, budget: float
    ) -> "Model":
        check_size(len(design), design.heads, design.Z.shape[1])
        return self.knowing(keys, self.predictor.solve(Local(chunks(design), threads), budget))

    def coefficients(self) -> tuple[list[str], Array]:
        """Return the known groups' keys, and their heads × groups × Z coefficients."""
        blocks = [block.under(self.predictor.shared.coef) for block in self.effects.current()]
        keys = [key for block in blocks for key in block.keys]
        return keys, np.concatenate([block.coef for block in blocks], axis=1)

    def predict(self, query: Query, spread: bool) -> Scores:
        """Return the scores at the groups' modes and, if `spread`, their variances."""
        predictor, codes, times = self.predictor, query.codes, query.times
        X, lookup = predictor.layout.rebased(query.X), Lookup(predictor, self.effects)
        scores = predictor.shared.scores(X, codes) + query.offsets
        scores += lookup.own_scores(predictor.layout.Z(X), times, query.keys, query.owners)
        variances, lifts = np.full_like(scores, np.nan), np.zeros_like(scores)
        if not spread:
            return Scores(scores, variances, lifts)
        typical = scores - query.offsets + self.spread.offset
        for block, rows, starts in lookup.rows(query.keys, query.owners, times, evidence=True):
            if block.evidence:
                heads = doubt.of_scores(predictor, block, X[rows], codes[rows], times[rows], starts)
                variances[rows] = np.column_stack([self._variances(head) for head in heads])
                if isinstance(family := predictor.family, Linked):
                    parts = self.noise * heads[0].unobserved, self.noise * heads[0].own
                    lifts[rows, 0] = family.lifts(typical[rows, 0], *parts)
        if self.forecasting:
            latest = self.effects.totals(query.keys)[query.owners, LATEST]
            horizons = self.forecasting.horizons(times, latest)
            variances += self.forecasting.variances(horizons)[:, None]
        if not (isinstance(family := predictor.family, Linked) and predictor.shared.has_levels):
            return Scores(scores, variances, lifts)
        unknown = self.noise * predictor.shared.unknown_level_variances(predictor.layout, X, codes)
        level_lifts = family.lifts(typical[:, 0], unknown, 0 * unknown)[:, None]
        return Scores(scores, variances, lifts, np.minimum(level_lifts, lifts))

    def decisions(self, query: Query, scores: Scores) -> Array:
        """Return a classifier's or a linked family's scores, averaged over their doubt."""
        family, is_known = self.predictor.family, self.effects.has(query.keys)[query.owners, None]
        if isinstance(family, Linked):
            shares = np.where(is_known, self.spread.known, self.spread.unknown)
            # The shares were chosen on rows whose levels are known, and say nothing of new ones.
            lifts: Array = shares * scores.lifts + (1 - shares) * scores.level_lifts
            return scores.values + lifts
        known = unknown = family.moderated(scores.values, scores.variances)
        if self.pooled is not None:
            unknown = self.predictor.layout.rebased(query.X) @ self.pooled.T
        return np.where(
            is_known,
            calibrated(known, self.choice.calibration),
            calibrated(unknown, self.unknown_calibration),
        )

    def _variances(self, found: doubt.Doubt) -> Array:
        if (family := self.predictor.family).classifies:
            return found.total
        is_linked = isinstance(family, Linked)
        return self.noise * noise.variances(found, self.group_noise, of_target=not is_linked)


def _tell_short(blocks: Sequence[Block]) -> None:
    if short := sum(block.short for block in blocks):
        tasks = sum(block.coef.shape[0] * block.coef.shape[1] for block in blocks)
        message = f"On {short} of {tasks} tasks: {Status.STOPPED_SHORT.value}"
        warnings.warn(message, ConvergenceWarning, stacklevel=6)
