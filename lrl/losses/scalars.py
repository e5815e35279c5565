"""Functions of one number that the losses share. They neither overflow nor lose their tails."""

import math


def sigmoid(z: float) -> float:
    small = math.exp(-abs(z))
    return (1.0 if z > 0 else small) / (1.0 + small)


def softplus(z: float) -> float:
    return max(z, 0.0) + math.log1p(math.exp(-abs(z)))


def entropy(first: float, second: float) -> float:
    """Return n·H(first/n), where n = first + second and H is the binary entropy."""
    if min(first, second) <= 0.0:
        return 0.0
    return first * math.log1p(second / first) + second * math.log1p(first / second)
