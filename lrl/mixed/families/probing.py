"""Finds a loss's family from its optional members, and from its values at a few points.

The loss runs as plain Python here, so that opening a model compiles nothing.
"""

import math
from typing import Any

import numpy as np

from lrl.core.errors import ComponentError
from lrl.core.protocols import DualSolver, LinkedLoss, Loss
from lrl.losses.logistic import Logistic
from lrl.losses.ordinal import Ordinal
from lrl.mixed.families.base import Family
from lrl.mixed.families.counts import Counts
from lrl.mixed.families.labels import Labels
from lrl.mixed.families.linked import Linked
from lrl.mixed.families.ranks import Ranks
from lrl.mixed.families.shares import Shares
from lrl.mixed.families.softmax import Classes, Options

_SCORES = np.array([-2.0, -0.5, 0.25, 1.5])
# Targets of either sign, and shares near both ends, at which a score's distance from each is tried.
_TARGETS = np.array([-100.0, -3.0, 0.02, 0.3, 0.98, 3.0, 100.0])
_NEAR, _FAR = (0.0, -0.25, 0.25, -1.0, 1.0, -4.0, 4.0), (-16.0, 16.0, -80.0, 80.0)


def family_of(loss: Loss, solver: DualSolver, softmax_over: str | None = None) -> Family:
    """Return the family. With the logistic loss, "classes" or "options" may be `softmax_over`."""
    classifies, smooth = loss.labels is not None, hasattr(loss, "curvature")
    dispersed, is_linked = bool(getattr(loss, "dispersed", True)), hasattr(loss, "inverse_link")
    likelihood = smooth and (hasattr(loss, "dispersed") or is_linked)
    curvature = _constant_curvature(loss) if smooth and not classifies and not is_linked else 0.0
    kind = Labels if classifies else Family
    if is_linked and not classifies:
        kind = _linked(loss, dispersed)
    elif isinstance(loss, Ordinal):
        kind = Ranks
    elif softmax_over and isinstance(loss, Logistic):
        kind = {"classes": Classes, "options": Options}[softmax_over]
    return kind(loss, solver, smooth, likelihood, dispersed, curvature)


def check_scale(family: Family) -> None:
    """Refuse a loss whose score is not in the target's units, if it does not say what it is in."""
    if family.classifies or isinstance(family, Linked):
        return
    if not _follows_target(family.loss):
        raise ComponentError(
            f"{family.loss!r} is not least where the score equals the target, so its scores are no "
            "predictions. Give it the methods accepts, inverse_link and variance: see "
            "lrl.LinkedLoss."
        )


def _follows_target(loss: Loss) -> bool:
    """Whether the loss is least at one small distance from the target, whatever the target is.

    That distance is usually 0, but not for a smoothed quantile loss. Under a link it changes.
    """
    accepts = getattr(loss, "accepts", None)
    targets = _TARGETS[accepts(_TARGETS)] if callable(accepts) else _TARGETS
    values = np.array([[_value(loss, y + h, y) for h in _NEAR + _FAR] for y in targets.tolist()])
    values = np.where(np.isnan(values), np.inf, values).reshape(len(targets), len(_NEAR + _FAR))
    is_least = np.isclose(values, values.min(axis=1, keepdims=True), rtol=1e-9, atol=1e-12)
    return bool(is_least[:, : len(_NEAR)].all(axis=0).any())


def _linked(loss: Loss, dispersed: bool) -> type[Linked]:
    if not isinstance(loss, LinkedLoss):
        raise ComponentError(
            f"{loss!r} has an inverse_link, so it also needs accepts, variance, derivative and "
            "curvature. Add them, and test it with lrl.testing."
        )
    means = loss.inverse_link(_SCORES)
    if not np.allclose(list(map(loss.value, _SCORES, means)), 0.0):
        raise ComponentError(
            f"The value of {loss!r} must be half a deviance, which is 0 where the mean equals the "
            "target. Subtract that least value, add it to the conjugate, and test with lrl.testing."
        )
    moments, chances = [means, loss.variance(means)], 1 / (1 + np.exp(-_SCORES))
    if not dispersed and np.allclose(moments, np.exp(_SCORES)):
        return Counts
    is_binomial = np.allclose(moments, [chances, chances * (1 - chances)])
    return Shares if is_binomial and not dispersed else Linked


def _constant_curvature(loss: Loss) -> float:
    """Return the curvature of a loss that is a multiple of (a − y)², and 0 for any other."""
    pairs = (1.0, 0.0), (0.0, 2.0), (-3.0, 0.5), (1e-3, -7.0), (1e9, 1.0), (-1e9, 1.0)
    ratios = [_value(loss, a, y) / (a - y) ** 2 for a, y in pairs]
    return 2 * float(ratios[0]) if np.allclose(ratios, ratios[0], rtol=1e-12, atol=0) else 0.0


def _value(loss: Loss, a: float, y: float) -> Any:
    try:
        with np.errstate(all="ignore"):
            return loss.value(a, y)
    except (ArithmeticError, ValueError):
        # Unlike compiled code, Python raises where a value overflows or leaves its domain.
        return math.nan
