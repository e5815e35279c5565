"""Finds each group's posterior, known or not, and the rows of a query that go with it."""

from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix
from lrl.core.batch import ranges
from lrl.mixed.groups.block import Block
from lrl.mixed.groups.effects import Effects
from lrl.mixed.groups.predictor import Predictor

_BLOCK_ENTRIES = 2**22


@attrs.frozen(eq=False)
class Lookup:
    """Finds the posteriors of groups. In every method, row i is in the group keys[owners[i]]."""

    predictor: Predictor
    effects: Effects

    def own_scores(self, Z: Matrix, times: Array, keys: Sequence[str], owners: Indices) -> Array:
        """Return the rows × responses scores of the task term, as it moves in any time."""
        family, shared = self.predictor.family, self.predictor.shared
        scores = np.empty((len(owners), len(shared.coef)))
        for block, rows, starts in self.rows(keys, owners, times, statistics=False):
            scores[rows] = block.under(shared.coef).scores(family, Z[rows], times[rows], starts)
        return scores

    def rows(
        self, keys: Sequence[str], owners: Indices, times: Array, statistics: bool
    ) -> Iterator[tuple[Block, Indices, Indices]]:
        """Yield each block of posteriors, the rows of its groups, and where each group's start."""
        time = self.predictor.family.time
        since = float((time.calendar.positions(times) if time else times).min(initial=np.inf))
        found = self.posteriors(keys, apart=False, statistics=statistics, since=since)
        if len(keys) == 1:
            for block, _ in found:
                yield block, np.arange(len(owners)), np.array([0, len(owners)])
            return
        order, sizes = owners.argsort(kind="stable"), np.bincount(owners, minlength=len(keys))
        firsts = sizes.cumsum() - sizes
        for block, groups in found:
            rows, starts = ranges(firsts[groups], sizes[groups])
            yield block, order[rows], starts if block.keys else starts[[0, -1]]

    def posteriors(
        self, keys: Sequence[str], apart: bool, **kept: Any
    ) -> Iterator[tuple[Block, Indices]]:
        """Yield blocks of posteriors, and their groups' positions in `keys`.

        `kept` is passed to `Block.take`. Unknown groups come last, with the prior as their
        posterior. They share one entry of that block, unless they are wanted `apart`.
        """
        predictor, known = self.predictor, []
        for block, asked, places in self.effects.find(keys):
            known.append(asked)
            # A piece at a time, so that copies of coefficients and statistics stay small.
            step = max(_BLOCK_ENTRIES * len(block.keys) // block.size, 1)
            for part in (slice(first, first + step) for first in range(0, len(asked), step)):
                yield block.take(places[part], **kept), asked[part]
        if sum(map(len, known)) < len(keys):
            groups = np.arange(len(keys))
            groups = np.delete(groups, np.concatenate(known)) if known else groups
            count, is_dense = len(groups) if apart else 1, predictor.layout.is_dense
            yield Block.blank(predictor.family, predictor.prior, count, is_dense), groups
