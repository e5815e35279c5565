"""The decisions that tuning makes on a sample, and that training applies to all groups."""

import attrs

from lrl.core.arrays import Array
from lrl.mixed.calibration import AS_IS, Calibration
from lrl.mixed.design.layout import Layout
from lrl.mixed.families.linked import LinkCalibration
from lrl.mixed.gaussian.priors import COMMON, Covariance, Reshaping
from lrl.mixed.gaussian.scales import GroupNoise
from lrl.mixed.gaussian.system import Estimate


@attrs.frozen(eq=False)
class Loop:
    """The arguments with which `likelihood.maximize` is run on all groups.

    Attributes:
        start: The initial estimate.
        form: The structure of the groups' covariance.
        target: The matrix that the covariance is shrunk towards, or None for `Prior.plain`'s.
        rounds: The most rounds. Models with factors, which converge slowly, get more.
    """

    start: Estimate
    form: Covariance = COMMON
    target: Array | None = None
    rounds: int = 8


@attrs.frozen
class TuningSize:
    """The numbers of groups and folds in tuning. With the seed they fix what is held out."""

    groups: int
    folds: int


@attrs.frozen(eq=False, kw_only=True)
class Plan:
    """The layout, how the prior is to be fitted, and the calibration from held-out tasks.

    Attributes:
        loop: None if nothing is fitted by likelihood.
        prior: Either the likelihood's covariance, or how to reshape the paper's optimum.
        multiple: What the fitted prior's strength is multiplied by.
        training_strength: The κ of the paper's problem.
        mean_penalty: The ridge on the mean, relative to a sum of losses. See `mean_ridge`.
        covering_noise: The noise variance under which intervals covered the held-out rows.
        holdout_weight: The weight of `covering_noise`, against the training rows' own estimate.
        group_noise: The prior on each group's own noise, if they differ.
        calibration: The slope and the shift of a classifier's scores.
        unknown_calibration: Likewise, for a group that has no rows.
        pools_unknown: Whether such a group is scored by a pooled model instead of the prior's mean.
        link_calibration: That of a family with a link, if any rows were held out.
        cost: The held-out loss.
        tuning_size: How much was held out to measure it, or None if nothing could be.
    """

    layout: Layout
    loop: Loop | None
    prior: Covariance | Reshaping
    multiple: float = 1.0
    training_strength: float
    mean_penalty: float = 0.1
    covering_noise: float = 1.0
    holdout_weight: float = 0.0
    group_noise: GroupNoise | None = None
    calibration: Calibration = AS_IS
    unknown_calibration: Calibration = attrs.Factory(lambda self: self.calibration, takes_self=True)
    pools_unknown: bool = False
    link_calibration: LinkCalibration | None = None
    cost: float = 0.0
    tuning_size: TuningSize | None = None

    def mean_ridge(self, weight: float) -> float:
        """Return γ for rows of this total weight."""
        # Below 10⁻⁶ the ridge changes no prediction, and only slows the certificate.
        return min(self.training_strength, 1.0) * max(self.mean_penalty / weight, 1e-6)
