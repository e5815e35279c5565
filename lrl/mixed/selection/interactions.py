"""Whether the levels of a large category have different effects in different groups."""

import numpy as np
from scipy import sparse

from lrl.core.arrays import Array
from lrl.mixed.design.layout import LEVELS, Layout
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Schema
from lrl.mixed.design.screening import AFFORDABLE, with_varying
from lrl.mixed.loop import Estimate, row_system


def widened(schema: Schema, layout: Layout, design: Design, sample: Design, at: Estimate) -> Layout:
    """Return the layout with random slopes for each large category that the residuals call for."""
    varies = ~layout.is_shared
    blocks = np.unique(layout.blocks[~(varies | schema.grouping) & (layout.blocks >= LEVELS)])
    if not len(blocks):
        return layout
    system = row_system(at, sample)
    E = (system.S @ system.residuals).reshape(sample.n_responses, -1).T
    for block in blocks:
        members = layout.blocks == block
        if len(design) * design.n_responses * (varies | members).sum() <= AFFORDABLE:
            levels = sparse.csr_array(sample.X[:, np.flatnonzero(members)] > 0, dtype=np.float64)
            varies = varies | members if _interacts(levels, sample, E) else varies
    return layout if (varies == ~layout.is_shared).all() else with_varying(layout, varies, design)


def _interacts(levels: "sparse.csr_array[np.float64]", sample: Design, E: Array) -> bool:
    """Whether the residuals E show an interaction of the groups with a category's levels.

    It must explain 2% of their variance. A row's residual is predicted from its group's other rows
    in two ways: from those of the same level, and from a low-rank model of the levels that is
    fitted on the other half of the groups.
    """
    rows, codes = levels.nonzero()
    owners, rng = sample.owners[rows], np.random.default_rng(0)
    cells = np.unique(owners * levels.shape[1] + codes, return_inverse=True)[1]
    same, alike, E = np.zeros(E[rows].shape), np.zeros(E[rows].shape), E[rows]
    for response, e in enumerate(E.T):
        same[:, response] = (np.bincount(cells, e)[cells] - e) / (np.bincount(cells)[cells] + 1)
        scaled = e / np.sqrt(np.bincount(codes, e * e)[codes] + 1e-300)
        U = sparse.csr_array((scaled, (owners, codes)), (len(sample), levels.shape[1]))
        for half in (0, 1):
            V, other, own = rng.normal(size=(U.shape[1], 4)), U[1 - half :: 2], owners % 2 == half
            for _ in range(8):
                V = np.linalg.qr(other.T @ (other @ V))[0]
            loadings = V[codes[own]]
            traits = (U @ V)[owners[own]] - scaled[own, None] * loadings
            alike[own, response] = (traits * loadings).sum(axis=1)
    for guess in (same, alike):
        agreement = guess * E
        gain = agreement.sum() ** 2 / max(np.vdot(guess, guess) * np.vdot(E, E), 1e-300)
        if gain > 0.02 and agreement.sum() > 5 * np.linalg.norm(agreement):
            return True
    return False
