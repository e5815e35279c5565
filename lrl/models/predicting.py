"""What a `Fitted` says of a table, in the target's own terms. It needs no scikit-learn."""

from numbers import Real
from statistics import NormalDist

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.errors import ComponentError, InputError, RowError
from lrl.mixed.calibration import probabilities
from lrl.mixed.families import Linked
from lrl.mixed.model import Query, Scores
from lrl.mixed.schema import Mask
from lrl.models import missing
from lrl.models.fitted import Fitted
from lrl.models.targets import Labels
from lrl.tables.frames import Table


def numbers(fitted: Fitted, table: Table, owner: str, spread: bool) -> tuple[Array, Array]:
    """Return a regressor's predictions and, if `spread`, the targets' deviations about them."""
    model, target, family = fitted.model, fitted.reader.target, fitted.model.predictor.family
    if spread and not family.smooth:
        raise ComponentError("return_std needs a smooth loss. Fit with loss='squared'.")
    query = fitted.query(table, owner)
    found = _predicted(fitted, query, spread or isinstance(family, Linked))
    scores, variances = found.values[:, 0], found.variances[:, 0]
    if spread:
        for row in np.flatnonzero(np.isnan(variances))[:1]:
            problem = (
                "the task has no interval: it came from a stream or a cluster after the 256 MiB "
                "kept for intervals were full. Adapt the model to that task's rows first."
            )
            raise RowError(int(row), None, problem)
        variances = variances + missing.variances(fitted, table, owner, query, scores)
    if not isinstance(family, Linked):
        return target.center + target.scale * scores, target.scale * np.sqrt(variances)
    with np.errstate(over="ignore", invalid="ignore"):
        scores = model.decisions(query, found)[:, 0]
        means, variances = family.means(scores), family.variances(scores, variances, model.spread)
    _refuse_far(~np.isfinite(means) | (spread & ~np.isfinite(variances)))
    is_exposed = fitted.reader.exposures(table) > 0
    return means * is_exposed, np.sqrt(variances) * is_exposed


def check_level(interval: float) -> None:
    if not isinstance(interval, Real) or not 0 < float(interval) < 1:
        raise InputError(f"interval is {interval!r}. Pass a level between 0 and 1, such as 0.9.")


def ends(fitted: Fitted, means: Array, deviations: Array, level: float) -> tuple[Array, Array]:
    """Return those of the central intervals that go with what `numbers` returned."""
    if not isinstance(family := fitted.model.predictor.family, Linked):
        margins = -NormalDist().inv_cdf((1 - level) / 2) * deviations
        return means - margins, means + margins
    lower, upper, rows = means.copy(), means.copy(), deviations > 0
    found = family.interval(means[rows], deviations[rows] ** 2, level, fitted.model.spread)
    lower[rows], upper[rows] = found
    return lower, upper


@attrs.frozen(eq=False)
class Decisions:
    """A classifier's rows × heads scores, moderated and calibrated, and each row's choice set."""

    fitted: Fitted
    scores: Array
    sets: Indices

    def labels(self) -> np.ndarray:
        """Return the classes that the scores favour. In a choice set, one row gets the second."""
        target, scores = self.fitted.reader.target, self.scores
        assert isinstance(target, Labels)
        if self.fitted.reader.choice_set:
            order, best = np.lexsort([-scores[:, 0], self.sets]), np.zeros(len(scores), np.int64)
            best[order] = np.diff(self.sets[order], prepend=-1) > 0
        else:
            best = (scores[:, 0] > 0).astype(int) if target.heads == 1 else scores.argmax(axis=1)
        return target.classes[best]

    def chances(self) -> Array:
        """Return the rows × classes probabilities."""
        return probabilities(self.scores, self.fitted.model.predictor.family, self.sets)


def decisions(fitted: Fitted, table: Table, owner: str) -> Decisions:
    model, query = fitted.model, fitted.query(table, owner)
    found = _predicted(fitted, query, model.predictor.family.moderates)
    return Decisions(fitted, model.decisions(query, found), query.sets)


def _predicted(fitted: Fitted, query: Query, spread: bool) -> Scores:
    with np.errstate(over="ignore", invalid="ignore"):
        found = fitted.model.predict(query, spread)
    _refuse_far(~np.isfinite(found.values) | np.isinf(found.variances))
    return found


def _refuse_far(far: Mask) -> None:
    if far.any():
        problem = "the features are too far from the training values to predict. Check them."
        raise RowError(int(far.nonzero()[0][0]), None, problem)
