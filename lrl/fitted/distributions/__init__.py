"""The predictive distribution of some rows' targets: their scores' posterior, through the family.

Means, deviations, quantiles, intervals and draws all come from it. `Scaled` serves a loss on the
target itself, `Averaged` one with a link, and `Ranked` classes that have an order. `TwoParts` adds
a chance of exactly 0 to either of the first two.
"""

from lrl.core.arrays import Array
from lrl.fitted.distributions.averaged import Averaged
from lrl.fitted.distributions.base import Distribution, Posterior, Ranked, TwoParts
from lrl.fitted.distributions.scaled import Scaled
from lrl.fitted.missing import Moves
from lrl.fitted.targets import Labels, Numbers, Target, Unscaled
from lrl.mixed.families import Linked

__all__ = ["Distribution", "Posterior", "Ranked", "TwoParts", "of_numbers"]


def of_numbers(
    target: Target, posterior: Posterior, moves: Moves | None = None, trials: Array | None = None
) -> Distribution:
    """Return that of a regression. `moves` are those of any rows that have missing cells."""
    assert not isinstance(target, Labels)
    if isinstance(family := posterior.model.predictor.family, Linked):
        assert isinstance(target, Unscaled)
        shifts = moves and moves.keeping_means(
            family, posterior.found.decisions[:, 0], target.missing_shares
        )
        return Averaged.of(family, posterior, shifts, trials)
    return Scaled.of(target if isinstance(target, Numbers) else Numbers(0.0, 1.0), posterior, moves)
