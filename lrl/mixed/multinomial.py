"""Solves a group's softmax over all classes, using a solver of one class against the rest.

Those solutions together are a direction in which the softmax falls. Each group takes a Newton step
in the plane of that direction and its last step, which for a quadratic is conjugate gradients.
"""

from collections.abc import Callable, Sequence

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.batch import dots
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Classes, Family
from lrl.mixed.gaussian.priors import Prior
from lrl.training.shard import Shard

# Given the scores and each class's logit offsets, it solves each class against the rest. It returns
# 2 × rows × classes: the scores' departures from their start, and the dual residuals.
Conditional = Callable[[Array, Array], Array]
_MOST_STEPS, _MOST_HALVINGS = 100, 30


@attrs.frozen(eq=False)
class OtherClasses:
    """How the other classes enter each class's logistic regression against the rest.

    With these, that regression has the same solution as the softmax.

    Attributes:
        offsets: rows × responses, to add to the tasks' own.
        curvature_scale: What each row's curvature is multiplied by in the sufficient statistics.
    """

    offsets: Array | float = 0.0
    curvature_scale: Array | float = 1.0


def solve_jointly(
    tasks: Design, family: Classes, start: Array, solve: Conditional, tol: float, departures: Array
) -> OtherClasses:
    """Minimise each group's penalised softmax loss, and return the offsets at the solution.

    `start` has the scores before any group moves. `departures` is a first guess at the change of
    the scores, and is overwritten with the answer.
    """
    owners, firsts, sets, w = tasks.owners, tasks.starts[:-1], tasks.sets, tasks.weights[:, None]

    # The loss of a group whose classes are separated is below its own rounding error, so changes
    # in an objective are measured against at least this much.
    floor = 1e-3 * np.add.reduceat(tasks.weights, firsts)

    def by_group(U: Array, V: Array) -> Array:
        return np.add.reduceat(np.einsum("ik,ik->i", U, V), firsts)

    def objective(point: Array) -> Array:
        losses = tasks.weights * family.losses(start + point[0], tasks.Y, sets)
        return np.add.reduceat(losses, firsts) + by_group(*point) / 2

    def target(scores: Array) -> Array:
        return solve(scores, family.logits(scores, sets) - scores)

    def descended(step: Array) -> tuple[Array, Array]:
        """Return each group's step, halved until its objective does not rise, and that value."""
        allowed = value + 1e-12 * (value + floor)
        for _ in range(_MOST_HALVINGS):
            if not (rises := ~((moved := objective(point + step)) <= allowed)).any():
                break
            step[:, rises[owners]] /= 2
        return step, moved

    def curvature(first: Array, second: Array) -> Array:
        centred = second[0] - (probabilities * second[0]).sum(axis=1, keepdims=True)
        return by_group(first[0], w * probabilities * centred + second[1])

    point, is_moving = np.zeros((2, *start.shape)), np.ones(len(tasks), bool)
    value = objective(point)
    step, value = descended(target(start + departures))
    for _ in range(_MOST_STEPS):
        point += step
        probabilities = family.probabilities(start + point[0], sets)
        direction = target(start + point[0]) - point
        downhill = w * ((tasks.Y > 0) - probabilities) - point[1]
        gain, rest = by_group(direction[0], downhill), by_group(step[0], downhill)
        a, b, c = curvature(direction, direction), curvature(direction, step), curvature(step, step)
        # A converged group takes no more steps, so that its answer does not depend on the others.
        if not (is_moving := is_moving & (gain > tol * (value + floor)) & (a > 0)).any():
            break
        is_plane = a * c - b * b > 1e-8 * a * c
        b, c, rest = b * is_plane, np.where(is_plane, c, 1.0), rest * is_plane
        lengths = np.array([c * gain - b * rest, a * rest - b * gain])
        lengths = (is_moving * lengths / np.maximum(a * c - b * b, 1e-300))[:, owners, None]
        step, value = descended(lengths[0] * direction + lengths[1] * step)
    departures[:], scores = point[0], start + point[0]
    return OtherClasses(family.logits(scores, sets) - scores, family.curvature_scale(scores))


def solve_classes(
    tasks: Design,
    family: Family,
    prior: Prior,
    shards: Sequence[Shard],
    tol: float,
    departures: Array | None = None,
) -> OtherClasses:
    """Solve a softmax's classes jointly with the family's solver. Each shard is one class.

    For any other family there is nothing to solve, and the result changes no response.
    """
    if not isinstance(family, Classes):
        return OtherClasses()
    objective, B = family.objective(prior.strength), prior.representation

    def solve(scores: Array, logit_offsets: Array) -> Array:
        found = np.empty((2, *scores.shape))
        for response, (shard, offsets) in enumerate(
            zip(shards, (tasks.offsets + logit_offsets).T, strict=True)
        ):
            shard.batch = attrs.evolve(shard.batch, offsets=offsets)
            shard.solve(objective, B, tol / 100)
            own = B.times(shard.directions(prior.strength))
            found[:, :, response] = dots(tasks.Z, tasks.starts, own), -tasks.weights * shard.slopes
        return found

    start = tasks.offsets + tasks.Z @ prior.mean.T
    departures = np.zeros_like(start) if departures is None else departures
    return solve_jointly(tasks, family, start, solve, tol, departures)
