"""The compiled pieces that solvers share: calls into a loss, and one task's Gram matrix K.

A batch's features come in two blocks, a dense Z and a sparse S, with K = ZZᵀ + SSᵀ. `S` is a
tuple of CSR's three arrays and a scratch vector of length d, which is zero between uses.
"""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from lrl.core.arrays import Array, Indices

Function = TypeVar("Function", bound=Callable[..., Any])
Sparse: TypeAlias = tuple[Indices, Indices, Array, Array]

# A loss's scalar methods in the order of its table, each with its counts of arguments and results.
METHODS = {
    "value": (2, 1),
    "conjugate": (2, 1),
    "domain": (1, 2),
    "step": (4, 1),
    "derivative": (2, 1),
    "curvature": (2, 1),
}
_EDITION = zlib.crc32(Path(__file__).read_bytes())


def cached(build: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """Compile with numba's disk cache, which raises where it has no file or no folder to use."""
    try:
        return build(cache=True)(function)
    except RuntimeError:
        return build()(function)


def kernel(function: Function) -> Function:
    """Compile `function` on first use. It releases the GIL, and sums may be reordered."""
    # numba's cache overlooks a change to a callee in another file; a new name does not.
    function.__qualname__ += f"_{_EDITION:x}"
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    return cast(Function, cached(functools.partial(numba.njit, **options), function))


def _method(name: str) -> Any:
    """Return `call(loss, (floats...))`, which calls a method through the table at `loss`."""
    arity, results = METHODS[name]
    result = numba.float64 if results == 1 else numba.types.UniTuple(numba.float64, results)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word, pointer = ir.IntType(64), ir.IntType(8).as_pointer()
        kind = ir.FunctionType(
            context.get_value_type(result), [pointer, *[ir.DoubleType()] * arity]
        )
        slot = builder.add(values[0], word(8 * list(METHODS).index(name)))
        target = builder.load(builder.inttoptr(slot, word.as_pointer()))
        parameters = builder.inttoptr(builder.add(values[0], word(8 * len(METHODS))), pointer)
        floats = [builder.extract_value(values[1], i) for i in range(arity)]
        return builder.call(builder.inttoptr(target, kind.as_pointer()), [parameters, *floats])

    def call(context: Any, loss: Any, floats: Any) -> Any:
        return result(numba.int64, numba.types.UniTuple(numba.float64, arity)), generate

    return intrinsic(call)


value, conjugate, domain, step, derivative, curvature = map(_method, METHODS)


@kernel
def clip(loss: int, b: float, y: float) -> float:
    """Return the point of the conjugate's domain nearest to b. A NaN stays one."""
    low, high = domain(loss, (y,))
    return float(low if b < low else high if b > high else b)


@kernel
def gram(Z: Array, S: Sparse, lo: int, hi: int) -> Array:
    """Return K for rows lo to hi, or a 0×0 array where working from the features is cheaper."""
    starts, columns, entries, scratch = S
    m, stored = hi - lo, starts[hi] - starts[lo]
    if m > max(32, min(256, 2 * (Z.shape[1] + stored // m))):
        return np.empty((0, 0))
    K: Array = np.dot(Z[lo:hi], Z[lo:hi].T) if Z.shape[1] else np.zeros((m, m))
    if stored:
        for i in range(m):
            for at in range(starts[lo + i], starts[lo + i + 1]):
                scratch[columns[at]] = entries[at]
            for j in range(i + 1):
                total = K[i, j]
                for at in range(starts[lo + j], starts[lo + j + 1]):
                    total += scratch[columns[at]] * entries[at]
                K[i, j] = K[j, i] = total
            for at in range(starts[lo + i], starts[lo + i + 1]):
                scratch[columns[at]] = 0.0
    return K


@kernel
def spread(Z: Array, S: Sparse, lo: int, v: Array) -> Array:
    """Return Zᵀv for the task that starts at row lo, and add Sᵀv to the scratch vector."""
    starts, columns, entries, scratch = S
    w = np.zeros(Z.shape[1])
    for i in range(len(v)):
        scale = v[i]
        for j in range(len(w)):
            w[j] += scale * Z[lo + i, j]
        for at in range(starts[lo + i], starts[lo + i + 1]):
            scratch[columns[at]] += scale * entries[at]
    return w


@kernel
def gather(Z: Array, S: Sparse, lo: int, w: Array, out: Array) -> None:
    """Set out to Zw + S·scratch for the task that starts at row lo, and clear the scratch."""
    starts, columns, entries, scratch = S
    for i in range(len(out)):
        total = 0.0
        for j in range(len(w)):
            total += Z[lo + i, j] * w[j]
        for at in range(starts[lo + i], starts[lo + i + 1]):
            total += entries[at] * scratch[columns[at]]
        out[i] = total
    for at in range(starts[lo], starts[lo + len(out)]):
        scratch[columns[at]] = 0.0


@kernel
def multiply(K: Array, Z: Array, S: Sparse, lo: int, ridge: Array, v: Array, out: Array) -> None:
    """Set out to (K + diag(ridge))·v, from the features if K was not formed."""
    m = len(v)
    if len(K):
        for i in range(m):
            total = ridge[i] * v[i]
            for j in range(m):
                total += K[i, j] * v[j]
            out[i] = total
    else:
        gather(Z, S, lo, spread(Z, S, lo, v), out)
        for i in range(m):
            out[i] += ridge[i] * v[i]


@kernel
def measure(
    loss: int, y: Array, p: Array, offsets: Array, b: Array, fit: Array, tol: float
) -> tuple[float, float, bool]:
    """Return a task's primal value, its dual value, and whether they are within `tol`.

    p holds the rows' shares of the task, b = −λα/p their slopes, and fit = Kα.
    """
    losses = linear = penalty = size = 0.0
    for i in range(len(y)):
        a = offsets[i] + fit[i]
        losses += p[i] * value(loss, (a, y[i]))
        linear += p[i] * (b[i] * offsets[i] - conjugate(loss, (b[i], y[i])))
        penalty -= 0.5 * p[i] * b[i] * fit[i]
        size += p[i] * abs(b[i]) * (abs(a) + abs(offsets[i]))
    primal, dual = losses + penalty, linear - penalty
    # The last term is the rounding error of the gap, which no iteration can remove.
    return primal, dual, primal - dual <= tol * abs(primal) + 2e-15 * size


@kernel
def measure_batch(
    loss: int, Z: Array, S: Sparse, tasks: tuple[Any, ...], b: Array, tol: float
) -> tuple[Array, Array, Any]:
    """Return `measure` of every task, as three arrays."""
    starts, y, p, offsets, lam, smoothing = tasks
    primal, dual, converged = np.empty(len(lam)), np.empty(len(lam)), np.empty(len(lam), np.bool_)
    for t in range(len(lam)):
        lo, hi = starts[t], starts[t + 1]
        fit = np.empty(hi - lo)
        gather(Z, S, lo, spread(Z, S, lo, -p[lo:hi] * b[lo:hi] / lam[t]), fit)
        fit -= smoothing * b[lo:hi]
        primal[t], dual[t], converged[t] = measure(
            loss, y[lo:hi], p[lo:hi], offsets[lo:hi], b[lo:hi], fit, tol
        )
    return primal, dual, converged


@kernel
def evaluate(loss: int, method: int, x: Array, y: Array) -> Array:
    """Return a method, given by its place in METHODS, at each (x, y). `domain` clips x."""
    out = np.empty(len(x))
    for i in range(len(x)):
        if method == 0:
            out[i] = value(loss, (x[i], y[i]))
        elif method == 1:
            out[i] = conjugate(loss, (x[i], y[i]))
        elif method == 2:
            out[i] = clip(loss, x[i], y[i])
        elif method == 4:
            out[i] = derivative(loss, (x[i], y[i]))
        else:
            out[i] = curvature(loss, (x[i], y[i]))
    return out
