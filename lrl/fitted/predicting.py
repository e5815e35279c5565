"""The predictions of a `Fitted`, in the target's own units. It needs no scikit-learn."""

import warnings
from numbers import Real

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.errors import ComponentError, InputError, LrlWarning, RowError
from lrl.fitted import missing
from lrl.fitted.model import Fitted
from lrl.fitted.targets import Labels, Numbers, Unscaled
from lrl.mixed import families
from lrl.mixed.design.schema import Mask
from lrl.mixed.families import Linked
from lrl.mixed.model import Query
from lrl.mixed.prediction import Prediction, predict
from lrl.tables.frames import Table

# A mean under a log link gets a notice if it is over this multiple of every training target.
_FAR_ABOVE = 10
_AS_IT_IS = Numbers(0.0, 1.0)


@attrs.frozen(eq=False)
class NumericPredictions:
    """A regressor's predictions, and the targets' standard deviations if they were asked for.

    Attributes:
        found: The posterior that they came from.
        mixture: Under a link, the distribution of the rows that have missing cells.
    """

    fitted: Fitted
    means: Array
    deviations: Array
    found: Prediction
    mixture: missing.Mixture | None = None

    def ends(self, level: float) -> tuple[Array, Array]:
        """Return the lower and the upper ends of central intervals."""
        means, deviations, model = self.means, self.deviations, self.fitted.model
        if not isinstance(family := model.predictor.family, Linked):
            target = self.fitted.reader.target
            lower, upper = (target if isinstance(target, Numbers) else _AS_IT_IS).ends(
                self.found, level
            )
            return lower, upper
        ends, rows = np.zeros((2, len(means))), deviations > 0
        ends[:, rows] = family.interval(means[rows], deviations[rows] ** 2, level, model.noise)
        if self.mixture:
            ends[:, self.mixture.rows] = self.mixture.interval(family, level, model.noise)
        lower, upper = np.where(rows, ends, means)
        return lower, upper


def numbers(fitted: Fitted, table: Table, owner: str, with_variances: bool) -> NumericPredictions:
    """Return a regressor's predictions, and optionally the targets' standard deviations."""
    model, target, family = fitted.model, fitted.reader.target, fitted.model.predictor.family
    if with_variances and not family.smooth:
        raise ComponentError("return_std needs a smooth loss. Fit with loss='squared'.")
    query = fitted.query(table, owner)
    # On a curved scale the mean depends on the variance.
    is_curved = isinstance(target, Numbers) and target.kind in ("root", "log")
    found = _predicted(fitted, query, with_variances or is_curved)
    scores, variances = found.scores[:, 0], found.variances[:, 0]
    if with_variances:
        for row in np.flatnonzero(np.isnan(variances))[:1]:
            problem = (
                "the task has no interval: it came from a stream or a cluster after the 256 MiB "
                "kept for intervals were full. Adapt the model to that task's rows first."
            )
            raise RowError(int(row), None, problem)
    if not isinstance(family, Linked):
        more = np.zeros((len(scores), 1))
        if (with_variances or is_curved) and (
            moves := missing.moves(fitted, table, owner, query, scores)
        ):
            more[moves.rows, 0] = np.mean(moves.changes**2, axis=0)
        whole, tamed = (
            np.where(np.isnan(v), model.noise, v) + more for v in (found.variances, found.tamed)
        )
        found = attrs.evolve(found, variances=whole, tamed=tamed)
        with np.errstate(over="ignore", invalid="ignore"):
            means, deviations = (target if isinstance(target, Numbers) else _AS_IT_IS).moments(
                found
            )
        _refuse_far(~np.isfinite(means))
        return NumericPredictions(fitted, means, deviations, found)
    assert isinstance(target, Unscaled)
    with np.errstate(over="ignore", invalid="ignore"):
        moves, averaged = missing.moves(fitted, table, owner, query, scores), found.decisions[:, 0]
        means, mixture = family.means(averaged), None
        totals = family.variances(means, variances, model.noise)
        if moves:
            mixture = moves.mixture(family, averaged, variances, model.noise, target.missing_shares)
            means[mixture.rows], totals[mixture.rows] = mixture.moments()
    _refuse_far(~np.isfinite(means) | (with_variances & ~np.isfinite(totals)))
    exposures = fitted.reader.exposures(table)
    means, deviations = means * (exposures > 0), np.sqrt(totals) * (exposures > 0)
    is_far = means > _FAR_ABOVE * target.largest_rate * exposures
    if is_far.any() and target.largest_rate and family.has_log_link:
        _warn_far(target.largest_rate, fitted.reader.exposure is not None)
    return NumericPredictions(fitted, means, deviations, found, mixture)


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
    """A classifier's rows × responses scores, averaged over the posterior, and each row's set."""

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
        family, order = self.fitted.model.predictor.family, self.sets.argsort(kind="stable")
        assert isinstance(family, families.Labels)
        if not family.has_sets:
            return family.probabilities(self.scores, self.sets)
        return family.probabilities(self.scores[order], self.sets[order])[order.argsort()]


def decisions(fitted: Fitted, table: Table, owner: str) -> Decisions:
    query = fitted.query(table, owner)
    if not fitted.reader.choice_set:
        return Decisions(fitted, _predicted(fitted, query, False).decisions, query.sets)
    order = query.sets.argsort(kind="stable")
    rows = {name: getattr(query, name)[order] for name in ("X", "codes", "times", "owners", "sets")}
    found = _predicted(fitted, attrs.evolve(query, **rows), False, order.argsort())
    return Decisions(fitted, found.decisions[order.argsort()], query.sets)


def _predicted(
    fitted: Fitted, query: Query, with_variances: bool, places: Indices | slice = slice(None)
) -> Prediction:
    """Predict a query, in which the table's rows are at these places."""
    with np.errstate(over="ignore", invalid="ignore"):
        found = predict(fitted.model, query, with_variances)
    _refuse_far((~np.isfinite(found.decisions) | np.isinf(found.variances))[places])
    return found


def _refuse_far(far: Mask) -> None:
    if far.any():
        problem = "the features are too far from the training values to predict. Check them."
        raise RowError(int(far.nonzero()[0][0]), None, problem)
