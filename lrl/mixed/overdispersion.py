"""Estimates the negative binomial's overdispersion of counts, given the groups' effects."""

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.mixed import loop as likelihood
from lrl.mixed.design.chunks import Chunk
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Counts
from lrl.mixed.gaussian.priors import Covariance, Prior
from lrl.mixed.gaussian.system import Estimate, expansions
from lrl.training.passes import Passes

# It is kept if it saves this much log likelihood, which chance does about once in forty times.
_SIGNIFICANT = 2.0
_LEAST, _MOST = 1e-9, 50.0
_TURNS, _MOST_ROWS = 6, 2**16


def fitted(passes: Passes, at: Estimate, design: Design, form: Covariance) -> Estimate:
    """Alternate between estimating the overdispersion and refitting the model under it."""
    for _ in range(_TURNS):
        if not isinstance(family := at.family, Counts):
            break
        found = _estimate(family, at, design)
        if abs(found - family.overdispersion) <= 0.05 * found:
            break
        at = attrs.evolve(at, family=attrs.evolve(family, overdispersion=found))
        at = likelihood.maximize(passes, at, form, Prior.plain(at.prior.mean).covariance, rounds=6)
    return at


def _estimate(family: Counts, at: Estimate, design: Design) -> float:
    """Maximise the adjusted profile likelihood (Cox and Reid, 1987), with the means held fixed."""
    from scipy.optimize import minimize_scalar

    (found,) = expansions(Chunk(design), at)
    rows = found.design
    leverages = 1 - found.S.own_diagonal() * found.W.scales**2 / found.information
    # The shared coefficients' degrees of freedom are spread evenly over the rows.
    leverages += (1 - leverages) * min(at.dof / rows.copies.sum(), 0.9)
    kept = slice(None, None, -(-len(leverages) // _MOST_ROWS))
    y, weights, means = rows.Y[kept, 0], rows.weights[kept], family.means(found.scores[kept])

    def cost(log_excess: float) -> float:
        ratios: Array = 1 + np.exp(log_excess) * means
        losses = family.negative_log_likelihoods(y, means, means * ratios)
        return float(weights @ losses - leverages[kept] @ np.log(ratios) / 2)

    # Below this no count's variance changes by a thousandth.
    least = np.log(np.clip(1e-3 / means.max(), _LEAST, 1.0))
    best = minimize_scalar(cost, bounds=(least, np.log(_MOST)), options={"xatol": 0.01})
    return float(np.exp(best.x)) if best.fun < cost(least) - _SIGNIFICANT else 0.0
