"""One split of the user's table, and what lrl and the user's own baselines predict on it."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import attrs
import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from lrl.core.arrays import Array, Indices
from lrl.core.errors import InputError
from lrl.evaluation.splits import Sample, Split
from lrl.fitted import cleaning, predicting
from lrl.models.base import MetaEstimator
from lrl.tables import frames, targets
from lrl.tables.frames import Table


@attrs.frozen(eq=False)
class Predictions:
    """For each scored row its predicted number, or its classes' probabilities.

    `ends` has those of each row's 90% interval, where there is one.
    """

    values: Array
    ends: Array | None = None


@attrs.frozen(eq=False)
class Data:
    """The user's table. y holds numbers or classes, and anything where the weight is 0.

    `sets` has each row's choice set, where rows are options. `trials` has its trials, where y
    counts successes.
    """

    table: Table
    y: np.ndarray
    weights: Array
    classes: np.ndarray | None
    sets: Indices | None = None
    trials: Array | None = None

    def within_sets(self, rows: Indices, probabilities: Array) -> Array:
        """Return these rows' probabilities, scaled so that a choice set's options have 1 in all."""
        if self.sets is None:
            return probabilities
        own, sets = np.maximum(probabilities[:, 1], 1e-15), self.sets[rows]
        own /= np.bincount(sets, own)[sets]
        return np.column_stack([1 - own, own])

    def native(self, rows: Indices) -> Any:
        return frames.native(frames.take(self.table, rows))

    def prepared(self, steps: Pipeline | None, rows: Indices, model: Any) -> Table:
        """Return all rows as a pipeline's first steps give them, once fitted on these."""
        if steps is None:
            return self.table
        # As in a pipeline's own fit, these rows may be transformed differently from all others.
        steps, others = clone(steps), np.delete(np.arange(len(self.y)), rows)
        tables = [steps.fit_transform(self.native(rows), self.y[rows])]
        tables += [steps.transform(self.native(others))] if len(others) else []
        joined = frames.stacked(list(map(frames.as_table, tables)))
        table = frames.take(joined, np.argsort(np.append(rows, others)))
        return cleaning.alike(table, cleaning.foldable(table, model))


def parts(estimator: Any) -> tuple[Pipeline | None, Any]:
    """Return any steps that come before an estimator's last one, and that."""
    if not isinstance(estimator, Pipeline):
        return None, estimator
    return estimator[:-1] if len(estimator) > 1 else None, estimator[-1]


@attrs.frozen(eq=False)
class Trial:
    """A split, and the estimator or pipeline that is evaluated on it."""

    data: Data
    split: Split
    estimator: Any

    @cached_property
    def table(self) -> Table:
        steps, model = parts(self.estimator)
        return self.data.prepared(steps, np.sort(self.split.train.rows), model)

    def labelled(self, sample: Sample) -> tuple[Table, np.ndarray, Array]:
        return frames.take(self.table, sample.rows), self.data.y[sample.rows], sample.weights

    @cached_property
    def query(self) -> Table:
        return frames.take(self.table, self.split.query.rows)

    @property
    def training(self) -> tuple[Table, np.ndarray, Array]:
        """The arguments of a fit on the training rows."""
        # The others stay in the table with no weight, so that a rare class is known in every fold.
        weights = np.zeros(len(self.data.y))
        weights[self.split.train.rows] = self.split.train.weights
        return self.table, self.data.y, weights

    def unfitted(self, **changes: Any) -> MetaEstimator:
        """Return a copy of the estimator with these arguments changed."""
        model: MetaEstimator = clone(parts(self.estimator)[1]).set_params(**changes)
        # What a fold's training rows could not teach is part of the error that is measured.
        model._refuses_unlearned = False
        return model

    def fitted(self, **changes: Any) -> MetaEstimator:
        return self.unfitted(**changes).fit(*self.training)

    def of_model(self, model: Any) -> Iterator[Predictions]:
        """Yield a fitted model's predictions after each support."""
        for support in self.split.supports.values():
            adapted = model.adapt(*self.labelled(support)) if len(support.rows) else model
            if self.data.classes is None and model._smooth:
                # A prediction that has run away is scored like any other mistake.
                predict = partial(predicting.distribution, refuses_runaways=False)
                found = adapted._predicted(predict, self.query)
                yield Predictions(found.means, np.column_stack(found.ends(0.9)))
            else:
                yield self._predicted(adapted, self.query, model._smooth, "the estimator")

    def of_baseline(
        self, name: str, baseline: Any, with_probabilities: bool
    ) -> Iterator[Predictions]:
        """Likewise for the user's own estimator, which is fitted anew with each support."""
        if isinstance(parts(baseline)[1], MetaEstimator):
            trial = Trial(self.data, self.split, baseline)
            yield from trial.of_model(trial.fitted())
            return
        data, train = self.data, self.split.train
        for support in self.split.supports.values():
            rows = np.append(train.rows, support.rows)
            weights = np.append(train.weights, support.weights)
            fitted = _fitted(name, baseline, data.native(rows), data.y[rows], weights)
            yield self._predicted(
                fitted, data.native(self.split.query.rows), with_probabilities, name
            )

    def _predicted(self, model: Any, X: Any, with_probabilities: bool, name: str) -> Predictions:
        n, classes = len(self.split.query.rows), self.data.classes
        if classes is None:
            values = np.asarray(model.predict(X), float).reshape(n)
        elif with_probabilities:
            values = np.zeros((n, len(classes)))
            places = targets.labels(model.classes_, len(model.classes_), classes)[1]
            values[:, places] = model.predict_proba(X)
        else:
            values = np.eye(len(classes))[targets.labels(model.predict(X), n, classes)[1]]
        if not np.isfinite(values).all():
            raise InputError(
                f"Some predictions of {name!r} are not finite. Mend it, or leave it out."
            )
        return Predictions(self.data.within_sets(self.split.query.rows, values))


def _fitted(name: str, baseline: Any, X: Any, y: np.ndarray, weights: Array) -> Any:
    """Return a fitted copy of the user's estimator. Its last step gets any weights that differ."""
    if not np.ptp(weights):
        return clone(baseline).fit(X, y)
    if not has_fit_parameter(parts(baseline)[1], "sample_weight"):
        raise InputError(f"The baseline {name!r} takes no sample_weight. Give one that does.")
    step = f"{baseline.steps[-1][0]}__" if isinstance(baseline, Pipeline) else ""
    # Under metadata routing a step cannot be addressed, and each must have asked for the weights.
    with config_context(enable_metadata_routing=False):
        return clone(baseline).fit(X, y, **{f"{step}sample_weight": weights})
