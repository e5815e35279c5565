"""Held-out tasks, cut into labelled rows and scored rows, on which priors are compared."""

import math

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.compiled import vectorized
from lrl.models.groups import Groups
from lrl.models.known import Block
from lrl.training.refinement import Prior
from lrl.training.shard import Objective, entries

FOLDS = 5
# Tuning sees at most this many groups, entries of X, and rows of one group.
_GROUPS, _ENTRIES, _ROWS = 2000, 2**22, 5000
# Folds are run until about this many tasks have been held out, each in this many episodes in all.
_HELD_OUT, _EPISODES = 600, 800


def moderated(scores: Array, variances: Array) -> Array:
    """Shrink logits so that their sigmoid is about its mean over the posterior (MacKay, 1992)."""
    return scores / np.sqrt(1 + np.pi / 8 * np.nan_to_num(variances))


@attrs.frozen(eq=False)
class Episodes:
    """Groups that are fitted on `support` and scored on `query`."""

    support: Groups
    query: Groups

    def predict(self, objective: Objective, prior: Prior, spread: bool) -> tuple[Array, Array]:
        """Return the query's scores as an estimator would give them, and their variances."""
        classify = objective.loss.labels is not None
        block = Block.solve(self.support, objective, prior, evidence=spread or classify, tol=1e-4)
        scores = block.scores(self.query.X, self.query.starts)
        variances = block.variances(prior, self.query.X, self.query.starts)
        return moderated(scores, variances) if classify else scores, variances

    def losses(self, objective: Objective, prior: Prior) -> Array:
        """Return each group's weighted sum of the loss on its query."""
        scores, query = self.predict(objective, prior, False)[0], self.query
        values = vectorized(objective.loss, "value", scores.ravel(), query.Y.ravel())
        by_row = query.weights * values.reshape(scores.shape).sum(axis=1)
        return np.add.reduceat(by_row, query.starts[:-1])


@attrs.frozen(eq=False)
class Fold:
    """Groups to train on, and episodes of the others: `repeats` of each, one after another."""

    train: Groups
    episodes: Episodes
    repeats: int


def folds(groups: Groups, rng: np.random.Generator) -> list[Fold]:
    """Return the folds to tune on. There are none for one group, or for groups of one row."""
    if len(groups) == 1 or groups.sizes.max() == 1:
        return []
    groups = _sample(groups, rng)
    T, sizes, everyone = len(groups), groups.sizes, np.arange(len(groups))
    if T < FOLDS:
        # Too few groups to spare one, so hold out rows instead.
        made = []
        for _ in range(FOLDS):
            kept = np.maximum(2 * sizes // 3, 1)
            train, rest = groups.split(everyone, kept, sizes - kept, rng)
            scored = np.flatnonzero(sizes > 1)
            made.append(Fold(train, Episodes(train.take(scored), rest.take(scored)), 1))
        return made
    count = min(FOLDS, math.ceil(FOLDS * _HELD_OUT / T), max(2**23 // entries(groups.X), 2))
    # Three folds do where they already score thousands of rows.
    count = min(count, 3) if len(groups.Y) > 8000 else count
    repeats = min(math.ceil(_EPISODES * FOLDS / (count * T)), 8)
    # Groups that can be scored are dealt first, so that the first fold has some.
    order = rng.permutation(T)
    order = order[np.argsort(sizes[order] == 1, kind="stable")]
    made = []
    for held in (order[k::FOLDS] for k in range(count)):
        scored = np.repeat(held[sizes[held] > 1], repeats)
        if len(scored):
            train = groups.take(np.delete(everyone, held))
            made.append(Fold(train, few_shots(groups, scored, rng), repeats))
    return made


def few_shots(groups: Groups, chosen: np.ndarray, rng: np.random.Generator) -> Episodes:
    # The user's new tasks may have any few rows, so cover the range evenly on a log scale.
    sizes = groups.sizes[chosen]
    most = np.minimum(0.75 * sizes, 128)
    shots = np.clip(np.rint(most * 8 ** -rng.random(len(sizes))), 1, sizes - 1).astype(np.int64)
    support, query = groups.split(chosen, shots, np.minimum(sizes - shots, 256), rng)
    return Episodes(support, query)


def _sample(groups: Groups, rng: np.random.Generator) -> Groups:
    sizes = np.minimum(groups.sizes, _ROWS)
    per_group = entries(groups.X) / len(groups.Y) * sizes.mean()
    count = min(len(groups), _GROUPS, max(int(_ENTRIES / per_group), 50))
    if count == len(groups) and (sizes == groups.sizes).all():
        return groups
    chosen = rng.choice(len(groups), count, replace=False)
    if sizes[chosen].max() == 1:
        chosen[0] = sizes.argmax()
    return groups.split(chosen, sizes[chosen], 0 * chosen, rng)[0]
