"""A fitted mixed model as a frozen value. Learning more makes a new one."""

import itertools
import warnings
from collections.abc import Sequence

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix
from lrl.core.errors import ConvergenceWarning
from lrl.core.results import Optimum, Status
from lrl.mixed.calibration import AS_IS, Calibration, calibrated
from lrl.mixed.choice import Choice, pair
from lrl.mixed.design.chunks import chunks
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Linked
from lrl.mixed.families.linked import LinkCalibration
from lrl.mixed.gaussian import scales as noise
from lrl.mixed.gaussian.scales import GroupNoise
from lrl.mixed.groups import uncertainty
from lrl.mixed.groups.block import LATEST, Block
from lrl.mixed.groups.effects import Effects, check_size
from lrl.mixed.groups.lookup import Lookup
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.stream import Stream
from lrl.mixed.time.drift import Drift
from lrl.mixed.time.forecasts import Forecasting
from lrl.mixed.trees.columns import Trees, extended
from lrl.mixed.trees.examples import Examples
from lrl.training.passes import Local, Threads

# `updated` keeps the drift's state at this many of a group's times, to bound its cost.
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
class ModelScores:
    """Rows × responses scores at the posterior's mode, and what is known of their uncertainty.

    Attributes:
        variances: Those of the targets, or for a classifier or a link those of the scores. They are
            NaN if they were not asked for, or if the group kept no statistics.
        corrections: `Linked.corrections` for a family with a link, and otherwise 0.
        level_corrections: The part of them that comes from new or missing levels.
    """

    values: Array
    variances: Array
    corrections: Array
    level_corrections: Array | float = 0.0


@attrs.frozen(eq=False)
class Model:
    """A predictor, the groups that it knows, and the record of how it was fitted.

    Attributes:
        noise: The noise variance of a scaled target, as calibrated for intervals.
        trees: They add columns to the encoded features, which the predictor treats like any other.
        group_noise: The prior on each group's own noise, if they differ.
        unknown_calibration: The calibration of a classifier's scores for a new group.
        pooled: The responses × features of a pooled model, if that predicts new groups better than
            the prior's mean does.
        forecasting: None unless the rows have a time.
        link_calibration: The calibration of a linked family.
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
    link_calibration: LinkCalibration = attrs.Factory(LinkCalibration)

    def _in_model_basis(self, design: Design) -> Design:
        return self.predictor.layout.apply(extended(design, self.trees))

    def with_groups(self, keys: Sequence[str], blocks: list[Block]) -> "Model":
        """Return the model with the groups of `blocks` added under these keys."""
        _warn_unconverged(blocks)
        ends = itertools.accumulate(block.coef.shape[1] for block in blocks)
        named = (
            attrs.evolve(block, keys=keys[end - block.coef.shape[1] : end])
            for block, end in zip(blocks, ends, strict=True)
        )
        return attrs.evolve(self, effects=self.effects.add(*named))

    def adapted(self, keys: Sequence[str], design: Design, threads: Threads) -> "Model":
        """Return the model that is also fitted to these groups, and to any new level in them."""
        design = self._in_model_basis(design)
        predictor = self.predictor.learning_levels(design, threads, all_shared=False)
        return attrs.evolve(self, predictor=predictor)._solved(keys, design, threads, np.inf)

    def updated(self, keys: Sequence[str], design: Design, threads: Threads) -> "Model":
        """Return the model in which these rows are added to their groups' earlier ones."""
        design, predictor, blocks = self._in_model_basis(design), self.predictor, []
        lookup = Lookup(predictor, self.effects)
        check_size(len(design), design.n_responses, design.Z.shape[1])
        if len(design.factors) > len(predictor.shared.blocks) - predictor.layout.d:
            # Fit a new level to the residuals that the groups' known effects leave.
            own = lookup.own_scores(design.Z, design.times, keys, design.owners)
            own -= design.Z @ np.atleast_2d(predictor.prior.mean).T
            rows = attrs.evolve(design, offsets=design.offsets + own)
            predictor = predictor.learning_levels(rows, threads, all_shared=False)
        for before, groups in lookup.posteriors(keys, apart=True, since=np.inf, before=_MOST_TIMES):
            rows = design if len(groups) == len(keys) else design.take(groups)
            named = [keys[g] for g in groups.tolist()]
            blocks.append(attrs.evolve(predictor.updated(before, rows), keys=named))
        _warn_unconverged(blocks)
        return attrs.evolve(self, predictor=predictor, effects=self.effects.add(*blocks))

    def streamed(
        self, keys: Sequence[str], design: Design, threads: Threads, statistics_budget: float
    ) -> "Model":
        """Return the model after `partial_fit`: the shared part, the prior and these groups."""
        design = self._in_model_basis(design)
        predictor = self.predictor.learning_levels(design, threads, all_shared=True)
        stream, prior = self.stream.learn(
            predictor.task_term(design), predictor.prior.mean, threads
        )
        shared, exact = predictor.shared, predictor.shared.covariance
        exact = exact and exact.scaled(self.stream.total_weight / stream.total_weight)
        shared = attrs.evolve(shared, covariance=exact, freedom=shared.freedom + len(design))
        predictor = attrs.evolve(predictor, shared=shared, prior=prior)
        model = attrs.evolve(self, stream=stream, predictor=predictor)
        left = statistics_budget - sum(block.statistics_size for block in self.effects.blocks)
        affordable = design.Z.size * design.n_responses <= left
        return model._solved(keys, design, threads, np.inf if affordable else 0)

    def with_common_walk(self, rate: float, start: float) -> "Model":
        """Return the model whose levels also take a random walk from the time `start` on.

        `rate` is the walk's variance for a unit of time, in the score's units.
        """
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
        """Return the model whose online learner has been warm-started on the fit's groups."""
        tasks = self.predictor.task_term(self._in_model_basis(design))
        return attrs.evolve(
            self,
            stream=attrs.evolve(
                self.stream.feed(tasks, self.predictor.prior.mean, threads), weight=0.0
            ),
        )

    def _solved(
        self, keys: Sequence[str], design: Design, threads: Threads, budget: float
    ) -> "Model":
        check_size(len(design), design.n_responses, design.Z.shape[1])
        return self.with_groups(keys, self.predictor.solve(Local(chunks(design), threads), budget))

    def coefficients(self) -> tuple[list[str], Array]:
        """Return the known groups' keys, and their responses × groups × Z coefficients."""
        blocks = [block.under(self.predictor.shared.coef) for block in self.effects.current()]
        keys = [key for block in blocks for key in block.keys]
        return keys, np.concatenate([block.coef for block in blocks], axis=1)

    def predict(self, query: Query, with_variances: bool) -> ModelScores:
        """Return the scores at the groups' posterior modes, and optionally their variances."""
        predictor, codes, times = self.predictor, query.codes, query.times
        X, lookup = predictor.layout.rebased(query.X), Lookup(predictor, self.effects)
        scores = predictor.shared.scores(X, codes) + query.offsets
        scores += lookup.own_scores(predictor.layout.Z(X), times, query.keys, query.owners)
        variances, corrections = np.full_like(scores, np.nan), np.zeros_like(scores)
        if not with_variances:
            return ModelScores(scores, variances, corrections)
        typical = scores - query.offsets + self.link_calibration.offset
        for block, rows, starts in lookup.rows(query.keys, query.owners, times, statistics=True):
            if block.statistics:
                responses = uncertainty.of_scores(
                    predictor, block, X[rows], codes[rows], times[rows], starts
                )
                variances[rows] = np.column_stack(
                    [self._variances(response) for response in responses]
                )
                if isinstance(family := predictor.family, Linked):
                    parts = self.noise * responses[0].unobserved, self.noise * responses[0].own
                    corrections[rows, 0] = family.corrections(typical[rows, 0], *parts)
        if self.forecasting:
            latest = self.effects.totals(query.keys)[query.owners, LATEST]
            horizons = self.forecasting.horizons(times, latest)
            variances += self.forecasting.variances(horizons)[:, None]
        if not (isinstance(family := predictor.family, Linked) and predictor.shared.has_levels):
            return ModelScores(scores, variances, corrections)
        unknown = self.noise * predictor.shared.unknown_level_variances(predictor.layout, X, codes)
        level_corrections = family.corrections(typical[:, 0], unknown, 0 * unknown)[:, None]
        return ModelScores(
            scores, variances, corrections, np.minimum(level_corrections, corrections)
        )

    def decisions(self, query: Query, scores: ModelScores) -> Array:
        """Return the calibrated scores of a classifier or a link, averaged over the posterior."""
        family, is_known = self.predictor.family, self.effects.has(query.keys)[query.owners, None]
        if isinstance(family, Linked):
            shares = np.where(is_known, self.link_calibration.known, self.link_calibration.unknown)
            # The shares were chosen on rows whose levels are known, and say nothing of new ones.
            corrections: Array = (
                shares * scores.corrections + (1 - shares) * scores.level_corrections
            )
            return scores.values + corrections
        known = unknown = family.moderated(scores.values, scores.variances)
        if self.pooled is not None:
            unknown = self.predictor.layout.rebased(query.X) @ self.pooled.T
        return np.where(
            is_known,
            calibrated(known, self.choice.calibration),
            calibrated(unknown, self.unknown_calibration),
        )

    def _variances(self, found: uncertainty.ScoreVariance) -> Array:
        if (family := self.predictor.family).classifies:
            return found.total
        is_linked = isinstance(family, Linked)
        return self.noise * noise.variances(found, self.group_noise, of_target=not is_linked)


def _warn_unconverged(blocks: Sequence[Block]) -> None:
    if unconverged := sum(block.unconverged for block in blocks):
        tasks = sum(block.coef.shape[0] * block.coef.shape[1] for block in blocks)
        message = f"On {unconverged} of {tasks} tasks: {Status.STOPPED_SHORT.value}"
        warnings.warn(message, ConvergenceWarning, stacklevel=6)
