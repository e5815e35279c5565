"""The rows that were set aside, of which a model keeps the target and no feature."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.fitted.outliers.departures import Fence
from lrl.fitted.outliers.screen import screened
from lrl.fitted.reading import Reader
from lrl.fitted.rows import EncodedRows
from lrl.fitted.targets import Labels, Numbers
from lrl.mixed.design.schema import Mask
from lrl.mixed.time.calendar import Calendar


@attrs.frozen
class Outlier:
    """A row that was set aside.

    Attributes:
        row: Its position in the table that it came in.
        offset: The logarithm of its exposure.
        side: The sign of its error, or 0 once a later row of its group has been found near.
    """

    key: str
    row: int
    time: float
    target: float
    weight: float
    offset: float
    side: int


@attrs.frozen(eq=False)
class Outliers:
    """Those so far, and the fence for further rows. With no fence, all of those are kept."""

    rows: tuple[Outlier, ...] = ()
    fence: Fence | None = None

    @classmethod
    def among(
        cls, reader: Reader, rows: EncodedRows, calendar: Calendar | None, skips_zeros: bool
    ) -> tuple[Self, Mask]:
        """Return those of whole groups, which with time are in its order, and which rows stay."""
        assert not isinstance(reader.target, Labels)
        is_tried = ~(skips_zeros & reader.target.are_zero(rows.design.Y[:, 0]))
        design, sides, fence = rows.subset(is_tried).design, np.zeros(len(is_tried)), None
        if is_tried.any():
            sides[is_tried], fence = screened(
                design, reader.target.levels(design.Y, design.offsets), calendar
            )
        fence = fence and attrs.evolve(fence, skips_zeros=skips_zeros)
        return cls(
            tuple(listed(reader, rows, sides, is_tried if calendar else None)), fence
        ), sides == 0

    @cached_property
    def waiting(self) -> Mapping[str, Sequence[Outlier]]:
        """Each group's latest rows, which further ones may yet show to be a lasting change."""
        found: dict[str, list[Outlier]] = {}
        for row in self.rows:
            if row.side:
                found.setdefault(row.key, []).append(row)
        return found

    def without(self, keys: Collection[str]) -> Self:
        return attrs.evolve(self, rows=tuple(row for row in self.rows if row.key not in keys))


def listed(reader: Reader, rows: EncodedRows, sides: Array, is_tried: Mask | None) -> list[Outlier]:
    """Return the rows whose side is not 0. Given which were tried, in order, the last ones wait."""
    if not len(places := np.flatnonzero(sides)):
        return []
    design, target = rows.design, reader.target
    owners = design.owners[places]
    is_kept = (sides == 0) & (is_tried is not None and is_tried)
    kept = np.maximum.reduceat(np.where(is_kept, np.arange(len(sides)), -1), design.starts[:-1])
    y, offsets = design.Y[places, 0], design.offsets[places, 0]
    y, offsets = (
        (target.values(y), offsets) if isinstance(target, Numbers) else (y, offsets - target.center)
    )
    columns = (
        [rows.keys[g] for g in owners.tolist()],
        rows.positions[places].tolist(),
        design.times[places].tolist(),
        # Standardising has left its rounding in the last digits.
        [float(f"{value:.12g}") for value in y],
        design.weights[places].tolist(),
        offsets.tolist(),
        (sides[places] * ((is_tried is not None) & (places > kept[owners]))).astype(int).tolist(),
    )
    return [Outlier(*row) for row in zip(*columns, strict=True)]
