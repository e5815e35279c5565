"""A metric, with its standard error by the jackknife over tasks."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.errors import InputError
from lrl.evaluation.splits import Sample
from lrl.evaluation.timeline import Timeline
from lrl.evaluation.trial import Data, Predictions
from lrl.mixed.families import Family, Linked
from lrl.mixed.families.base import NO_SETS
from lrl.tables import targets

# The user's metric is computed anew without each of this many sets of tasks.
_SETS = 20
# With more zeros than this, absolute errors would reward a forecast of 0 over the mean.
_ZEROS = 0.25


@attrs.frozen(eq=False)
class Metric:
    """The built-in metric of a table's targets, or the user's `function` of (y_true, y_pred).

    Attributes:
        power: For series of numbers, 1 for the MASE or 2 for the RMSSE.
        units: For those, what each row's error is divided by.
    """

    data: Data
    family: Family
    function: Callable[..., float] | None = None
    higher_is_better: bool = False
    takes_labels: bool = False
    power: int | None = None
    units: Array | None = None

    def over(self, timeline: Timeline, parts: Sequence[tuple[Sample, Sample]]) -> Self:
        """Return the metric that weighs series alike. Each part is a past and its scored rows."""
        if self.data.classes is not None:
            return self
        y, units = self.data.y, np.ones(len(self.data.y))
        power = 2 if np.mean(y[timeline.rows.rows] == 0) > _ZEROS else 1
        for past, query in parts:
            units[query.rows] = timeline.naive_errors(y, past, power)[query.tasks]
        return attrs.evolve(self, power=power, units=units)

    @property
    def with_probabilities(self) -> bool:
        return self.family.smooth

    @property
    def is_rmse(self) -> bool:
        is_plain = not (self.family.classifies or isinstance(self.family, Linked))
        return is_plain and not (self.function or self.power)

    @property
    def name(self) -> str:
        if self.function:
            name = str(getattr(self.function, "__name__", ""))
            return name if name.isidentifier() else "metric"
        if self.power:
            return "MASE" if self.power == 1 else "RMSSE"
        if self.data.classes is None:
            return "RMSE" if self.is_rmse else "deviance"
        return "log loss" if self.with_probabilities else "error rate"

    def probed(self, query: Sample) -> Self:
        """Return the metric that knows whether it takes probabilities, and which way is better."""
        if not self.function:
            return self
        classes, perfect, metric = self.data.classes, self.data.y[query.rows], self
        if classes is None:
            # A deviance refuses a prediction of 0.
            perfect = 0.9 * perfect + 0.1 * perfect.mean()
        else:
            perfect = 0.9 * np.eye(len(classes))[self._codes(query)] + 0.1 / len(classes)
            try:
                self._own(query, perfect)
            except InputError:
                metric = attrs.evolve(self, takes_labels=True)
        best, mixed = (
            metric._own(query, v) for v in (perfect, np.random.default_rng(0).permutation(perfect))
        )
        return attrs.evolve(metric, higher_is_better=best > mixed)

    def scores(
        self, query: Sample, found: Mapping[str, Predictions], rows: Indices | slice = slice(None)
    ) -> "MetricValues":
        """Score each method's predictions on some of the rows."""
        query, shared, coverage = query.take(rows), found["shared"], None
        if shared.ends is not None:
            y, (lower, upper) = self.data.y[query.rows], shared.ends[rows].T
            inside = (lower <= y) & (y <= upper)
            coverage = float(np.average(inside, weights=query.weights))
        by_method = {name: self._jackknife(query, own.values[rows]) for name, own in found.items()}
        rounding = 1e-6 * float(self.data.y[query.rows].std()) if self.is_rmse else 0.0
        rounding = 1e-6 if self.power and not self.function else rounding
        return MetricValues(by_method, coverage, self.higher_is_better, rounding)

    def _jackknife(self, query: Sample, values: Array) -> Array:
        """Return the metric, and then what it is without each task or set of tasks."""
        tasks = np.unique(query.tasks, return_inverse=True)[1]
        if self.function:
            found = np.full(1 + min(tasks.max() + 1, _SETS), self._own(query, values))
            for k in range(1, len(found)):
                # Without some tasks a rare class may be gone, which many metrics refuse.
                with suppress(InputError):
                    rows = np.flatnonzero(tasks % _SETS != k - 1)
                    found[k] = self._own(query.take(rows), values[rows])
            return found
        if self.power and self.units is not None:
            errors = np.abs(values - self.data.y[query.rows]) / self.units[query.rows]
            totals = np.bincount(tasks, query.weights)
            own = np.bincount(tasks, query.weights * errors**self.power) / totals
            # A series counts by its mean weight, however many rows it has.
            weights: Any = totals / np.bincount(tasks)
            sums: Any = weights * own ** (1 / self.power)
        else:
            # A choice set is scored once, by its chosen option.
            counted = query.weights * (1 if self.data.sets is None else self._codes(query))
            sums = np.bincount(tasks, counted * self._losses(query, values))
            weights = np.bincount(tasks, counted)
        means: Array = (sums.sum() - np.append(0, sums)) / (weights.sum() - np.append(0, weights))
        return np.sqrt(np.maximum(means, 0)) if self.is_rmse else means

    def _codes(self, query: Sample) -> Indices:
        return targets.labels(self.data.y[query.rows], len(query.rows), self.data.classes)[1]

    def _losses(self, query: Sample, values: Array) -> Any:
        if isinstance(self.family, Linked):
            n = 1.0 if self.data.trials is None else self.data.trials[query.rows]
            scores, y = self.family.link(values / n), self.data.y[query.rows] / n
            return 2 * n * self.family.losses(scores[:, None], y[:, None], NO_SETS)
        if self.data.classes is None:
            return (values - self.data.y[query.rows]) ** 2
        codes = self._codes(query)
        if self.with_probabilities:
            return -np.log(np.maximum(values[np.arange(len(codes)), codes], 1e-15))
        return values.argmax(axis=1) != codes

    def _own(self, query: Sample, values: Array) -> float:
        assert self.function
        given, classes = "numbers", self.data.classes
        if classes is not None and self.with_probabilities and not self.takes_labels:
            given, values = "probabilities", values[:, 1] if len(classes) == 2 else values
        elif classes is not None:
            given, values = "labels or probabilities", classes[values.argmax(axis=1)]
        weighing = {"sample_weight": query.weights} if np.ptp(query.weights) else {}
        try:
            found = float(self.function(self.data.y[query.rows], values, **weighing))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The metric failed: {str(error).rstrip('.')}. "
                f"It must take the targets and the predicted {given}"
                f"{', and sample_weight=,' * bool(weighing)} and return one number."
            ) from error
        if np.isnan(found):
            raise InputError(
                "The metric returned NaN on some held-out tasks. Give one that cannot."
            )
        return found


def standard_error(jackknife: Array) -> float:
    return float(np.sqrt((len(jackknife) - 2) * jackknife[1:].var()))


@attrs.frozen(eq=False)
class MetricValues:
    """Each method's metric and its jackknife on one set of rows, and what the intervals covered."""

    by_method: dict[str, Array]
    coverage: float | None
    higher_is_better: bool
    rounding: float

    def gain(self, method: str, baseline: str) -> tuple[float, float]:
        """Return by what share, and by how many standard errors, a method beats a baseline."""
        own, other = self.by_method[method], self.by_method[baseline]
        gains = own - other if self.higher_is_better else other - own
        if abs(gains[0]) <= self.rounding:
            return 0.0, 0.0
        return gains[0] / max(abs(other[0]), 1e-300), gains[0] / max(standard_error(gains), 1e-300)

    @property
    def best_baseline(self) -> str:
        baselines = (name for name in self.by_method if name != "shared")
        return min(
            baselines, key=lambda name: self.by_method[name][0] * (-1) ** self.higher_is_better
        )


def columns(table: Sequence[MetricValues]) -> dict[str, Any]:
    """Return the `error`, the `standard_error` and the `coverage` of some sets of rows."""
    methods = {name: [row.by_method[name] for row in table] for name in table[0].by_method}
    return {
        "error": {name: np.array([own[0] for own in found]) for name, found in methods.items()},
        "standard_error": {
            name: np.array([*map(standard_error, v)]) for name, v in methods.items()
        },
        "coverage": None if table[0].coverage is None else np.array([r.coverage for r in table]),
    }
