"""Made-up rows that a model with trees keeps, so that its curves can be drawn later."""

import zlib
from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Indices
from lrl.mixed import holdout
from lrl.mixed.design.rows import Design
from lrl.mixed.trees.forest import Inputs

_GROUPS, _ROWS = 50, 250
# A number is the mean of at least this many neighbouring values.
_BLURRED = 5


@attrs.frozen(eq=False)
class Examples:
    """Rows without their targets. Row i is in the group keys[owners[i]]."""

    keys: Sequence[str]
    owners: Indices
    cells: Inputs
    codes: Indices

    @classmethod
    def of(cls, keys: Sequence[str], design: Design, categories: Indices) -> Self:
        """Draw groups in proportion to their rows, and equally many rows of each."""
        rng, count = np.random.default_rng(0), min(len(design), _GROUPS)
        groups = rng.choice(len(design), count, replace=False, p=design.sizes / len(design.Y))
        wanted = np.minimum(design.sizes[groups], _ROWS // count)
        drawn = design.select(
            *holdout.draw(design.starts[groups], design.sizes[groups], wanted, rng)
        )
        named = [keys[g] for g in groups.tolist()]
        return cls(named, drawn.owners, drawn.cells, drawn.codes).scrambled(categories)

    def scrambled(self, categories: Indices) -> Self:
        """Return rows that are nobody's, but whose columns are distributed as these are."""
        cells, codes = self.cells.copy(), self.codes
        for j in np.setdiff1d(np.arange(cells.shape[1]), categories):
            order = np.argsort(cells[:, j])[: np.count_nonzero(~np.isnan(cells[:, j]))]
            for run in np.array_split(order, max(len(order) // _BLURRED, 1)) if len(order) else ():
                cells[run, j] = cells[run, j].mean()
        # The seed is the rows' own, so the shuffle cannot be undone without them.
        rng = np.random.default_rng(zlib.crc32(self.cells.tobytes() + codes.tobytes()))
        return attrs.evolve(
            self, cells=rng.permuted(cells, axis=0), codes=rng.permuted(codes, axis=0)
        )
