"""Minimises the objective over stored tasks, by L-BFGS on a factor of B and on the mean.

factored.py evaluates the objective, lbfgs.py and curvature.py give the direction of a step, and
certificate.py bounds the optimum. The search ends when those bounds are within the tolerance.
"""

import math

import attrs
import numpy as np

from lrl.core.representation import Representation
from lrl.core.results import Certificate, Optimum, Progress, Reporter, Status
from lrl.training.census import Census
from lrl.training.certificate import best_of, bounds, first_smoothing
from lrl.training.factored import FactoredProblem
from lrl.training.lbfgs import Memory
from lrl.training.passes import Passes
from lrl.training.point import Point
from lrl.training.shard import Objective, Shard


def optimize(
    passes: Passes,
    count: Census,
    objective: Objective,
    start: Representation,
    *,
    tol: float,
    rank: int | None = None,
    max_passes: int = 1000,
    progress: Reporter | None = None,
    near: bool = False,
    warm: bool = False,
) -> Optimum:
    """Minimise from `start`, over the mean too if `start` has one.

    Args:
        near: The loss is smooth and `start` is almost optimal, so its factor is used as it is.
        warm: `start` may be good, so it is itself the answer unless a better one is found.
            The search begins from I/d instead if the objective is lower there.
    """
    # The optimum lies in the span of the tasks' u, so its rank is at most their number.
    full_rank = min(count.d, count.tasks)
    columns = min(rank or full_rank, full_rank)
    problem = FactoredProblem(passes, count, objective, columns)
    memory = Memory(20 if count.d * columns < 2**18 else 6)
    search = _Search(problem, memory, tol, max_passes, columns < full_rank, progress, start)
    if near:
        return search.run(problem.at(start.F, start.mean))
    if warm:
        problem.tighten_solver(10 * tol)
    value = problem.solve(start)
    if warm and start.F.shape[1] <= (rank or count.d):
        search.certify(start)
        if search.converged:
            return search.result(Status.CONVERGED)
    if warm and problem.trial_value(cold := _cold_start(start)) < value + problem.penalty(start):
        # The smoothing is in proportion to the first objective, so a poor start would slow the
        # whole run. `search` still has it as the answer to beat.
        problem.reset_solver()
        start, warm, value = cold, False, problem.solve(cold)
    problem.smoothing = first_smoothing(passes, objective, value)
    if warm:
        passes.sum(Shard.move_anchor)
    return search.run(problem.first_point(start))


def _cold_start(like: Representation) -> Representation:
    """Return I/d, with a mean of 0 if `like` has a mean."""
    mean = None if like.mean is None else np.zeros_like(like.mean)
    return Representation.identity(like.d).with_mean(mean)


@attrs.define
class _Search:
    """One run of the optimiser, with the best representation and the best bounds so far.

    Attributes:
        capped: Whether the factor has fewer columns than the optimum may need.
        underestimate: The factor by which a point's `gap_estimate` is expected to be too low.
        next_check: The pass at which the bounds are computed, whatever that estimate says.
    """

    problem: FactoredProblem
    memory: Memory
    tol: float
    max_passes: int
    capped: bool
    progress: Reporter | None
    representation: Representation
    best: Certificate = attrs.Factory(lambda: Certificate(math.inf, -math.inf))
    history: list[tuple[int, Certificate]] = attrs.Factory(list)
    underestimate: float = 1.0
    next_check: int = 12

    @property
    def converged(self) -> bool:
        return self.best.gap <= self.tol

    def run(self, point: Point) -> Optimum:
        """Descend from `point`, and compute the bounds whenever they may have met."""
        while self.problem.evaluations < self.max_passes:
            point = self._pruned(point)
            due = self._check_is_due(point)
            after = None if due else self._descend(point)
            outcome = after or self._check(point, stalled=not due)
            if isinstance(outcome, Status):
                return self.result(outcome)
            point = outcome
        self.certify(point.representation)
        return self.result(Status.CONVERGED if self.converged else Status.PASS_LIMIT)

    def certify(self, representation: Representation) -> Certificate:
        """Return the bounds that the shards' present duals give, and keep the best of each."""
        problem = self.problem
        found = bounds(
            problem.passes, problem.count, problem.objective, representation, self.tol, rough=True
        )
        if found.upper <= self.best.upper:
            self.representation = representation
        self.best = best_of(found, self.best)
        self.history.append((problem.evaluations, self.best))
        if self.progress:
            self.progress(Progress("optimizing", problem.evaluations, gap=self.best.gap))
        return found

    def result(self, status: Status) -> Optimum:
        return Optimum(self.representation, self.best, status, tuple(self.history))

    def _pruned(self, point: Point) -> Point:
        if pruned := self.problem.prune(point):
            self.memory.pairs.clear()
        return pruned or point

    def _goal(self, point: Point) -> float:
        """Return the smallest gap that descent can reach under the present smoothing."""
        return max(self.tol, point.smoothing_gap)

    def _check_is_due(self, point: Point) -> bool:
        may_have_met = point.gap_estimate * self.underestimate <= self._goal(point)
        return may_have_met or self.problem.evaluations >= self.next_check

    def _check(self, point: Point, stalled: bool) -> Point | Status:
        """Compute the bounds at `point`. Return the point to go on from, or the reason to stop.

        `stalled` says that a line search from `point` has just failed.
        """
        problem, gap = self.problem, self.certify(point.representation).gap
        if self.converged:
            return Status.CONVERGED
        self.underestimate = max(1.0, gap / max(point.gap_estimate, 1e-300) / 2)
        self.next_check = problem.evaluations + max(8, problem.evaluations // 4)
        # At a saddle, the gap is in directions that the factor lacks, so descent cannot close it.
        at_saddle = point.gap_in_span < gap / 8 and point.decrement < self._goal(point) / 100
        smoothing_matters = point.smoothing_gap > self.tol / 2
        if smoothing_matters and (gap < 3 * point.smoothing_gap or at_saddle or stalled):
            self.underestimate = 1.0
            return problem.move_anchor(point)
        if at_saddle and (after := problem.escape_saddle(point)):
            self.memory.pairs.clear()
            return after
        if at_saddle and self.capped:
            return self._end_at_rank_limit(point)
        after = self._descend(point) or problem.solve_more_accurately(point)
        return after or (Status.STOPPED_SHORT if point.unconverged else Status.STALLED)

    def _end_at_rank_limit(self, point: Point) -> Status:
        """Give the directions that the factor has no room for some weight, if that helps."""
        blend = self.problem.blend_with_identity(point)
        if blend.c:
            self.certify(blend)
        return Status.RANK_LIMIT if self.best.gap > self.tol else Status.CONVERGED

    def _descend(self, point: Point) -> Point | None:
        """Take an L-BFGS step. If none helps, return None with the shards' duals at `point`."""
        after = _line_search(self.problem, point, self.memory)
        if after is None and self.memory.pairs:
            self.memory.pairs.clear()
            after = _line_search(self.problem, point, self.memory)
        if after is None:
            self.problem.at(point.A, point.mean)
        return after


def _line_search(problem: FactoredProblem, point: Point, memory: Memory) -> Point | None:
    """Search the L-BFGS direction for a point that meets the Wolfe conditions, or comes near."""
    direction = memory.direction(point.gradient, point.precondition)
    slope = float(direction @ point.gradient)
    # The factor is normalised, so a step much longer than it would give an unrelated B.
    longest = np.linalg.norm(point.A) / (np.linalg.norm(direction[: point.A.size]) + 1e-300)
    length, too_long = min(1.0, float(longest)), False
    for trial in range(10 if slope < -1e-17 * abs(point.value) else 0):
        after = problem.along(point, length * direction)
        rise = after.value - point.value
        if rise > 1e-4 * length * slope + point.error + after.error:
            length *= min(max(-slope * length / (2 * (rise - slope * length)), 0.1), 0.5)
            too_long = True
        elif (
            too_long
            or trial > 4
            or 4 * length > longest
            or direction @ after.gradient > 0.9 * slope
        ):
            # A decrease that is smaller than the solver's error could not be told from a rise.
            problem.tighten_solver(-length * slope / point.scale)
            memory.add(length * direction, after.gradient - point.gradient)
            return after
        else:
            # The slope has hardly changed, as on the straight parts of a loss.
            length *= 4
    return None
