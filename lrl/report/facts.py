"""The numbers behind the plots, cut down to what a reader can take in."""

import unicodedata
from collections.abc import Iterator
from typing import Any

import numpy as np
from rich.cells import cell_len, set_cell_size
from sklearn.utils.validation import check_is_fitted

from lrl.core.arrays import Array, Indices
from lrl.core.errors import InputError
from lrl.core.representation import Representation
from lrl.evaluation import Evaluation
from lrl.evaluation.results import Forecasts
from lrl.fitted import summary
from lrl.fitted.results import records
from lrl.models.base import MetaEstimator
from lrl.tables.ids import split_key

_METHODS = {
    "shared": "Shared (lrl)",
    "pooled": "One pooled model",
    "alone": "Each task alone",
    "boosted": "Boosted trees",
    "latest": "Latest value",
    "seasonal": "Last season again",
}
# For each scale that a fit may choose: what it does, and how an effect is then read.
_SCALES = {
    "plain": ("", ""),
    "relative": (
        "The target is divided by the size of its own series, so that small and large ones are "
        "treated alike. Predictions are still in its units.",
        "Effects are shares of each series' size: 0.1 is a tenth of its usual value.",
    ),
    "root": (
        "The model works on the square root of the target, over that root's size in its own "
        "series. So large values vary more than small ones. Predictions are still in its units.",
        "Effects are on the square root of the target: 0.1 is about 20% of a series' usual value.",
    ),
    "log": (
        "The model works on the logarithm of the target, so that changes are in proportion to "
        "its size. Predictions are still in its units.",
        "Effects are on the log of the target: 0.1 is about 10% more.",
    ),
}
_TWO_PARTS = (
    "One model says whether the target is above 0, and another how large it is then. Predictions "
    "take in both. The effects on this page are those on the target where it is above 0."
)
MOST_EFFECTS, MOST_LEVELS = 25, 10
MOST_FEATURES, MOST_POINTS = 15, 2000


def check_model(model: object) -> None:
    if not isinstance(model, MetaEstimator):
        raise InputError(
            f"Cannot report on a {type(model).__name__}. "
            "Pass a fitted MetaRegressor or MetaClassifier."
        )
    check_is_fitted(model)


def check_evaluation(evaluation: object) -> None:
    if not isinstance(evaluation, Evaluation):
        raise InputError(
            f"Cannot report on a {type(evaluation).__name__}. Pass what lrl.evaluate returns."
        )


def label(name: object, width: int = 28) -> str:
    """Return a name as one line of valid XML text, at most `width` Latin letters wide."""
    letters = (" " if unicodedata.category(c) in ("Cc", "Cs", "Cn") else c for c in str(name))
    text = " ".join("".join(letters).split())
    if cell_len(text) <= width:
        return text
    # Cut out the middle, since the levels of one long-named column differ only at the end.
    start, end = (set_cell_size(part, (width - 1) // 2).rstrip() for part in (text, text[::-1]))
    return f"{start}…{end[::-1]}"


def method(name: str) -> str:
    return _METHODS.get(name) or label(name, 22)


def naive(forecasts: Forecasts) -> str:
    """Return the baseline that is drawn beside a forecast."""
    return "seasonal" if "seasonal" in forecasts.error else "latest"


def scale(model: MetaEstimator) -> tuple[str, str]:
    """Return sentences on the fit's scale and on its effects. The plain scale needs none."""
    of_fit, of_effects = _SCALES[model.choice_.scale]
    return (f"{_TWO_PARTS} {of_fit}" if model.choice_.two_parts else of_fit), of_effects


def score_name(model: MetaEstimator) -> str | None:
    """Return the name of the scale on which effects add up, or None if it is the target's."""
    return summary.scale_name(model._fitted)


def effects(model: MetaEstimator, found: summary.Summary) -> tuple[list[tuple[Any, ...]], int]:
    """Return the largest shared effects, in the table's order, and how many there are in all.

    Each is its name, its estimate, its standard error and the ends of its interval or NaNs, and its
    standard deviation across tasks.
    """
    # A season's single sines and cosines tell a reader nothing.
    rows = [row for row in records(found.effects) if not str(row[-5]).startswith("(season ")]
    encoder = model.encoder_
    task = ":".join(map(str, model._fitted.reader.task))
    spreads = {term: size for of, term, size in records(found.deviations) if of == task}
    # An effect's size is per standard deviation of its feature. A lone intercept is always shown.
    scales = dict(zip(encoder.names, np.nan_to_num(encoder.scale, posinf=0), strict=True))
    scales["(intercept)"] = 1.0 if len(found.effects.columns) > 5 else 1e100
    sizes = [
        np.hypot(estimate, spreads.get(term, 0.0))
        * scales.get(term.removesuffix(summary.BETWEEN), 1.0)
        for *_, term, estimate, _, _, _ in rows
    ]
    shown = []
    for place in np.sort(np.argsort(np.negative(sizes), kind="stable")[:MOST_EFFECTS]):
        of, (term, *numbers) = rows[place][:-5], rows[place][-5:]
        name = label(term, 40) + "".join(f", for {label(own, 14)}" for own in of)
        shown.append((name, *numbers, spreads.get(term, 0.0)))
    return shown, len(rows)


def components(model: MetaEstimator, found: summary.Summary) -> list[tuple[Any, ...]]:
    """Return the standard deviations that `effects` does not show: the factors' and the noise's."""
    task = ":".join(map(str, model._fitted.reader.task))
    return [row for row in records(found.deviations) if row[0] != task or row[1] == "(drift)"]


def levels(model: MetaEstimator) -> Iterator[tuple[str, list[tuple[str, float, float]], int]]:
    """Yield each factor's name, its extreme levels with effects and errors, and its size."""
    for columns, name in zip(
        model._fitted.reader.levels.columns, model.factor_deviations_, strict=True
    ):
        table = model.factor_effects(list(columns))
        order = np.argsort(-table["(effect)"].to_numpy(), kind="stable")
        order = np.delete(order, np.s_[MOST_LEVELS // 2 : -MOST_LEVELS // 2])
        titles = [title for title in table.columns if title not in ("(scale)", "(part)")]
        rows = zip(*(table[title].to_numpy()[order] for title in titles), strict=True)
        yield name, [(", ".join(map(str, ids)), a, b) for *ids, a, b in rows], len(table)


def eigenvalues(B: Representation) -> Array:
    """Return all d eigenvalues of B, descending."""
    values = B.spectrum()[0]
    return np.pad(values, (0, B.d - len(values)), constant_values=B.c)


def leading(B: Representation, k: int) -> tuple[Array, Array]:
    """Return up to k eigenvalues and eigenvectors, without those that are rounding error."""
    # Directions that only c·I weighs are arbitrary, unless just one is left.
    learned = B.F.shape[1]
    shares = eigenvalues(B)[: k if learned >= B.d - 1 else min(k, max(learned, 1))]
    shares = shares[shares > 1e-6 * shares[0]]
    F = B.truncate(len(shares)).F
    return shares, F / np.linalg.norm(F, axis=0)


def loadings(model: MetaEstimator, vectors: Array) -> tuple[list[str], Array]:
    """Return the features that load most on any of `vectors`, then the constant, and their rows."""
    sizes = np.abs(vectors[:-1])
    chosen = np.argsort(-sizes.max(axis=1), kind="stable")[:MOST_FEATURES]
    chosen = chosen[np.argsort(-sizes[chosen, 0], kind="stable")]
    names = model.encoder_.names + model._fitted.derived_names
    return [*(label(names[k]) for k in chosen), "(intercept)"], vectors[[*chosen, -1]]


def positions(model: MetaEstimator, vectors: Array) -> tuple[Array, list[str]]:
    """Return heads × tasks × k departures from the mean along `vectors`, and the tasks' keys."""
    predictor, (keys, own) = model._fitted.model.predictor, model._fitted.model.coefficients()
    departures = own - np.atleast_2d(predictor.prior.mean)[:, None]
    return departures @ (predictor.layout.embedding.T @ vectors), keys


def task_name(model: MetaEstimator, key: str) -> str:
    return label(", ".join(split_key(key, len(model._fitted.reader.task))), 20)


def sample(points: Array) -> tuple[Indices, Indices]:
    """Return which points to draw, and those of them that are furthest out along an axis."""
    outermost = np.union1d(points.argmin(axis=0), points.argmax(axis=0))
    count = min(len(points), MOST_POINTS)
    drawn = np.random.default_rng(0).choice(len(points), count, replace=False)
    return np.union1d(drawn, outermost), outermost
