"""The posterior variance of a score, in units of the noise's, from each part that it rests on."""

from collections.abc import Iterator

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix, dense
from lrl.mixed.block import COUNT, Block
from lrl.mixed.families import Family
from lrl.mixed.layout import LEVELS
from lrl.mixed.predictor import Predictor
from lrl.mixed.priors import Prior


@attrs.frozen(eq=False)
class Doubt:
    """A value for each row, of one head.

    Attributes:
        own: The variance that grows with the group's own noise: of its rows, and of its drift.
        borrowed: The variance from the prior, the levels and the shared coefficients.
        squares: The group's sum of squared residuals.
        freedom: Their degrees of freedom.
        shrinkage: The share of the squares that comes from the prior's pull, and not from noise.
        unobserved: The part of `borrowed` that is spread between groups and levels, and not
            ignorance of the shared coefficients.
    """

    own: Array
    borrowed: Array
    squares: Array
    freedom: Array
    shrinkage: Array
    unobserved: Array

    @property
    def total(self) -> Array:
        return self.own + self.borrowed


def of_scores(
    predictor: Predictor, block: Block, X: Matrix, codes: Indices, times: Array, starts: Indices
) -> list[Doubt]:
    """Return it for each head. Group g of the block has rows starts[g] to starts[g + 1].

    A classifier's leaves the shared coefficients out, since its calibration makes up for them.
    """
    layout, shared, family = predictor.layout, predictor.shared, predictor.family
    levels, found = shared.level_variances(layout, X, codes), []
    if block.absorbed is not None and shared.has_levels:
        levels += shared.variance_absorbed(block.absorbed, X, codes, starts)
    exact = None if family.classifies else shared.covariance
    heads = of_task_term(family, predictor.prior, block, layout.Z(X), times, starts, bool(exact))
    for head, (doubt, left) in enumerate(heads):
        borrowed = doubt.borrowed
        if exact:
            G = _sensitivities(predictor, block, X, left, starts)
            G *= layout.blocks[exact.columns] < LEVELS
            borrowed = borrowed + np.einsum("ij,ij->i", G @ exact.conditional[head], G)
        borrowed = borrowed * (1.0 if family.classifies else shared.caution)
        unobserved = doubt.unobserved + levels[:, head]
        found.append(
            attrs.evolve(doubt, borrowed=borrowed + levels[:, head], unobserved=unobserved)
        )
    return found


def of_task_term(
    family: Family,
    prior: Prior,
    block: Block,
    Z: Matrix,
    times: Array | None,
    starts: Indices,
    explain: bool = False,
) -> Iterator[tuple[Doubt, Array | None]]:
    """Yield each head's, with its `Leverage.unexplained`. Without `times` the drift is left out."""
    sizes = starts[1:] - starts[:-1]
    for head, evidence in enumerate(block.evidence):
        asked, drifting = Z, np.zeros(Z.shape[0])
        if family.drift and times is not None:
            followed, drifting = block.tracks[head].doubts(family.drift, times, starts)
            asked = Z - followed
        found = evidence.leverage(prior, asked, starts, explain)
        freedom = np.maximum(block.totals[:, COUNT] - found.traces[:, 0], 0.0)
        shrinkage = np.clip(found.traces[:, 1] / np.maximum(freedom, 1e-300), 0.0, 1.0)
        by_group = evidence.sums(evidence.residuals**2), freedom, shrinkage
        squares, freedom, shrinkage = (v.repeat(sizes) for v in by_group)
        from_prior = np.maximum(found.variances - found.from_noise, 0.0)
        # The further a level has reverted, the more of its doubt is the prior's.
        stationary = (family.drift and family.drift.variance) or np.inf
        unobserved = from_prior + np.minimum(drifting**2 / stationary, drifting)
        own = found.from_noise + drifting
        yield Doubt(own, from_prior, squares, freedom, shrinkage, unobserved), found.unexplained


def of_coefficients(predictor: Predictor, block: Block, A: Array) -> list[Doubt]:
    """Return each head's, for A times the coefficients of each group in turn."""
    groups, family, prior = block.coef.shape[1], predictor.family, predictor.prior
    X, starts, found = np.tile(A, (groups, 1)), len(A) * np.arange(groups + 1), []
    heads = of_task_term(family, prior, block, predictor.layout.Z(X), None, starts, True)
    for head, (doubt, left) in enumerate(heads):
        shared = _through_shared(
            predictor, head, _sensitivities(predictor, block, X, left, starts), X
        )
        found.append(attrs.evolve(doubt, borrowed=doubt.borrowed + shared))
    return found


def of_shared(predictor: Predictor, A: Array) -> Array:
    """Return the heads × len(A) variances of A times the shared coefficients."""
    assert predictor.shared.covariance
    G, heads = A[:, predictor.shared.covariance.columns], range(len(predictor.shared.coef))
    return np.array([_through_shared(predictor, head, G, A) for head in heads])


def _through_shared(predictor: Predictor, head: int, G: Array, X: Array) -> Array:
    shared, others = predictor.shared, predictor.layout.is_shared
    variances: Array = np.zeros(len(X))
    if exact := shared.covariance:
        others[exact.columns] = False
        variances += np.einsum("ij,ij->i", G @ exact.marginal[head], G)
    return variances + X[:, others] ** 2 @ (1 / shared.precision[head, : len(others)][others])


def _sensitivities(
    predictor: Predictor, block: Block, X: Matrix, unexplained: Array | None, starts: Indices
) -> Array:
    """Return how each score moves with the exact shared coefficients, as its group follows."""
    exact, varying = predictor.shared.covariance, predictor.layout.varying
    if not exact:
        return np.zeros((X.shape[0], 0))
    if unexplained is not None and np.array_equal(exact.columns, varying):
        return unexplained
    G = dense(X[:, exact.columns])
    if block.absorbed is not None:
        G -= dense(X[:, -1:]) * dense(block.absorbed[:, exact.columns]).repeat(np.diff(starts), 0)
    in_G, in_Z = np.isin(exact.columns, varying), np.isin(varying, exact.columns)
    G[:, in_G] = 0.0 if unexplained is None else unexplained[:, in_Z]
    return G
