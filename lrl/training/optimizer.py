"""The optimum over stored tasks: L-BFGS on the factor and the mean, until the bounds meet."""

import math

import attrs
import numpy as np

from lrl.core.representation import Representation
from lrl.core.results import Certificate, Optimum, Progress, Reporter, Status
from lrl.training.census import Census
from lrl.training.certificate import best_of, bounds, first_smoothing
from lrl.training.landscape import Landscape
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

    `near` says that the loss is smooth and `start` almost optimal, so its factor is used as it is.
    `warm` says that `start` may be good, so it is itself the answer unless a better one is found.
    """
    # The optimum lies in the span of the tasks' u, so its rank is at most their number.
    needed = min(count.d, count.tasks)
    columns = min(rank or needed, needed)
    landscape = Landscape(passes, count, objective, columns)
    record = _Record(start, progress)
    if near:
        point = landscape.at(start.F, start.mean)
    else:
        if warm:
            landscape.refine(10 * tol)
        value = landscape.solve(start)
        if warm and start.F.shape[1] <= (rank or count.d):
            record.add(1, start, bounds(passes, count, objective, start, tol, hasty=True))
            if record.best.gap <= tol:
                return record.close(Status.CONVERGED)
        landscape.smoothing = first_smoothing(passes, objective, value)
        if warm:
            passes.sum(Shard.move_anchor)
        point = landscape.first_point(start)
    memory = Memory(20 if count.d * columns < 2**18 else 6)
    # How far the estimate of the gap understated it last time, and when to look regardless.
    understated, next_look = 1.0, 12
    while True:
        spent = landscape.evaluations >= max_passes
        if not spent and (thin := landscape.prune(point)):
            point = thin
            memory.pairs.clear()
        goal = max(tol, point.blur)
        due = point.estimate * understated <= goal or landscape.evaluations >= next_look
        after = None if due or spent else _descend(landscape, point, memory)
        if after is None:
            certificate = bounds(passes, count, objective, point.representation, tol, hasty=True)
            record.add(landscape.evaluations, point.representation, certificate)
            if record.best.gap <= tol:
                return record.close(Status.CONVERGED)
            if spent:
                return record.close(Status.PASS_LIMIT)
            understated = max(1.0, certificate.gap / max(point.estimate, 1e-300) / 2)
            next_look = landscape.evaluations + max(8, landscape.evaluations // 4)
            blur = point.blur
            # The gap is in directions that the factor lacks, and moving within it will not help.
            outside = point.inside < certificate.gap / 8 and point.decrement < goal / 100
            if blur > tol / 2 and (certificate.gap < 3 * blur or outside or not due):
                point, understated = landscape.move_anchor(point), 1.0
                continue
            if outside:
                after = landscape.renew(point)
                if after is None and columns < needed:
                    if (level := landscape.levelled(point)).c:
                        certificate = bounds(passes, count, objective, level, tol, hasty=True)
                        record.add(landscape.evaluations, level, certificate)
                    return record.close(
                        Status.RANK_LIMIT if record.best.gap > tol else Status.CONVERGED
                    )
                if after is not None:
                    memory.pairs.clear()
            after = after or _descend(landscape, point, memory) or landscape.sharpen(point)
            if after is None:
                return record.close(Status.STOPPED_SHORT if point.short else Status.STALLED)
        point = after


def _descend(landscape: Landscape, point: Point, memory: Memory) -> Point | None:
    """Return a lower point, or None with the shards' duals back at `point`."""
    direction = memory.direction(point.gradient, point.precondition)
    slope = float(direction @ point.gradient)
    # A step much longer than the factor would only land somewhere at random.
    longest = np.linalg.norm(point.A) / (np.linalg.norm(direction[: point.A.size]) + 1e-300)
    length, too_long = min(1.0, float(longest)), False
    for trial in range(10 if slope < -1e-17 * abs(point.value) else 0):
        after = landscape.along(point, length * direction)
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
            # A step whose gain is within the solver's error is a step at random.
            landscape.refine(-length * slope / point.scale)
            memory.add(length * direction, after.gradient - point.gradient)
            return after
        else:
            # The slope has hardly changed, as on the straight parts of a loss.
            length *= 4
    if memory.pairs:
        memory.pairs.clear()
        return _descend(landscape, point, memory)
    landscape.at(point.A, point.mean)
    return None


@attrs.define
class _Record:
    """The best representation and the best bounds so far."""

    representation: Representation
    progress: Reporter | None
    best: Certificate = attrs.Factory(lambda: Certificate(math.inf, -math.inf))
    history: list[tuple[int, Certificate]] = attrs.Factory(list)

    def add(self, passes: int, representation: Representation, certificate: Certificate) -> None:
        if certificate.upper <= self.best.upper:
            self.representation = representation
        self.best = best_of(certificate, self.best)
        self.history.append((passes, self.best))
        if self.progress:
            self.progress(Progress("optimizing", passes, gap=self.best.gap))

    def close(self, status: Status) -> Optimum:
        return Optimum(self.representation, self.best, status, tuple(self.history))
