"""A quick test of a loss's conjugate, to tell a wrong loss from a hard task."""

import numpy as np

from lrl.core.arrays import Array
from lrl.core.compiled import vectorized
from lrl.core.errors import ComponentError
from lrl.core.loss import Loss

_SCORES = np.array([-2.3, -0.6, 0.3, 1.7])
_STEP = 1e-3


@np.errstate(all="ignore")
def check_conjugate(loss: Loss, targets: Array) -> None:
    """Refuse a loss unless ℓ(a) + ℓ*(b) = ab where b is ℓ's slope at a, for a few of `targets`.

    The slope is a central difference, which breaks the equality by at most the second difference.
    Where a value is not finite, nothing is concluded.
    """
    a, y = (grid.ravel() for grid in np.meshgrid(_SCORES, targets[:: len(targets) // 16 + 1]))
    left, value, right = (vectorized(loss, "value", a + h, y) for h in (-_STEP, 0.0, _STEP))
    b = vectorized(loss, "domain", (right - left) / (2 * _STEP), y)
    conjugate, expected = vectorized(loss, "conjugate", b, y), a * b - value
    # The slope's rounding error is multiplied by the distance to a kink, which may be as far as y.
    rounding = (1 + np.abs(value) + np.abs(expected)) * (1e-6 + 1e-11 * np.abs(y))
    slack = np.abs(left + right - 2 * value) + rounding
    for i in np.flatnonzero(np.abs(conjugate - expected) > slack)[:1]:
        raise ComponentError(
            f"The conjugate or the domain of {loss!r} does not match its value: "
            f"conjugate({b[i]:.4g}, {y[i]:.4g}) is {conjugate[i]:.4g}, but value({a[i]:g}, "
            f"{y[i]:.4g}) and its slope imply {expected[i]:.4g}. Test the loss with lrl.testing."
        )
