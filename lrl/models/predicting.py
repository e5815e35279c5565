"""What a `Fitted` says of a table, in the target's own terms. It needs no scikit-learn."""

import numpy as np

from lrl.core.arrays import Array
from lrl.core.errors import ComponentError, InputError
from lrl.mixed.calibration import probabilities
from lrl.mixed.model import Query
from lrl.models import missing
from lrl.models.fitted import Fitted
from lrl.models.targets import Labels
from lrl.tables.frames import Table


def numbers(fitted: Fitted, table: Table, owner: str, spread: bool) -> tuple[Array, Array]:
    """Return a regressor's predictions and, if `spread`, the targets' deviations about them."""
    model, target = fitted.model, fitted.reader.target
    if spread and not model.predictor.family.smooth:
        raise ComponentError("return_std needs a smooth loss. Fit with loss='squared'.")
    query = fitted.query(table, owner)
    scores, variances = (values[:, 0] for values in _predicted(fitted, query, spread))
    if spread:
        for row in np.flatnonzero(np.isnan(variances))[:1]:
            raise InputError(
                f"Row {row} has no interval: its task came from a stream or a cluster after the "
                "256 MiB kept for intervals were full. Adapt the model to that task's rows first."
            )
        variances += missing.variances(fitted, table, owner, query, scores)
    return target.center + target.scale * scores, target.scale * np.sqrt(variances)


def decisions(fitted: Fitted, table: Table, owner: str) -> Array:
    """Return a classifier's rows × heads scores, moderated and calibrated."""
    model, query = fitted.model, fitted.query(table, owner)
    return model.decisions(query, *_predicted(fitted, query, model.predictor.family.smooth))


def labels(fitted: Fitted, scores: Array) -> np.ndarray:
    """Return the classes that `decisions` favour."""
    target = fitted.reader.target
    assert isinstance(target, Labels)
    best = (scores[:, 0] > 0).astype(int) if target.heads == 1 else scores.argmax(axis=1)
    return target.classes[best]  # type: ignore[no-any-return]


def chances(fitted: Fitted, scores: Array) -> Array:
    """Return the rows × classes probabilities that `decisions` stand for."""
    return probabilities(scores, fitted.model.predictor.family.loss)


def _predicted(fitted: Fitted, query: Query, spread: bool) -> tuple[Array, Array]:
    with np.errstate(over="ignore", invalid="ignore"):
        scores, variances = fitted.model.predict(query, spread)
    if (far := ~np.isfinite(scores) | np.isinf(variances)).any():
        row = far.any(axis=1).argmax()
        raise InputError(f"Row {row} is too far from the training values to predict. Check it.")
    return scores, variances
