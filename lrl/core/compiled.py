"""Compiles a loss's plain Python methods, so that any loss runs in the same cached kernels.

A kernel that takes a jitted function never hits numba's disk cache. So each method becomes a C
function, and a kernel gets one integer: the address of a table that holds the functions'
addresses and, after them, the loss's parameters, which the methods receive as `self`.
"""

import functools
import inspect
import math
import os
import threading
from collections.abc import Callable
from numbers import Real
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.extending import register_jitable

from lrl.core.arrays import Array
from lrl.core.errors import ComponentError, InputError
from lrl.core.kernels import METHODS, cached, evaluate
from lrl.core.protocols import Loss


def hold_across_forks(lock: threading.Lock) -> None:
    """Make a fork wait for `lock`. A child could otherwise inherit it from a thread it lacks."""
    if hasattr(os, "register_at_fork"):
        release = lock.release
        os.register_at_fork(before=lock.acquire, after_in_parent=release, after_in_child=release)


_LOCK = threading.Lock()
hold_across_forks(_LOCK)
Parameters = tuple[tuple[str, str, Any], ...]


def address(loss: Loss) -> int:
    """Return the handle by which kernels call `loss`. It is valid until the process ends."""
    methods = tuple(_function(loss, name) for name in METHODS)
    functions = tuple(filter(None, methods))
    # A float that was typed as 2 must not get integer arithmetic, in which 2**-1 is 0.
    declared = {field.name: field.type for field in getattr(loss, "__attrs_attrs__", ())}
    parameters: Parameters = tuple(
        (name, "i8" if declared.get(name) in (int, "int") else "f8", value)
        for name in _names(functions)
        if isinstance(value := getattr(loss, name, None), Real)
    )
    constants = repr([scope.get(name) for scope, name in _constants(functions)])
    with _LOCK:
        return int(_table(methods, parameters, constants).ctypes.data)


def _function(loss: Loss, name: str) -> Any:
    """Return the function behind one of the loss's methods, or None if it has no such method."""
    method = getattr(loss, name, None)
    if method is not None and not (inspect.ismethod(method) and method.__self__ is loss):
        raise ComponentError(
            f"{name} of {loss!r} cannot be compiled. Define it in the class, as a plain method."
        )
    return method and method.__func__


@functools.cache
def _names(functions: tuple[Any, ...]) -> list[str]:
    """Return every name that the methods mention; the attributes they read are among them."""
    return sorted({name for function in functions for name in function.__code__.co_names})


@functools.cache
def _constants(functions: tuple[Any, ...]) -> list[tuple[dict[str, Any], str]]:
    """Return where the methods read module-level values, which numba freezes into their code."""
    return [
        (function.__globals__, name)
        for function in functions
        for name, value in inspect.getclosurevars(function).globals.items()
        if not (inspect.ismodule(value) or callable(value))
    ]


@functools.cache
def _table(methods: tuple[Any, ...], parameters: Parameters, constants: str) -> Any:
    # A record may not be empty.
    parameters = parameters or (("_", "f8", 0.0),)
    layout = np.dtype([(name, kind) for name, kind, _ in parameters], align=True)
    record = np.array([tuple(value for _, _, value in parameters)], dtype=layout)
    addresses = [
        0 if method is None else _compile(name, method, layout, constants).address
        for name, method in zip(METHODS, methods, strict=True)
    ]
    return np.concatenate([np.array(addresses, dtype=np.uint64), record.view(np.uint64)])


@functools.cache
def _compile(name: str, method: Any, layout: np.dtype[Any], constants: str) -> Any:
    """Compile one method. `constants` only tells apart the versions that are remembered."""
    arity, results = METHODS[name]
    result = numba.float64 if results == 1 else numba.types.UniTuple(numba.float64, results)
    signature = result(numba.from_dtype(layout), *[numba.float64] * arity)
    build = functools.partial(numba.cfunc, signature, error_model="numpy")
    try:
        self_contained = _admit_helpers(method, set())
        return cached(build, method) if self_contained else build()(method)
    except (NumbaError, UnsupportedBytecodeError, KeyError, TypeError) as error:
        raise ComponentError(
            f"The loss method {method.__qualname__} cannot be compiled. Write it as scalar Python "
            "that uses only math, numeric attributes of self and plain functions, and no other "
            f"method of the loss. numba said: {error}"
        ) from error


def _admit_helpers(function: Callable[..., Any], seen: set[Any]) -> bool:
    """Let numba compile the plain functions that `function` calls.

    Return whether the code depends on nothing but the text of its own file, which is all that the
    disk cache watches. A constant may come from anywhere, such as the command line.
    """
    scope, contained = inspect.getclosurevars(function), True
    for used in [*scope.globals.values(), *scope.nonlocals.values()]:
        if not inspect.isfunction(used):
            contained &= used is math or used is np
        elif used not in seen:
            seen.add(used)
            _admit(used)
            contained &= _admit_helpers(used, seen) and used.__globals__ is function.__globals__
    return contained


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
