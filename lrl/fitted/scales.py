"""Chooses the scale of a regression's target on held-out rows."""

import warnings
from collections.abc import Sequence

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.errors import ConvergenceWarning
from lrl.fitted.numbers import Numbers
from lrl.fitted.reading import EncodedRows, Reader
from lrl.fitted.zeros import launched
from lrl.mixed import holdout
from lrl.mixed.design.rows import Design
from lrl.mixed.fit import fit
from lrl.mixed.gaussian.scales import Z_90
from lrl.mixed.prediction import Prediction
from lrl.mixed.selection.backtest import Backtest
from lrl.mixed.settings import Settings
from lrl.mixed.source import GroupSource
from lrl.training.passes import Threads

_ROWS = 16_000
# The more a scale bends, the further its forecasts can run away. So each must save this share of
# the error of the one before it.
_GAIN = 0.01


def rescaled(
    settings: Settings, reader: Reader, rows: EncodedRows, threads: Threads, least: float
) -> tuple[Settings, Reader, EncodedRows]:
    """Return all three on the one of `settings.scales` that predicts best.

    `least` is the least target of any further rows that the fit will see.
    """
    if not (settings.scales and isinstance(old := reader.target, Numbers)):
        return settings, reader, rows
    design, is_asked = (
        attrs.evolve(rows.design, Y=old.values(rows.design.Y)),
        settings.scales == ("log",),
    )
    kinds, y = _possible(settings, min(design.Y.min(), least), design.Y.max()), design.Y[:, 0]
    targets = [old.on(kind, y, design.weights, is_asked=is_asked) for kind in kinds]
    # Where no rows can be held out, series of very different sizes must still not share a noise.
    sizes = design.mean_sizes
    best = -1 if settings.calendar and sizes.max() > 10 * sizes.min() else 0
    groups, linear = (
        holdout.whole_groups(design, _ROWS, settings.seed),
        attrs.evolve(settings, trees=False),
    )
    sample = launched(reader, rows.design.take(groups))
    sample = attrs.evolve(sample, Y=old.values(sample.Y))
    test = Backtest.of(linear, [rows.keys[g] for g in groups], sample)
    if test and (targets[1:] or (settings.calendar and settings.family.smooth)):
        found = [_predictions(linear, reader, target, test, threads) for target in targets]
        errors = [
            _errors(target, own, test.late.Y[:, 0])
            for target, own in zip(targets, found, strict=True)
        ]
        best = int(np.argmin(_costs(np.array(errors), test)))
        settings = attrs.evolve(
            settings, stretch=_stretch(targets[best], found[best][0], test.late)
        )
    settings, design = _under(targets[best], settings, design)
    rows = rows if old.kind == kinds[best] == "plain" else attrs.evolve(rows, design=design)
    return settings, attrs.evolve(reader, target=targets[best]), rows


def _possible(settings: Settings, least: float, largest: float) -> list[str]:
    # Over so narrow a range, every scale is nearly a straight line.
    if len(settings.scales) == 1 or 0 <= largest <= 2 * least:
        return list(settings.scales[:1])
    # No logarithm can follow a series that starts, pauses or ends with zeros.
    has_logarithm = least > 0 if settings.calendar else least >= 0
    barred = {"log": not has_logarithm, "relative": least >= 0, "root": largest <= -least}
    return [kind for kind in settings.scales if not barred.get(kind)]


def _under(target: Numbers, settings: Settings, design: Design) -> tuple[Settings, Design]:
    settings = attrs.evolve(settings, relative=target.is_relative, unit=target.scale)
    return settings, attrs.evolve(design, Y=target.standardised(design.Y))


def _predictions(
    settings: Settings, reader: Reader, target: Numbers, test: Backtest, threads: Threads
) -> list[Prediction]:
    (settings, early), keys = _under(target, settings, test.early), test.early_keys
    test = attrs.evolve(test, early=target.lifted(early))
    source = GroupSource.local(keys, test.early, threads)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return test.predicted(
            fit(settings, reader.schema(), keys, test.early, source, threads), threads
        )


def _errors(target: Numbers, predictions: Sequence[Prediction], y: Array) -> list[Array]:
    """Return each one's absolute errors, and its interval scores (Gneiting and Raftery, 2007)."""
    errors = []
    for found in predictions:
        with np.errstate(over="ignore", invalid="ignore"):
            lower, upper = target.ends(found, 0.9)
            missed = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
            errors += [np.abs(target.moments(found)[0] - y), upper - lower + 20 * missed]
    return errors


def _stretch(target: Numbers, found: Prediction, late: Design) -> float:
    """Return the factor on forecasts' variances under which their 90% intervals would have covered.

    Regimes are fitted one step ahead, and real series stray from them further out. One stretch of
    time tells little of the next, so only a part of that factor is taken.
    """
    errors = target.standardised(late.Y[:, 0]) / found.sizes - found.scores[:, 0]
    needed = np.quantile(errors**2 / found.variances[:, 0], 0.9) / Z_90**2
    return float(np.clip(needed, 0.4, 4.0) ** (0.7 * len(late) / (len(late) + 20)))


def _costs(errors: Array, test: Backtest) -> Array:
    """Return one for each scale, in which a small group counts as much as a large one."""
    late, errors = test.late, np.nan_to_num(errors, nan=1e300, posinf=1e300)
    by_group = np.add.reduceat(errors * late.weights, late.starts[:-1], axis=2)
    by_group /= np.add.reduceat(late.weights, late.starts[:-1])
    # A group's errors are measured against its changes from row to row, as in the MASE.
    changes = np.abs(np.diff(test.early.Y[:, 0], prepend=0.0))
    changes[test.early.starts[:-1]] = 0.0
    naive = np.add.reduceat(changes, test.early.starts[:-1]) / test.early.sizes
    usual = dict(zip(test.early_keys, naive, strict=True))
    units = np.array([usual.get(key, 0.0) for key in test.late_keys])
    # The scales' own errors are added, or one that suits a few flat groups would win by them alone.
    units = units + by_group.mean(axis=0)
    logs = np.log(np.mean(by_group / np.maximum(units, 1e-300), axis=2) + 1e-300)
    costs: Array = np.average(logs, axis=1, weights=np.resize([3, 1], logs.shape[1]))
    return costs + _GAIN * np.arange(len(costs))
