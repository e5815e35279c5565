"""How a group's random intercept compensates for an error in the shared coefficients.

If the shared part is too high on a group's rows, the fitted intercept is lower by a share of that
error. So the intercept absorbs a multiple of the group's mean row of A = [X | levels].
"""

from typing import Any

import numpy as np
from scipy import sparse

from lrl.core.arrays import Array, Matrix, dense, is_sparse
from lrl.mixed.design.layout import Layout
from lrl.mixed.design.rows import Design, scaled_rows
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.groups.block import WEIGHT, Block


def absorbed(
    block: Block, design: Design, layout: Layout, prior: Prior, before: Block | None
) -> Matrix:
    """Return groups × columns of A: how far each intercept falls as each coefficient rises.

    The groups' rows are those of `design`, and any earlier ones that `before` was fitted on.
    """
    scales, owners = _shares(block, prior) / block.totals[:, WEIGHT], design.owners
    weights, shared = design.weights * scales[owners], np.flatnonzero(layout.is_shared)
    # The entries are gathered first, since each operation on a sparse matrix has a high fixed cost.
    rows, factors = np.nonzero(design.codes >= 0)
    entries: list[tuple[Any, ...]] = [
        (weights[rows], owners[rows], layout.width + design.codes[rows, factors])
    ]
    if is_sparse(design.X):
        means = sparse.coo_array(design.summing(weights) @ design.X[:, shared])
        entries.append((means.data, means.row, shared[means.col]))
    else:
        sums = np.add.reduceat(weights[:, None] * design.X[:, shared], design.starts[:-1])
        groups, columns = sums.nonzero()
        entries.append((sums[groups, columns], groups, shared[columns]))
    if before and (old := before.absorbed) is not None:
        kept = scales * before.totals[:, WEIGHT] / np.maximum(_shares(before, prior), 1e-300)
        groups = np.arange(len(design)).repeat(np.diff(old.indptr))
        entries.append((kept[groups] * old.data, groups, old.indices))
    values, groups, columns = map(np.concatenate, zip(*entries, strict=True))
    shape = len(design), layout.width + len(design.factors)
    return sparse.csr_array((values, (groups, columns)), shape)


def _shares(block: Block, prior: Prior) -> Array:
    """Return the share of a shift in all its rows' offsets that each group's fit undoes."""
    if block.series:
        return np.ones(len(block.totals))
    gains = []
    for statistics in block.statistics:
        R = statistics.columns
        constant = dense(R[:, -1:])[:, 0]
        Phi = prior.features(statistics.sums(scaled_rows(R, constant)))
        gains.append(
            dense((Phi * Phi).sum(axis=1)) / np.maximum(statistics.sums(constant**2), 1e-300)
        )
    gain: Array = sum(gains, np.zeros(1)) / len(gains)
    return gain / (1 + gain)
