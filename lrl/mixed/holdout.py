"""Held-out tasks, cut into labelled rows and scored rows, on which priors are compared.

What is drawn is observations, so a row that counts 30 times may fall on both sides, and a choice
set stays whole.
"""

import math

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.batch import ranges
from lrl.mixed.design.kernels import order_within
from lrl.mixed.design.layout import Layout
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Family
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.groups import uncertainty
from lrl.mixed.groups.solving import ROUGH, solve

FOLDS = 5
# Tuning sees at most this many groups, entries of X, and rows of one group.
_GROUPS, _ENTRIES, MOST_ROWS = 2000, 2**22, 5000
# Folds are run until about this many tasks have been held out, each in this many episodes in all.
_HELD_OUT, _EPISODES = 600, 800
# The rows times the squared width of Z that a step of the likelihood may cost in tuning.
_WORK = 2**27


@attrs.frozen(eq=False)
class Episodes:
    """Held-out groups, each of which is fitted on `support` and scored on `query`.

    `level_variances` is the posterior variance of the factors' part of the query's offsets.
    """

    support: Design
    query: Design
    level_variances: Array | float = 0.0

    def posterior(self, family: Family, prior: Prior, noise: float) -> tuple[Array, Array]:
        """Return the query's scores, and their variances if the family averages over them."""
        query, block = self.query, solve(self.support, family, prior, noise, tol=ROUGH)
        scores = query.offsets + block.scores(family, query.Z, query.times, query.starts)
        if not family.averages:
            return scores, 0 * scores
        Z = family.compared(query.Z, scores, query.sets)
        own = uncertainty.of_task_term(family, prior, block, Z, query.times, query.starts)
        return scores, self.level_variances + np.column_stack([found.random for found, _ in own])

    def decisions(self, family: Family, prior: Prior, noise: float) -> Array:
        """Return the query's, as an estimator would give them."""
        return family.decisions(*self.posterior(family, prior, noise), self.query.sets, noise)

    def losses(self, family: Family, prior: Prior, noise: float) -> Array:
        """Return each group's weighted sum of the loss on its query."""
        return self.losses_of(family, self.decisions(family, prior, noise))

    def losses_of(self, family: Family, decisions: Array) -> Array:
        by_row = self.query.weights * family.losses(decisions, self.query.Y, self.query.sets)
        return np.add.reduceat(by_row, self.query.starts[:-1])


@attrs.frozen(eq=False)
class Fold:
    """Groups to train on, and `repeats` consecutive episodes of each held-out group."""

    train: Design
    episodes: Episodes
    repeats: int


def can_hold_out(design: Design) -> bool:
    return len(design) > 1 and bool(design.counts.max() > 1)


def affordable_groups(design: Design) -> int:
    per_group = design.entries / len(design.Y) * np.minimum(design.sizes, MOST_ROWS).mean()
    return min(len(design), _GROUPS, max(int(_ENTRIES / per_group), 50))


def sample(design: Design, count: int, rng: np.random.Generator) -> Design:
    """Return `count` random groups to tune on, each with at most `MOST_ROWS` rows."""
    sizes = np.minimum(design.sizes, MOST_ROWS)
    if count == len(design) and (sizes == design.sizes).all():
        return design
    chosen = rng.choice(len(design), count, replace=False)
    if design.counts[chosen].max() == 1:
        chosen[0] = design.counts.argmax()
    return _at_most(design, chosen, MOST_ROWS, rng)


def whole_groups(design: Design, rows: int, seed: int) -> Indices:
    """Return random groups that have about so many rows, in their order."""
    order = np.random.default_rng(seed).permutation(len(design))
    count = np.searchsorted(np.cumsum(design.sizes[order]) * design.n_responses, rows, "right")
    return np.sort(order[: max(count, 16)])


def thinned(design: Design) -> Design:
    """Return fewer rows of each group if Z is so wide that fitting them all, often, is slow."""
    q = design.Z.shape[1]
    most = max(_WORK // (len(design) * q * q), 64)
    if most >= min(q, design.sizes.max()):
        return design
    return _at_most(design, np.arange(len(design)), most, np.random.default_rng(0))


def _at_most(design: Design, groups: Indices, most: int, rng: np.random.Generator) -> Design:
    """Draw up to about `most` rows of each of these groups."""
    firsts = np.flatnonzero(design.copies)
    bounds = np.searchsorted(firsts, design.starts)
    sets = np.diff(bounds)[groups]
    wanted = np.minimum(sets, np.maximum(most * sets // design.sizes[groups], 2))
    drawn, starts = draw(bounds[groups], sets, wanted, rng)
    return design.select_sets(firsts[drawn], starts)


def affordable_rounds(design: Design, least: int = 2) -> int:
    """Return how many rounds of the likelihood one candidate may take on these rows."""
    return int(np.clip(2 * _WORK // (design.Z.size * design.Z.shape[1]), least, 8))


def spaced(design: Design, groups: int) -> Design | None:
    """Return about `groups` evenly spaced groups, or None if that would save little work.

    It takes more of them where groups are very short, since each then holds less information.
    """
    stride = min(len(design) // groups, len(design.Y) // (16 * groups))
    return design.take(np.arange(0, len(design), stride)) if stride > 2 else None


def affordable_folds(design: Design, layout: Layout) -> int:
    size = max(design.entries, layout.is_dense * len(design.Y) * len(layout.varying))
    count = min(FOLDS, math.ceil(FOLDS * _HELD_OUT / len(design)), max(2**23 // size, 2))
    # Three folds do where they already score thousands of rows, over all responses.
    return min(count, 3) if design.counts.sum() * design.n_responses > 8000 else count


def folds(design: Design, count: int, rng: np.random.Generator) -> list[Fold]:
    """Return `count` folds to tune on, or `FOLDS` of them where the groups are very few."""
    T, counts, everyone = len(design), design.counts, np.arange(len(design))
    if T < FOLDS:
        # Too few groups to spare one, so hold out rows instead.
        made, counts, scored = [], np.minimum(counts, MOST_ROWS), np.flatnonzero(counts > 1)
        for _ in range(FOLDS):
            kept = np.maximum(2 * counts // 3, 1)
            train, rest = split(design, everyone, kept, counts - kept, rng)
            made.append(Fold(train, Episodes(train.take(scored), rest.take(scored)), 1))
        return made
    # With many classes, each episode tells of many tasks.
    repeats = min(math.ceil(_EPISODES * FOLDS / (count * T)), 8, math.ceil(24 / design.n_responses))
    # Groups that can be scored are dealt first, so that the first fold has some.
    order = rng.permutation(T)
    order = order[np.argsort(counts[order] == 1, kind="stable")]
    made = []
    for held in (order[k::FOLDS] for k in range(count)):
        scored = np.repeat(held[counts[held] > 1], repeats)
        if len(scored):
            train = design.take(np.delete(everyone, held))
            made.append(Fold(train, few_shots(design, scored, rng), repeats))
    return made


def few_shots(design: Design, chosen: Indices, rng: np.random.Generator) -> Episodes:
    """Return an episode of each chosen group, with a random number of support rows."""
    # The user's new tasks may have any few rows, so cover the range evenly on a log scale.
    counts = design.counts[chosen]
    most = np.minimum(0.75 * counts, 128)
    shots = np.clip(np.rint(most * 8 ** -rng.random(len(counts))), 1, counts - 1).astype(np.int64)
    return Episodes(*split(design, chosen, shots, np.minimum(counts - shots, 256), rng))


def split(
    design: Design,
    groups: Indices,
    first: Indices,
    second: Indices,
    rng: np.random.Generator,
    in_order: bool = False,
) -> tuple[Design, Design]:
    """Draw two sets of observations, of these sizes, from each of `groups`.

    If they are `in_order`, the first set has the earlier ones.
    """
    ends = np.append(0, np.cumsum(design.copies))
    drawn, starts = draw(ends[design.starts[groups]], design.counts[groups], first + second, rng)
    rows = np.searchsorted(ends, drawn, side="right") - 1
    if in_order:
        rows = order_within(design.times, rows, starts)
    weights, copies = design.weights / np.maximum(design.copies, 1), np.minimum(design.copies, 1)
    single = attrs.evolve(design, weights=weights, copies=copies)
    head, tail = ranges(starts[:-1], first), ranges(starts[:-1] + first, second)
    return single.select_sets(rows[head[0]], head[1]), single.select_sets(rows[tail[0]], tail[1])


def draw(
    firsts: Indices, sizes: Indices, wanted: Indices, rng: np.random.Generator
) -> tuple[Indices, Indices]:
    """Sample `wanted` distinct positions from each range, and return where each sample starts."""
    drawn = [rng.choice(n, k, replace=False) for n, k in zip(sizes, wanted, strict=True)]
    return np.repeat(firsts, wanted) + np.concatenate(drawn), np.append(0, np.cumsum(wanted))
