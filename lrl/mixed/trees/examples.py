"""A few training rows that a model with trees keeps, so that its curves can be drawn later."""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Indices
from lrl.mixed.design.rows import Design
from lrl.mixed.selection import holdout
from lrl.mixed.trees.forest import Inputs

_GROUPS, _ROWS = 50, 250


@attrs.frozen(eq=False)
class Examples:
    """Rows without their targets. Row i is in the group keys[owners[i]]."""

    keys: Sequence[str]
    owners: Indices
    cells: Inputs
    codes: Indices

    @classmethod
    def of(cls, keys: Sequence[str], design: Design) -> Self:
        """Draw groups in proportion to their rows, and equally many rows of each."""
        rng, count = np.random.default_rng(0), min(len(design), _GROUPS)
        groups = rng.choice(len(design), count, replace=False, p=design.sizes / len(design.Y))
        wanted = np.minimum(design.sizes[groups], _ROWS // count)
        drawn = design.select(
            *holdout.draw(design.starts[groups], design.sizes[groups], wanted, rng)
        )
        return cls([keys[g] for g in groups.tolist()], drawn.owners, drawn.cells, drawn.codes)
