"""What the trees read of a row: its numbers, and the common levels of categories and factors."""

from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Indices
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Schema
from lrl.mixed.trees.forest import NO_LEVEL, Inputs

# The trees see a factor whose levels have more rows than this on average.
_ROWS_A_LEVEL = 20


@attrs.frozen(eq=False)
class Coding:
    """The inputs are a design's cells, and then its factors.

    Attributes:
        categories: The inputs that are categories.
        levels: For each of them, the codes that the trees tell apart, in rising order. It is
            filled up with a code that no level has.
    """

    categories: Indices
    levels: Indices

    @classmethod
    def of(cls, schema: Schema, design: Design) -> Self:
        cells, factors = design.cells.shape[1], design.codes.shape[1]
        categories = np.append(np.flatnonzero(schema.is_category), cells + np.arange(factors))
        levels = np.full((len(categories), NO_LEVEL), 2**62)
        for known, j in zip(levels, categories, strict=True):
            codes = _codes(design.cells, design.codes, j)
            seen = codes[codes >= 0]
            if j < cells or len(seen) > _ROWS_A_LEVEL * len(np.unique(seen)):
                kept = commonest(seen, NO_LEVEL)
                known[: len(kept)] = kept
        return cls(categories, levels)

    def inputs(self, cells: Inputs, codes: Indices) -> Inputs:
        """Return the rows × inputs, with NaN for what is missing or unknown."""
        inputs = np.hstack([cells, codes], dtype=np.float32)
        for known, j in zip(self.levels, self.categories, strict=True):
            own = _codes(cells, codes, j)
            places = np.minimum(np.searchsorted(known, own), NO_LEVEL - 1)
            inputs[:, j] = np.where(known[places] == own, places, np.nan)
        return inputs


def commonest(codes: Indices, count: int) -> Indices:
    """Return at most so many of the commonest codes, in rising order. A missing one is none."""
    found, counts = np.unique(codes[codes >= 0], return_counts=True)
    return np.sort(found[np.argsort(-counts, kind="stable")[:count]])


def _codes(cells: Inputs, codes: Indices, j: int) -> Indices:
    width = cells.shape[1]
    return cells[:, j].astype(np.int64) if j < width else codes[:, j - width]
