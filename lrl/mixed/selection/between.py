"""Which features have an effect between groups that clearly differs from that within them."""

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.mixed import loop
from lrl.mixed.design.chunks import chunks
from lrl.mixed.design.layout import FEATURES, FEW_COLUMNS
from lrl.mixed.design.means import GroupMeans
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Schema
from lrl.mixed.gaussian.shared import Shared
from lrl.mixed.loop import Estimate
from lrl.training.passes import Local, Threads

# The chance that any column is split in a table where none should be.
_CHANCE = 1e-3


def split(
    at: Estimate, schema: Schema, design: Design, threads: Threads, seasonal: int = 0
) -> Estimate | None:
    """Return `at` with the groups' means that score tests call for, a column at a time, if any.

    The last `seasonal` features before the constant are left whole.
    """
    from scipy.special import chdtrc

    layout = at.layout
    features = np.intersect1d(
        np.flatnonzero(layout.blocks[: -1 - seasonal] == FEATURES), layout.exact
    )
    if at.family.has_sets or not (at.family.likelihood and 0 < len(features) <= FEW_COLUMNS):
        return None
    means = GroupMeans.fit(design, features)
    # Means that are mostly noise can tell nothing, and nor can more of them than there are groups.
    means = means.take(np.flatnonzero(means.inertia < 20 * design.counts.max()))
    if not 0 < (count := len(means.features)) < len(design):
        return None
    H, g = _information(at, means, design, threads)
    sources, kept = schema.sources[means.features], np.zeros(count, bool)

    def significance(source: int) -> float:
        own = sources == source
        values, vectors = np.linalg.eigh(H[:, own][:, :, own])
        seen = values > 1e-6 * len(design)
        parts = np.einsum("hjk,hj->hk", vectors, g[:, own])[seen] ** 2 / values[seen]
        free = 1 - 1 / len(g) if at.family.is_tied else 1
        return float(chdtrc(free * len(parts), parts.sum())) if len(parts) else 1.0

    while len(left := np.unique(sources[~kept])):
        if significance(best := min(left, key=significance)) > _CHANCE / len(np.unique(sources)):
            break
        kept |= sources == best
        H, g = _given(H, g, np.flatnonzero(sources == best))
    return _widened(at, means.take(np.flatnonzero(kept)), design) if kept.any() else None


def _widened(at: Estimate, means: GroupMeans, design: Design) -> Estimate:
    """Return the estimate in which these means have effects too, which start at 0."""
    layout = attrs.evolve(at.layout, means=means)
    coef = np.insert(at.shared.coef, [layout.d] * len(means.features), 0.0, axis=1)
    blank = Shared.blank(layout, design)
    shared = attrs.evolve(blank, coef=coef, variances=at.shared.variances, noise=at.shared.noise)
    return Estimate(at.family, layout, shared, at.prior)


def _information(
    at: Estimate, means: GroupMeans, design: Design, threads: Threads
) -> tuple[Array, Array]:
    """Return the information and the gradient in the means' effects, with the features' free."""
    wider, d, count = _widened(at, means, design), at.layout.d, len(means.features)
    equations, gradient = loop.equations_at(Local(chunks(design), threads), wider)
    exact = equations.exact
    H = equations.block + np.eye(len(exact)) * (equations.penalty[:, exact, None] * (exact < d))
    H, g = _given(H, gradient[:, exact], np.flatnonzero(exact < d))
    return H[:, -count:, -count:], g[:, -count:] / np.sqrt(at.shared.noise)


def _given(H: Array, g: Array, free: Indices) -> tuple[Array, Array]:
    """Return the information and the gradient that are left once these coefficients have moved."""
    through = H[:, :, free] @ np.linalg.pinv(H[:, free][:, :, free], 1e-12, hermitian=True)
    return H - through @ H[:, free], g - (through @ g[:, free, None])[:, :, 0]
