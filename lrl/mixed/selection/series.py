"""The plan of a fit with time: the regimes and the common level, in turns with all the rest.

The Gaussian core fits the shared effects and the prior, with each series under its own regime.
"""

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.batch import ranges
from lrl.core.errors import InputError
from lrl.mixed import holdout, loop
from lrl.mixed.design import screening
from lrl.mixed.design.chunks import Chunk
from lrl.mixed.design.layout import DESCRIPTORS, Layout
from lrl.mixed.design.rows import Design, repeated
from lrl.mixed.design.schema import Schema
from lrl.mixed.families import family_of
from lrl.mixed.gaussian.priors import AS_CERTIFIED, DIAGONAL, Covariance, Structure
from lrl.mixed.gaussian.system import System
from lrl.mixed.groups.effects import MOST_COEFFICIENTS
from lrl.mixed.loop import Estimate
from lrl.mixed.selection import between
from lrl.mixed.selection.plan import Plan
from lrl.mixed.selection.regimes import STARTS, Mixture, fewer
from lrl.mixed.settings import Settings
from lrl.mixed.time import kalman
from lrl.mixed.time.calendar import Calendar
from lrl.mixed.time.common import Common, spanned
from lrl.mixed.time.dynamics import VARIANCES, Dynamics
from lrl.mixed.time.sizes import Sizes
from lrl.registry.lookup import resolve_pair
from lrl.training.passes import Local, Threads

# Series are drawn until they have this many rows. The regimes see fewer, and only the latest.
_ROWS, _REGIME_ROWS, _LATEST_ROWS = 60_000, 24_000, 600
# The steps after which a series' scale and regime are forgotten, and the least rows in all.
_MEMORY, _REMEMBERED = 24, 5000
# Regimes take more steps where the rows times the squared size of a state are below this.
_CHEAP = 2**21
# The most features that vary, by default and if named. A filter's work grows with their square.
_USUALLY_VARYING, _MOST_VARYING = 32, 256
# Where all series' states would hold more numbers (1 GiB), some regimes are dropped.
_AFFORDABLE = 2**27


def plan(
    settings: Settings,
    schema: Schema,
    design: Design,
    threads: Threads,
    near: Plan | None = None,
) -> Plan:
    """Return the plan for rows in time order. With trees, `near` is the plan without them."""
    calendar = settings.calendar
    assert calendar
    sample = design.take(holdout.whole_groups(design, _ROWS, settings.seed))
    layout = lay_out(schema, design, sample).with_season(calendar.varies)
    most_regimes = affordable_regimes(settings.groups, design.n_responses, layout)
    family = settings.family
    time = near.settings.family.time if near else None
    is_warm = bool(time and len(time.regimes) == len(STARTS))
    time = time if time and is_warm else _first_dynamics(settings, calendar, layout, design)
    # The sites of a kinked loss only confirm the present scores, and so would show no movement.
    learns = family.likelihood or not family.classifies
    if not (learns or is_warm):
        time = _as_for_logits(settings, schema, design, threads)
    first_tree = near.layout.d - len(calendar.names) - 1 if near else design.X.shape[1] - 1
    turns = _Turns(settings, layout, sample, time, np.arange(first_tree, design.X.shape[1] - 1))
    schema = schema.widened(len(calendar.names))
    # Correlations are shrunk towards 0 as if by as many series as there are columns.
    correlated = Covariance(Structure.FULL, len(layout.varying))
    turns.take(DIAGONAL, steps=learns * (1 if is_warm else 2))
    # Series that are divided by their sizes have no levels for an effect between them to explain.
    given = schema, turns.chunk.design, threads, len(calendar.names)
    if not time.sizes and (apart := between.split(turns.at, *given)):
        turns.at = apart
    turns.take(DIAGONAL, steps=learns)
    target = turns.at.prior.covariance
    turns.take(correlated, steps=learns, target=target)
    time = fewer(turns.time, turns.records, most_regimes)
    family = attrs.evolve(turns.at.family, time=time)
    return Plan(
        settings=attrs.evolve(settings, family=family),
        schema=schema,
        design=turns.rows(rebased=False),
        layout=turns.at.layout,
        start=attrs.evolve(turns.at, family=family),
        prior=correlated if settings.refine else AS_CERTIFIED,
        target=target,
        rounds=2,
        training_strength=settings.strength or turns.at.prior.strength,
        tuning_size=(len(sample), 0),
    )


def for_trees(plan: Plan, design: Design, with_common: bool = True) -> Design:
    """Return the rows under their series' regimes, with their mean season as offsets.

    The common level has taken up whatever goes with the time alone, such as a holiday. For trees to
    see that, it is left in the rows `with_common`, and counts as each series' own movement.
    """
    at, time = plan.start, plan.settings.family.time
    assert at
    assert time
    follower, season = plan.predictor, slice(design.X.shape[1] - 1, at.layout.d - 1)
    found = []
    for piece in design.pieces(len(design.Y) // _ROWS):
        rows = follower.followed(at.layout.apply(time.extended(piece)))
        offsets = piece.offsets + rows.X[:, season] @ at.coef[:, season].T
        offsets += 0.0 if with_common else time.common.levels(rows.dynamics[:, 0])
        rows.dynamics[:, kalman.STEP] += with_common * time.common.step / at.shared.noise
        weights = 1 / (1 / rows.weights + with_common * time.common.noise / at.shared.noise)
        found.append((rows.Y, weights, offsets, rows.dynamics))
    Y, weights, offsets, dynamics = map(np.concatenate, zip(*found, strict=True))
    return attrs.evolve(design, Y=Y, weights=weights, offsets=offsets, dynamics=dynamics)


def _as_for_logits(
    settings: Settings, schema: Schema, design: Design, threads: Threads
) -> Dynamics:
    """Return the dynamics of the logistic loss, for margins, which are about half as large."""
    logistic = attrs.evolve(settings, family=family_of(*resolve_pair("logistic", None)))
    time = plan(logistic, schema, design, threads).settings.family.time
    assert time
    regimes = time.regimes.copy()
    regimes[:, VARIANCES] /= 2
    return attrs.evolve(time, regimes=regimes)


def lay_out(schema: Schema, design: Design, sample: Design) -> Layout:
    """Return the layout. Of many features, only the numbers vary, or else none."""
    layout = screening.lay_out(schema, design, sample)
    if schema.asked is not None and len(layout.varying) > _MOST_VARYING + 1:
        raise InputError(
            f"The effects of {len(layout.varying) - 1:,} encoded features would differ by task, "
            f"and at most {_MOST_VARYING} can be followed through time. "
            "Name fewer in varying=."
        )
    varying = layout.varying
    if schema.asked is None and len(varying) > _USUALLY_VARYING + 1:
        varying = varying[np.bincount(schema.sources)[schema.sources[varying]] == 1]
        varying = varying if len(varying) <= _USUALLY_VARYING + 1 else varying[-1:]
    return attrs.evolve(layout, varying=varying, is_dense=True)


def affordable_regimes(groups: int, n_responses: int, layout: Layout) -> int:
    """Return how many regimes these series have room for, or refuse them if that is none."""
    size = groups * n_responses * kalman.record_width(len(layout.varying))
    if size > MOST_COEFFICIENTS:
        raise InputError(
            f"The states of these series would hold {size:,} numbers, and the limit is "
            f"{MOST_COEFFICIENTS:,}. Name fewer columns in varying=, or fit the series in parts."
        )
    return max(_AFFORDABLE // size, min(3, MOST_COEFFICIENTS // size))


def _first_dynamics(
    settings: Settings, calendar: Calendar, layout: Layout, design: Design
) -> Dynamics:
    family = settings.family
    shares, memory = np.full(len(STARTS), 1 / len(STARTS)), max(_MEMORY, 2 * calendar.lag)
    time = Dynamics(calendar, STARTS, shares, Common.none(), memory)
    time = attrs.evolve(time, stretch=settings.stretch, together=settings.together)
    if settings.relative:
        described = np.flatnonzero(layout.blocks[:-1] == DESCRIPTORS)
        time = attrs.evolve(time, sizes=Sizes.of(design, described))
    # Where the sites' precisions are the likelihood's own, a series has no scale to learn.
    is_scaled = family.quadratic or not (family.likelihood or family.classifies)
    variance, regimes = 0.1, STARTS.copy()
    if is_scaled:
        squares = np.diff(time.sized(design).Y[:, 0], prepend=0.0) ** 2
        squares[design.starts[:-1]] = 0.0
        by_series = np.add.reduceat(squares, design.starts[:-1]) / np.maximum(design.sizes - 1, 1)
        variance = float(np.median(by_series[by_series > 0])) / 2 if by_series.any() else 0.1
    regimes[:, VARIANCES] *= max(variance, 1e-10)
    return attrs.evolve(time, regimes=regimes, freedom=4.0 if is_scaled else np.inf)


class _Turns:
    """The estimate and the dynamics of a sample, each improved in turn under the other.

    The common level could take the place of what trees have learned from the calendar, and at less
    cost, since their columns are noisy. So the features `of_trees` keep the `effects` that they had
    before there was a common level.
    """

    def __init__(
        self, settings: Settings, layout: Layout, sample: Design, time: Dynamics, of_trees: Indices
    ) -> None:
        time, self.of_trees = attrs.evolve(time, common=Common.none()), of_trees
        self.sample, self.time, self.seed = time.sized(sample), time, settings.seed
        self.own, family = time.typical(), attrs.evolve(settings.family, time=time)
        noise = float(self.own[0, VARIANCES].sum()) if family.quadratic else 1.0
        noise = max(noise, 1e-6)
        at = Estimate.blank(family, layout, sample, 1 / noise)
        shared = attrs.evolve(at.shared, variances=at.shared.variances / noise, noise=noise)
        self.effects: Array | None = None
        self.at, self.chunk = attrs.evolve(at, shared=shared), Chunk(sample)

    def rows(self, rebased: bool = True) -> Design:
        """Return the sample, with each series under its own regime."""
        rows = self.time.followed(self.time.extended(self.sample), self.own, self.at.shared.noise)
        return self.at.layout.apply(rows) if rebased else rows

    def take(self, form: Covariance, steps: int, target: Array | None = None) -> None:
        """Fit the prior in this form, then the common level, and the regimes in so many steps."""
        self.chunk = Chunk(rows := self.rows(), self.chunk.sites)
        passes, at = Local([self.chunk]), self.at
        if target is None:
            # Each slope is shrunk towards the mean of all, and the intercept only towards itself.
            at = loop.first_fit(passes, at, 3, 8)
            target = at.prior.covariance
        at = loop.maximize(passes, at, form, target, 4)
        coef = (at := loop.with_own_parameters(passes, at, form)).coef
        self.effects = coef[:, self.of_trees] if self.effects is None else self.effects
        coef[:, self.of_trees] = self.effects
        self.at = at = at.with_coef(coef)
        system, positions, old = (
            loop.working(self.chunk, at)[1],
            rows.dynamics[:, 0],
            self.time.common,
        )
        self._fit_common(rows, system)
        errors = system.targets - system.moved(self.at.coef - at.coef).scores
        errors += (old.levels(positions) - self.time.common.levels(positions)).T
        information = (
            system.W.information.reshape(errors.shape) * self.sample.weights / rows.weights
        )
        self._fit_regimes(rows, errors, information, steps)

    def _fit_common(self, rows: Design, system: System) -> None:
        at, time, positions = self.at, self.time, rows.dynamics[:, 0]
        first, last = spanned(positions, rows.starts)
        if first >= last:
            self.time = attrs.evolve(time, common=Common.none(last))
            return
        if len(kept := np.flatnonzero((first <= positions) & (positions <= last))) < len(positions):
            system, positions = loop.row_system(at, rows.subset(kept)), positions[kept]
        coef, exact, shared = at.coef, at.layout.exact, at.shared
        penalty = np.array([shared.penalty * coef, shared.penalty])[:, :, exact]
        penalty[1][:, np.isin(exact, self.of_trees)] = np.inf
        found = time.common.refitted(system, positions, time.calendar, penalty, shared.noise)
        coef[:, exact] += found[1]
        coef[:, at.layout.d - 1 - len(time.calendar.names) : at.layout.d - 1] += found[2]
        self.at, self.time = at.with_coef(coef), attrs.evolve(time, common=found[0])

    def _fit_regimes(self, rows: Design, errors: Array, information: Array, steps: int) -> None:
        noise, time, rng = self.at.shared.noise, self.time, np.random.default_rng(self.seed)
        if time.freedom == np.inf:
            regimes = time.regimes.copy()
            regimes[:, kalman.NOISE] = noise
            time = attrs.evolve(time, regimes=regimes)

        def mixture(groups: Indices, most: int) -> Mixture:
            sizes = np.minimum(rows.sizes[groups], most)
            own, starts = ranges(rows.starts[groups + 1] - sizes, sizes)
            given = np.zeros((len(errors), len(own), kalman.LATE + 1))
            given[:, :, kalman.TIME], given[:, :, kalman.TARGET] = (
                rows.dynamics[own, 0],
                errors[:, own],
            )
            given[:, :, kalman.INFORMATION] = information[:, own]
            Z, starts = repeated(rows.Z[own], len(errors)), rows.select(own, starts).task_starts
            return Mixture(noise * self.at.prior.covariance, Z, np.concatenate(given), starts)

        # A few series have too few recent rows to fit regimes on, so they remember more.
        time = attrs.evolve(time, memory=max(time.memory, _REMEMBERED / len(rows)))
        shortened = min(_LATEST_ROWS / rows.sizes.mean(), 1.0)
        few = mixture(
            holdout.whole_groups(rows, int(_REGIME_ROWS / shortened), self.seed), _LATEST_ROWS
        )
        cheap = np.clip(_CHEAP // (errors.size * (rows.Z.shape[1] + 6) ** 2), 1, 3)
        time = few.fitted(time, steps * int(cheap), rng)
        time = attrs.evolve(time, memory=self.time.memory)
        self.records = mixture(np.arange(len(rows)), _LATEST_ROWS).records(time)
        self.time, self.own = time, time.typical(time.posterior(self.records))
