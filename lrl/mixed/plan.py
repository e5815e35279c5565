"""What was decided on a sample, in terms that carry over to all groups."""

import attrs

from lrl.core.arrays import Array
from lrl.mixed.calibration import AS_IS, Calibration
from lrl.mixed.expansion import Estimate
from lrl.mixed.families.linked import Spread
from lrl.mixed.layout import Layout
from lrl.mixed.noise import GroupNoise
from lrl.mixed.priors import COMMON, Covariance, Reshaping


@attrs.frozen(eq=False)
class Loop:
    """How the likelihood's loop is run on all groups.

    Attributes:
        start: Where it starts.
        form: The covariance that it fits.
        target: What that is drawn towards, if not the plain prior's.
        rounds: The most that it takes, unless its parts settle slowly.
    """

    start: Estimate
    form: Covariance = COMMON
    target: Array | None = None
    rounds: int = 8


@attrs.frozen
class Effort:
    """The groups that tuning looks at, and its folds. With a seed they fix what is held out."""

    groups: int
    folds: int


@attrs.frozen(eq=False, kw_only=True)
class Plan:
    """The layout, where the prior comes from, and what held-out tasks showed of it.

    Attributes:
        loop: None if nothing is fitted by likelihood.
        prior: The loop's own covariance, or the paper's optimum in this shape.
        multiple: Of the prior's own strength.
        training_strength: The κ of the paper's problem.
        mean_penalty: Its ridge, against a sum of losses, and times κ where that is below 1.
        covering_noise: The noise variance under which intervals covered the held-out rows.
        trust: How much that counts beside the noise that the training rows show.
        group_noise: The prior on each group's own noise, if they differ.
        calibration: Of a classifier's scores.
        unknown_calibration: Likewise, for a group that has no rows.
        pools_unknown: Whether such a group gets one pooled model's scores, not the mean's.
        spread: Of a linked family's predictions, if any rows were held out.
        cost: The held-out loss.
        effort: What that was measured with, or None if nothing could be held out.
    """

    layout: Layout
    loop: Loop | None
    prior: Covariance | Reshaping
    multiple: float = 1.0
    training_strength: float
    mean_penalty: float = 0.1
    covering_noise: float = 1.0
    trust: float = 0.0
    group_noise: GroupNoise | None = None
    calibration: Calibration = AS_IS
    unknown_calibration: Calibration = attrs.Factory(lambda self: self.calibration, takes_self=True)
    pools_unknown: bool = False
    spread: Spread | None = None
    cost: float = 0.0
    effort: Effort | None = None

    def mean_ridge(self, weight: float) -> float:
        """Return γ for rows of this total weight."""
        # Below 10⁻⁶ the ridge changes no prediction, and only slows the certificate.
        return min(self.training_strength, 1.0) * max(self.mean_penalty / weight, 1e-6)
