"""Compiles a loss's plain Python methods, so that any loss runs in the same cached kernels.

Each method becomes a C function, and a kernel gets one integer: the address of the loss's table,
which lrl/core/kernels.py describes.
"""

import inspect
import os
import re
import threading
from numbers import Real
from typing import Any

import numba
import numpy as np
from numba.core.ccallback import CFunc
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.extending import overload

from lrl.core.arrays import Array
from lrl.core.caching import keep_on_disk
from lrl.core.errors import ComponentError, InputError
from lrl.core.functions import dependencies, jittable
from lrl.core.kernels import METHODS, evaluate
from lrl.core.loss import Loss


def hold_across_forks(lock: threading.Lock) -> None:
    """Make a fork wait for `lock`. Otherwise the child could inherit it locked, for ever."""
    if hasattr(os, "register_at_fork"):
        release = lock.release
        os.register_at_fork(before=lock.acquire, after_in_parent=release, after_in_child=release)


_LOCK = threading.Lock()
hold_across_forks(_LOCK)
# Each parameter's name, NumPy type and value
Parameters = tuple[tuple[str, str, Any], ...]
# Kernels hold raw addresses, so neither a table nor a C function is ever freed.
_TABLES: dict[tuple[str, Parameters], Any] = {}
_FUNCTIONS: dict[tuple[str, str, np.dtype[Any]], Any] = {}


def address(loss: Loss) -> int:
    """Return the handle by which kernels call `loss`. It is valid until the process ends."""
    methods = [_function(loss, name) for name in METHODS]
    reads = dependencies(*methods)
    # A float field that was given the value 2 must not get integer arithmetic, in which 2**-1 is 0.
    declared = {field.name: field.type for field in getattr(loss, "__attrs_attrs__", ())}
    parameters: Parameters = tuple(
        (name, "i8" if declared.get(name) in (int, "int") else _kind(value), value)
        for name in reads.names
        if _kind(value := getattr(loss, name, None))
    )
    key = reads.fingerprint, parameters
    with _LOCK:
        if key not in _TABLES:
            _TABLES[key] = _table(loss, methods, parameters)
        return int(_TABLES[key].ctypes.data)


def _kind(value: Any) -> str:
    """Return the NumPy type of a number or of a tuple of numbers, and "" for anything else."""
    if isinstance(value, tuple) and value and all(isinstance(own, Real) for own in value):
        return f"({len(value)},)f8"
    return "f8" if isinstance(value, Real) else ""


def _function(loss: Loss, name: str) -> Any:
    """Return the function behind one of the loss's methods, or None if it has no such method."""
    method = getattr(loss, name, None)
    if method is not None and not (inspect.ismethod(method) and method.__self__ is loss):
        raise ComponentError(
            f"{name} of {loss!r} cannot be compiled. Define it in the class, as a plain method."
        )
    return method and method.__func__


def _table(loss: Loss, methods: list[Any], parameters: Parameters) -> Any:
    if numba.config.DISABLE_JIT:
        raise ComponentError(
            "NUMBA_DISABLE_JIT is set, but lrl's solvers can only call a compiled loss. Unset it. "
            "To debug a loss, call its methods yourself: they are plain Python."
        )
    # A record may not be empty.
    parameters = parameters or (("_", "f8", 0.0),)
    layout = np.dtype([(name, kind) for name, kind, _ in parameters], align=True)
    record = np.array([tuple(value for _, _, value in parameters)], dtype=layout)
    addresses = []
    for name, method in zip(METHODS, methods, strict=True):
        try:
            addresses.append(0 if method is None else _compile(name, method, layout).address)
        except (NumbaError, UnsupportedBytecodeError, KeyError, TypeError) as error:
            message = f"{method.__qualname__} cannot be compiled. {_explain(error, loss, name)}"
            # numba's own report runs to dozens of lines. It stays in __context__.
            raise ComponentError(f"The loss method {message}") from None
    return np.concatenate([np.array(addresses, dtype=np.uint64), record.view(np.uint64)])


def _compile(name: str, method: Any, layout: np.dtype[Any]) -> Any:
    """Return one method as a C function, whose `self` is a record of this layout."""
    fingerprint = dependencies(method).fingerprint
    key = name, fingerprint, layout
    if key not in _FUNCTIONS:
        arity, results = METHODS[name]
        result = numba.float64 if results == 1 else numba.types.UniTuple(numba.float64, results)
        signature = (numba.from_dtype(layout), *[numba.float64] * arity), result
        # This is `numba.cfunc` in steps, so that the cache can be set before it compiles.
        function = CFunc(
            jittable(method, fingerprint[:16]), signature, {}, {"error_model": "numpy"}
        )
        keep_on_disk(function, method, fingerprint)
        function.compile()
        _FUNCTIONS[key] = function
    return _FUNCTIONS[key]


def _explain(error: Exception, loss: Loss, name: str) -> str:
    """Return the cause and the remedy of a failure to compile the method `name`."""
    if isinstance(error, KeyError):
        # The record that stands for `self` lacks this field.
        field = str(error.args[0])
        if not hasattr(loss, field):
            return f"It reads self.{field}, which the loss does not have. Define it as a number."
        if callable(getattr(loss, field)):
            return (
                f"It calls self.{field}, but compiled code sees only the numbers in self. Move the "
                "shared code to a plain function outside the class, which may take self."
            )
        return (
            f"It reads self.{field}, a {type(getattr(loss, field)).__name__}, but compiled code "
            "sees only the numbers in self. Make it a number, or a tuple of numbers."
        )
    report = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    if returned := re.search(r"No conversion from (.*) to .* for '\$\d*return_value", report):
        wanted = "a float" if METHODS[name][1] == 1 else "a pair of floats"
        hint = " For np.where, write `x if condition else z`." * ("0d" in returned[1])
        return f"It returns {returned[1]}. Return {wanted} on every path.{hint}"
    if call := re.search(r">>> (.*)", report):
        cause = f"numba has no {call[1]}"
    else:
        lines = (line.strip() for line in report.splitlines() if "mode pipeline" not in line)
        cause = f"numba said: {next(filter(None, lines), '').rstrip('.:')}"
    return (
        f"{cause}. Write scalar Python that uses only math, NumPy's ufuncs, the numbers in self "
        "and plain functions."
    )


def _clip(a: Any, a_min: Any, a_max: Any) -> Any:
    """Implement `np.clip` of a number for numba, whose own version takes only arrays."""
    if not isinstance(a, numba.types.Number):
        return None
    if isinstance(a_min, numba.types.NoneType):
        return lambda a, a_min, a_max: np.minimum(a, a_max)
    if isinstance(a_max, numba.types.NoneType):
        return lambda a, a_min, a_max: np.maximum(a, a_min)
    return lambda a, a_min, a_max: np.minimum(np.maximum(a, a_min), a_max)


overload(np.clip, strict=False)(_clip)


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
