"""The predictions of a `Fitted`, in the target's own units. It needs no scikit-learn."""

import warnings
from collections.abc import Sequence
from numbers import Real
from typing import Any

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.errors import ComponentError, InputError, LrlWarning, RowError
from lrl.fitted import distributions, missing
from lrl.fitted.distributions import Distribution, Posterior, Ranked, TwoParts
from lrl.fitted.model import Fitted
from lrl.fitted.targets import Labels, Numbers, Unscaled
from lrl.mixed import families
from lrl.mixed.design.schema import Mask
from lrl.mixed.families import Linked
from lrl.mixed.model import Model, Query
from lrl.tables.cells import Cells
from lrl.tables.frames import Table, listing
from lrl.tables.spelling import spell

# A mean under a log link gets a notice if it is over this multiple of every training target.
_FAR_ABOVE = 10
# Growth can reach that. A mean on any log scale that is over this multiple has run away.
_RUNAWAY = 100
MOST_QUANTILES = 1000


def distribution(
    fitted: Fitted,
    table: Table,
    owner: str,
    is_whole: bool = True,
    values: Array | None = None,
    *,
    refuses_runaways: bool = True,
) -> Distribution:
    """Return that of a table's targets. Unless it `is_whole`, only its means may be used.

    A classifier's classes count as these `values`, or else as their places.
    """
    model, reader, family = fitted.model, fitted.reader, fitted.model.predictor.family
    if is_whole and not family.smooth:
        name = "logistic" if family.classifies else "squared"
        raise ComponentError(
            "return_std needs a smooth loss, as do intervals, quantiles and draws. "
            f"Fit with loss={name!r}."
        )
    target, query = reader.target, fitted.query(table, owner)
    if isinstance(target, Labels):
        if target.n_responses > 1 or reader.choice_set:
            raise ComponentError(
                "Quantiles, draws and totals need two classes, or classes that have an order. "
                "Use predict_proba, or if they have one, fit with loss='ordinal'."
            )
        return Ranked(
            _posterior(model, query, is_whole, is_whole),
            np.arange(len(target.classes), dtype=float) if values is None else values,
        )
    needs_variances = (
        is_whole or family.averages or (isinstance(target, Numbers) and target.is_curved)
    )
    posterior, exposures = (
        _posterior(model, query, needs_variances, is_whole),
        reader.exposures(table),
    )
    with np.errstate(over="ignore", invalid="ignore"):
        moves = (
            missing.moves(reader, model, table, owner, query, posterior.found.scores[:, 0])
            if needs_variances
            else None
        )
        found = distributions.of_numbers(
            target, posterior, moves, exposures.clip(1) if reader.has_trials else None
        )
        _refuse_far(~np.isfinite(found.means))
    if reader.presence and (zeros := fitted.zeros):
        query = attrs.evolve(
            zeros.query(table, owner), offsets=reader.presence.offsets(query.offsets)
        )
        found = TwoParts(
            found, Ranked(_posterior(zeros.model, query, True, is_whole), np.arange(2.0))
        )
    if not exposures.all():
        found = TwoParts(found, np.sign(exposures))
    has_log_link = isinstance(family, Linked) and family.has_log_link
    largest = target.largest_rate if has_log_link and isinstance(target, Unscaled) else 0.0
    if refuses_runaways:
        top = target.largest if isinstance(target, Numbers) and target.kind == "log" else largest
        _refuse_runaways(found.means, top * exposures)
    if largest and np.any(found.means > _FAR_ABOVE * largest * exposures):
        _warn_far(largest, reader.exposure is not None)
    return found


def quantiles(fitted: Fitted, table: Table, owner: str, shares: Sequence[float]) -> Array:
    """Return rows × shares. A classifier's are the places of their classes."""
    checked, found = checked_shares(shares), distribution(fitted, table, owner)
    return np.column_stack([found.quantiles(share) for share in checked])


def checked_shares(shares: Any) -> list[float]:
    given = list(shares) if np.iterable(shares) and not isinstance(shares, str) else [shares]
    if not 0 < len(given) <= MOST_QUANTILES or not all(map(_is_share, given)):
        raise InputError(
            f"The quantiles are {listing(given) or 'none'}. Pass up to {MOST_QUANTILES:,} numbers "
            "between 0 and 1, such as [0.05, 0.5, 0.95]."
        )
    return list(map(float, given))


def columns(interval: float | None, shares: Sequence[float] = ()) -> dict[str, float]:
    """Return the names of the columns that follow "prediction" in a table, with their shares."""
    found = {}
    if interval is not None:
        check_level(interval)
        found = {"lower": (1 - interval) / 2, "upper": (1 + interval) / 2}
    asked = checked_shares(shares) if np.size(shares) else ()
    return found | {f"quantile_{share:.12g}": share for share in asked}


def predicted(
    fitted: Fitted, table: Table, owner: str, shares: dict[str, float], probabilities: bool
) -> dict[str, Any]:
    """Return "prediction", these `columns`, and if asked for, a classifier's probabilities."""
    if not isinstance(target := fitted.reader.target, Labels):
        found = distribution(fitted, table, owner, bool(shares))
        return {"prediction": found.means} | {
            name: found.quantiles(share) for name, share in shares.items()
        }
    decided = decisions(fitted, table, owner)
    chances = decided.probabilities().T if probabilities else ()
    names = (f"probability_{spell(label)}" for label in target.classes)
    places = quantiles(fitted, table, owner, list(shares.values())).T if shares else ()
    ranked = {
        name: target.classes[own.astype(np.int64)] for name, own in zip(shares, places, strict=True)
    }
    return {"prediction": decided.labels(), **ranked, **dict(zip(names, chances, strict=False))}


def class_values(fitted: Fitted) -> Array | None:
    """Return what a classifier's classes count for in a total. Two words count as 0 and 1."""
    if not isinstance(target := fitted.reader.target, Labels):
        return None
    if Cells("y", target.classes).quantity == "number":
        return target.classes.astype(np.float64)
    if len(target.classes) > 2:
        raise InputError(
            f"The classes {listing(target.classes.tolist())} are no numbers, and have no total. "
            "Fit on numbers, or count the classes in the draws of sample_y."
        )
    return np.arange(2.0)


def _refuse_runaways(means: Array, largest: Array) -> None:
    for row in np.flatnonzero((largest > 0) & (means > _RUNAWAY * largest))[:1]:
        problem = (
            f"the prediction would be {means[row]:.3g}, where the largest target that the model "
            f"was given comes to {largest[row]:.4g}. On a log scale an effect grows exponentially, "
            "and this row is far past the training rows. Check its features and their units. If "
            "they are right, fit on rows that reach there, or with loss='squared' (--loss squared)."
        )
        raise RowError(int(row), None, problem)


def _warn_far(largest: float, has_exposure: bool) -> None:
    # The text names no row, so that Python shows it once for a table that comes in chunks.
    unit = " for one unit of exposure" * has_exposure
    message = (
        f"Some predictions are over {_FAR_ABOVE} times the largest target that the model was "
        f"given, which is {largest:.4g}{unit}. Under a log link a linear effect grows "
        "exponentially. Look for features or times far outside the training range."
    )
    warnings.warn(message, LrlWarning, stacklevel=5)


def _is_share(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < 1


def check_level(interval: float) -> None:
    if not _is_share(interval):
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
            best = (scores[:, 0] > 0).astype(int) if scores.shape[1] == 1 else scores.argmax(axis=1)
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
        return Decisions(fitted, _posterior(fitted.model, query).found.decisions, query.sets)
    order = query.sets.argsort(kind="stable")
    rows = {name: getattr(query, name)[order] for name in ("X", "codes", "times", "owners", "sets")}
    found = _posterior(fitted.model, attrs.evolve(query, **rows), places=order.argsort()).found
    return Decisions(fitted, found.decisions[order.argsort()], query.sets)


def _posterior(
    model: Model,
    query: Query,
    with_variances: bool = False,
    are_needed: bool = False,
    places: Indices | slice = slice(None),
) -> Posterior:
    """Predict a query, in which the table's rows are at these places."""
    found = (posterior := Posterior.of(model, query, with_variances)).found
    _refuse_far((~np.isfinite(found.decisions) | np.isinf(found.variances))[places])
    for row in np.flatnonzero(np.isnan(found.variances[:, 0]))[:1] if are_needed else ():
        problem = (
            "the task has no interval: it came from a stream or a cluster after the 256 MiB "
            "kept for intervals were full. Adapt the model to that task's rows first."
        )
        raise RowError(int(row), None, problem)
    return posterior


def _refuse_far(far: Mask) -> None:
    if far.any():
        problem = "the features are too far from the training values to predict. Check them."
        raise RowError(int(far.nonzero()[0][0]), None, problem)
