"""Zeros that are not fitted as they stand: those before a launch, and those under a logarithm."""

import numpy as np

from lrl.fitted.reading import Reader
from lrl.fitted.targets import Labels, Numbers
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Mask

# A series' first zeros came before its launch if chance would bunch them less often than this.
_CHANCE = 0.01


def as_fitted(reader: Reader, design: Design) -> Design:
    """Return the rows of whole groups as the mixed model gets them."""
    design = launched(reader, design)
    return reader.target.lifted(design) if isinstance(reader.target, Numbers) else design


def launched(reader: Reader, design: Design, is_whole: Mask | bool = True) -> Design:
    """Return the rows without the zeros that only fill a table up to a series' launch.

    They say nothing of what follows, and the leap from them would pass for a slope or a season.
    """
    target = reader.target
    if isinstance(target, Labels) or not (reader.clock and reader.clock.is_local):
        return design

    def zeros_of(rows: Design) -> Mask:
        y = rows.Y[:, 0]
        return np.asarray(target.are_zero(y) if isinstance(target, Numbers) else y == 0)

    if not zeros_of(design).any():
        return design
    from scipy.special import gammaln

    design = design.in_time_order()
    firsts, n, is_zero = design.starts[:-1], design.sizes, zeros_of(design)
    places = np.arange(len(is_zero)) - firsts[design.owners]
    run = np.minimum.reduceat(np.where(is_zero, n[design.owners], places), firsts)
    zeros = np.add.reduceat(1 * is_zero, firsts)
    chances = gammaln(zeros + 1) - gammaln(zeros - run + 1) + gammaln(n - run + 1) - gammaln(n + 1)
    left_out = run * (is_whole & (chances < np.log(_CHANCE)))
    return design.subset(np.flatnonzero(places >= left_out[design.owners]))
