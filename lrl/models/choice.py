"""One option out of each choice set, from few sets a group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lrl.core.arrays import Array
from lrl.core.errors import InputError
from lrl.fitted.reading import Reader
from lrl.fitted.targets import Labels
from lrl.models.base import listing_arguments
from lrl.models.classifier import MetaClassifier
from lrl.tables import targets
from lrl.tables.containers import check_alignment
from lrl.tables.frames import Name, Table, listing


@listing_arguments
@dataclass(repr=False, eq=False)
class MetaChoice(MetaClassifier):
    """A mixed logit. Each row is an option, and y is 1 for the one that its set's chooser took.

    An option's utility is linear in its features, with coefficients that differ by task, and its
    probability is the softmax over its set. That is the last column of `predict_proba`, and
    `predict` gives 1 to the likeliest option of each set. The loss must be the logistic one, and
    `time` is refused.

    Args:
        choice_set: The column, or columns, that say which of its task's sets a row is in.
    """

    choice_set: Name | Sequence[Name] | None = None

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of the sets whose likeliest option was chosen."""
        predicted, reader = self.predict(X) == self.classes_[1], self._fitted.reader
        check_alignment(X, y=y, sample_weight=sample_weight)
        labels = reader.target.encode(y, len(predicted))[:, 0]
        weights = targets.labelled_weights(sample_weight, ~np.isnan(labels))
        reader.checked_sets(self._table(X), labels, weights)
        return float(np.average(predicted, weights=weights * (labels > 0)))

    def _reader(
        self, table: Table, y: Any, sample_weight: Any, classes: Any, decimal: str | None
    ) -> Reader:
        if self.time is not None:
            raise InputError(
                "MetaChoice cannot use time=, since a drifting level moves all options of a set "
                "alike, and so changes no choice. Leave it out. With trees=True, a column of times "
                "may still change how the options' features count."
            )
        if self.choice_set is None or not np.size(self.choice_set):
            raise InputError("Name the column that says which set a row is in, as choice_set=.")
        return super()._reader(table, y, sample_weight, classes, decimal)

    def _target(self, y: Any, weights: Array, classes: Any) -> Labels:
        found = targets.labels(y, len(weights), classes)[0]
        if len(found) == 1 and found[0] in (0, 1):
            # Every set is then at fault, and the first is named.
            found = np.array([0, 1], found.dtype)
        if len(found) != 2:
            raise InputError(
                f"y holds {len(found)} values ({listing(found.tolist())}). Give one row for each "
                "option, with 1 for the chosen one and 0 for the others."
            )
        return Labels(found)
