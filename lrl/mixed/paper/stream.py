"""`partial_fit`: an online learner, whose average B is blended with the prior from `fit`.

Each is weighted by the total weight of its rows, so any learner can continue a fit without being
initialised from it. A learner leaves a little weight on unused directions, which does harm where
groups differ far more than the noise. So its share is discounted by whichever factor has best
predicted incoming groups.

The learner's mean is used only where Z is too wide for the mean to have a posterior of its own.
"""

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.protocols import EigenOracle, OnlineLearner, Setup
from lrl.core.representation import Representation
from lrl.core.symmetric import Symmetric
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Family
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.holdout import few_shots
from lrl.training.online import Online, State
from lrl.training.passes import Threads
from lrl.training.shard import Shard

_DISCOUNTS = (1.0, 0.1, 0.01, 1e-4)
# The most groups of one call that the discounts are scored on.
_SCORED = 200


@attrs.frozen(eq=False)
class Stream:
    """The online learner and what it is blended with. `state` is None until it has seen a task.

    Attributes:
        refined: Whether `base` was refined, and so is not the paper's optimum.
        base: The prior that `fit` found, from rows of the total weight `base_weight`.
        costs: The held-out loss so far under each discount.
    """

    family: Family
    learner: OnlineLearner[Any]
    oracle: EigenOracle
    rank: int | None
    seed: int
    mean_ridge: float
    refined: bool
    base: Prior
    base_weight: float
    weight: float = 0.0
    costs: Sequence[float] = (0.0,) * len(_DISCOUNTS)
    state: State | None = None

    @property
    def total_weight(self) -> float:
        return self.base_weight + self.weight

    def restarted(self, base: Prior) -> "Stream":
        """Return the stream for which this prior stands for all rows so far."""
        blank = {"weight": 0.0, "costs": (0.0,) * len(_DISCOUNTS), "state": None}
        return attrs.evolve(self, refined=True, base=base, base_weight=self.total_weight, **blank)  # type: ignore[arg-type]

    def online(self, horizon: int) -> Online:
        d, strength = self.base.representation.d, self.base.strength
        setup = Setup(d, strength, self.rank, horizon, self.oracle, self.seed)
        return Online(self.family.objective(strength, self.mean_ridge), self.learner, setup, 1e-4)

    def feed(self, groups: Design, mean: Array, threads: Threads) -> "Stream":
        """Return the stream after learning from `groups` in random order.

        `mean` is the model's current mean, at which a softmax's other classes are held fixed.
        """
        weight, n_responses = self.weight + groups.weights.sum(), groups.n_responses
        groups = self.family.independent(groups, mean)
        online = self.online(self.state.horizon if self.state else n_responses * len(groups))
        state = self.state or online.start(self.base.mean)
        order = np.random.default_rng([self.seed, state.tasks]).permutation(
            n_responses * len(groups)
        )
        while len(order):
            taken, order = np.split(order, [online.room(state)])
            state = online.absorb(state, _shards(groups, taken), threads)
        return attrs.evolve(self, state=state, weight=weight)

    def learn(
        self, groups: Design, mean: Array, noise: float, threads: Threads, keeps_mean: bool
    ) -> tuple["Stream", Prior]:
        """Return the stream after `groups`, and the blend that has predicted best so far.

        Its mean is the learner's blended too, unless it `keeps_mean`, which is already up to date.
        """
        kept = mean if keeps_mean else None
        rng = np.random.default_rng([self.seed, self.state.tasks if self.state else 0, 1])
        order = rng.permutation(len(groups))
        held, rest = np.split(order, [min(-(-len(order) // 3), _SCORED)])
        stream = self.feed(groups.take(np.sort(rest)), mean, threads) if len(rest) else self
        if stream.state and len(scorable := held[groups.counts[held] > 1]):
            episodes, blend = few_shots(groups, scorable, rng), stream._blender(kept)
            family = attrs.evolve(self.family, time=None, drift=None)
            losses = [episodes.losses(family, blend(k), noise).sum() for k in _DISCOUNTS]
            stream = attrs.evolve(stream, costs=np.add(stream.costs, losses).tolist())
        stream = stream.feed(groups.take(np.sort(held)), mean, threads)
        return stream, stream._blender(kept)(stream._discount)

    @property
    def _discount(self) -> float:
        """The most cautious one that is nearly as good as the best, which may be so by chance."""
        assert self.state
        # A third of the groups are scored, so the allowance is about the loss of two of them.
        least = min(self.costs)
        allowed = least + abs(least) * 6 * len(np.atleast_2d(self.base.mean)) / self.state.tasks
        near = [k for k, cost in zip(_DISCOUNTS, self.costs, strict=True) if cost <= allowed]
        return min(near) if least else 1.0

    def _blender(self, mean: Array | None) -> Callable[[float], Prior]:
        """Return the function that blends, given a discount on the learner's share of B."""
        assert self.state
        learned = self.online(self.state.horizon).result(self.state).representation
        share = self.weight / self.total_weight
        if mean is None:
            mean = self.base.mean + share * (Prior(learned, 1.0).mean - self.base.mean)
        if self.refined:
            # The optimum is the square root of the coefficients' covariance, and a prior should
            # be that covariance itself.
            values, vectors = learned.spectrum()
            learned = Representation.from_spectrum(values**2, vectors, learned.c**2)
        old, new = Symmetric.of(self.base.representation), Symmetric.of(learned)

        def blend(discount: float) -> Prior:
            total = (1 - discount * share) * old + discount * share * new
            return Prior(total.normalize(self.rank).with_mean(mean), self.base.strength)

        return blend


def _shards(groups: Design, tasks: np.ndarray) -> list[Shard]:
    """Return the tasks at these positions, which count through each group's responses in turn."""
    chosen, responses = np.divmod(tasks, groups.n_responses)
    return [groups.take(chosen[responses == k]).shard(k) for k in np.unique(responses).tolist()]
