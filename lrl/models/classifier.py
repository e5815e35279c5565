"""A class for each row, from few rows a group."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self, cast

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from lrl.core.arrays import Array
from lrl.core.errors import InputError
from lrl.core.protocols import Loss
from lrl.fitted import predicting
from lrl.fitted.targets import Labels, Ordered
from lrl.mixed.families import Ranks
from lrl.models.base import MetaEstimator, listing_arguments
from lrl.tables import targets
from lrl.tables.containers import check_alignment


def _gives_probabilities(model: "MetaClassifier") -> bool:
    if not model._smooth:
        raise AttributeError("predict_proba needs a smooth loss. Use loss='logistic'.")
    return True


def _forecasts(model: "MetaClassifier") -> bool:
    if hasattr(model, "choice_set"):
        raise AttributeError("A model of choices has no time. Give the options to predict.")
    return True


@listing_arguments
@dataclass(repr=False, eq=False)
class MetaClassifier(ClassifierMixin, MetaEstimator):  # type: ignore[misc]
    """Classification for many small groups: a mixed model with random intercepts and slopes.

    With three classes or more, each has a mean of its own, and all share B. The logistic loss
    then gives the softmax, and with any other each class stands against the rest. With the loss
    "ordinal" they share one score instead, in the order of y's numbers or of its ordered category.
    """

    loss: str | Loss = field(default="logistic", kw_only=True)

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of `predict_proba`'s columns."""
        return cast(Labels, self._fitted.reader.target).classes

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add these rows to their groups as `update` does, and let the online learner see them.

        A first call on an unfitted model settles the encoding and the classes: give `classes` if
        its y lacks some. Tuning needs many groups, so until it has 128 the model keeps their rows
        in memory, and refits each time they double.
        """
        if classes is not None and self.__sklearn_is_fitted__():
            given = Labels.fit(classes, len(classes)).classes
            if given.tolist() != Labels.fit(self.classes_, len(self.classes_)).classes.tolist():
                raise InputError(
                    f"classes={classes!r} is not the same as on the first call, {self.classes_!r}. "
                    "Leave it out, or fit again."
                )
        return self._partial_fit(X, y, sample_weight, classes)

    def decision_function(self, X: Any) -> Array:
        """Return the scores: one a row for two classes, and otherwise one for each class.

        With a smooth loss they are the log odds of `predict_proba`, so they lie nearer to 0 the
        more uncertain the group is.
        """
        scores = self._predicted(predicting.decisions, X).scores
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Predict with a known group's own coefficients, and the shared mean for any other."""
        return self._predicted(predicting.decisions, X).labels()

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability, in the order of `classes_` for every group."""
        return self._predicted(predicting.decisions, X).probabilities()

    def predict_quantiles(self, X: Any, quantiles: Sequence[float]) -> np.ndarray:
        """Return rows × quantiles of labels. It needs two classes, or the loss "ordinal"."""
        places = self._predicted(predicting.quantiles, X, quantiles)
        return self.classes_[places.astype(np.int64)]

    def sample_y(self, X: Any, n_samples: int = 1000, random_state: Any = 0) -> np.ndarray:
        """Return rows × `n_samples` joint draws of labels, of two classes or of "ordinal" ones."""
        places = self._sample(X, n_samples, random_state)
        return self.classes_[places.astype(np.int64)]

    @available_if(_forecasts)  # type: ignore[untyped-decorator]
    def forecast(self, periods: int) -> Any:
        """Return a data frame of the next `periods` steps after each known group's latest row.

        It has the task's columns, the time, "prediction" and, with a smooth loss, a column
        "probability_CLASS" for each class. It needs what `MetaRegressor.forecast` does.
        """
        return self._forecast(periods)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy over the rows that have a label, which may be of any type."""
        predictions = self.predict(X)
        check_alignment(X, y=y, sample_weight=sample_weight)
        given, found = (
            targets.spellings(labels, len(predictions), self.classes_)
            for labels in (y, predictions)
        )
        weights = targets.labelled_weights(sample_weight, given != "")
        return float(np.average(given == found, weights=weights))

    def _target(self, y: Any, weights: Array, classes: Any) -> Labels:
        if isinstance(self._family(), Ranks):
            return Ordered.of(y, weights, classes)
        return Labels.fit(y, len(weights), classes)
