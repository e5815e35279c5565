"""Goes on learning shared coefficients from further rows, with their posterior as the prior."""

from collections.abc import Iterable

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import DENSE_LIMIT, Array, Indices, Matrix, dense
from lrl.core.batch import ranges
from lrl.mixed.design.rows import Design, scaled_rows
from lrl.mixed.design.schema import Mask
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.shared import Shared
from lrl.mixed.gaussian.step import damped
from lrl.mixed.gaussian.system import Columns, alone, normal_equations
from lrl.mixed.groups import uncertainty
from lrl.mixed.groups.block import Block
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.working import Working

_MOST_ROUNDS = 20
# A group's intercept is taken to absorb none of a coefficient that it absorbs less of than this.
_ABSORBED = 0.05


def learned(
    predictor: Predictor, design: Design, free: Mask, known: Iterable[tuple[Block, Indices]]
) -> Shared:
    """Return the shared part after these rows. Only the columns that are `free` move.

    `known` has the posteriors of the groups that have earlier rows, with their positions.
    """
    family, shared = predictor.family, predictor.shared
    if time := family.time:
        design = time.followed(design, time.typical(), shared.noise)
    tasks, A = _unexplained(predictor, design, known)
    if not len(columns := np.unique(A.indices[free[A.indices] & (A.data != 0)])):
        return shared
    rows = Working(tasks, Columns(tasks.Z[:, :0], A[:, columns]))
    prior = Prior.from_root(np.eye(tasks.Z.shape[1]), tasks.zero_mean)
    penalty = shared.precision[:, columns]
    change = np.zeros_like(penalty)
    for _ in range(_MOST_ROUNDS):
        system = rows.system(family, change, prior, shared.noise, shared.smoothing)
        equations, gradient = normal_equations(alone(system), rows.A.exact, penalty, family.is_tied)
        step = equations.solve((gradient - penalty * change)[:, :, None], 1e-6)[:, :, 0]
        change += (step := step if family.quadratic else damped(step, rows.A.exact))
        if family.quadratic or np.abs(step).max() < 1e-3:
            break
        rows.refresh(family, system.moved(step), shared.noise, equations.precision, penalty)
    coef, precision = shared.coef.copy(), shared.precision.copy()
    coef[:, columns], precision[:, columns] = coef[:, columns] + change, equations.precision
    return attrs.evolve(shared, coef=coef, precision=precision)


def _unexplained(
    predictor: Predictor, design: Design, known: Iterable[tuple[Block, Indices]]
) -> tuple[Design, Matrix]:
    """Return the rows with what is known so far as offsets, and how shared coefficients move them.

    Their Z has coefficients of variance 1, for what is still unknown of each group.
    """
    family, prior, shared = predictor.family, predictor.prior, predictor.shared
    features = prior.features(design.Z)
    sizes: Array = dense((features * features).sum(axis=1))
    if design.Z.shape[1] > DENSE_LIMIT or not predictor.layout.is_dense:
        # Z is too wide to integrate out, so approximate it by a random intercept.
        q = design.Z.shape[1]
        features = np.full((len(sizes), 1), np.linalg.norm(prior.features(np.eye(1, q, q - 1))))
    offsets = shared.offsets(predictor.layout, design) + design.Z @ np.atleast_2d(prior.mean).T
    A = shared.columns(design.X, design.codes)
    for block, groups in known:
        rows, starts = ranges(design.starts[groups], design.sizes[groups])
        Z, own = design.Z[rows], block.under(shared.coef)
        offsets[rows] = shared.scores(design.X[rows], design.codes[rows])
        offsets[rows] += own.scores(family, Z, design.times[rows], starts)
        times = design.times[rows] if family.time else None
        left = [
            v.random
            for v, _ in uncertainty.of_task_term(
                family, prior, block, Z, times, starts, noise=shared.noise
            )
        ]
        shares = np.mean(left, axis=0) / np.maximum(sizes[rows], 1e-300)
        features[rows] = scaled_rows(features[rows], np.sqrt(shares))
        if block.absorbed is not None:
            absorbed = block.absorbed * (abs(block.absorbed) > _ABSORBED)
            absorbed.resize(len(groups), A.shape[1])
            owners = np.arange(len(groups)).repeat(np.diff(starts))
            spread = sparse.csr_array(
                (np.ones(len(rows)), (rows, owners)), (len(sizes), len(groups))
            )
            A = A - spread @ absorbed
    return attrs.evolve(design, X=features, Z=features, offsets=design.offsets + offsets), A
