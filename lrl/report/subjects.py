"""Extracts what a plot needs from its argument, an estimator or one of the toolkit's results."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from lrl.api.scoring import Scores
from lrl.api.tuning import LamChoice
from lrl.core.arrays import Array
from lrl.core.errors import InputError
from lrl.core.representation import Representation
from lrl.core.results import Optimum
from lrl.models.base import MetaEstimator
from lrl.report import facts
from lrl.training.online import Learned

HasRepresentation: TypeAlias = MetaEstimator | Representation | Learned | Optimum | LamChoice
HasScores: TypeAlias = Scores | Mapping[str, Scores] | LamChoice


def fitted(subject: object, others: str) -> MetaEstimator:
    """Return a fitted estimator. The error for anything else names the `others` that would do."""
    if not isinstance(subject, MetaEstimator):
        raise InputError(
            f"Cannot plot a {type(subject).__name__}. "
            f"Pass a fitted MetaRegressor or MetaClassifier, {others}."
        )
    facts.check_model(subject)
    return subject


def representation(subject: HasRepresentation) -> Representation:
    if isinstance(subject, Representation):
        return subject
    if isinstance(subject, Learned | Optimum | LamChoice):
        return subject.representation
    return fitted(subject, "a Representation, or a result that has one").representation_


def loadings(subject: HasRepresentation, vectors: Array) -> tuple[list[str], Array]:
    """Return the names of the features that load most on any of `vectors`, and their rows."""
    if isinstance(subject, MetaEstimator):
        return facts.loadings(subject, vectors)
    chosen = np.sort(np.argsort(-np.abs(vectors).max(axis=1), kind="stable")[: facts.MOST_FEATURES])
    return [f"x{k}" for k in chosen], vectors[chosen]


def named_scores(subject: HasScores) -> dict[str, Scores]:
    """Return the curves to draw, by their names in the legend."""
    if isinstance(subject, Scores):
        return {"Held-out tasks": subject}
    if isinstance(subject, LamChoice):
        return {
            f"λ = {lam:g}{' (chosen)' * (lam == subject.lam)}": scores
            for lam, scores in subject.scores.items()
        }
    found = dict(subject) if isinstance(subject, Mapping) else {}
    if not found or not all(isinstance(scores, Scores) for scores in found.values()):
        raise InputError(
            f"Cannot plot this {type(subject).__name__}. Pass what lrl.evaluate, lrl.score or "
            "lrl.choose_lam returns, or a dict from names to results of lrl.score."
        )
    if len({scores.metric for scores in found.values()}) > 1:
        raise InputError("The scores have different metrics. Give lrl.score the same metric=.")
    return found
