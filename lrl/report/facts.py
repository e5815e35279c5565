"""The numbers behind the plots, cut down to what a reader can take in."""

import unicodedata

import numpy as np
from rich.cells import cell_len, set_cell_size
from sklearn.utils.validation import check_is_fitted

from lrl.core.arrays import Array, Indices
from lrl.core.errors import InputError
from lrl.core.representation import Representation
from lrl.evaluation import Evaluation
from lrl.fitted.coefficients import shared_effects
from lrl.mixed.families import Linked
from lrl.models.base import MetaEstimator
from lrl.tables.ids import split_key

_METHODS = {
    "shared": "Shared (lrl)",
    "pooled": "One pooled model",
    "alone": "Each task alone",
    "boosted": "Boosted trees",
    "latest": "Latest value",
}
MOST_EFFECTS = 25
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


def score_name(model: MetaEstimator) -> str | None:
    """Return the name of the scale on which effects add up, or None if it is the target's."""
    family = model._fitted.model.predictor.family
    if isinstance(family, Linked):
        return "log of the mean" if family.has_log_link else "score"
    return "utility" if family.has_sets else "score" if family.classifies else None


def effects(model: MetaEstimator) -> tuple[list[tuple[str, list[float]]], int]:
    """Return the largest shared effects, in the table's order, and how many there are in all.

    Each is its name, with its mean, its 90% interval or NaNs, and its standard deviation across
    tasks.
    """
    names, found = shared_effects(model._fitted, 0.9)
    # An effect's size is per standard deviation of its feature. The intercept is always shown.
    sizes, scales = np.hypot(found[:, :, 0], found[:, :, 3]), model.encoder_.scale
    first = int(not model._fitted.reader.choice_set)
    sizes[:, first : first + len(scales)] *= np.nan_to_num(scales, posinf=0)
    sizes[:, :first] = np.inf if len(found) == 1 else sizes[:, :first]
    rows = []
    for place in np.sort(np.argsort(-sizes, axis=None, kind="stable")[:MOST_EFFECTS]).tolist():
        head, k = divmod(place, len(names))
        of = f", for {label(model.classes_[head], 14)}" if len(found) > 1 else ""
        rows.append((label(names[k], 40) + of, found[head, k].tolist()))
    return rows, sizes.size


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
    names = model.encoder_.names + model._fitted.tree_names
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
