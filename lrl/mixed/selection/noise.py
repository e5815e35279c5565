"""Sizes the noise on held-out rows, where no likelihood vouches for its distribution."""

from collections.abc import Sequence

import attrs
import numpy as np

from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.scales import Z_90, GroupScales
from lrl.mixed.groups import uncertainty
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.groups.solving import ROUGH
from lrl.mixed.groups.uncertainty import ScoreVariance
from lrl.mixed.holdout import Fold
from lrl.mixed.selection.plan import Plan


def of_intervals(plan: Plan, folds: Sequence[Fold], predictors: Sequence[Predictor]) -> Plan:
    """Return a regressor's plan with the noise under which held-out intervals cover 90%.

    Real errors have heavier tails than the normal, so intervals from their variance would cover too
    much. The folds hold all features, and each has its own predictor.
    """
    errors, parts, firsts = [], [], []
    for fold, predictor in zip(folds, predictors, strict=True):
        support, query = map(plan.layout.arranged, (fold.episodes.support, fold.episodes.query))
        block, shared = predictor.solved(support, tol=ROUGH), predictor.shared
        rows = query.times, query.starts
        own = block.under(shared.coef).scores(predictor.family, query.Z, *rows)
        errors.append(query.offsets + shared.scores(query.X, query.codes) + own - query.Y)
        parts += uncertainty.of_scores(predictor, block, query.X, query.Z, query.codes, *rows)
        firsts.append(np.diff(query.owners, prepend=-1) > 0)
    weights = np.concatenate([fold.episodes.query.weights / fold.repeats for fold in folds])
    count = sum(len(fold.episodes.query.Y) / fold.repeats for fold in folds)
    squares, found = (
        np.maximum(np.concatenate(errors)[:, 0] ** 2, 1e-300),
        ScoreVariance.join(parts),
    )

    def judged(scales: GroupScales | None) -> tuple[float, float]:
        """Return the covering noise, and the pinball loss of that percentile of the errors' logs.

        On their logarithms, groups with little noise count as much as those with a lot.
        """
        logs = np.log(squares / found.total(scales, 1.0)[0]) / 2
        end = np.quantile(logs, 0.9, weights=weights, method="inverted_cdf")
        cost = np.average(np.maximum(0.9 * (logs - end), 0.1 * (end - logs)), weights=weights)
        return float(np.exp(2 * end) / Z_90**2), float(cost)

    groups, scales, (noise, cost) = found.residuals[np.concatenate(firsts)], None, judged(None)
    freedom = groups.freedom.sum()
    if plan.settings.family.quadratic and freedom >= 10 and groups.squares.sum() > 1e-12 * freedom:
        own_noise, own_cost = judged(fitted := GroupScales.fit(groups))
        if own_cost < cost - 2e-4 - 0.5 / count:
            scales, noise = fitted, own_noise
    # An empirical quantile needs about a hundred distinct rows to beat the model's own noise.
    return attrs.evolve(plan, noise=noise, holdout_weight=count / (count + 100), scales=scales)


def of_labels(plan: Plan, folds: Sequence[Fold], priors: Sequence[Prior]) -> Plan:
    """Return the plan with the φ for which exp(−ℓ/φ) best serves as the likelihood of a label."""
    family, noises = plan.settings.family, 2.0 ** np.arange(-4, 3, 0.25)
    costs = np.zeros(len(noises))
    for episodes, prior in zip((fold.episodes for fold in folds), priors, strict=True):
        found = *episodes.posterior(family, prior, 1.0), episodes.query.sets
        costs += [episodes.losses_of(family, family.decisions(*found, n)).sum() for n in noises]
    return attrs.evolve(plan, noise=float(noises[np.argmin(costs)]), holdout_weight=1.0)
