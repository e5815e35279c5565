"""What was chosen: decisions that are made on a sample, and then applied to all groups."""

import attrs

from lrl.core.arrays import Array, Indices
from lrl.mixed.choice import Stage
from lrl.mixed.design.layout import Layout
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Schema
from lrl.mixed.gaussian.priors import Covariance, Reshaping
from lrl.mixed.gaussian.scales import GroupScales
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.loop import Estimate
from lrl.mixed.settings import Settings
from lrl.mixed.trees.columns import Trees


@attrs.frozen(eq=False, kw_only=True)
class Plan:
    """The layout, how the prior is to be fitted, and what held-out tasks showed.

    Attributes:
        settings: Those that were asked for, with the fitted family and an affordable rank.
        schema: That of `design`.
        design: The rows that were planned on. With trees they have their out-of-fold columns.
        start: Where the loop starts, or None if nothing is fitted by it.
        prior: Either the likelihood's covariance, or how to reshape the paper's optimum.
        target: The matrix that the covariance is shrunk towards, or None for `Prior.plain`'s.
        rounds: The most rounds that the loop can afford for a quadratic loss.
        multiple: What a reshaped optimum's strength is multiplied by.
        training_strength: The κ of the paper's problem.
        mean_penalty: The ridge on the mean, relative to a sum of losses. See `mean_ridge`.
        noise: The noise variance that suited held-out rows.
        holdout_weight: The weight of `noise`, against the training rows' own estimate.
        scales: The prior on each group's own noise, if they differ.
        cost: The held-out loss.
        tuning_size: The groups and the folds that measured it, or None if none was held out.
        folds: With trees, the fold of each row of the design that they were given.
    """

    settings: Settings
    schema: Schema
    design: Design
    layout: Layout
    start: Estimate | None
    prior: Covariance | Reshaping
    target: Array | None = None
    rounds: int = 8
    multiple: float = 1.0
    training_strength: float = 1.0
    mean_penalty: float = 0.1
    noise: float = 1.0
    holdout_weight: float = 0.0
    scales: GroupScales | None = None
    cost: float = 0.0
    tuning_size: tuple[int, int] | None = None
    trees: Trees | None = None
    folds: Indices | None = None
    stages: tuple[Stage, ...] = ()

    @property
    def depth(self) -> int:
        """The position, from 1, of the last stage of trees that was kept, or 0 if none was."""
        return max((k for k, stage in enumerate(self.stages, 1) if stage.rounds), default=0)

    @property
    def predictor(self) -> Predictor:
        """That of the estimate at which the loop starts."""
        assert self.start
        return Predictor(self.start.family, self.layout, self.start.shared, self.start.prior)

    def mean_ridge(self, weight: float) -> float:
        """Return γ for rows of this total weight."""
        # Below 10⁻⁶ the ridge changes no prediction, and only slows the certificate.
        return min(self.training_strength, 1.0) * max(self.mean_penalty / weight, 1e-6)
