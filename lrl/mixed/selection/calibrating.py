"""Fits the calibration of scores or of intervals to the held-out rows of a plan's folds."""

from collections.abc import Sequence

import attrs
import numpy as np

from lrl.core.arrays import Array, is_sparse
from lrl.core.representation import Representation
from lrl.mixed.calibration import calibrated, covering_noise, fit_calibration, log_losses
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Counts, Family, Linked
from lrl.mixed.families.base import NO_SETS
from lrl.mixed.families.linked import LinkCalibration
from lrl.mixed.gaussian import scales as noise
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.groups import uncertainty
from lrl.mixed.groups.block import Block
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.groups.uncertainty import ScoreVariance
from lrl.mixed.selection.holdout import Fold
from lrl.mixed.selection.plan import Plan

# The share of the labels' variance between groups from which a pooled model is tried.
_MOSTLY_ONE_LABEL = 0.5
_MOST_SCORED = 2**15


def of_scores(
    plan: Plan,
    family: Family,
    folds: Sequence[Fold],
    priors: Sequence[Prior],
    whole: Sequence[Fold],
) -> Plan:
    """Return a classifier's plan with its scores calibrated.

    `folds` hold only the task term, and `whole` the same rows with all features.

    New groups are calibrated separately from known ones. If labels are nearly constant within
    groups, a known group's scores should be far sharper than a new group's. Such groups also tell
    the mixed model little about the features, so a pooled model may serve new groups better.
    """
    parts = []
    for fold, prior in zip(folds, priors, strict=True):
        episodes, query = fold.episodes, fold.episodes.query
        blank = Block.blank(family, prior, len(query), not is_sparse(query.Z))
        scores = episodes.predict(family, prior), episodes.scores(family, prior, blank)
        parts.append((*scores, query.Y, _weights(fold), query.sizes[query.owners], query.copies))
    known, unknown, Y, weights, sizes, firsts = map(np.concatenate, zip(*parts, strict=True))
    sets, correlation = firsts.cumsum() - 1, float(np.mean([_correlation(f.train) for f in folds]))
    # Correlated rows of a group count for less: this divides by the design effect (Kish, 1965).
    distinct = weights / (1 + correlation * (sizes - 1))
    plan = attrs.evolve(
        plan,
        calibration=fit_calibration(known, Y, weights, family, sets),
        unknown_calibration=fit_calibration(unknown, Y, distinct, family, sets),
    )
    if correlation < _MOSTLY_ONE_LABEL:
        return plan
    pooled = np.vstack([f.episodes.query.X @ pooled_coefficients(family, f.train).T for f in whole])
    calibration = fit_calibration(pooled, Y, distinct, family, sets)
    mixed_cost, pooled_cost = (
        distinct @ log_losses(calibrated(scores, found), Y, family, sets)
        for scores, found in ((unknown, plan.unknown_calibration), (pooled, calibration))
    )
    # Keep the mixed model only if it wins by a significant likelihood ratio.
    if mixed_cost < pooled_cost - 3:
        return plan
    return attrs.evolve(plan, unknown_calibration=calibration, pools_unknown=True)


def pooled_coefficients(family: Family, design: Design) -> Array:
    """Return the responses × features of one model of all rows, with a ridge of 1."""
    rows, d = attrs.evolve(design, Z=design.X).merged(), design.X.shape[1]
    prior = Prior(Representation.identity(d).with_mean(rows.zero_mean), 1 / d)
    plain = attrs.evolve(family, drift=None)
    return Block.solve(rows, plain, prior, statistics=False).coef[:, 0]


def of_intervals(plan: Plan, folds: Sequence[Fold], predictors: Sequence[Predictor]) -> Plan:
    """Return a regressor's plan with the noise under which held-out intervals cover 90%.

    The folds hold all features, and each has its own predictor.
    """
    parts = []
    for fold, predictor in zip(folds, predictors, strict=True):
        support, query = map(plan.layout.arranged, (fold.episodes.support, fold.episodes.query))
        scores, found = _predicted(predictor, predictor.solved(support, 1e-4), query)
        errors = scores - query.Y[:, 0]
        parts.append((errors, _weights(fold), *attrs.astuple(found, recurse=False)))
    errors, weights, *rest = map(np.concatenate, zip(*parts, strict=True))
    found = ScoreVariance(*rest)
    rows = sum(len(fold.episodes.query.Y) / fold.repeats for fold in folds)
    by_group = noise.choose(found, errors, weights, rows) if predictor.family.quadratic else None
    covering = covering_noise(errors, noise.variances(found, by_group), weights)
    # An empirical quantile needs about a hundred distinct rows to beat the model's own noise.
    holdout_weight = rows / (rows + 100)
    return attrs.evolve(
        plan, covering_noise=covering, holdout_weight=holdout_weight, group_noise=by_group
    )


def of_means(
    plan: Plan, family: Linked, folds: Sequence[Fold], predictors: Sequence[Predictor]
) -> Plan:
    """Like `of_intervals`, for a family with a link. It also calibrates the predicted means."""
    from scipy.optimize import minimize_scalar

    parts, offset = [], float(folds[0].train.offsets.mean())
    for fold, predictor in zip(folds, predictors, strict=True):
        support, query = map(plan.layout.arranged, (fold.episodes.support, fold.episodes.query))
        blank = Block.blank(family, predictor.prior, len(query), plan.layout.is_dense)
        parts.append([query.Y[:, 0], _weights(fold)])
        for block in predictor.solved(support, 1e-4), blank:
            scores, found = _predicted(predictor, block, query)
            noise = predictor.shared.noise
            corrections = family.corrections(
                scores - query.offsets[:, 0] + offset, noise * found.unobserved, noise * found.own
            )
            parts[-1] += [scores, corrections, noise * found.total]
    columns = np.hstack(parts)
    stride = -(-columns.shape[1] // _MOST_SCORED)
    y, weights, scores, corrections, total, unmoved, full_corrections, _ = columns[:, ::stride]

    def best_share(scores: Array, corrections: Array) -> float:
        def cost(share: float) -> float:
            averaged = (scores + share * corrections)[:, None]
            return float(weights @ family.losses(averaged, y[:, None], NO_SETS))

        return float(minimize_scalar(cost, bounds=(0, 1.0), options={"xatol": 0.02}).x)

    link_calibration = LinkCalibration(
        best_share(scores, corrections), best_share(unmoved, full_corrections), offset=offset
    )
    if isinstance(family, Counts):
        scores = scores + link_calibration.known * corrections
        link_calibration = _of_counts(family, link_calibration, y, stride * weights, scores, total)
    return attrs.evolve(plan, link_calibration=link_calibration)


def _of_counts(
    family: Counts,
    link_calibration: LinkCalibration,
    y: Array,
    weights: Array,
    scores: Array,
    variances: Array,
) -> LinkCalibration:
    """Return the calibration that maximises the likelihood of held-out counts.

    A weak prior keeps the variance function near the one that was fitted.
    """
    from scipy.optimize import minimize

    means = family.means(scores)
    # The second unknown is in units of the variance that it adds to a typical count.
    unit = family.overdispersion + 1 / max(float(np.quantile(means, 0.9)), 1.0)
    start = np.array([1.0, family.overdispersion / unit])

    def moved(x: Array) -> LinkCalibration:
        return attrs.evolve(link_calibration, dispersion=float(x[0]), excess=float(unit * x[1]))

    def cost(x: Array) -> float:
        losses = family.negative_log_likelihoods(
            y, means, family.variances(scores, variances, moved(x))
        )
        return float(weights @ losses + 2 * np.sum(np.log((x + 1) / (start + 1)) ** 2))

    return moved(
        minimize(
            cost,
            start,
            method="L-BFGS-B",
            bounds=[(1, None), (0, None)],
            options={"eps": 1e-4, "ftol": 1e-6},
        ).x
    )


def _predicted(predictor: Predictor, block: Block, query: Design) -> tuple[Array, ScoreVariance]:
    """Return the scores and variances of a regression's rows, whose groups are the block's."""
    times, starts = query.times, query.starts
    own = block.under(predictor.shared.coef).scores(predictor.family, query.Z, times, starts)
    (found,) = uncertainty.of_scores(predictor, block, query.X, query.codes, times, starts)
    return (predictor.task_term(query).offsets + own)[:, 0], found


def _weights(fold: Fold) -> Array:
    return fold.episodes.query.weights / fold.repeats


def _correlation(rows: Design) -> float:
    """Return the share of the labels' variance that lies between groups."""
    means = np.add.reduceat(rows.Y, rows.starts[:-1]) / rows.sizes[:, None]
    within = np.sum((rows.Y - means[rows.owners]) ** 2) / max(len(rows.Y) - len(rows), 1)
    return float(max(1 - within / max(rows.Y.var(axis=0).sum(), 1e-12), 0.0)) * (
        len(rows.Y) > len(rows)
    )
