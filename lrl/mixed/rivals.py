"""Solves all of a group's classes at once, by solving each against the rest.

Those solutions together are a direction in which the softmax falls. Each group takes a Newton step
in the plane of that direction and its last step, which for a quadratic is conjugate gradients.
"""

from collections.abc import Callable, Sequence

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.batch import dots
from lrl.mixed.design import Design
from lrl.mixed.families import Classes, Family
from lrl.mixed.priors import Prior
from lrl.training.shard import Shard

# Given scores and their rivals' offsets, it returns each head's solution: rows × heads departures
# of the scores from their start, stacked on the dual residuals that cause them.
Conditional = Callable[[Array, Array], Array]
_MOST_STEPS, _MOST_HALVINGS = 100, 30


@attrs.frozen(eq=False)
class Rivals:
    """What a head must know of the others, so that its own solution is the softmax's.

    Attributes:
        offsets: rows × heads, to add to the tasks' own.
        stiffness: What each row's curvature is multiplied by in a head's evidence.
    """

    offsets: Array | float = 0.0
    stiffness: Array | float = 1.0


def solve_jointly(
    tasks: Design, family: Classes, start: Array, solve: Conditional, tol: float, departures: Array
) -> Rivals:
    """Return the rivals at the solution of all heads.

    `start` has the scores of groups that have not moved. `departures` is a first guess at how far
    they will, and is overwritten with the answer.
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

    def bend(first: Array, second: Array) -> Array:
        centred = second[0] - (chances * second[0]).sum(axis=1, keepdims=True)
        return by_group(first[0], w * chances * centred + second[1])

    point, is_moving = np.zeros((2, *start.shape)), np.ones(len(tasks), bool)
    value = objective(point)
    step, value = descended(target(start + departures))
    for _ in range(_MOST_STEPS):
        point += step
        chances, toward = family.chances(start + point[0], sets), target(start + point[0]) - point
        pull = w * ((tasks.Y > 0) - chances) - point[1]
        gain, rest = by_group(toward[0], pull), by_group(step[0], pull)
        a, b, c = bend(toward, toward), bend(toward, step), bend(step, step)
        # A group that has settled stays put, so that its answer does not depend on the others.
        if not (is_moving := is_moving & (gain > tol * (value + floor)) & (a > 0)).any():
            break
        is_plane = a * c - b * b > 1e-8 * a * c
        b, c, rest = b * is_plane, np.where(is_plane, c, 1.0), rest * is_plane
        lengths = np.array([c * gain - b * rest, a * rest - b * gain])
        lengths = (is_moving * lengths / np.maximum(a * c - b * b, 1e-300))[:, owners, None]
        step, value = descended(lengths[0] * toward + lengths[1] * step)
    departures[:], scores = point[0], start + point[0]
    return Rivals(family.logits(scores, sets) - scores, family.stiffness(scores))


def rivals_by_solver(
    tasks: Design,
    family: Family,
    prior: Prior,
    shards: Sequence[Shard],
    tol: float,
    departures: Array | None = None,
) -> Rivals:
    """Return those of tasks whose heads are these shards. Without a softmax there are none."""
    if not isinstance(family, Classes):
        return Rivals()
    objective, B = family.objective(prior.strength), prior.representation

    def solve(scores: Array, rivals: Array) -> Array:
        found = np.empty((2, *scores.shape))
        for head, (shard, offsets) in enumerate(
            zip(shards, (tasks.offsets + rivals).T, strict=True)
        ):
            shard.batch = attrs.evolve(shard.batch, offsets=offsets)
            shard.solve(objective, B, tol / 100)
            own = B.times(shard.directions(prior.strength))
            found[:, :, head] = dots(tasks.Z, tasks.starts, own), -tasks.weights * shard.slopes
        return found

    start = tasks.offsets + tasks.Z @ prior.mean.T
    departures = np.zeros_like(start) if departures is None else departures
    return solve_jointly(tasks, family, start, solve, tol, departures)
