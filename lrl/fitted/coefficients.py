"""Tables of coefficients in the user's own units, with their intervals."""

from typing import Any

import numpy as np
from scipy import sparse

from lrl.core.arrays import DENSE_LIMIT, Array, Matrix, dense
from lrl.core.errors import ComponentError, InputError
from lrl.fitted.model import Fitted
from lrl.fitted.predicting import check_level
from lrl.fitted.results import Columns, frame, in_units, sorted_ids, with_classes, with_scale
from lrl.mixed.groups import uncertainty
from lrl.mixed.groups.effects import MOST_COEFFICIENTS

_PIECE = 2**21


def coefficients(fitted: Fitted, interval: float | None) -> Any:
    reader, predictor = fitted.reader, fitted.model.predictor
    layout, n_responses = predictor.layout, len(predictor.shared.coef)
    if (size := fitted.model.effects.count * n_responses * layout.d) > MOST_COEFFICIENTS:
        raise InputError(
            f"This table would have {size:,} cells, and the limit is {MOST_COEFFICIENTS:,}. Make a "
            "category of many levels a factor, or read its effects from mean_coefficients()."
        )
    keys, own = fitted.model.coefficients()
    order, ids = sorted_ids(reader, reader.task, keys, n_responses)
    shared = np.tile(predictor.shared.coef[:, : layout.d], (len(keys), 1))
    coef = layout.encoded(shared, own[:, order].swapaxes(0, 1).reshape(len(shared), -1))
    columns = in_units(fitted, coef, reader.target.center)
    if interval is not None:
        _check_interval(fitted, interval, False)
        half_width = reader.target.scale * quantile(fitted, interval)
        variances = _of_groups(fitted)[:, order].swapaxes(0, 1).reshape(len(coef), -1)
        columns = _with_ends(columns, half_width * np.sqrt(variances))
    return frame(reader, with_classes(reader, ids, len(coef)) + with_scale(reader, columns))


def mean_coefficients(fitted: Fitted, interval: float | None) -> Any:
    columns = _means(fitted)
    if interval is not None:
        _check_interval(fitted, interval, True)
        margins = quantile(fitted, interval) * shared_errors(fitted, _shown(fitted))
        columns = _with_ends(columns, margins)
    return frame(
        fitted.reader,
        with_classes(fitted.reader, [], fitted.reader.target.n_responses)
        + with_scale(fitted.reader, columns),
    )


def shared_errors(fitted: Fitted, A: Matrix) -> Array:
    """Return the responses × rows standard errors of A times the shared coefficients, or NaN."""
    predictor = fitted.model.predictor
    if _obstacle(fitted, True):
        return np.full((len(predictor.shared.coef), A.shape[0]), np.nan)
    variances = np.maximum(uncertainty.of_shared(predictor, dense(A)), 0.0)
    return fitted.reader.target.scale * np.sqrt(noise(fitted) * variances)


def _means(fitted: Fitted) -> Columns:
    predictor = fitted.model.predictor
    mean = predictor.layout.encoded(predictor.shared.coef, np.atleast_2d(predictor.prior.mean))
    return in_units(fitted, mean, fitted.reader.target.center)


def noise(fitted: Fitted) -> float:
    """Return the likelihood's noise variance. That of predictions would discount outliers."""
    shared = fitted.model.predictor.shared
    return shared.noise if shared.covariance else fitted.model.noise


def _of_groups(fitted: Fitted) -> Array:
    """Return responses × groups × coefficients variances, ordered as `Model.coefficients` is."""
    model, A, parts = fitted.model, dense(_shown(fitted)), []
    for block in model.effects.current():
        if not block.is_whole:
            raise InputError(
                "Some tasks came from a stream or a cluster after the 256 MiB kept for intervals "
                "were full. Adapt the model to their rows first, or leave the interval out."
            )
        groups, pieces = np.arange(len(block.keys)), len(block.keys) * A.size // _PIECE
        for piece in np.array_split(groups, min(pieces + 1, len(groups))):
            parts_by_response = uncertainty.of_coefficients(model.predictor, block.take(piece), A)
            found = [response.total(model.scales)[0] for response in parts_by_response]
            parts.append(np.reshape(found, (len(found), len(piece), len(A))))
    return noise(fitted) * np.maximum(np.concatenate(parts, axis=1), 0.0)


def contrasts(fitted: Fitted) -> Matrix:
    """Return the sparse matrix whose rows turn the model's coefficients into those of the tables.

    A category's coefficients sum to 0, so each is its level's departure from the levels' mean.
    """
    encoder, layout = fitted.reader.encoder, fitted.model.predictor.layout
    trees = layout.d - encoder.width
    slopes = np.append(1 / encoder.scale, np.ones(trees))
    intercept = np.concatenate([-encoder.center / encoder.scale, np.zeros(trees), [1.0]])
    A = sparse.vstack(
        [
            sparse.csr_array(intercept[None]),
            sparse.diags_array(slopes, shape=(len(slopes), layout.d)),
        ],
        format="csr",
    )
    null_space = sparse.csr_array(np.insert(encoder.null_space(), [-1] * trees, 0.0, axis=0))
    A = A - A @ null_space @ null_space.T
    return A if layout.basis is None else A @ layout.basis


def _shown(fitted: Fitted) -> Matrix:
    """Return `contrasts` without the intercept of choices, which would move all options alike."""
    return contrasts(fitted)[bool(fitted.reader.choice_set) :]


def _obstacle(fitted: Fitted, shared: bool) -> Exception | None:
    """Return the error that says why this model has no intervals, or None if it has them."""
    predictor = fitted.model.predictor
    if not predictor.family.smooth:
        return ComponentError("An interval needs a smooth loss. Fit with the default one.")
    if predictor.layout.d > DENSE_LIMIT or not predictor.layout.is_dense:
        return InputError(
            f"X has {predictor.layout.d - 1:,} encoded features, which is too many for intervals "
            "of their coefficients. Fit on fewer, or make a category of many levels a factor."
        )
    if shared and not predictor.shared.covariance and predictor.family.softmax_over:
        return InputError(
            "The classes and features make too many shared effects for intervals, which take at "
            f"most {DENSE_LIMIT:,}. Fit on fewer, or leave the interval out."
        )
    if shared and not predictor.shared.covariance:
        return InputError(
            "A file of format 1 holds no covariance of the mean. Fit the model again."
        )
    return None


def quantile(fitted: Fitted, interval: float) -> float:
    """Return the half-width of an interval, in standard errors."""
    from scipy.special import stdtrit

    return float(stdtrit(min(fitted.model.predictor.shared.freedom, 1e9), (1 + interval) / 2))


def _check_interval(fitted: Fitted, interval: float, shared: bool) -> None:
    check_level(interval)
    if obstacle := _obstacle(fitted, shared):
        raise obstacle


def _with_ends(columns: Columns, margins: Array) -> Columns:
    found: Columns = []
    for (name, values), margin in zip(columns, margins.T, strict=True):
        lower, upper = values - margin, values + margin
        found += [(name, values), (f"{name} (lower)", lower), (f"{name} (upper)", upper)]
    return found
