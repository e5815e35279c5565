"""What a loss promises. Each method is compared with `value`, by search or finite differences."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.optimize import minimize_scalar

from lrl.core.compiled import vectorized
from lrl.core.protocols import CvxpyLoss, LikelihoodLoss, LinkedLoss, Loss, SmoothLoss
from lrl.testing._require import require, require_close

# Sixteenths land on the usual kinks, and the far points stand for the asymptotes.
_PREDICTIONS = np.concatenate([np.arange(-64, 65) / 16, [-50.0, -12.3, 12.3, 50.0]])
_NEAR = st.integers(-64, 64).map(lambda i: i / 16)
_TARGETS = np.append(np.arange(-16, 17) / 8, [3.0, 7.0, 40.0])
_FARTHEST_SLOPE = 1e3
_H = 1e-6


def promises(loss: Loss) -> Iterator[Callable[[Any, st.DrawFn], None]]:
    yield from (labels_are_signs, capabilities_are_whole, value_is_convex)
    yield from (fenchel_young_holds, conjugate_is_tight, step_is_optimal, compiles_faithfully)
    if loss.lipschitz is not None:
        yield lipschitz_bounds_the_slope
    if isinstance(loss, SmoothLoss):
        yield from (derivative_matches_value, curvature_matches_derivative)
    if isinstance(loss, LinkedLoss):
        yield from (value_is_half_a_deviance, variance_matches_derivative)
    elif isinstance(loss, LikelihoodLoss):
        yield likelihood_is_normalized
    if isinstance(loss, CvxpyLoss):
        yield expression_matches_value


def labels_are_signs(loss: Loss, draw: st.DrawFn) -> None:
    # Classes that have an order go on from there in steps of 2.
    signs = tuple(range(-1, 2 * len(getattr(loss, "thresholds", [0])), 2))
    require(loss.labels in (None, signs), f"labels is {loss.labels}. Use (-1.0, 1.0) or None.")


def capabilities_are_whole(loss: Loss, draw: st.DrawFn) -> None:
    """If a loss had only some methods of an optional protocol, lrl would silently ignore them."""
    if any(hasattr(loss, name) for name in ("derivative", "curvature", "dispersed")):
        require(isinstance(loss, SmoothLoss), "A smooth loss needs derivative and curvature.")
    if hasattr(loss, "inverse_link"):
        problem = "A loss with an inverse_link needs accepts, variance, derivative and curvature."
        require(isinstance(loss, LinkedLoss), problem)


def value_is_convex(loss: Loss, draw: st.DrawFn) -> None:
    y = _target(loss, draw)
    secants = _secants(loss, y)
    rises = np.diff(secants) + 1e-9 * np.maximum(np.abs(secants[1:]), 1)
    require(rises.min() >= 0, f"value(·, {y}) is not convex.")


def lipschitz_bounds_the_slope(loss: Loss, draw: st.DrawFn) -> None:
    steepest = np.abs(_secants(loss, _target(loss, draw))).max()
    require(steepest <= (loss.lipschitz or 0) + 1e-9, f"value has a slope of {steepest}.")


def fenchel_young_holds(loss: Loss, draw: st.DrawFn) -> None:
    """ℓ(a) + ℓ*(b) ≥ ab. Without it, dual values and certificates would not be lower bounds."""
    y = _target(loss, draw)
    b = _slope(loss, y, draw)
    conjugate = loss.conjugate(b, y)
    least = max(a * b - loss.value(a, y) for a in _PREDICTIONS)
    require(
        least - 1e-9 <= conjugate < math.inf,
        f"conjugate({b}, {y}) is {conjugate}, but ab − value(a, y) reaches {least}. "
        "The conjugate is wrong, or the domain is too wide.",
    )


def conjugate_is_tight(loss: Loss, draw: st.DrawFn) -> None:
    """Some b attains ℓ(a) = ab − ℓ*(b). Without that, the duality gap could not close."""
    a, y = draw(_NEAR), _target(loss, draw)
    best = _maximum(lambda b: a * b - loss.conjugate(b, y), loss, y)
    what = f"The largest {a}·b − conjugate(b, {y}) over the domain"
    require_close(best, loss.value(a, y), 1e-6, what)


def step_is_optimal(loss: Loss, draw: st.DrawFn) -> None:
    a, y = draw(_NEAR), _target(loss, draw)
    # The last q is the one that SDCA uses for a row of zeros.
    b, q = _slope(loss, y, draw), draw(st.sampled_from([1.0, 0.3, 7.0, 1e-3, 1e4, 1e-100]))

    def gain(beta: float) -> float:
        return a * beta - loss.conjugate(beta, y) - q * (beta - b) ** 2 / 2

    taken, best = gain(np.clip(loss.step(b, a, q, y), *loss.domain(y))), _maximum(gain, loss, y)
    require(taken >= best - 1e-8, f"step{b, a, q, y} gains {taken}, where {best} is possible.")


def compiles_faithfully(loss: Loss, draw: st.DrawFn) -> None:
    y = _target(loss, draw)
    points = dict.fromkeys(["value", "derivative", "curvature"], draw(_NEAR))
    for name, x in (points | {"conjugate": _slope(loss, y, draw)}).items():
        if hasattr(loss, name):
            compiled = vectorized(loss, name, [x], [y])[0]
            require_close(compiled, getattr(loss, name)(x, y), 1e-12, f"Compiled, {name}{x, y}")


def derivative_matches_value(loss: SmoothLoss, draw: st.DrawFn) -> None:
    y = _target(loss, draw)
    for a in _PREDICTIONS:
        for slope in _one_sided(loss.value, a, y):
            require_close(loss.derivative(a, y), slope, 1e-4, f"derivative({a}, {y})")


def curvature_matches_derivative(loss: SmoothLoss, draw: st.DrawFn) -> None:
    """Where the curvature jumps, the value on either side is accepted."""
    y = _target(loss, draw)
    for a in _PREDICTIONS:
        curvature = loss.curvature(a, y)
        low, high = sorted(_one_sided(loss.derivative, a, y))
        require_close(curvature, np.clip(curvature, low, high), 1e-4, f"curvature({a}, {y})")


def likelihood_is_normalized(loss: LikelihoodLoss, draw: st.DrawFn) -> None:
    """exp(−ℓ/φ) is a likelihood only if its total over y does not depend on a."""
    phi = draw(st.sampled_from([0.5, 2.0])) if loss.dispersed else 1.0

    def total(a: float) -> float:
        def density(y: float) -> float:
            return math.exp(-loss.value(a, y) / phi)

        return sum(map(density, loss.labels)) if loss.labels else quad(density, -np.inf, np.inf)[0]

    a = draw(_NEAR)
    require_close(total(a), total(0.0), 1e-5, f"The total of exp(−value({a}, y)/{phi}) over y")


def value_is_half_a_deviance(loss: LinkedLoss, draw: st.DrawFn) -> None:
    """The value has its minimum, which is 0, where the mean equals the target."""
    a = draw(_NEAR)
    mean, larger = loss.inverse_link(np.array([a, a + 1 / 16])).tolist()
    require(mean < larger, f"inverse_link does not rise at {a}.")
    require(loss.accepts(np.array([mean]))[0], f"accepts refuses inverse_link({a}), a mean.")
    for name in ("value", "derivative"):
        require_close(getattr(loss, name)(a, mean), 0.0, 1e-9, f"{name}({a}, inverse_link({a}))")


def variance_matches_derivative(loss: LinkedLoss, draw: st.DrawFn) -> None:
    """A deviance's slope is (mean − y)·mean′/variance (Wedderburn, 1974)."""
    a, y = draw(_NEAR), _target(loss, draw)
    below, mean, above = loss.inverse_link(a + np.array([-_H, 0.0, _H]))
    slope = (mean - y) * (above - below) / (2 * _H) / loss.variance(np.array([mean]))[0]
    require_close(slope, loss.derivative(a, y), 1e-5, f"At {a, y}, (mean − y)·mean′/variance")


def expression_matches_value(loss: CvxpyLoss, draw: st.DrawFn) -> None:
    import cvxpy

    y = np.resize([_target(loss, draw), _target(loss, draw)], len(_PREDICTIONS))
    a = cvxpy.Variable(len(y), value=_PREDICTIONS)
    expression = loss.expression(a, y)
    require(expression.is_convex(), "CVXPY cannot tell that the expression is convex.")
    require_close(expression.value, list(map(loss.value, _PREDICTIONS, y)), 1e-9, "The expression")


def _target(loss: Loss, draw: st.DrawFn) -> float:
    if loss.labels or not callable(accepts := getattr(loss, "accepts", None)):
        return draw(st.sampled_from(loss.labels) if loss.labels else _NEAR.map(lambda y: y / 2))
    accepted = _TARGETS[accepts(_TARGETS)].tolist()
    require(accepted, "accepts refuses every target from −2 to 2, and 3, 7 and 40.")
    return float(draw(st.sampled_from(accepted)))


def _slope(loss: Loss, y: float, draw: st.DrawFn) -> float:
    """Draw a point of the conjugate's domain, often an end."""
    return float(np.clip(draw(_NEAR) * draw(st.sampled_from([0.25, 2.0])), *loss.domain(y)))


def _secants(loss: Loss, y: float) -> Any:
    points = np.sort(_PREDICTIONS)
    return np.diff([loss.value(a, y) for a in points]) / np.diff(points)


def _one_sided(function: Callable[[float, float], float], a: float, y: float) -> list[float]:
    return [(function(a + h, y) - function(a, y)) / h for h in (-_H, _H)]


def _maximum(concave: Callable[[float], float], loss: Loss, y: float) -> float:
    """Return the largest value of a function over the conjugate's domain."""
    low, high = np.clip(loss.domain(y), -_FARTHEST_SLOPE, _FARTHEST_SLOPE).tolist()
    search = minimize_scalar(lambda b: -concave(b), bounds=(low, high), options={"xatol": 1e-12})
    return max(-float(search.fun), concave(low), concave(high))
