"""Tables of coefficients in the user's own units, with their intervals."""

from typing import Any

import numpy as np
from scipy import sparse

from lrl.core.arrays import DENSE_LIMIT, Array, dense
from lrl.core.errors import ComponentError, InputError
from lrl.fitted.model import Fitted
from lrl.fitted.predicting import check_level
from lrl.fitted.summaries import Columns, frame, in_units, sorted_ids, with_classes
from lrl.mixed.gaussian import scales as noise
from lrl.mixed.gaussian.equations import MOST_MARGINAL
from lrl.mixed.groups import uncertainty
from lrl.mixed.groups.effects import MOST_COEFFICIENTS

_PIECE = 2**21


def coefficients(fitted: Fitted, interval: float | None) -> Any:
    reader, predictor = fitted.reader, fitted.model.predictor
    keys, own = fitted.model.coefficients()
    layout, n_responses = predictor.layout, len(own)
    if (size := len(keys) * n_responses * layout.d) > MOST_COEFFICIENTS:
        raise InputError(
            f"This table would have {size:,} cells, and the limit is {MOST_COEFFICIENTS:,}. Make a "
            "category of many levels a factor, or read its effects from mean_coefficients()."
        )
    order, ids = sorted_ids(reader, reader.task, keys, n_responses)
    shared = np.tile(predictor.shared.coef[:, : layout.d], (len(keys), 1))
    coef = layout.encoded(shared, own[:, order].swapaxes(0, 1).reshape(len(shared), -1))
    columns = in_units(fitted, coef, reader.target.center)
    if interval is not None:
        half_width = _half_width(fitted, interval)
        variances = _of_groups(fitted)[:, order].swapaxes(0, 1).reshape(len(coef), -1)
        columns = _with_ends(fitted, columns, half_width * np.sqrt(variances))
    return frame(reader, with_classes(reader, ids, len(coef)) + columns)


def mean_coefficients(fitted: Fitted, interval: float | None) -> Any:
    columns = _means(fitted)
    if interval is not None:
        columns = _with_ends(fitted, columns, _margins(fitted, interval))
    return frame(
        fitted.reader, with_classes(fitted.reader, [], fitted.reader.target.n_responses) + columns
    )


def shared_effects(fitted: Fitted, interval: float) -> tuple[list[str], Array]:
    """Return the names, and responses × names × (mean, lower, upper, deviation across groups).

    The ends are NaN where the model cannot give them.
    """
    names, means = zip(*_means(fitted), strict=True)
    predictor, A = fitted.model.predictor, _contrasts(fitted)
    Phi = predictor.prior.features(A[:, predictor.layout.varying])
    spread = fitted.reader.target.scale * np.sqrt(_noise(fitted) * dense((Phi * Phi).sum(axis=1)))
    values = np.transpose(means)
    margins = np.nan * values if _obstacle(fitted, True) else _margins(fitted, interval)
    found = np.broadcast_arrays(values, *_ends(fitted, values, margins), spread)
    return list(names), np.dstack(found)


def _margins(fitted: Fitted, interval: float) -> Array:
    """Return responses × coefficients half-widths of the shared effects' intervals."""
    half_width, predictor = _half_width(fitted, interval, shared=True), fitted.model.predictor
    variances = uncertainty.of_shared(predictor, dense(_contrasts(fitted)))
    return half_width * np.sqrt(_noise(fitted) * np.maximum(variances, 0.0))


def _means(fitted: Fitted) -> Columns:
    predictor = fitted.model.predictor
    mean = predictor.layout.encoded(predictor.shared.coef, np.atleast_2d(predictor.prior.mean))
    return in_units(fitted, mean, fitted.reader.target.center)


def _noise(fitted: Fitted) -> float:
    """Return the likelihood's noise variance. The calibrated one would discount outliers."""
    shared = fitted.model.predictor.shared
    return shared.noise if shared.covariance else fitted.model.noise


def _of_groups(fitted: Fitted) -> Array:
    """Return responses × groups × coefficients variances, ordered as `Model.coefficients` is."""
    model, A, parts = fitted.model, dense(_contrasts(fitted)), []
    for block in model.effects.current():
        if not block.statistics:
            raise InputError(
                "Some tasks came from a stream or a cluster after the 256 MiB kept for intervals "
                "were full. Adapt the model to their rows first, or leave the interval out."
            )
        groups, pieces = np.arange(len(block.keys)), len(block.keys) * A.size // _PIECE
        for piece in np.array_split(groups, min(pieces + 1, len(groups))):
            parts_by_response = uncertainty.of_coefficients(model.predictor, block.take(piece), A)
            found = [
                noise.variances(response, model.group_noise, of_target=False)
                for response in parts_by_response
            ]
            parts.append(np.reshape(found, (len(found), len(piece), len(A))))
    return _noise(fitted) * np.maximum(np.concatenate(parts, axis=1), 0.0)


def _contrasts(fitted: Fitted) -> Any:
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
    A = (A - A @ null_space @ null_space.T)[bool(fitted.reader.choice_set) :]
    return A if layout.basis is None else A @ layout.basis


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
            f"most {MOST_MARGINAL}. Fit on fewer, or leave the interval out."
        )
    if shared and not predictor.shared.covariance:
        return InputError(
            "A file of format 1 holds no covariance of the mean. Fit the model again."
        )
    return None


def _half_width(fitted: Fitted, interval: float, shared: bool = False) -> float:
    """Return the half-width in the target's units, for a variance of 1 in the model's."""
    from scipy.special import stdtrit

    check_level(interval)
    if obstacle := _obstacle(fitted, shared):
        raise obstacle
    freedom = min(fitted.model.predictor.shared.freedom, 1e9)
    return float(fitted.reader.target.scale * stdtrit(freedom, (1 + interval) / 2))


def _ends(fitted: Fitted, values: Array, margins: Array) -> tuple[Array, Array]:
    """Return the intervals' lower and upper ends.

    A classifier's effects are fitted at the groups' modes, which makes them too small where groups
    have few rows. Its calibration measures that, so an interval takes in the calibrated one.
    """
    slope = fitted.model.choice.calibration[0]
    lower, upper = values - margins, values + margins
    return np.minimum(lower, slope * lower), np.maximum(upper, slope * upper)


def _with_ends(fitted: Fitted, columns: Columns, margins: Array) -> Columns:
    found: Columns = []
    for (name, values), margin in zip(columns, margins.T, strict=True):
        lower, upper = _ends(fitted, values, margin)
        found += [(name, values), (f"{name} (lower)", lower), (f"{name} (upper)", upper)]
    return found
