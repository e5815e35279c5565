"""`partial_fit`: an online learner, whose average is blended with what `fit` found.

Each side counts by the weight of its rows. So any learner can go on from a fit without knowing
of it.
"""

from typing import Any

import attrs
import numpy as np

from lrl.core.protocols import EigenOracle, OnlineLearner, Setup
from lrl.core.representation import Representation
from lrl.core.symmetric import Symmetric
from lrl.models.groups import Groups
from lrl.training.online import Online, State
from lrl.training.passes import Threads
from lrl.training.refinement import Prior
from lrl.training.shard import Objective, Shard


@attrs.frozen(eq=False)
class Stream:
    """The learner's side of a model. Its state is None until it has seen a task."""

    objective: Objective
    learner: OnlineLearner[Any]
    oracle: EigenOracle
    rank: int | None
    seed: int
    base: Prior
    base_weight: float
    weight: float = 0.0
    state: State | None = None

    def online(self, horizon: int) -> Online:
        B = self.base.representation
        setup = Setup(B.d, self.objective.lam, self.rank, horizon, self.oracle, self.seed)
        return Online(self.objective, self.learner, setup, 1e-4)

    def feed(self, groups: Groups, threads: Threads) -> "Stream":
        """Return the stream after `groups`, which it takes in random order."""
        heads = groups.Y.shape[1]
        online = self.online(self.state.horizon if self.state else heads * len(groups))
        state = self.state or online.start(self.base.mean)
        order = np.random.default_rng([self.seed, state.tasks]).permutation(heads * len(groups))
        while len(order):
            taken, order = np.split(order, [online.room(state)])
            state = online.absorb(state, _shards(groups, taken), threads)
        return attrs.evolve(self, state=state, weight=self.weight + groups.weights.sum())

    def prior(self, refine: bool) -> Prior:
        """Return the blend, once the stream has been fed."""
        assert self.state
        learned = self.online(self.state.horizon).result(self.state).representation
        if refine:
            # The optimum is the square root of the coefficients' covariance, and a prior should
            # be that covariance itself.
            values, vectors = learned.spectrum()
            squared = Representation.from_spectrum(values**2, vectors, learned.c**2)
            learned = squared.with_mean(learned.mean)
        share = self.weight / (self.weight + self.base_weight)
        total = (1 - share) * Symmetric.of(self.base.representation) + share * Symmetric.of(learned)
        mean = (1 - share) * self.base.mean + share * Prior(learned, 1.0).mean
        return Prior(total.normalize(self.rank).with_mean(mean), self.base.strength)


def _shards(groups: Groups, tasks: np.ndarray) -> list[Shard]:
    """Return the tasks at these positions, which count through each group's heads in turn."""
    chosen, heads = np.divmod(tasks, groups.Y.shape[1])
    return [groups.take(chosen[heads == k]).head(k) for k in np.unique(heads).tolist()]
