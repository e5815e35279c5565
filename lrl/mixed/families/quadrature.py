"""The integrals of expectation propagation: a normal distribution of a score times a likelihood.

The product is log-concave. So the trapezoid rule, marching out from its mode until nothing is left,
is exact to about 10⁻⁵, and stays so where the normal is far wider than the likelihood's bend.
Where it is not, a few of Gauss and Hermite's nodes do as well.
"""

import numpy as np

from lrl.core.arrays import Array
from lrl.core.kernels import curvature, derivative, kernel, tight, value

# Marching stops where the integrand has fallen by this many powers of e, or after so many nodes.
DEPTH, MOST_NODES = 12.0, 200
# Up to each of these widths, the rule with 3, 5 or 7 nodes is used. The second line is for a
# likelihood that outweighs the normal, and so skews the product more.
_WIDTHS = np.array([[0.5, 1.0, 1.4], [0.2, 0.5, 0.9]])


def _hermite() -> Array:
    """Return each rule's positive nodes and their weights, as multiples of the centre's.

    A weight is for the integrand itself, and the last entry has the centre's.
    """
    rules = np.zeros((3, 4, 2))
    for k, rule in enumerate(rules, 1):
        nodes, weights = (own[k:] for own in np.polynomial.hermite_e.hermegauss(2 * k + 1))
        rule[:k] = np.column_stack([nodes, weights * np.exp(nodes**2 / 2) / weights[0]])[1:]
        rule[-1] = weights[0]
    return rules


_RULES = _hermite()


@tight
def newton_step(s: float, slope: float, bend: float, state: Array) -> float:
    """Return the next point towards a convex function's minimum.

    `state` holds the ends of a bracket and the longest step, which doubles whenever it binds.
    """
    state[1 if slope > 0 else 0] = s
    if abs(slope) < state[2] * bend:
        s -= slope / bend
    else:
        s -= np.sign(slope) * state[2]
        state[2] *= 2
    return s if state[0] < s < state[1] else float(state[0] + state[1]) / 2


@kernel
def tilted(
    loss: int, means: Array, variances: Array, y: Array, powers: Array, guesses: Array
) -> Array:
    """Return four rows that describe N(mean, variance) × exp(−power·ℓ), for each y.

    They are its mean, the mean of ℓ′, the regression of ℓ′ on the score, and minus the logarithm of
    its integral. The first three are the site: the quadratic that has the same effect as ℓ.
    """
    out, state = np.empty((4, len(y))), np.empty(3)
    for i in range(len(y)):
        m, v, power, width = means[i], variances[i], powers[i], 0.0
        s, state[0], state[1], state[2] = guesses[i] if v > 1e-12 else m, -np.inf, np.inf, 2.0
        first = derivative(loss, (s, y[i]))
        for _ in range(100 if v > 1e-12 else 0):
            slope, bend = power * first + (s - m) / v, power * curvature(loss, (s, y[i])) + 1 / v
            width = 1 / np.sqrt(bend)
            if abs(slope) * width < 0.2:
                break
            s = newton_step(s, slope, bend, state)
            first = derivative(loss, (s, y[i]))
        least = power * value(loss, (s, y[i])) + (s - m) ** 2 / (2 * max(v, 1e-12))
        if not width > 1e-4:
            out[0, i], out[1, i], out[2, i] = s, first, curvature(loss, (s, y[i]))
            out[3, i] = least + (np.log(np.sqrt(v) / width) if width > 0 else 0.0)
            continue
        # A likelihood bends over about one unit of the score.
        step, outweighs = min(1.1 * width, max(1.0, width / 8)), int(v > 1.5 * width**2)
        rule = 0
        while rule < 3 and width > _WIDTHS[outweighs, rule]:
            rule += 1
        is_narrow = rule < 3
        total, mean, square, pull, product = 1.0, 0.0, 0.0, 0.0, 0.0
        for side in (-1.0, 1.0):
            for k in range(rule + 1 if is_narrow else MOST_NODES):
                x = side * (width * _RULES[rule, k, 0] if is_narrow else step * (k + 1))
                fall = power * value(loss, (s + x, y[i])) + (s + x - m) ** 2 / (2 * v) - least
                if not fall < DEPTH:
                    break
                mass = np.exp(-fall) * (_RULES[rule, k, 1] if is_narrow else 1.0)
                total, mean, square = total + mass, mean + mass * x, square + mass * x * x
                change = mass * (derivative(loss, (s + x, y[i])) - first)
                pull, product = pull + change, product + change * x
        out[0, i], out[1, i] = s + mean / total, first + pull / total
        out[2, i] = (product * total - pull * mean) / max(square * total - mean * mean, 1e-300)
        if outweighs:
            # This equals the mean of ℓ′, and is then the more exact of the two.
            out[1, i] = (m - out[0, i]) / v / power
        step = width * _RULES[rule, -1, 0] if is_narrow else step
        out[3, i] = least - np.log(total * step / np.sqrt(2 * np.pi * v))
    return out
