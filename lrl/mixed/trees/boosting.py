"""Boosts all folds in step, for as long as the out-of-fold likelihood rises."""

from collections.abc import Callable, Sequence

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.results import Progress, Reporter
from lrl.mixed.design.schema import Mask
from lrl.mixed.trees.booster import Booster
from lrl.mixed.trees.forest import Forest, Inputs
from lrl.mixed.trees.marginal import Fixed, Marginal
from lrl.training.passes import Threads

# A stride is this many rounds. After each, the tasks are solved and held-out rows are scored.
STRIDE = 10
_FIRST_STRIDES, _MOST_STRIDES = 6, 200
# The least fall in deviance, per observation: of a stride for each output, and of a whole run.
_STRIDE_GAIN, _RUN_GAIN = 3e-4, 4e-3
# A held-out likelihood ratio passes this deviance by chance about once in 150 times.
_CHANCE_GAIN = 10.0


class Trainer:
    """One fold's boosters, on the rows of all other folds.

    Args:
        held: Whether each row is in the fold.
        boosters: Their outputs, in order, are the `Marginal`'s values.
        start: The values of all rows before any tree.
    """

    def __init__(self, held: Mask, boosters: Sequence[Booster], fixed: Fixed, start: Array) -> None:
        self.held: Indices = np.flatnonzero(held)
        self.rows, self.boosters = np.flatnonzero(~held), boosters
        self.start = start[:, self.rows]
        self.refit(fixed)

    def refit(self, fixed: Fixed) -> None:
        self.marginal = Marginal(attrs.evolve(fixed, design=fixed.design.subset(self.rows)))

    @property
    def values(self) -> Array:
        return self.start + np.vstack([booster.sums for booster in self.boosters])  # type: ignore[no-any-return]

    def derivatives(self, noise: float) -> tuple[Array, Array]:
        return self.marginal.derivatives(self.values, noise)

    def stride(self, noise: float, rate: float) -> Forest:
        """Grow a stride of rounds, and return their trees."""
        firsts = np.cumsum([0, *(len(booster.sums) for booster in self.boosters)]).tolist()
        self.marginal.settle(self.values, noise)
        for booster in self.boosters:
            booster.set_rate(rate)
        for _ in range(STRIDE):
            gradient, curvature = self.derivatives(noise)
            for booster, first, end in zip(self.boosters, firsts, firsts[1:], strict=False):
                booster.grow(gradient[first:end], curvature[first:end])
        return Forest.join([booster.take() for booster in self.boosters], firsts[:-1])


class GroupTrainer(Trainer):
    """A trainer whose one booster has a row for each group, and so moves all its rows together.

    A group's intercept absorbs most of such a move. The rows' own curvatures ignore that, and would
    make these steps many times too short.
    """

    @property
    def values(self) -> Array:
        return self.start + self.boosters[0].sums[:, self.marginal.design.owners]

    def derivatives(self, noise: float) -> tuple[Array, Array]:
        firsts, curvature = self.marginal.design.starts[:-1], self.marginal.group_curvatures()
        gradient = np.add.reduceat(super().derivatives(noise)[0], firsts, axis=1)
        # The leaves' ridge counts rows of about unit curvature.
        unit = curvature.mean(axis=1, keepdims=True)
        return gradient / unit, curvature / unit


@attrs.frozen(eq=False)
class Boosted:
    """A forest for each fold, and the share of the held-out loss that its rounds have saved."""

    forests: tuple[Forest, ...]
    rounds: int
    gain: float


@attrs.frozen(eq=False)
class Boosting:
    """One run of boosting over all folds.

    Attributes:
        fixed: The parts that the trees do not change, on all rows.
        start: The rows' values before any tree.
        observations: The number that the trees learn from, which sets the least gain.
        refit: Fits the fixed parts again, given the out-of-fold values.
    """

    trainers: Sequence[Trainer]
    inputs: Inputs
    fixed: Fixed
    start: Array
    noise: float
    observations: int
    refit: Callable[[Array], Fixed] | None = None

    def run(self, threads: Threads, progress: Reporter | None) -> Boosted | None:
        """Return the trees up to the best stride, or None if they gain too little."""
        values, held_out, gains = self.start.copy(), Marginal(self.fixed), [0.0]
        strides: list[list[Forest]] = []
        deviance, noise = held_out.deviance(values, self.noise)
        total = held_out.observations if held_out.family.dispersed else abs(deviance)
        least = _STRIDE_GAIN * self.observations * len(values) / self.fixed.design.n_responses
        while _is_gaining(gains, least):
            strides.append(self._stride(values, noise, len(strides), threads))
            before, (deviance, noise) = deviance, held_out.deviance(values, noise)
            gains.append(gains[-1] + before - deviance)
            if self.refit and len(strides).bit_count() == 1:
                # Gains are differences within one fit, so the refit's own gain is not counted.
                held_out = Marginal(fixed := self.refit(values))
                deviance, noise = held_out.deviance(values, noise)
                for trainer in self.trainers:
                    trainer.refit(fixed)
            if progress:
                progress(Progress("boosting", STRIDE * len(strides)))
        best = int(np.nanargmax(gains))
        if gains[best] < max(_CHANCE_GAIN, _RUN_GAIN * self.observations):
            return None
        forests = (Forest.join(own, [0] * best) for own in zip(*strides[:best], strict=True))
        share = gains[best] / total
        return Boosted(
            tuple(forests),
            STRIDE * best,
            1 - np.exp(-share) if held_out.family.dispersed else share,
        )

    def _stride(self, values: Array, noise: float, done: int, threads: Threads) -> list[Forest]:
        """Grow a stride in each fold, and add it to the `values` of the fold's held-out rows."""
        # A run that goes on long is fitting fine detail, where longer steps cost no accuracy.
        rate = min(0.1 + 0.005 * done, 0.2)

        def grown(trainer: Trainer) -> Forest:
            forest = trainer.stride(noise, rate)
            values[:, trainer.held] += forest.predict(self.inputs[trainer.held], len(values)).T
            return forest

        return list(threads.map(grown, self.trainers))


def _is_gaining(gains: Sequence[float], least: float) -> bool:
    """Whether the last quarter of the strides, and at least two, have gained `least` a stride."""
    done = len(gains) - 1
    recent = max(2, done // 4)
    if done < recent:
        return True
    # A new direction grows from near a saddle point, so its first strides may gain very little.
    if done < _FIRST_STRIDES and gains[-1] - gains[-2] > max(gains[-2] - gains[-3], 0) / 2:
        return True
    return done < _MOST_STRIDES and max(gains) - max(gains[:-recent]) > recent * least
