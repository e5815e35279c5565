"""Goes on learning shared coefficients from further rows, with their posterior as the prior."""

from collections.abc import Iterable

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import DENSE_LIMIT, Array, Indices, Matrix, dense, is_sparse
from lrl.core.batch import ranges
from lrl.mixed.design.chunks import chunks
from lrl.mixed.design.layout import CONSTANT, DESCRIPTORS
from lrl.mixed.design.rows import Design, scaled_rows
from lrl.mixed.design.schema import Mask
from lrl.mixed.gaussian.equations import NormalEquations
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.shared import ExactBlock, Shared
from lrl.mixed.gaussian.step import damped
from lrl.mixed.gaussian.system import Columns, normal_equations, over
from lrl.mixed.groups import uncertainty
from lrl.mixed.groups.block import Block
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.working import Working

_MOST_ROUNDS = 20
# A group's intercept is taken to absorb none of a coefficient that it absorbs less of than this.
_ABSORBED = 0.05


def learned(
    predictor: Predictor, design: Design, free: Mask, known: Iterable[tuple[Block, Indices]]
) -> Predictor:
    """Return the predictor after these rows. Only the columns that are `free` move.

    `known` has the posteriors of the groups that have earlier rows, with their positions. If Z's
    columns are free, the prior's mean moves, together with all of the `ExactBlock`. Any other
    coefficient is taken to be independent of the rest.
    """
    family, shared, varying = predictor.family, predictor.shared, predictor.layout.varying
    if time := family.time:
        design = time.followed(design, time.typical(), shared.noise)
    exact = shared.covariance if free[varying].any() else None
    tasks, A = _unexplained(predictor, design, known, bool(exact))
    together = exact.columns if exact else varying[:0]
    apart = np.setdiff1d(A.indices[free[A.indices] & (A.data != 0)], together)
    if not len(columns := np.append(together, apart)):
        return predictor
    X = A[:, together] if is_sparse(design.X) else dense(A[:, together])
    inverse = np.zeros((len(shared.coef), len(together), len(together)))
    if exact:
        inverse[:] = np.linalg.inv(exact.conditional)
    change, equations = _step(
        predictor, attrs.evolve(tasks, X=X), A[:, apart], inverse, shared.precision[:, apart]
    )
    coef, precision = shared.coef.copy(), shared.precision.copy()
    coef[:, columns] += change
    precision[:, columns] += equations.diagonal
    mean, coef[:, varying] = np.atleast_2d(predictor.prior.mean) + coef[:, varying], 0.0
    shared = attrs.evolve(shared, coef=coef, precision=precision)
    if not exact:
        return attrs.evolve(predictor, shared=shared)
    shared = attrs.evolve(shared, covariance=_narrowed(shared, exact, equations.inverse, inverse))
    return attrs.evolve(predictor, shared=shared, prior=predictor.prior.with_mean(mean))


def _step(
    predictor: Predictor, tasks: Design, levels: Matrix, joint: Array, apart: Array
) -> tuple[Array, NormalEquations]:
    """Return the change of the coefficients of [X | levels], and the equations that it solves.

    Before these rows, those of X have the precision matrices `joint`, and the others have `apart`.
    """
    family, shared, exact = predictor.family, predictor.shared, np.arange(joint.shape[1])
    pieces, first = [], 0
    for rows in (chunk.design for chunk in chunks(tasks)):
        pieces.append(Working(rows, Columns(rows.X, levels[first : first + len(rows.Y)], exact)))
        first += len(rows.Y)
    prior = Prior.from_root(np.eye(tasks.Z.shape[1]), tasks.zero_mean)
    penalty = np.hstack([joint[:, exact, exact], apart])
    across, change = joint * (1 - np.eye(len(exact))), np.zeros_like(penalty)
    for _ in range(_MOST_ROUNDS):
        systems = [p.system(family, change, prior, shared.noise, shared.smoothing) for p in pieces]
        equations, gradient = normal_equations(over(systems), exact, penalty, family.is_tied)
        equations, gradient = equations.correlated(across), gradient - penalty * change
        gradient[:, exact] -= np.einsum("hij,hj->hi", across, change[:, exact])
        step = equations.solve(gradient[:, :, None], 1e-6)[:, :, 0]
        change += (step := step if family.quadratic else damped(step, exact))
        if family.quadratic or np.abs(step).max() < 1e-3:
            break
        for piece, system in zip(pieces, systems, strict=True):
            piece.refresh(family, system.moved(step), shared.noise, equations.precision, penalty)
    return change, equations


def _narrowed(shared: Shared, old: ExactBlock, conditional: Array, precision: Array) -> ExactBlock:
    """Return the covariance that has this `conditional` part, where the old had that precision."""
    left, excess = conditional @ precision, old.marginal - old.conditional
    marginal = conditional + left @ excess @ left.mT
    if len(shared.blocks) > shared.width:
        # What the fit could not tell from the mean of a factor's levels is not told apart later.
        (own,) = np.isin(shared.blocks[old.columns], (CONSTANT, DESCRIPTORS)).nonzero()
        least = conditional[:, own, own] + excess[:, own, own]
        marginal[:, own, own] = np.maximum(marginal[:, own, own], least)
    return ExactBlock(old.columns, conditional, marginal)


def _unexplained(
    predictor: Predictor, design: Design, known: Iterable[tuple[Block, Indices]], with_mean: bool
) -> tuple[Design, Matrix]:
    """Return the rows with what is known so far as offsets, and how shared coefficients move them.

    Their Z has coefficients of variance 1, for what is still unknown of each group. Only
    `with_mean` does the matrix allow for the prior's mean and for the effects of groups' means.
    """
    family, prior, shared = predictor.family, predictor.prior, predictor.shared
    layout, explained = predictor.layout, np.zeros(design.Z.shape if with_mean else 0)
    features = prior.features(design.Z)
    sizes: Array = dense((features * features).sum(axis=1))
    if design.Z.shape[1] > DENSE_LIMIT or not layout.is_dense:
        # Z is too wide to integrate out, so approximate it by a random intercept.
        q = design.Z.shape[1]
        features = np.full((len(sizes), 1), np.linalg.norm(prior.features(np.eye(1, q, q - 1))))
    offsets = shared.offsets(layout, design) + design.Z @ np.atleast_2d(prior.mean).T
    A = shared.columns(layout.with_means(design).X if with_mean else design.X, design.codes)
    is_known = np.zeros(len(sizes), bool)
    for block, groups in known:
        rows, starts = ranges(design.starts[groups], design.sizes[groups])
        Z, own = design.Z[rows], block.under(shared.coef)
        offsets[rows] = shared.scores(design.X[rows], design.codes[rows])
        offsets[rows] += own.scores(family, Z, design.times[rows], starts)
        times = design.times[rows] if family.time else None
        given = family, prior, block, Z, times, starts, with_mean, shared.noise
        variances, unexplained = zip(*uncertainty.of_task_term(*given), strict=True)
        if with_mean:
            # A known group follows the mean only where its own rows have left it free to. A series
            # has the mean of its first rows in its state, and does not follow at all.
            explained[rows] = Z if block.series else Z - np.mean(unexplained, axis=0)
            is_known[rows] = True
        shares = np.mean([own.random for own in variances], axis=0) / np.maximum(
            sizes[rows], 1e-300
        )
        features[rows] = scaled_rows(features[rows], np.sqrt(shares))
        if block.absorbed is not None:
            absorbed = block.absorbed * (abs(block.absorbed) > _ABSORBED)
            absorbed.resize(len(groups), A.shape[1])
            owners = np.arange(len(groups)).repeat(np.diff(starts))
            spread = sparse.csr_array(
                (np.ones(len(rows)), (rows, owners)), (len(sizes), len(groups))
            )
            A = A - spread @ absorbed
    if is_known.any():
        # The effect of a known group's means is already in its intercept.
        means = np.arange(layout.d, layout.width)
        taken = sparse.hstack(
            [sparse.csr_array(explained), scaled_rows(A[:, means], 1.0 * is_known)]
        )
        A = A - taken @ sparse.eye_array(A.shape[1], format="csr")[np.append(layout.varying, means)]
    return attrs.evolve(design, X=features, Z=features, offsets=design.offsets + offsets), A
