"""Compares ways of fitting a regression's target, on the same held-out rows."""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.fitted import parts
from lrl.fitted.distributions import Posterior
from lrl.fitted.reading import Reader
from lrl.fitted.recoding import recoded
from lrl.fitted.rows import EncodedRows
from lrl.fitted.targets import Labels
from lrl.mixed import holdout
from lrl.mixed.selection.backtest import Backtest
from lrl.mixed.settings import Settings
from lrl.training.passes import Threads

_ROWS, _DRAWS, _BINS = 16_000, 400, 8
# A gain is clear at so many standard errors. It must be so many nats a row, or a loss this share.
_CLEARLY, _NATS, _SHARE = 2.0, 0.01, 0.01

# What is asked of the mixed model, and how the rows are read for it.
Form = tuple[Settings, Reader]


@attrs.frozen(eq=False)
class Trial:
    """A sample of the rows that `reader` has read, and its split, with y in its own units."""

    reader: Reader
    sample: EncodedRows
    truth: Backtest
    threads: Threads

    @classmethod
    def of(
        cls, settings: Settings, reader: Reader, rows: EncodedRows, threads: Threads
    ) -> Self | None:
        assert not isinstance(reader.target, Labels)
        sample = rows.take(holdout.whole_groups(rows.design, _ROWS, settings.seed))
        raw = attrs.evolve(sample.design, Y=reader.target.values(sample.design.Y))
        truth = Backtest.of(attrs.evolve(settings, trees=False), sample.keys, raw)
        return cls(reader, sample, truth, threads) if truth else None

    def _split(self, form: Form) -> Backtest:
        design = recoded(self.sample.design, self.reader, form[1])
        test = Backtest.of(attrs.evolve(form[0], trees=False), self.sample.keys, design)
        assert test
        return test

    def posteriors(self, form: Form) -> list[Posterior]:
        """Return those of `Backtest.predicted`, under a form of one part."""
        test = self._split(form)
        early = parts.rows_of(parts.SIZES, form[1], EncodedRows(test.early_keys, test.early))
        (model,) = parts.on_trial(*form, early, self.threads)
        query, test = model.query(test.late_keys, test.late), attrs.evolve(test, early=early.design)
        return [Posterior(model, query, found) for found in test.predicted(model, self.threads)]

    def is_better(self, form: Form, other: Form) -> bool:
        """Whether a form clearly has the better log score, and its means are not clearly worse."""
        y, weights, found = self.truth.late.Y[:, 0], self.truth.late.weights, []
        for own in (form, other):
            test = self._split(own)
            models = parts.on_trial(*own, EncodedRows(test.early_keys, test.early), self.threads)
            found.append(parts.predicted(own[1], models, test.late_keys, test.late))
        with np.errstate(over="ignore", invalid="ignore"):
            ours, theirs = _log_scores(
                [own.sampler()(np.random.default_rng(0), _DRAWS) for own in found], y
            )
            first, second = np.nan_to_num([(own.means - y) ** 2 for own in found], nan=1e150).clip(
                max=1e150
            )
        is_worse = _is_clear(weights * (first - second), _SHARE * weights @ second)
        return _is_clear(weights * (ours - theirs), _NATS * weights.sum()) and not is_worse

    def costs(self, errors: Array) -> Array:
        """Return the log of each form's errors of each kind, in which all groups count alike."""
        test, errors = self.truth, np.nan_to_num(errors, nan=1e300, posinf=1e300)
        by_group = np.add.reduceat(errors * test.late.weights, test.late.starts[:-1], axis=2)
        by_group /= np.add.reduceat(test.late.weights, test.late.starts[:-1])
        # A group's errors are measured against its changes from row to row, as in the MASE.
        changes = np.abs(np.diff(test.early.Y[:, 0], prepend=0.0))
        changes[test.early.starts[:-1]] = 0.0
        naive = np.add.reduceat(changes, test.early.starts[:-1]) / test.early.sizes
        usual = dict(zip(test.early_keys, naive, strict=True))
        units = np.array([usual.get(key, 0.0) for key in test.late_keys])
        # The forms' own errors are added, or one that suits a few flat groups would win by them.
        units = units + by_group.mean(axis=0)
        return np.log(np.mean(by_group / np.maximum(units, 1e-300), axis=2) + 1e-300)  # type: ignore[no-any-return]


def _is_clear(gains: Array, least: float) -> bool:
    return bool(gains.sum() > max(least, _CLEARLY * np.sqrt(len(gains)) * gains.std()))


def _log_scores(draws: Sequence[Array], y: Array) -> Array:
    """Return each form's log probability of each row's bin: 0, or one that parts all their draws.

    Bins give a chance of exactly 0 and a density one measure.
    """
    is_whole = np.allclose(y, np.rint(y), rtol=0, atol=1e-6)
    found, y = (np.rint(own) if is_whole else np.asarray(own) for own in (draws, y))
    pooled = np.sort(np.hstack(list(found)), axis=1)
    zeros = np.sum(pooled <= 0, axis=1, keepdims=True)
    places = zeros + (pooled.shape[1] - 1 - zeros) * np.arange(1, _BINS) // _BINS
    edges = np.column_stack([0 * y, np.take_along_axis(pooled, places, axis=1).clip(0)])
    bins = np.sum(edges < y[:, None], axis=1)
    is_same = sum(1 * (found > edge[:, None]) for edge in edges.T) == bins[:, None]
    return np.log((is_same.sum(axis=2) + 1) / (_DRAWS + _BINS + 1))  # type: ignore[no-any-return]
