"""The posterior variances of scores and coefficients, in units of the noise variance."""

from collections.abc import Iterator

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix, dense
from lrl.mixed.design.layout import LEVELS
from lrl.mixed.families import Family
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.groups.block import COUNT, Block
from lrl.mixed.groups.predictor import Predictor


@attrs.frozen(eq=False)
class ScoreVariance:
    """The parts of each row's posterior variance, for one response.

    Attributes:
        own: The part that is proportional to the group's own noise. It comes from the group's rows
            and from its drift.
        borrowed: The part that comes from the prior, the levels and the shared coefficients.
        squares: The group's sum of squared residuals.
        freedom: Their degrees of freedom.
        shrinkage: The share of those squares that is due to shrinkage, and not to noise.
        unobserved: The part that is real variation between groups and levels, as opposed to
            estimation error in the shared coefficients.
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
) -> list[ScoreVariance]:
    """Return the variance of the scores of each response.

    Group g of the block has rows starts[g] to starts[g + 1]. For a classifier the shared
    coefficients' uncertainty is left out, since its calibration allows for that.
    """
    layout, shared, family = predictor.layout, predictor.shared, predictor.family
    levels, found = shared.level_variances(layout, X, codes), []
    if block.absorbed is not None and shared.has_levels:
        levels += shared.variance_absorbed(block.absorbed, X, codes, starts)
    exact = None if family.classifies else shared.covariance
    responses = of_task_term(
        family, predictor.prior, block, layout.Z(X), times, starts, bool(exact)
    )
    for response, (variance, unexplained) in enumerate(responses):
        borrowed = variance.borrowed
        if exact:
            G = _sensitivities(predictor, block, X, unexplained, starts)
            G *= layout.blocks[exact.columns] < LEVELS
            borrowed = borrowed + np.einsum("ij,ij->i", G @ exact.conditional[response], G)
        borrowed = borrowed * (1.0 if family.classifies else shared.t_inflation)
        unobserved = variance.unobserved + levels[:, response]
        found.append(
            attrs.evolve(variance, borrowed=borrowed + levels[:, response], unobserved=unobserved)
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
) -> Iterator[tuple[ScoreVariance, Array | None]]:
    """Yield each response's variance from the task term, with `Leverage.unexplained`.

    Without `times` the drift is left out.
    """
    sizes = starts[1:] - starts[:-1]
    for response, statistics in enumerate(block.statistics):
        asked, drifting = Z, np.zeros(Z.shape[0])
        if family.drift and times is not None:
            followed, drifting = block.tracks[response].level_variances(family.drift, times, starts)
            asked = Z - followed
        found = statistics.leverage(prior, asked, starts, explain)
        freedom = np.maximum(block.totals[:, COUNT] - found.traces[:, 0], 0.0)
        shrinkage = np.clip(found.traces[:, 1] / np.maximum(freedom, 1e-300), 0.0, 1.0)
        by_group = statistics.sums(statistics.residuals**2), freedom, shrinkage
        squares, freedom, shrinkage = (v.repeat(sizes) for v in by_group)
        from_prior = np.maximum(found.variances - found.from_noise, 0.0)
        # The further a drift has reverted to its mean, the more of its variance counts as variation
        # between groups.
        stationary = (family.drift and family.drift.variance) or np.inf
        unobserved = from_prior + np.minimum(drifting**2 / stationary, drifting)
        own = found.from_noise + drifting
        yield (
            ScoreVariance(own, from_prior, squares, freedom, shrinkage, unobserved),
            found.unexplained,
        )


def of_coefficients(predictor: Predictor, block: Block, A: Array) -> list[ScoreVariance]:
    """Return each response's variance of A times the coefficients, for each group in turn."""
    groups, family, prior = block.coef.shape[1], predictor.family, predictor.prior
    X, starts, found = np.tile(A, (groups, 1)), len(A) * np.arange(groups + 1), []
    responses = of_task_term(family, prior, block, predictor.layout.Z(X), None, starts, True)
    for response, (variance, unexplained) in enumerate(responses):
        shared = _through_shared(
            predictor, response, _sensitivities(predictor, block, X, unexplained, starts), X
        )
        found.append(attrs.evolve(variance, borrowed=variance.borrowed + shared))
    return found


def of_shared(predictor: Predictor, A: Array) -> Array:
    """Return the responses × len(A) variances of A times the shared coefficients."""
    assert predictor.shared.covariance
    G, responses = A[:, predictor.shared.covariance.columns], range(len(predictor.shared.coef))
    return np.array([_through_shared(predictor, response, G, A) for response in responses])


def _through_shared(predictor: Predictor, response: int, G: Array, X: Array) -> Array:
    """Return the variance that the shared coefficients add, given `_sensitivities` G."""
    shared, others = predictor.shared, predictor.layout.is_shared
    variances: Array = np.zeros(len(X))
    if exact := shared.covariance:
        others[exact.columns] = False
        variances += np.einsum("ij,ij->i", G @ exact.marginal[response], G)
    return variances + X[:, others] ** 2 @ (1 / shared.precision[response, : len(others)][others])


def _sensitivities(
    predictor: Predictor, block: Block, X: Matrix, unexplained: Array | None, starts: Indices
) -> Array:
    """Return the derivative of each score in the shared coefficients of the `ExactBlock`.

    It allows for the group's own coefficients, which are refitted as the shared ones change.
    """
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
