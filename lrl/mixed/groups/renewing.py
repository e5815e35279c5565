"""Solves known groups again under another prior, from the sufficient statistics that they keep."""

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.batch import dots
from lrl.mixed.gaussian.statistics import SufficientStatistics
from lrl.mixed.groups.block import WEIGHT, Block
from lrl.mixed.groups.predictor import Predictor


def renewed(predictor: Predictor, stored: Block) -> Block:
    """Return the groups under this predictor's prior. Without statistics they stay as they are."""
    if not stored.statistics:
        return stored
    shared, (centres, rows) = predictor.shared.coef, about_prior(predictor, stored)
    own = rows.posterior(predictor.prior, rows.columns[:0], 0 * rows.starts)[0]
    rows.rows[:, -1] -= dots(rows.columns, rows.starts, own)
    old, coef = stored.under(shared), centres + own.reshape(centres.shape)
    tracks = tuple(t.moved(change) for t, change in zip(old.tracks, coef - old.coef, strict=False))
    block = attrs.evolve(old, coef=coef, statistics=rows.split(len(coef)), tracks=tracks)
    return block if stored.absorbed is None else block.absorbing(stored.absorbed, shared)


def about_prior(predictor: Predictor, stored: Block) -> tuple[Array, SufficientStatistics]:
    """Return the groups' prior means, and all responses' statistics with residuals about those."""
    block, means = stored.under(predictor.shared.coef), predictor.layout.means
    centres = np.atleast_2d(predictor.prior.mean)[:, None].repeat(len(block.totals), axis=1)
    if means and block.sums is not None:
        shrunk = means.shrunk(block.sums, block.totals[:, WEIGHT])
        centres[:, :, -1] += predictor.shared.of_means(shrunk).T
    kept = SufficientStatistics.join(block.statistics)
    rows, departures = kept.rows.copy(), (block.coef - centres).reshape(-1, centres.shape[2])
    rows[:, -1] += dots(kept.columns, kept.starts, departures)
    return centres, SufficientStatistics(rows, kept.starts)
