"""The one loop that every online learner runs in.

Tasks are solved under the current iterate until a mini-batch is full, and then the learner
steps. A mini-batch that is not full stays in the state, so a stream gives the same result,
to rounding, however it is cut into calls.
"""

import math
from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np

from lrl.core.arrays import Array, dense
from lrl.core.errors import ComponentError
from lrl.core.protocols import OnlineLearner, Setup
from lrl.core.representation import Representation
from lrl.core.results import Status
from lrl.core.symmetric import Symmetric
from lrl.training.passes import Threads
from lrl.training.shard import Objective, Shard

_HISTORY = 512


@attrs.frozen(eq=False)
class Tally:
    """Sums over the tasks of the mini-batch that is filling. Stored files use these field names.

    Attributes:
        rows: k×d, with a row for each task. The gradients in B sum to −rowsᵀrows.
        pull: Minus the gradient in the mean.
        loss: Σ ω·primal.
        weight: Σ ω.
        reach: Σ ω‖Bu‖², the tasks' squared distance from the mean, which scales the mean's steps.
        short: The number of tasks on which the solver stopped short of its tolerance.
    """

    rows: Array
    pull: Array
    loss: float = 0.0
    weight: float = 0.0
    reach: float = 0.0
    short: int = 0

    def plus(self, others: Iterable["Tally"]) -> "Tally":
        rows, *terms = zip(*(attrs.astuple(t, recurse=False) for t in (self, *others)), strict=True)
        sums: list[Any] = [sum(term) for term in terms]
        return Tally(np.concatenate(rows), *sums)


@attrs.frozen(eq=False)
class Mean:
    """The shared mean, moved by AdaGrad with one step size. Its arrays are empty if it is off.

    Attributes:
        now: The current iterate.
        total: The weighted sum of the iterates.
        squares: The sum of the gradients' squared norms.
        radius: The scale of the steps, which only grows. The step size is radius/√squares.
    """

    now: Array
    total: Array
    squares: float = 0.0
    radius: float = 0.0

    def step(self, tally: Tally, ridge: float, weight: float, before: float) -> "Mean":
        """Return the next mean. It gets `weight` in a total whose weight so far is `before`."""
        if not (self.now.size and tally.weight):
            return attrs.evolve(self, total=self.total + weight * self.now)
        descent = tally.pull / tally.weight - ridge * self.now
        squares = self.squares + float(np.vdot(descent, descent))
        # The radius follows the tasks' distance from the mean, and the mean's from its average.
        # So the units of y do not matter, and a mean that starts at the optimum stays near it.
        travelled = float(np.linalg.norm(self.now - self.total / before)) if before else 0.0
        size = math.sqrt(tally.reach / tally.weight) + 2 * travelled
        radius = max(self.radius, size / 2)
        now = self.now + radius / math.sqrt(squares) * descent if squares else self.now
        return Mean(now, self.total + weight * now, squares, radius)


@attrs.frozen(eq=False, repr=False)
class State:
    """Where a run of `learn` stands. Pass it as `state=` to go on; its fields are private."""

    settings: str  # JSON of the arguments that a later call must repeat
    horizon: int  # 0 if unknown
    learner: Any
    steps: int  # the tasks that the learner has stepped on
    total: Symmetric  # the weighted sum of the iterates
    total_weight: float
    mean: Mean
    pending: Tally
    history: Array  # rows of (last step, Σ ω·loss, Σ ω)
    short: int = 0

    @property
    def tasks(self) -> int:
        """The number of tasks seen."""
        return self.steps + len(self.pending.rows)

    def __repr__(self) -> str:
        return f"State({self.tasks} tasks)"


@attrs.frozen(eq=False)
class Learned:
    """The representation that `learn` found, with the record of its run.

    Attributes:
        representation: The average of the iterates.
        history: At most 512 pairs (step, the mean loss suffered since the step before).
        status: STOPPED_SHORT if the solver missed its tolerance on any task.
        state: What a later call needs to go on with further tasks.
    """

    representation: Representation
    history: tuple[tuple[int, float], ...] = attrs.field(repr=False)
    status: Status
    state: State


@attrs.frozen
class Online:
    """The fixed parts of a run, and pure functions from state to state."""

    objective: Objective
    learner: OnlineLearner[Any]
    setup: Setup
    tol: float
    batch_size: int | None = None

    def start(self, mean: Array | None, settings: str = "") -> State:
        """Return the state before any task. The mean starts at `mean`; None turns it off."""
        state, weight = self.learner.start(self.setup), float(self.learner.weight(1))
        now = np.zeros(0) if mean is None else np.array(mean)
        return State(
            settings=settings,
            horizon=self.setup.horizon or 0,
            learner=state,
            steps=0,
            total=weight * Symmetric.of(self._iterate(state)),
            total_weight=weight,
            mean=Mean(now, weight * now),
            pending=self._empty(now),
            history=np.zeros((0, 3)),
        )

    def room(self, state: State, after: int = 0) -> int:
        """Return how many more tasks the mini-batch takes, once `after` more have been added."""
        left = self._batch_size(state.steps) - len(state.pending.rows) - after
        return left or self._batch_size(state.tasks + after)

    def played(self, state: State) -> Representation:
        """Return the current iterate, with the current mean."""
        B = self._iterate(state.learner)
        return B.with_mean(state.mean.now) if state.mean.now.size else B

    def absorb(self, state: State, shards: Iterable[Shard], threads: Threads) -> State:
        """Solve at most `room` tasks under the current iterate, and step if the batch is full."""
        played = self.played(state)
        tallies = threads.map(lambda shard: self._tally(shard, played), shards)
        state = attrs.evolve(state, pending=state.pending.plus(tallies))
        full = len(state.pending.rows) >= self._batch_size(state.steps)
        return self._step(state) if full else state

    def result(self, state: State) -> Learned:
        """Read the average out of `state`, counting a mini-batch that is not yet full."""
        last = self._step(state) if len(state.pending.rows) else state
        representation = last.total.normalize(self.setup.rank)
        if last.mean.now.size:
            representation = representation.with_mean(last.mean.total / last.total_weight)
        history = tuple(
            (int(t), loss / weight) for t, loss, weight in last.history.tolist() if weight
        )
        status = Status.STOPPED_SHORT if last.short else Status.CONVERGED
        return Learned(representation, history, status, state)

    def _batch_size(self, steps: int) -> int:
        # After t tasks, one more moves the iterate by about 1/t. So a mini-batch that is a fixed
        # share of t costs little accuracy, and a stream needs few eigendecompositions.
        largest = min(max(2**21 // self.setup.d, 16), 512)
        grown = min(max(steps // 16, 1), largest) if self.learner.batched else 1
        return self.batch_size or grown

    def _tally(self, shard: Shard, played: Representation) -> Tally:
        lam, omega = self.objective.lam, shard.omega
        duals = shard.solve(self.objective, played, self.tol)
        own = None if played.mean is None else played.times(shard.directions(lam))
        return Tally(
            rows=dense(shard.gradient_rows(lam)),
            pull=shard.mean_pull(played.mean),
            loss=float(omega @ duals.primal),
            weight=float(omega.sum()),
            reach=0.0 if own is None else float(np.einsum("t,tj,tj", omega, own, own)),
            short=int(np.count_nonzero(~duals.converged)),
        )

    def _step(self, state: State) -> State:
        tally, (d, rank) = state.pending, (self.setup.d, self.setup.rank)
        learner = self.learner.step(state.learner, tally.rows.T, self.setup)
        steps = state.steps + len(tally.rows)
        weight = len(tally.rows) * float(self.learner.weight(steps + 1))
        total = state.total + weight * Symmetric.of(self._iterate(learner))
        total_weight = state.total_weight + weight
        if len(total.weights) > 4 * min(rank or d, d):
            total = total_weight * Symmetric.of(total.normalize(rank and 2 * rank))
        return attrs.evolve(
            state,
            learner=learner,
            steps=steps,
            total=total,
            total_weight=total_weight,
            mean=state.mean.step(tally, self.objective.mean_ridge, weight, state.total_weight),
            pending=self._empty(state.mean.now),
            history=_thinned(np.vstack([state.history, [steps, tally.loss, tally.weight]])),
            short=state.short + tally.short,
        )

    def _iterate(self, state: Any) -> Representation:
        B = self.learner.iterate(state)
        if not isinstance(B, Representation) or B.d != self.setup.d:
            raise ComponentError(
                f"{self.learner!r} played {B!r}. Return a Representation with d={self.setup.d}."
            )
        return B

    def _empty(self, mean: Array) -> Tally:
        return Tally(np.zeros((0, self.setup.d)), np.zeros_like(mean))


def _thinned(history: Array) -> Array:
    """Merge the rows into equal spans of steps once there are too many."""
    if len(history) <= _HISTORY:
        return history
    span = 2 ** math.ceil(math.log2(2 * history[-1, 0] / _HISTORY))
    firsts = np.unique((history[:, 0] - 1) // span, return_index=True)[1]
    ends = np.maximum.reduceat(history[:, 0], firsts)
    return np.column_stack([ends, np.add.reduceat(history[:, 1:], firsts)])
