"""Changes the encoding of rows that have been read: the target's scale, and long tails."""

import warnings

import attrs
import numpy as np

from lrl.core.arrays import Array, Matrix, dense, is_sparse
from lrl.fitted.reading import Reader
from lrl.fitted.targets import Numbers, Unscaled
from lrl.mixed.design.rows import Design
from lrl.tables import tails
from lrl.tables.encoder import Encoder
from lrl.tables.moments import center_and_scale
from lrl.tables.tails import Bend

# A tail that reaches so far is presumed to count by its logarithm, and a shorter one as it is.
_VERY_LONG = 10.0
# The other way is taken if it saves this much deviance, in units of the dispersion.
_CLEARLY, _ROWS = 6.0, 5000


def recoded(design: Design, old: Reader, new: Reader) -> Design:
    """Return rows that one reader has read as another would have."""
    before, after = old.target, new.target
    if (
        isinstance(before, Numbers)
        and isinstance(after, Numbers)
        and not after.encodes_like(before)
    ):
        design = attrs.evolve(design, Y=after.standardised(before.values(design.Y)))
    if isinstance(after, Unscaled) and after.center != before.center:
        design = attrs.evolve(design, offsets=design.offsets + (after.center - before.center))
    if new.encoder is old.encoder:
        return design
    X, cells = design.X.copy(), design.cells.copy()
    for k, (j, was, column) in enumerate(
        zip(old.encoder.firsts, old.encoder.columns, new.encoder.columns, strict=False)
    ):
        if column.bend and not was.bend and column.bend.kind != "clip":
            values = (
                column.bend(_values(old.encoder, X, j)) - new.encoder.center[j]
            ) / new.encoder.scale[j]
            cells[:, k : k + 1] = values[:, None]
            if is_sparse(X):
                X.data[X.indices == j] = values[~np.isnan(values)]
            else:
                X[:, j] = np.nan_to_num(values)
    return attrs.evolve(design, X=X, Z=X, cells=cells)


def with_short_tails(reader: Reader, design: Design) -> Reader:
    """Return the reader for a model whose effects multiply, given rows that this one has read.

    A long tail would be exponentiated. So such a column counts by its logarithm or, where its
    effect is linear, is held within the range that the model has been given.
    """
    encoder, target = reader.encoder, reader.target
    assert isinstance(target, Numbers | Unscaled)
    columns, center, scale = list(encoder.columns), encoder.center.copy(), encoder.scale.copy()
    # Rates have the weight of their exposures.
    y = (
        target.values(design.Y[:, 0])
        if isinstance(target, Numbers)
        else target.levels(design.Y, design.offsets)
    )
    weights = design.weights * np.exp(design.offsets[:, 0] - design.offsets.max())
    for k, (j, column) in enumerate(zip(encoder.firsts, encoder.columns, strict=False)):
        if column.kind != "number" or column.bend or encoder.fill is not None:
            continue
        x = _values(encoder, design.X, j)
        rows = np.flatnonzero(~np.isnan(x))
        if not len(rows) or (length := tails.reach(x[rows])) < tails.LONG:
            continue
        bend, clip = (
            Bend.logarithm(x[rows]),
            Bend("clip", low=float(x[rows].min()), high=float(x[rows].max())),
        )
        # The tail is where the two differ, so its rows are always among those that are tried.
        furthest = rows[np.argsort(np.abs(x[rows] - encoder.center[j]))[-20:]]
        rows = np.union1d(np.random.default_rng(0).permutation(rows)[:_ROWS], furthest)
        if _saved(x[rows], bend(x[rows]), y[rows], weights[rows]) < _CLEARLY * np.sign(
            _VERY_LONG - length
        ):
            columns[k] = attrs.evolve(column, bend=clip)
            continue
        columns[k] = attrs.evolve(column, bend=bend)
        center[j], scale[j] = center_and_scale(bend(x), design.weights)
    if columns == list(encoder.columns):
        return reader
    return attrs.evolve(
        reader, encoder=attrs.evolve(encoder, columns=tuple(columns), center=center, scale=scale)
    )


def _values(encoder: Encoder, X: Matrix, j: int) -> Array:
    """Return a feature in its column's units. A missing cell was encoded as 0, and is NaN."""
    if encoder.scale[j] == np.inf:
        return np.full(X.shape[0], np.nan)
    encoded = dense(X[:, j : j + 1])[:, 0]
    x = np.where(encoded == 0, np.nan, encoder.center[j] + encoder.scale[j] * encoded)
    return np.where(np.abs(x) < 1e-14 * abs(encoder.center[j]), 0.0, x)


def _saved(x: Array, bent: Array, y: Array, weights: Array) -> float:
    """Return the scaled deviance that a regression with a log link saves on `bent`, against x."""
    from sklearn.linear_model import TweedieRegressor
    from sklearn.metrics import mean_tweedie_deviance

    if y.min() < 0 or not np.ptp(y) or not np.ptp(bent):
        return 0.0
    power, y = 2 if y.min() > 0 else 1, y / y.mean()

    def deviance(feature: Array) -> float:
        X = ((feature - feature.mean()) / feature.std())[:, None]
        with warnings.catch_warnings(action="ignore"):
            means = (
                TweedieRegressor(power=power, link="log", alpha=1e-6).fit(X, y, weights).predict(X)
            )
        return float(
            mean_tweedie_deviance(y, means.clip(1e-100, 1e100), sample_weight=weights, power=power)
        )

    linear, logarithmic = deviance(x), deviance(bent)
    return len(y) * (linear - logarithmic) / max(min(linear, logarithmic), 1e-300)
