"""Finds the helpers and constants that a function uses, which numba freezes into compiled code."""

import dis
import functools
import hashlib
import marshal
import math
import os
import uuid
from collections.abc import Callable
from numbers import Number
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

import attrs
import numba
import numpy as np
from numba.core.typing.templates import builtin_registry

_PROCESS_TOKEN = uuid.uuid4().hex


@attrs.frozen
class Dependencies:
    """The code and the values that some functions reach, as they are in memory.

    Attributes:
        fingerprint: A digest of them all.
        names: The global and attribute names that the code mentions, sorted.
        readings: Pairs of a function that reads a dependency again, and the value that it gave.
    """

    fingerprint: str
    names: list[str]
    readings: list[tuple[Callable[[], Any], Any]]


_CACHE: dict[tuple[Any, ...], Dependencies] = {}


def dependencies(*functions: Any) -> Dependencies:
    """Follow functions through the helpers, constants and modules that they read."""
    known = _CACHE.get(functions)
    if known is None or any(read() is not value for read, value in known.readings):
        walk = _Walk()
        walk.visit(functions, ())
        digest = hashlib.sha256("\0".join(walk.parts).encode()).hexdigest()
        known = _CACHE[functions] = Dependencies(digest, sorted(walk.names), walk.readings)
    return known


@attrs.define
class _Walk:
    """Describes values as text, so that equal values give equal text in every process."""

    parts: list[str] = attrs.Factory(list)
    names: set[str] = attrs.Factory(set)
    readings: list[tuple[Callable[[], Any], Any]] = attrs.Factory(list)
    seen: dict[Any, int] = attrs.Factory(dict)

    def read(self, reader: Callable[..., Any], *arguments: Any) -> Any:
        value = reader(*arguments)
        self.readings.append((functools.partial(reader, *arguments), value))
        return value

    def visit(self, value: Any, mentioned: tuple[str, ...]) -> None:
        """Add `value`. Of a module, only the `mentioned` attributes count."""
        if _is_helper(value):
            if self._is_new(value):
                self._visit_function(value)
        elif isinstance(value, ModuleType):
            self.parts.append(value.__name__)
            if value not in (math, np) and self._is_new((value, mentioned)):
                for name in mentioned:
                    self.visit(self.read(vars(value).get, name), mentioned)
        elif isinstance(value, tuple):
            self.parts.append(f"{getattr(value, '_fields', '')} of {len(value)}")
            for item in value:
                self.visit(item, mentioned)
        elif isinstance(value, np.ndarray | np.generic):
            # The bytes are a new object each time, so an edit in place is never overlooked.
            digest = hashlib.sha256(self.read(value.tobytes)).hexdigest()
            self.parts.append(f"{value.dtype} {value.shape} {digest}")
        elif isinstance(value, Number | str | bytes | BuiltinFunctionType | np.ufunc | None):
            self.parts.append(repr(value))
        else:
            self._visit_opaque(value)

    def _visit_opaque(self, value: Any) -> None:
        """Add a value whose code cannot be read, such as a jitted function, by its identity.

        The fingerprint then matches in no other process, so stale code is never loaded from disk.
        """
        self.parts.append(f"{_PROCESS_TOKEN} {os.getpid()} {id(value)}")

    def _visit_function(self, function: Any) -> None:
        code = self.read(getattr, function, "__code__")
        mentioned = _names(code, "LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD")
        self.names.update(mentioned)
        if self.read(_is_overloaded, function):
            self._visit_opaque(function)
        # Cached code names its modules, and a file may be imported under several names.
        self.parts.append(str(function.__module__))
        # Later versions of marshal's format depend on reference counts.
        self.parts.append(marshal.dumps(code, 2).hex())
        self.visit(self.read(getattr, function, "__defaults__"), mentioned)
        for name in _names(code, "LOAD_GLOBAL"):
            self.visit(self.read(function.__globals__.get, name), mentioned)
        for cell in function.__closure__ or ():
            self.visit(self.read(getattr, cell, "cell_contents"), mentioned)

    def _is_new(self, key: Any) -> bool:
        count = len(self.seen)
        self.parts.append(str(self.seen.setdefault(key, count)))
        return len(self.seen) > count


def jittable(function: Any, suffix: str, helpers: dict[Any, Any] | None = None) -> Any:
    """Return a copy of `function` in which each plain function that it calls is a jitted copy.

    Fresh copies read the constants afresh. Their names end in `suffix`, since numba links by name,
    and could otherwise take an earlier version from the disk for this one. A function that has
    its own `numba.extending.overload` is not copied, so that numba uses that implementation.
    """
    helpers = {} if helpers is None else helpers
    code, scope = function.__code__, dict(function.__globals__)
    cells = tuple(CellType() for _ in code.co_freevars)
    copy = FunctionType(code, scope, None, function.__defaults__, cells)
    copy.__qualname__ = f"{function.__qualname__}_{suffix}"
    helpers[function] = numba.njit(copy, error_model="numpy")

    def jitted(value: Any) -> Any:
        if not _is_helper(value) or _is_overloaded(value):
            return value
        if value not in helpers:
            jittable(value, suffix, helpers)
        return helpers[value]

    for name in scope.keys() & _names(code, "LOAD_GLOBAL"):
        scope[name] = jitted(scope[name])
    for cell, original in zip(cells, function.__closure__ or (), strict=True):
        cell.cell_contents = jitted(original.cell_contents)
    return copy


def _is_helper(value: Any) -> bool:
    """Whether `value` is a plain function, other than NumPy's, which numba implements."""
    return isinstance(value, FunctionType) and str(value.__module__).split(".")[0] != "numpy"


def _is_overloaded(function: Any) -> bool:
    """Whether numba has been given an implementation of `function` other than its own body."""
    return id(function) in _overloaded(len(builtin_registry.globals))


@functools.lru_cache(maxsize=1)
def _overloaded(count: int) -> set[int]:
    """Return the ids of the overloaded functions among numba's first `count` registrations."""
    return {
        id(function)
        for function, kind in builtin_registry.globals[:count]
        if not all(map(_compiles_the_body, getattr(kind, "templates", [None])))
    }


def _compiles_the_body(template: Any) -> bool:
    """Whether a numba template comes from `register_jitable`.

    Such a function is copied like a plain one, so that it may call plain functions in its turn.
    """
    implementation = getattr(template, "_overload_func", None)
    return getattr(implementation, "__qualname__", "").startswith("register_jitable.")


@functools.cache
def _names(code: CodeType, *operations: str) -> tuple[str, ...]:
    """Return the names on which `code`, or code nested in it, performs these operations."""
    names = {step.argval for step in dis.get_instructions(code) if step.opname in operations}
    inner = [_names(part, *operations) for part in code.co_consts if isinstance(part, CodeType)]
    return tuple(sorted(names.union(*inner)))
