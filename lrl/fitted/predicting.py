"""The predictions of a `Fitted`, in the target's own units. It needs no scikit-learn."""

import warnings
from numbers import Real
from statistics import NormalDist

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.errors import ComponentError, InputError, LrlWarning, RowError
from lrl.fitted import missing
from lrl.fitted.model import Fitted
from lrl.fitted.targets import Labels, Unscaled
from lrl.mixed.calibration import probabilities
from lrl.mixed.design.schema import Mask
from lrl.mixed.families import Linked
from lrl.mixed.model import ModelScores, Query
from lrl.tables.frames import Table

# A mean under a log link gets a notice if it is over this multiple of every training target.
_FAR_ABOVE = 10


@attrs.frozen(eq=False)
class NumericPredictions:
    """A regressor's predictions, and the targets' standard deviations if they were asked for.

    Under a link, `mixture` has the distribution of the rows that have missing cells.
    """

    fitted: Fitted
    means: Array
    deviations: Array
    mixture: missing.Mixture | None = None

    def ends(self, level: float) -> tuple[Array, Array]:
        """Return the lower and the upper ends of central intervals."""
        means, deviations, model = self.means, self.deviations, self.fitted.model
        if not isinstance(family := model.predictor.family, Linked):
            margins = -NormalDist().inv_cdf((1 - level) / 2) * deviations
            return means - margins, means + margins
        ends, rows = np.zeros((2, len(means))), deviations > 0
        ends[:, rows] = family.interval(
            means[rows], deviations[rows] ** 2, level, model.link_calibration
        )
        if self.mixture:
            ends[:, self.mixture.rows] = self.mixture.interval(
                family, level, model.link_calibration
            )
        lower, upper = np.where(rows, ends, means)
        return lower, upper


def numbers(fitted: Fitted, table: Table, owner: str, with_variances: bool) -> NumericPredictions:
    """Return a regressor's predictions, and optionally the targets' standard deviations."""
    model, target, family = fitted.model, fitted.reader.target, fitted.model.predictor.family
    if with_variances and not family.smooth:
        raise ComponentError("return_std needs a smooth loss. Fit with loss='squared'.")
    query = fitted.query(table, owner)
    found = _predicted(fitted, query, with_variances or isinstance(family, Linked))
    scores, variances = found.values[:, 0], found.variances[:, 0]
    if with_variances:
        for row in np.flatnonzero(np.isnan(variances))[:1]:
            problem = (
                "the task has no interval: it came from a stream or a cluster after the 256 MiB "
                "kept for intervals were full. Adapt the model to that task's rows first."
            )
            raise RowError(int(row), None, problem)
    if not isinstance(family, Linked):
        if with_variances and (moves := missing.moves(fitted, table, owner, query, scores)):
            variances[moves.rows] += np.mean(moves.changes**2, axis=0)
        means = target.center + target.scale * scores
        return NumericPredictions(fitted, means, target.scale * np.sqrt(variances))
    assert isinstance(target, Unscaled)
    with np.errstate(over="ignore", invalid="ignore"):
        moves = missing.moves(fitted, table, owner, query, scores)
        scores = model.decisions(query, found)[:, 0]
        means = family.means(scores)
        totals = family.variances(scores, variances, model.link_calibration)
        shares = target.missing_shares
        mixture = (
            moves.mixture(family, scores, variances, model.link_calibration, shares)
            if moves
            else None
        )
        if mixture:
            means[mixture.rows], totals[mixture.rows] = mixture.moments()
    _refuse_far(~np.isfinite(means) | (with_variances & ~np.isfinite(totals)))
    exposures = fitted.reader.exposures(table)
    means, deviations = means * (exposures > 0), np.sqrt(totals) * (exposures > 0)
    is_far = means > _FAR_ABOVE * target.largest_rate * exposures
    if is_far.any() and target.largest_rate and family.has_log_link:
        _warn_far(target.largest_rate, fitted.reader.exposure is not None)
    return NumericPredictions(fitted, means, deviations, mixture)


def _warn_far(largest: float, has_exposure: bool) -> None:
    # The text names no row, so that Python shows it once for a table that comes in chunks.
    unit = " for one unit of exposure" * has_exposure
    message = (
        f"Some predictions are over {_FAR_ABOVE} times the largest target that the model was "
        f"given, which is {largest:.4g}{unit}. Under a log link a linear effect grows "
        "exponentially. Look for features or times far outside the training range, and give a "
        "feature with a long tail as its logarithm."
    )
    warnings.warn(message, LrlWarning, stacklevel=5)


def check_level(interval: float) -> None:
    if not isinstance(interval, Real) or not 0 < float(interval) < 1:
        raise InputError(f"interval is {interval!r}. Pass a level between 0 and 1, such as 0.9.")


@attrs.frozen(eq=False)
class Decisions:
    """A classifier's calibrated rows × responses scores, and each row's choice set."""

    fitted: Fitted
    scores: Array
    sets: Indices

    def labels(self) -> np.ndarray:
        """Return the classes of highest score. In a choice set, one row gets the chosen label."""
        target, scores = self.fitted.reader.target, self.scores
        assert isinstance(target, Labels)
        if self.fitted.reader.choice_set:
            order, best = np.lexsort([-scores[:, 0], self.sets]), np.zeros(len(scores), np.int64)
            best[order] = np.diff(self.sets[order], prepend=-1) > 0
        else:
            best = (
                (scores[:, 0] > 0).astype(int) if target.n_responses == 1 else scores.argmax(axis=1)
            )
        return target.classes[best]

    def probabilities(self) -> Array:
        """Return the rows × classes probabilities."""
        return probabilities(self.scores, self.fitted.model.predictor.family, self.sets)


def decisions(fitted: Fitted, table: Table, owner: str) -> Decisions:
    model, query = fitted.model, fitted.query(table, owner)
    found = _predicted(fitted, query, model.predictor.family.moderates)
    return Decisions(fitted, model.decisions(query, found), query.sets)


def _predicted(fitted: Fitted, query: Query, with_variances: bool) -> ModelScores:
    with np.errstate(over="ignore", invalid="ignore"):
        found = fitted.model.predict(query, with_variances)
    _refuse_far(~np.isfinite(found.values) | np.isinf(found.variances))
    return found


def _refuse_far(far: Mask) -> None:
    if far.any():
        problem = "the features are too far from the training values to predict. Check them."
        raise RowError(int(far.nonzero()[0][0]), None, problem)
