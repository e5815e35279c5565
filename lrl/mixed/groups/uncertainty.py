"""The posterior variances of scores and coefficients, in units of the noise variance."""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix, dense
from lrl.mixed.design.layout import LEVELS
from lrl.mixed.design.rows import beside
from lrl.mixed.families import Family
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.scales import GroupScales, Residuals, t_inflation
from lrl.mixed.groups.block import COUNT, Block
from lrl.mixed.groups.predictor import Predictor


@attrs.frozen(eq=False)
class ScoreVariance:
    """The parts of each row's posterior variance, for one response.

    Attributes:
        own: The part that is proportional to the group's own noise. It comes from the group's rows
            and from its moves in time.
        borrowed: The part that comes from the prior, the levels and the shared coefficients.
        random: All that the group and the levels add, over which a prediction is averaged.
        drifting: The part of `own` that is `Family.drift`'s.
        squares: These three are the `Residuals` of the row's group.
    """

    own: Array
    borrowed: Array
    random: Array
    drifting: Array
    squares: Array
    freedom: Array
    shrinkage: Array

    @classmethod
    def join(cls, parts: Sequence["ScoreVariance"]) -> "ScoreVariance":
        fields = (attrs.astuple(part, recurse=False) for part in parts)
        return cls(*map(np.concatenate, zip(*fields, strict=True)))

    @property
    def residuals(self) -> Residuals:
        return Residuals(self.squares, self.freedom, self.shrinkage)

    def total(self, scales: GroupScales | None, noise: float = 0.0) -> tuple[Array, Array]:
        """Return the variance with this much noise added, and Student's degrees of freedom.

        The variance is that of the normal distribution which has the same 90% interval.
        """
        own = noise + self.own
        if not scales:
            return own + self.borrowed, np.full(len(own), np.inf)
        # Rows of one group are adjacent, and Student's quantile is slow.
        firsts = np.diff(self.freedom, prepend=-1) != 0
        ratios, freedom = scales.posterior(self.residuals)
        own = own * ratios * t_inflation(freedom[firsts])[firsts.cumsum() - 1]
        total = own + self.borrowed
        return total, freedom * (total / np.maximum(own, 1e-9 * total + 1e-300)) ** 2


def of_scores(
    predictor: Predictor,
    block: Block,
    X: Matrix,
    Z: Matrix,
    codes: Indices,
    times: Array,
    starts: Indices,
) -> list[ScoreVariance]:
    """Return the variance of the scores of each response.

    Group g of the block has rows starts[g] to starts[g + 1]. A classifier has no intervals, so the
    shared coefficients' uncertainty is left out of its scores.
    """
    layout, shared, family = predictor.layout, predictor.shared, predictor.family
    levels = shared.level_variances(layout, X, codes, starts, block.absorbed)
    exact, found = None if family.classifies else shared.covariance, []
    responses = of_task_term(
        family, predictor.prior, block, Z, times, starts, bool(exact), shared.noise
    )
    for response, (variance, unexplained) in enumerate(responses):
        borrowed, own_levels = variance.borrowed, levels[:, response]
        if exact and not family.time:
            G = sensitivities(predictor, block, X, unexplained, starts)
            G *= shared.blocks[exact.columns] < LEVELS
            borrowed = borrowed + np.einsum("ij,ij->i", G @ exact.conditional[response], G)
        borrowed = borrowed * shared.t_inflation + own_levels
        found.append(attrs.evolve(variance, borrowed=borrowed, random=variance.random + own_levels))
    return found


def of_task_term(
    family: Family,
    prior: Prior,
    block: Block,
    Z: Matrix,
    times: Array | None,
    starts: Indices,
    explain: bool = False,
    noise: float = 1.0,
) -> Iterator[tuple[ScoreVariance, Array | None]]:
    """Yield each response's variance from the task term, with `Leverage.unexplained`.

    Without `times` it is that of the coefficients alone. Only series need the `noise` variance.
    """
    sizes = starts[1:] - starts[:-1]
    for series in block.series:
        assert family.time
        variances = (
            series.variances(family.time, noise * prior.covariance, Z, times, starts) / noise
        )
        yield (
            ScoreVariance(variances, 0 * variances, variances, *np.zeros((4, len(variances)))),
            None,
        )
    for response, statistics in enumerate(block.statistics):
        asked, drifting = Z, np.zeros(Z.shape[0])
        if family.drift and times is not None:
            followed, drifting = block.tracks[response].level_variances(family.drift, times, starts)
            asked = Z - followed
        found = statistics.leverage(prior, asked, starts, explain)
        freedom = np.maximum(block.totals[:, COUNT] - found.traces[:, 0], 0.0)
        shrinkage = np.clip(found.traces[:, 1] / np.maximum(freedom, 1e-300), 0.0, 1.0)
        by_group = statistics.sums(statistics.residuals**2), freedom, shrinkage
        own, borrowed = (
            found.from_noise + drifting,
            np.maximum(found.variances - found.from_noise, 0),
        )
        residuals = (v.repeat(sizes) for v in by_group)
        yield ScoreVariance(own, borrowed, own + borrowed, drifting, *residuals), found.unexplained


def of_coefficients(predictor: Predictor, block: Block, A: Array) -> list[ScoreVariance]:
    """Return each response's variance of A times the coefficients, for each group in turn."""
    groups, family, prior = block.coef.shape[1], predictor.family, predictor.prior
    X, starts, found = np.tile(A, (groups, 1)), len(A) * np.arange(groups + 1), []
    responses = of_task_term(
        family, prior, block, predictor.layout.Z(X), None, starts, True, predictor.shared.noise
    )
    for response, (variance, unexplained) in enumerate(responses):
        G = sensitivities(predictor, block, X, unexplained, starts)
        shared = _through_shared(predictor, response, G, X)
        found.append(attrs.evolve(variance, borrowed=variance.borrowed + shared))
    return found


def of_shared(predictor: Predictor, A: Array) -> Array:
    """Return the responses × len(A) variances of A times the shared coefficients.

    A may go on past the features, with columns for the groups' means.
    """
    shared = predictor.shared
    assert shared.covariance
    G = np.pad(A, [(0, 0), (0, shared.width - A.shape[1])])[:, shared.covariance.columns]
    X = A[:, : predictor.layout.d]
    return np.array([_through_shared(predictor, k, G, X) for k in range(len(shared.coef))])


def _through_shared(predictor: Predictor, response: int, G: Array, X: Array) -> Array:
    """Return the variance that the shared coefficients add, given `sensitivities` G."""
    shared, others = predictor.shared, predictor.layout.is_shared
    variances: Array = np.zeros(len(X))
    if exact := shared.covariance:
        others[exact.columns[exact.columns < len(others)]] = False
        variances += np.einsum("ij,ij->i", G @ exact.marginal[response], G)
    return variances + X[:, others] ** 2 @ (1 / shared.precision[response, : len(others)][others])


def sensitivities(
    predictor: Predictor, block: Block, X: Matrix, unexplained: Array | None, starts: Indices
) -> Array:
    """Return the derivative of each score in the shared coefficients of the `ExactBlock`.

    It allows for the group's own coefficients, which are refitted as the shared ones change.
    """
    exact, layout = predictor.shared.covariance, predictor.layout
    if not exact:
        return np.zeros((X.shape[0], 0))
    if unexplained is not None and np.array_equal(exact.columns, layout.varying):
        return unexplained
    constant = dense(X[:, -1:])
    # A group's means are taken to be those of the row, which is right for one that has no other.
    G = dense((beside(X, layout.means.of_rows(X)) if layout.means else X)[:, exact.columns])
    if block.absorbed is not None:
        G -= constant * dense(block.absorbed[:, exact.columns]).repeat(np.diff(starts), 0)
        G[:, exact.columns >= layout.d] = 0.0
    in_G, in_Z = np.isin(exact.columns, layout.varying), np.isin(layout.varying, exact.columns)
    G[:, in_G] = 0.0 if unexplained is None else unexplained[:, in_Z]
    return G
