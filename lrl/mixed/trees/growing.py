"""Grows each stage of trees, and turns its forests into feature columns."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np
import scipy.linalg

from lrl.core.arrays import Array, Indices
from lrl.mixed import loop
from lrl.mixed.design import screening
from lrl.mixed.design.chunks import chunks
from lrl.mixed.design.layout import DESCRIPTORS, LEVELS, Layout
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Mask, Schema
from lrl.mixed.families import Linked
from lrl.mixed.gaussian.priors import COMMON, DIAGONAL, Covariance, Structure
from lrl.mixed.loop import Estimate
from lrl.mixed.settings import Settings
from lrl.mixed.trees.booster import Booster, binned, can_split
from lrl.mixed.trees.boosting import Boosted, Boosting, GroupTrainer, Trainer
from lrl.mixed.trees.columns import Trees, extended
from lrl.mixed.trees.folds import FOLDS
from lrl.mixed.trees.forest import Forest
from lrl.mixed.trees.inputs import Coding
from lrl.mixed.trees.marginal import Fixed
from lrl.training.passes import Local, Threads

_DIRECTIONS = 3
# The directions start from a full covariance of at most this many columns.
_WIDEST = 64
_ROUNDS = 3


@attrs.frozen(eq=False)
class Grown:
    """All trees up to a stage, that stage's rounds, and its gain as the boosting measured it.

    Attributes:
        describes: Whether trees on the group-level features alone gave a gain.
    """

    trees: Trees
    rounds: int
    gain: float
    describes: bool = False


class Grower:
    """Grows the stages of trees on a sample of rows, each of which is in one fold."""

    def __init__(
        self, settings: Settings, schema: Schema, design: Design, folds: Indices, threads: Threads
    ) -> None:
        self.settings, self.schema, self.design = settings, schema, design
        self.folds, self.threads, self.coding = folds, threads, Coding.of(schema, design)
        self.held = [folds == k for k in range(folds.max() + 1)]
        self.inputs = self.coding.inputs(design.cells, design.codes)
        self.inputs[:, list(settings.hidden)] = 0.0
        self.observations = design.n_responses * int(design.copies.sum())
        # Under a link, Newton's step towards a target far above its mean is much too long.
        self.limits = {"max_delta_step": 1.0} if isinstance(settings.family, Linked) else {}

    @cached_property
    def data(self) -> list[Any]:
        """For each fold, the binned inputs of all the others."""
        others = [np.flatnonzero(~held) for held in self.held]
        return binned(self.inputs, self.coding.categories, others)

    def curve(self) -> Grown | None:
        """Boost a shared curve on the residuals of a linear random-intercept model.

        Trees on the group-level features come first, and then trees on all inputs.
        """
        design, n_responses = self.design, self.design.n_responses
        layout = self._layout(self.schema, design).only_intercept()
        at = self._fit(layout, design, ())

        def refit(values: Array) -> Fixed:
            nonlocal at
            passes = self._passes(layout, attrs.evolve(design, offsets=design.offsets + values.T))
            at = loop.maximize(passes, at, COMMON, at.prior.covariance, rounds=1)
            return _fixed(at, design, at.prior.root)

        fixed, shape = _fixed(at, design, at.prior.root), design.Y.T.shape
        starts = np.zeros((len(self.held), *shape))
        if between := self._described(layout, fixed, at.shared.noise, refit):
            starts = np.array(
                [forest.predict(self.inputs, n_responses).T for forest in between.forests]
            )
        held_out = starts[self.folds, :, np.arange(len(self.folds))].T
        fixed = refit(held_out) if between else _fixed(at, design, at.prior.root)
        boosters = [
            self._booster(k, n_responses, feature_fraction_bynode=0.7) for k in range(len(starts))
        ]
        trainers = [Trainer(self.held[k], [b], fixed, starts[k]) for k, b in enumerate(boosters)]
        state = fixed, held_out, at.shared.noise, self.observations
        within = self._run(Boosting(trainers, self.inputs, *state, refit))
        if not (runs := [run for run in (between, within) if run]):
            return None
        forests = zip(*(run.forests for run in runs), strict=True)
        joined = tuple(Forest.join(own, [0] * len(runs)) for own in forests)
        trees = Trees(self.coding, joined, _mean(at), np.eye(n_responses))
        rounds, gain = sum(run.rounds for run in runs), 1 - math.prod(1 - run.gain for run in runs)
        return Grown(trees.standardised(design, self.folds), rounds, gain, between is not None)

    def _described(
        self, layout: Layout, fixed: Fixed, noise: float, refit: Callable[[Array], Fixed]
    ) -> Boosted | None:
        """Boost on the columns that are constant within groups, with one row for each group."""
        firsts, n_responses = self.design.starts[:-1], self.design.n_responses
        inputs = np.where(self._inputs_of(layout.blocks == DESCRIPTORS), self.inputs[firsts], 0)
        # Moving all of a choice set's options together changes nothing.
        if self.settings.family.has_sets or not can_split(inputs):
            return None
        others = [np.flatnonzero(~held[firsts]) for held in self.held]
        data, start = binned(inputs, self.coding.categories, others), 0 * self.design.Y.T
        trainers = [
            GroupTrainer(
                held, [Booster(own, n_responses, 0, num_leaves=8, **self.limits)], fixed, start
            )
            for held, own in zip(self.held, data, strict=True)
        ]
        state = fixed, start, noise, n_responses * len(firsts)
        return self._run(Boosting(trainers, self.inputs, *state, refit))

    def directions(self, curve: Trees | None) -> Grown | None:
        """Boost the strongest directions of the groups' covariance, and the curve beside them."""
        design, n_responses = extended(self.design, curve, self.folds), self.design.n_responses
        schema = self.schema.widened(n_responses, 0) if curve else self.schema
        forms = (DIAGONAL, Covariance(Structure.FULL, 2.0))
        at = self._fit(_narrowed(self._layout(schema, design), schema), design, forms)
        Phi = at.layout.Z(design.X) @ at.prior.root
        root = at.prior.root @ np.linalg.eigh(Phi.T @ (design.weights[:, None] * Phi))[1][:, ::-1]
        boosted_root, rest = np.hsplit(root, [_DIRECTIONS])
        M = at.layout.embedding @ boosted_root * np.sqrt(at.shared.noise)

        def state(rows: Design) -> tuple[Fixed, Array]:
            return _fixed(at, rows, rest), np.vstack([0 * rows.Y.T, (rows.X @ M).T])

        # Each fold continues from its own curve, or it would learn that curve again.
        trainers = [
            Trainer(held, self._pair(k, M.shape[1]), *state(extended(self.design, curve, k)))
            for k, held in enumerate(self.held)
        ]
        boosting = Boosting(
            trainers, self.inputs, *state(design), at.shared.noise, self.observations
        )
        if not (boosted := self._run(boosting)):
            return None
        linear = np.hstack([_mean(at), M])
        trees = Trees(self.coding, boosted.forests, linear, np.eye(linear.shape[1]))
        trees = _composed(curve, trees) if curve else trees
        return Grown(trees.standardised(self.design, self.folds), boosted.rounds, boosted.gain)

    def periods(self, before: Trees, recent: tuple[float, ...]) -> Grown | None:
        """Boost what holds only at some past times, such as a week's run on one brand.

        The design's last cell is the time.
        """
        design, count = extended(self.design, before, self.folds), self.design.n_responses
        schema = self.schema.widened(count, before.width - count)
        at = self._fit(self._layout(schema, design).only_intercept(), design, ())
        fixed, start = _fixed(at, design, at.prior.root), 0 * design.Y.T
        owns = (
            _fixed(at, extended(self.design, before, k), at.prior.root)
            for k in range(len(self.held))
        )
        trainers = [
            Trainer(self.held[k], [self._booster(k, count)], own, start)
            for k, own in enumerate(owns)
        ]
        state = fixed, start, at.shared.noise, self.observations
        if not (boosted := self._run(Boosting(trainers, self.inputs, *state))):
            return None
        pairs = zip(before.forests, boosted.forests, strict=True)
        forests = tuple(Forest.join(pair, [0, len(before.mixing)]) for pair in pairs)
        linear = np.pad(before.linear, [(0, 0), (0, count)])
        mixing = scipy.linalg.block_diag(before.mixing, np.eye(count))
        trees = Trees(before.coding, forests, linear, mixing, recent)
        return Grown(trees.standardised(self.design, self.folds), boosted.rounds, boosted.gain)

    def _run(self, boosting: Boosting) -> Boosted | None:
        return boosting.run(self.threads, self.settings.progress)

    def _inputs_of(self, features: Mask) -> Mask:
        """Return whether each input is the column of any of these encoded features."""
        return np.bincount(self.schema.sources[:-1], features[:-1], self.inputs.shape[1]) > 0

    def _pair(self, fold: int, directions: int) -> list[Booster]:
        """Return the boosters of the second stage. Random thresholds make their sums smooth."""
        asked = self.schema.asked
        more = {} if asked is None else {"feature_contri": (1.0 * self._inputs_of(asked)).tolist()}
        return [
            self._booster(fold, self.design.n_responses, extra_trees=True),
            self._booster(fold, directions, FOLDS, extra_trees=True, **more),
        ]

    def _booster(self, fold: int, outputs: int, shift: int = 0, **parameters: Any) -> Booster:
        seed = (self.settings.seed + fold + shift) % 2**31
        return Booster(self.data[fold], outputs, seed, **parameters, **self.limits)

    def _layout(self, schema: Schema, design: Design) -> Layout:
        # With no standardised number to look at, the layout keeps the encoder's basis.
        plain = attrs.evolve(schema, standardised=np.zeros_like(schema.standardised))
        return screening.lay_out(plain, design, design)

    def _passes(self, layout: Layout, design: Design) -> Local:
        return Local(chunks(layout.arranged(design)), self.threads)

    def _fit(self, layout: Layout, design: Design, forms: Sequence[Covariance]) -> Estimate:
        passes = self._passes(layout, design)
        at = loop.first_fit(
            passes, loop.Estimate.blank(self.settings.family, layout, design), _ROUNDS
        )
        for form in forms:
            at = loop.maximize(passes, at, form, at.prior.covariance, _ROUNDS)
        return at


def _narrowed(layout: Layout, schema: Schema) -> Layout:
    """Return the layout, and if Z is too wide, with only the last few numbers in it."""
    varying = layout.varying
    if len(varying) > _WIDEST:
        varying = varying[np.bincount(schema.sources)[schema.sources[varying]] == 1]
    return attrs.evolve(layout, varying=varying[-_WIDEST:], is_dense=True)


def _fixed(at: Estimate, design: Design, root: Array) -> Fixed:
    """Return the estimate's parts on these rows, with the groups' covariance root·rootᵀ."""
    d = at.layout.d
    Phi = at.layout.Z(design.X) @ root if root.size else np.zeros((len(design.Y), 1))
    offsets, shared = design.offsets + design.X @ at.coef[:, :d].T, at.shared
    design = attrs.evolve(design, X=Phi, Z=Phi, offsets=offsets, cells=design.cells[:, :0])
    return Fixed(at.family, design, shared.penalty[0, d:], shared.coef[:, d:], shared.smoothing)


def _mean(at: Estimate) -> Array:
    """Return the features × responses linear part of the curves.

    It leaves out large categories, whose many coefficients would carry held-out targets into it.
    """
    return (at.coef[:, : at.layout.d] * (at.layout.blocks < LEVELS)).T


def _composed(first: Trees, second: Trees) -> Trees:
    """Return `second`, which reads `first`'s columns, as a map from the encoded features."""
    through = second.linear[-1 - first.width : -1]
    own = np.vstack([second.linear[: -1 - first.width], second.linear[-1]])
    pairs = zip(first.forests, second.forests, strict=True)
    forests = tuple(Forest.join(pair, [0, len(first.mixing)]) for pair in pairs)
    mixing = np.vstack([first.mixing @ through, second.mixing])
    return Trees(first.coding, forests, own + first.linear @ through, mixing)
