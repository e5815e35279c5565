"""Compiles a loss's plain Python methods, so that any loss runs in the same cached kernels.

A kernel that takes a jitted function never hits numba's disk cache. So each method becomes a C
function, and a kernel gets one integer: the address of a table that holds the functions'
addresses and, after them, the loss's parameters, which the methods receive as `self`.
"""

import functools
import inspect
import threading
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.extending import register_jitable

from lrl.core.arrays import Array
from lrl.core.errors import ComponentError, InputError
from lrl.core.kernels import METHODS, cached, evaluate
from lrl.core.protocols import Loss

_LOCK = threading.Lock()
Parameters = tuple[tuple[str, str, Any], ...]


def address(loss: Loss) -> int:
    """Return the handle by which kernels call `loss`. It is valid until the process ends."""
    methods = tuple(getattr(type(loss), name, None) for name in METHODS)
    parameters: Parameters = tuple(
        (name, "i8" if isinstance(value, Integral) else "f8", value)
        for name in _names(methods)
        if isinstance(value := getattr(loss, name, None), Real)
    )
    with _LOCK:
        return int(_table(methods, parameters).ctypes.data)


@functools.cache
def _names(methods: tuple[Any, ...]) -> list[str]:
    """Return every name that the methods mention; the attributes they read are among them."""
    functions = [method for method in methods if inspect.isfunction(method)]
    return sorted({name for function in functions for name in function.__code__.co_names})


@functools.cache
def _table(methods: tuple[Any, ...], parameters: Parameters) -> Any:
    # A record may not be empty.
    parameters = parameters or (("_", "f8", 0.0),)
    layout = np.dtype([(name, kind) for name, kind, _ in parameters], align=True)
    record = np.array([tuple(value for _, _, value in parameters)], dtype=layout)
    addresses = [
        0 if method is None else _compile(name, method, layout).address
        for name, method in zip(METHODS, methods, strict=True)
    ]
    return np.concatenate([np.array(addresses, dtype=np.uint64), record.view(np.uint64)])


@functools.cache
def _compile(name: str, method: Any, layout: np.dtype[Any]) -> Any:
    arity, results = METHODS[name]
    result = numba.float64 if results == 1 else numba.types.UniTuple(numba.float64, results)
    signature = result(numba.from_dtype(layout), *[numba.float64] * arity)
    build = functools.partial(numba.cfunc, signature, error_model="numpy")
    try:
        # The disk cache notices a change only in the method's own file.
        self_contained = _admit_helpers(method, set()) <= {method.__code__.co_filename}
        return cached(build, method) if self_contained else build()(method)
    except (NumbaError, UnsupportedBytecodeError, KeyError, TypeError) as error:
        raise ComponentError(
            f"The loss method {method.__qualname__} cannot be compiled. Write it as scalar Python "
            "that uses only math, numeric attributes of self and plain functions, and no other "
            f"method of the loss. numba said: {error}"
        ) from error


def _admit_helpers(function: Callable[..., Any], seen: set[Any]) -> set[str]:
    """Let numba compile the plain functions that `function` calls, and return their files."""
    scope = inspect.getclosurevars(function)
    files = set()
    for helper in [*scope.globals.values(), *scope.nonlocals.values()]:
        if inspect.isfunction(helper) and helper not in seen:
            seen.add(helper)
            _admit(helper)
            files |= {helper.__code__.co_filename} | _admit_helpers(helper, seen)
    return files


_admit = functools.cache(register_jitable(error_model="numpy"))


def vectorized(loss: Loss, method: str, x: Any, y: Any) -> Array:
    """Apply a loss's "value", "conjugate", "derivative" or "curvature" to vectors, compiled.

    With "domain" it returns x clipped to the conjugate's domain.
    """
    if method == "step" or method not in METHODS or not hasattr(loss, method):
        raise ComponentError(f"{loss!r} has no method {method!r} that applies to two vectors.")
    x, y = (np.require(v, np.float64, ["C", "W"]) for v in (x, y))
    if x.ndim != 1 or x.shape != y.shape:
        raise InputError(f"The shapes are {x.shape} and {y.shape}. Pass vectors of one length.")
    return evaluate(address(loss), list(METHODS).index(method), x, y)
