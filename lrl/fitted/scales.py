"""Chooses on held-out rows how a regression's target is fitted: its scale, and its parts."""

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.errors import InputError
from lrl.fitted import distributions, zeros
from lrl.fitted.distributions import Distribution, Posterior
from lrl.fitted.reading import Reader
from lrl.fitted.recoding import with_short_tails
from lrl.fitted.rows import EncodedRows
from lrl.fitted.targets import Labels, Numbers
from lrl.fitted.trials import Form, Trial
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Counts, Linked
from lrl.mixed.gaussian.scales import Z_90
from lrl.mixed.settings import Settings
from lrl.training.passes import Threads

# The more a scale bends, the further its forecasts can run away. So each must save this share of
# the error of the one before it.
_GAIN = 0.01


def chosen(
    settings: Settings, reader: Reader, rows: EncodedRows, threads: Threads, least: float
) -> Form:
    """Return the form that predicts best. `least` is that of any further rows' targets."""
    target, design = reader.target, rows.design
    if isinstance(target, Labels):
        return settings, reader
    y = target.values(design.Y[:, 0])
    if settings.scales == ("log",) and min(y.min(), least) <= 0:
        # A logarithm that was asked for has no other way to take a 0.
        return _in_two_parts(settings, reader, rows, threads)
    whole = _scaled(settings, reader, rows, threads, least)
    is_countable = not (isinstance(settings.family, Counts) and (y % 1).any())
    if not (
        settings.splits_zeros
        and least >= 0
        and zeros.are_common(target, design)
        and is_countable
        and zeros.are_too_many(y, design)
    ):
        return whole
    if (
        not (trial := Trial.of(settings, reader, rows, threads))
        or np.count_nonzero(trial.truth.early.Y) < 3
    ):
        return whole
    two = _in_two_parts(settings, reader, rows, threads)
    return two if trial.is_better(two, whole) else whole


def _in_two_parts(settings: Settings, reader: Reader, rows: EncodedRows, threads: Threads) -> Form:
    target = reader.target
    assert not isinstance(target, Labels)
    if isinstance(settings.family, Counts):
        settings = attrs.evolve(settings, family=attrs.evolve(settings.family, positive=True))
    if not (sizes := rows.subset(~target.are_zero(rows.design.Y[:, 0]))).keys:
        raise InputError("Every target is 0, which has no logarithm. Choose another loss.")
    if settings.scales or isinstance(settings.family, Counts):
        settings, sized = _scaled(settings, reader, sizes, threads, np.inf)
    else:
        # A plain fit leaves its scale only where the sizes' whole distribution clearly asks for it.
        forms, trial = (
            _forms(attrs.evolve(settings, scales=("plain", "log")), reader, sizes, np.inf),
            Trial.of(settings, reader, sizes, threads),
        )
        settings, sized = (
            forms[-1] if forms[1:] and trial and trial.is_better(forms[1], forms[0]) else forms[0]
        )
    if isinstance(sized.target, Numbers):
        least = float(target.values(sizes.design.Y).min())
        sized = attrs.evolve(sized, target=attrs.evolve(sized.target, least=least))
    return settings, attrs.evolve(sized, presence=zeros.Presence.of(target, rows.design))


def _forms(settings: Settings, reader: Reader, rows: EncodedRows, least: float) -> list[Form]:
    """Return those on each of `settings.scales` that the targets allow."""
    old, design, forms = reader.target, rows.design, []
    assert isinstance(old, Numbers)
    y = old.values(design.Y[:, 0])
    for kind in _possible(settings, min(y.min(), least), y.max()):
        target = old.on(kind, y, design.weights, is_asked=settings.scales == ("log",))
        own = attrs.evolve(
            with_short_tails(reader, design) if kind == "log" else reader, target=target
        )
        forms.append((attrs.evolve(settings, relative=target.is_relative, unit=target.scale), own))
    return forms


def _scaled(
    settings: Settings, reader: Reader, rows: EncodedRows, threads: Threads, least: float
) -> Form:
    """Return the form of one part that predicts best."""
    if isinstance(settings.family, Linked) and settings.family.has_log_link:
        return settings, with_short_tails(reader, rows.design)
    if not (settings.scales and isinstance(old := reader.target, Numbers)):
        return settings, reader
    forms = _forms(settings, reader, rows, least)
    is_tried = forms[1:] or (settings.calendar and settings.family.smooth)
    if not (is_tried and (trial := Trial.of(settings, reader, rows, threads))):
        # With no rows to hold out, series of very different sizes must still not share a noise.
        sizes = attrs.evolve(rows.design, Y=old.values(rows.design.Y)).mean_sizes
        return forms[-1 if settings.calendar and sizes.max() > 10 * sizes.min() else 0]
    best, posterior = _best(trial, forms)
    if settings.trees and (bent := forms[best][1].encoder) is not reader.encoder:
        # The log scale may owe its win to the features' logarithms, which trees find on any scale.
        best, posterior = _best(trial, [(s, attrs.evolve(own, encoder=bent)) for s, own in forms])
    settings, reader = forms[best]
    assert isinstance(reader.target, Numbers)
    return _as_strayed(settings, reader.target, posterior, trial.truth.late), reader


def _best(trial: Trial, forms: list[Form]) -> tuple[int, Posterior]:
    """Return which of the forms predicts the trial's late rows best, and its posterior of them."""
    found, y = list(map(trial.posteriors, forms)), trial.truth.late.Y[:, 0]
    errors = [
        [_errors(distributions.of_numbers(form[1].target, own), y) for own in each]
        for form, each in zip(forms, found, strict=True)
    ]
    logs = trial.costs(np.reshape(errors, (len(forms), -1, len(y))))
    costs = np.average(logs, axis=1, weights=np.resize([3, 1], logs.shape[1]))
    return (best := int(np.argmin(costs + _GAIN * np.arange(len(forms))))), found[best][0]


def _possible(settings: Settings, least: float, largest: float) -> list[str]:
    # Over so narrow a range, every scale is nearly a straight line.
    if len(settings.scales) == 1 or 0 <= largest <= 2 * least:
        return list(settings.scales[:1])
    # No logarithm can follow a series that starts, pauses or ends with zeros.
    has_logarithm = least > 0 if settings.calendar else least >= 0
    barred = {"log": not has_logarithm, "relative": least >= 0, "root": largest <= -least}
    return [kind for kind in settings.scales if not barred.get(kind)]


def _errors(found: Distribution, y: Array) -> list[Array]:
    """Return the absolute errors, and the interval scores (Gneiting and Raftery, 2007)."""
    with np.errstate(over="ignore", invalid="ignore"):
        lower, upper = found.ends(0.9)
        missed = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
        return [np.abs(found.means - y), upper - lower + 20 * missed]


def _as_strayed(
    settings: Settings, target: Numbers, posterior: Posterior, late: Design
) -> Settings:
    """Return the settings with how far forecasts of these rows strayed, and how far together.

    Regimes and the common level are fitted one step ahead, and real series stray from them further
    out. One stretch of time tells little of the next, so only a part of what it shows is taken.
    """
    found, time = posterior.found, posterior.model.predictor.family.time
    if not time:
        return settings
    errors = target.standardised(late.Y[:, 0]) / found.sizes - found.scores[:, 0]
    errors, trust = errors / np.sqrt(found.variances[:, 0]), 0.7 * len(late) / (len(late) + 20)
    stretch = np.clip(np.quantile(errors**2, 0.9) / Z_90**2, 0.4, 4.0) ** trust
    positions = time.calendar.positions(late.times)
    # One row stands for each series at each time.
    cells, rows = np.unique(np.rint(positions) + 1j * late.owners, return_index=True)
    times, errors = np.unique(cells.real, return_inverse=True)[1], errors[rows].clip(-3, 3)
    sums, squares, counts = (np.bincount(times, errors**power) for power in (1, 2, 0))
    pairs = np.sum(sums**2 - squares) / max(counts @ (counts - 1) * np.mean(errors**2), 1e-300)
    common = time.common.forecast_variances(positions - time.common.end) / found.variances[:, 0]
    together = trust * np.clip(pairs - np.mean(common) - 2 / counts.mean(), 0.0, 1.0)
    return attrs.evolve(settings, stretch=float(stretch), together=float(together))
