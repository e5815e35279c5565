"""The compiled pieces that solvers share: calls into a loss, and one task's Gram matrix K.

A batch's features come in two blocks, a dense Z and a sparse S, with K = ZZᵀ + SSᵀ. `S` is a
tuple of CSR's three arrays and a scratch vector of length d, which is zero between uses.

A kernel takes its loss as an integer, so it is compiled and cached once for all losses. (One that
took a jitted function would be compiled again in every process.) The integer is the address of a
table of 8-byte words, which `compiled.address` builds and never frees:

    words 0 to 5   the address of each method's C function, in the order of METHODS
    words 6 on     the loss's numbers and tuples of them, as a NumPy record of float64 and int64

Each C function takes a pointer to that record, which is its `self`, and then its floats. So
`value(loss, (a, y))` in a kernel is what C would write as

    ((double (*)(void *, double, double)) loss[0])(loss + 6, a, y)

Nothing is checked at run time. A method that the loss lacks has the address 0, and calling it
kills the process, so callers check first, as a solver does through its `needs`.

To add a method, append it to METHODS, and name it in the line that follows `_method` and in
`evaluate`.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from lrl.core.arrays import Array, Indices
from lrl.core.caching import keep_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])
Sparse: TypeAlias = tuple[Indices, Indices, Array, Array]
# A batch: its starts, y, shares, offsets, slopes, λ and smoothing. Solvers overwrite the slopes.
Tasks: TypeAlias = tuple[Indices, Array, Array, Array, Array, Array, float]
# A square array for K, ten vectors as long as a task, one as wide as Z, and an order of rows
Workspace: TypeAlias = tuple[Array, Array, Array, Indices]
# Each task's primal value, its dual value, and whether their gap is within the tolerance
Results: TypeAlias = tuple[Array, Array, Any]
# What `multiply` needs of one task: K (with 0 rows if it is not formed), Z, S, the task's first
# row, a diagonal to add to K, and a work vector as wide as Z
Operator: TypeAlias = tuple[Array, Array, Sparse, int, Array, Array]

# A loss's scalar methods in the order of its table, each with its counts of arguments and results.
METHODS = {
    "value": (2, 1),
    "conjugate": (2, 1),
    "domain": (1, 2),
    "step": (4, 1),
    "derivative": (2, 1),
    "curvature": (2, 1),
}
# Kernels in other files include these functions, so a change here must invalidate their caches.
_SOURCE_CHECKSUM = str(zlib.crc32(Path(__file__).read_bytes()))


def kernel(function: Function, *, allocates: bool = True) -> Function:
    """Compile `function` on first use. It releases the GIL, and sums may be reordered."""
    compiled = numba.njit(
        function,
        nogil=True,
        error_model="numpy",
        fastmath={"reassoc", "contract"},
        # This private option turns off numba's runtime, which allocates and counts references.
        # Should numba drop it, leave it out: only speed depends on it.
        _nrt=allocates,
    )
    keep_on_disk(compiled, function, _SOURCE_CHECKSUM)
    return cast(Function, compiled)


def tight(function: Function) -> Function:
    """Compile a kernel that allocates nothing, so its views of arrays need no reference counts.

    On a task of 20 rows the counting would take as long as the arithmetic.
    """
    return kernel(function, allocates=False)


def _method(name: str) -> Any:
    """Return `call(loss, (floats...))`, which calls a method through the table at `loss`."""
    arity, results = METHODS[name]
    result = numba.float64 if results == 1 else numba.types.UniTuple(numba.float64, results)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """Emit the LLVM code that loads the method's address and calls it."""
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
        """Give numba the call's signature, and its generator."""
        return result(numba.int64, numba.types.UniTuple(numba.float64, arity)), generate

    return intrinsic(call)


value, conjugate, domain, step, derivative, curvature = map(_method, METHODS)


@tight
def clip(loss: int, b: float, y: float) -> float:
    """Return the point of the conjugate's domain nearest to b. A NaN stays NaN."""
    low, high = domain(loss, (y,))
    return float(low if b < low else high if b > high else b)


@tight
def copy(source: Array, target: Array) -> None:
    for j in range(len(source)):
        target[j] = source[j]


@tight
def dot(u: Array, v: Array) -> float:
    total = 0.0
    for i in range(len(u)):
        total += u[i] * v[i]
    return total


@tight
def task_rows(tasks: Tasks, t: int) -> tuple[Array, Array, Array, Array]:
    """Return views of task t's targets, shares, offsets and slopes."""
    starts, y, p, offsets, b, _, _ = tasks
    lo, hi = starts[t], starts[t + 1]
    return y[lo:hi], p[lo:hi], offsets[lo:hi], b[lo:hi]


@tight
def gram(Z: Array, S: Sparse, lo: int, hi: int, K: Array) -> int:
    """Write the m×m Gram matrix of rows lo to hi into K[:m, :m], and return m.

    If working from the features is cheaper, write nothing and return 0.
    """
    starts, columns, entries, scratch = S
    m, stored = hi - lo, starts[hi] - starts[lo]
    if m > max(32, min(len(K), 2 * (Z.shape[1] + stored // m))):
        return 0
    # Blocks of 2×4 entries keep eight sums in registers, which beats BLAS at these sizes.
    for i0 in range(0, m, 2):
        i1 = min(i0 + 1, m - 1)
        u0, u1 = Z[lo + i0], Z[lo + i1]
        for j0 in range(0, i1 + 1, 4):
            j1, j2, j3 = min(j0 + 1, m - 1), min(j0 + 2, m - 1), min(j0 + 3, m - 1)
            v0, v1, v2, v3 = Z[lo + j0], Z[lo + j1], Z[lo + j2], Z[lo + j3]
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
            for k in range(len(u0)):
                a0, b0 = a0 + u0[k] * v0[k], b0 + u1[k] * v0[k]
                a1, b1 = a1 + u0[k] * v1[k], b1 + u1[k] * v1[k]
                a2, b2 = a2 + u0[k] * v2[k], b2 + u1[k] * v2[k]
                a3, b3 = a3 + u0[k] * v3[k], b3 + u1[k] * v3[k]
            for j, a, b in ((j0, a0, b0), (j1, a1, b1), (j2, a2, b2), (j3, a3, b3)):
                K[i0, j] = K[j, i0] = a
                K[i1, j] = K[j, i1] = b
    for i in range(m if stored else 0):
        for at in range(starts[lo + i], starts[lo + i + 1]):
            scratch[columns[at]] = entries[at]
        for j in range(i + 1):
            total = K[i, j]
            for at in range(starts[lo + j], starts[lo + j + 1]):
                total += scratch[columns[at]] * entries[at]
            K[i, j] = K[j, i] = total
        for at in range(starts[lo + i], starts[lo + i + 1]):
            scratch[columns[at]] = 0.0
    return m


@tight
def spread(Z: Array, S: Sparse, lo: int, v: Array, w: Array) -> None:
    """Set w to Zᵀv for the task that starts at row lo, and add Sᵀv to the scratch vector."""
    starts, columns, entries, scratch = S
    for j in range(len(w)):
        w[j] = 0.0
    for i in range(len(v)):
        scale, row = v[i], Z[lo + i]
        for j in range(len(w)):
            w[j] += scale * row[j]
        for at in range(starts[lo + i], starts[lo + i + 1]):
            scratch[columns[at]] += scale * entries[at]


@tight
def gather(Z: Array, S: Sparse, lo: int, w: Array, out: Array) -> None:
    """Set out to Zw + S·scratch for the task that starts at row lo, and clear the scratch."""
    starts, columns, entries, scratch = S
    for i in range(len(out)):
        total, row = 0.0, Z[lo + i]
        for j in range(len(w)):
            total += row[j] * w[j]
        for at in range(starts[lo + i], starts[lo + i + 1]):
            total += entries[at] * scratch[columns[at]]
        out[i] = total
    for at in range(starts[lo], starts[lo + len(out)]):
        scratch[columns[at]] = 0.0


@tight
def multiply(task: Operator, v: Array, out: Array) -> None:
    """Set out to (K + diag(ridge))·v, from the features if K was not formed."""
    K, Z, S, lo, ridge, w = task
    m = len(v)
    if not len(K):
        spread(Z, S, lo, v, w)
        gather(Z, S, lo, w, out)
        for i in range(m):
            out[i] += ridge[i] * v[i]
        return
    for i0 in range(0, m, 4):
        i1, i2, i3 = min(i0 + 1, m - 1), min(i0 + 2, m - 1), min(i0 + 3, m - 1)
        k0, k1, k2, k3 = K[i0], K[i1], K[i2], K[i3]
        a0 = a1 = a2 = a3 = 0.0
        for j in range(m):
            a0, a1 = a0 + k0[j] * v[j], a1 + k1[j] * v[j]
            a2, a3 = a2 + k2[j] * v[j], a3 + k3[j] * v[j]
        for i, total in ((i0, a0), (i1, a1), (i2, a2), (i3, a3)):
            out[i] = total + ridge[i] * v[i]


@tight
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


@tight
def measure_batch(
    loss: int, Z: Array, S: Sparse, tasks: Tasks, workspace: Workspace, results: Results, tol: float
) -> None:
    """Fill `results` for the slopes as they are. It takes the same arguments as a solver."""
    starts, _, _, _, _, lam, smoothing = tasks
    (_, vectors, w, _), (primal, dual, converged) = workspace, results
    for t in range(len(lam)):
        y, p, offsets, b = task_rows(tasks, t)
        lo, m = starts[t], len(y)
        alpha, fit = vectors[0][:m], vectors[1][:m]
        for i in range(m):
            alpha[i] = -p[i] * b[i] / lam[t]
        spread(Z, S, lo, alpha, w)
        gather(Z, S, lo, w, fit)
        for i in range(m):
            fit[i] -= smoothing * b[i]
        primal[t], dual[t], converged[t] = measure(loss, y, p, offsets, b, fit, tol)


@kernel
def row_dots(X: Array, starts: Indices, W: Array) -> Array:
    """Return each row's product with its own task's row of W."""
    out = np.empty(len(X))
    for t in range(len(W)):
        for i in range(starts[t], starts[t + 1]):
            total = 0.0
            for j in range(X.shape[1]):
                total += X[i, j] * W[t, j]
            out[i] = total
    return out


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
