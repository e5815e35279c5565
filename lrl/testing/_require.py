"""Assertions that hold under `python -O`, and that explain themselves without pytest's help."""

from typing import Any

import numpy as np


def require(condition: object, message: str) -> None:
    """Fail with `message` unless `condition` is true."""
    if not condition:
        raise AssertionError(message)


def require_close(actual: Any, expected: Any, tol: float, what: str) -> None:
    """Fail unless the two have one shape and agree to `tol`, absolute plus relative. NaN fails."""
    require(
        np.shape(actual) == np.shape(expected) and np.allclose(actual, expected, tol, tol),
        f"{what} is {actual}, but should be {expected}.",
    )
