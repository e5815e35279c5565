"""A labelled table, once it is encoded."""

from collections.abc import Collection

import attrs
import numpy as np

from lrl.core.arrays import Indices
from lrl.core.batch import ranges
from lrl.mixed.design.kernels import order_within
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Mask


@attrs.frozen(eq=False)
class EncodedRows:
    """Its groups with their keys, and how many rows had no target.

    `positions` has each row's position in the table that it came in.
    """

    keys: list[str]
    design: Design
    skipped: int = 0
    positions: Indices = attrs.Factory(lambda self: np.arange(len(self.design.Y)), takes_self=True)

    def reordered(self, rows: Indices) -> "EncodedRows":
        """Return these rows, whose groups stay in their order. One that has none left is gone."""
        groups, firsts = np.unique(self.design.owners[rows], return_index=True)
        design = self.design.select(rows, np.append(firsts, len(rows)))
        return EncodedRows(
            [self.keys[g] for g in groups.tolist()], design, self.skipped, self.positions[rows]
        )

    def subset(self, is_kept: Mask) -> "EncodedRows":
        return self if is_kept.all() else self.reordered(np.flatnonzero(is_kept))

    def take(self, groups: Indices) -> "EncodedRows":
        """Return these groups, which are in rising order."""
        return self.reordered(ranges(self.design.starts[groups], self.design.sizes[groups])[0])

    def without(self, keys: Collection[str]) -> "EncodedRows":
        """Return the rows of all other groups."""
        return self.take(np.flatnonzero([key not in keys for key in self.keys]))

    def in_time_order(self) -> "EncodedRows":
        rows = np.arange(len(self.positions))
        order = order_within(self.design.times, rows, self.design.starts)
        return self if (order == rows).all() else self.reordered(order)

    def followed_by(self, later: "EncodedRows") -> "EncodedRows":
        """Return the groups of both. Those of the same key become one."""
        if not later.keys:
            return self
        places = {key: k for k, key in enumerate(dict.fromkeys(self.keys + later.keys))}
        design = self.design.followed_by(later.design)
        owners = np.repeat([places[key] for key in self.keys + later.keys], design.sizes)
        starts, order = np.append(0, np.bincount(owners).cumsum()), owners.argsort(kind="stable")
        positions = np.append(self.positions, later.positions)[order]
        return EncodedRows(list(places), design.select(order, starts), 0, positions)
