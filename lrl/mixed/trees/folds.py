"""Chooses the rows that trees are grown on, and the fold in which each is held out."""

from collections.abc import Sequence

import attrs
import numpy as np

from lrl.core.arrays import Indices
from lrl.core.batch import ranges
from lrl.mixed.design.ordering import feature_hashes, target_hashes
from lrl.mixed.design.rows import Design

FOLDS = 4
# The fold of a row that no booster has seen.
UNSEEN = -1
MOST_ROWS = 500_000
# However large the groups are, the sample takes rows from this many.
_LEAST_GROUPS = 12


def assign_folds(design: Design, rng: np.random.Generator) -> Indices:
    """Return each row's fold.

    Groups are held out whole, however few, since a group's rows may repeat or follow each other
    closely. Of a lone group, equal rows stay together.
    """
    units = design.owners
    if len(design) == 1 and not design.copies.all():
        units = design.sets
    elif len(design) == 1:
        units = np.unique(feature_hashes(design) + target_hashes(design), return_inverse=True)[1]
    sizes = np.bincount(units)
    order = rng.permutation(len(sizes))
    order = order[
        : max(np.searchsorted(np.cumsum(sizes[order]), MOST_ROWS, "right"), _LEAST_GROUPS)
    ]
    # Dealing from the largest down, and to and fro, makes the folds about equal.
    order, by_unit = order[np.argsort(-sizes[order], kind="stable")], np.full(len(sizes), UNSEEN)
    by_unit[order] = np.resize([*range(FOLDS), *reversed(range(FOLDS))], len(order))
    folds = by_unit[units]
    folds[rng.permutation(np.flatnonzero(folds != UNSEEN))[MOST_ROWS:]] = UNSEEN
    return folds[np.flatnonzero(design.copies)[design.sets]]


@attrs.frozen(eq=False)
class Assignment:
    """Each row's fold, with the groups' keys, so that a worker can find those of its own rows."""

    keys: Sequence[str]
    starts: Indices
    folds: Indices

    def of(self, keys: Sequence[str], design: Design) -> Indices:
        """Return the fold of each row of these groups."""
        places = {key: place for place, key in enumerate(self.keys)}
        found = np.array([places.get(key, -1) for key in keys], np.int64)
        same = (found >= 0) & (np.diff(self.starts)[found] == design.sizes)
        folds = np.full(len(design.Y), UNSEEN)
        rows = ranges(self.starts[found[same]], design.sizes[same])[0]
        folds[np.repeat(same, design.sizes)] = self.folds[rows]
        return folds
