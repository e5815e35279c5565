"""What was asked: an estimator's arguments, resolved."""

from typing import Any

import attrs

from lrl.core.protocols import EigenOracle, OnlineLearner
from lrl.core.results import Reporter
from lrl.mixed.families import Family
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.time.calendar import Calendar


@attrs.frozen(eq=False)
class Settings:
    """An estimator's arguments, checked, and with its components built.

    Attributes:
        scales: Those that a regression's target may be put on, before the mixed model sees it.
        splits_zeros: Whether its zeros may get a part of their own.
        screens: Whether its gross errors are set aside.
        calendar: That of the rows, if they have a time.
        season: As `Calendar.of` takes it.
        hidden: The cells that trees may not read.
        reads_time: Whether the last of those is the time itself, for the stage of periods to read.
        relative: Whether each series is divided by its own size.
        stretch: As in `Dynamics`.
        together: Likewise.
        groups: How many series there are, in the sample and beyond it.
        unit: What the targets were divided by.
    """

    family: Family
    learner: OnlineLearner[Any]
    oracle: EigenOracle
    strength: float | None
    refine: bool
    rank: int | None
    tol: float
    seed: int
    trees: bool = False
    scales: tuple[str, ...] = ()
    splits_zeros: bool = False
    screens: bool = False
    calendar: Calendar | None = None
    season: tuple[float, ...] | None = None
    hidden: tuple[int, ...] = ()
    reads_time: bool = False
    relative: bool = False
    stretch: float = 1.0
    together: float = 0.0
    groups: int = 1
    unit: float = 1.0
    progress: Reporter | None = None

    def scaled(self, prior: Prior, multiple: float) -> Prior:
        """Return `prior` with a multiple of its strength, unless the user has given one."""
        return Prior(prior.representation, self.strength or multiple * prior.strength)
