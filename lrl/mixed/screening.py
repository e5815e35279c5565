"""Reads a layout off the rows: what cannot vary by group, and what is only rounding error."""

import attrs
import numpy as np
import scipy.linalg
from numpy.typing import NDArray
from scipy import sparse

from lrl.core.arrays import DENSE_LIMIT, Array, Indices, dense, is_sparse
from lrl.mixed.chunks import Chunk
from lrl.mixed.design import Design
from lrl.mixed.expansion import Estimate, expansions
from lrl.mixed.layout import CONSTANT, DESCRIPTORS, FEATURES, FEW_COLUMNS, LEVELS, Layout

Mask = NDArray[np.bool_]

# A category of more levels is shrunk like a factor.
MANY_LEVELS = 32
# A number is nearly collinear if those before it leave less than this share of its variance.
_COLLINEAR = 1e-3
# Z is made dense, and a category of many levels may join it, within this many numbers.
_AFFORDABLE = 2**25


@attrs.frozen(eq=False)
class Schema:
    """What the encoder knows of the d features, of which the last is the constant.

    Attributes:
        sources: The column of the table that each came from, counting up from 0.
        standardised: Whether each is a number with mean 0 and variance 1.
        missing_is_zero: Whether a missing cell is encoded as 0 in all its features.
        faint: Whether each varies so little, beside its size, that rounding could be the cause.
        idle: Orthonormal columns to which every row is orthogonal.
        asked: Whether the user lets each vary by group, or None to have that chosen.
        settled: A layout that must be kept, because groups were solved in it.
    """

    sources: Indices
    standardised: Mask
    missing_is_zero: bool
    faint: Mask
    idle: Array
    asked: Mask | None
    settled: Layout | None = None

    def idle_within(self, layout: Layout) -> Array:
        idle = self.idle[layout.varying]
        return idle[:, idle.any(axis=0)]


def lay_out(schema: Schema, design: Design, sample: Design) -> Layout:
    """Return the layout in which all varies but a group's descriptors and large categories."""
    sources = schema.sources
    large = np.bincount(sources) > MANY_LEVELS
    descriptor = _describes_groups(design, schema, ~large)[sources]
    blocks = np.where(descriptor, DESCRIPTORS, FEATURES)
    blocks = np.where(large[sources], LEVELS - 1 + np.cumsum(large)[sources], blocks)
    varies = blocks == FEATURES if schema.asked is None else schema.asked.copy()
    blocks[-1], varies[-1] = CONSTANT, True
    return _with_varying(
        Layout(sources, blocks, True, _basis(schema, sample, varies)), varies, design
    )


def _with_varying(layout: Layout, varies: Mask, design: Design) -> Layout:
    q = int(varies.sum())
    small = q <= FEW_COLUMNS or (q <= DENSE_LIMIT and q * len(design.Y) <= _AFFORDABLE)
    is_dense = small or not is_sparse(design.X)
    return attrs.evolve(layout, varying=np.flatnonzero(varies), is_dense=is_dense)


def _describes_groups(design: Design, schema: Schema, candidates: Mask) -> Mask:
    """Return whether each column differs between groups, and within none."""
    sources = schema.sources
    if design.sizes.max() == 1 or len(design) == 1 or candidates[sources].sum() > DENSE_LIMIT:
        return np.zeros_like(candidates)
    candidates = candidates & (np.arange(len(candidates)) < sources[-1])
    low, high = np.full(len(sources), np.inf), np.full(len(sources), -np.inf)
    for piece in design.pieces(len(design.Y) * int(candidates[sources].sum()) // 2**20):
        if not len(left := np.flatnonzero(candidates[sources])):
            break
        X = dense(piece.X[:, left])
        low[left], high[left] = np.fmin(low[left], X.min(0)), np.fmax(high[left], X.max(0))
        if schema.missing_is_zero:
            firsts = np.flatnonzero(np.diff(sources[left], prepend=-1))
            present = np.logical_or.reduceat(X != 0, firsts, axis=1)
            X = np.where(np.repeat(present, np.diff(firsts, append=len(left)), axis=1), X, np.nan)
        spans = np.fmax.reduceat(X, piece.starts[:-1]) - np.fmin.reduceat(X, piece.starts[:-1])
        candidates[sources[left[(spans > 1e-5).any(axis=0)]]] = False
    candidates &= np.bincount(sources, high - low > 1e-5) > 0
    return candidates


def _basis(schema: Schema, sample: Design, varies: Mask) -> "sparse.csr_array[np.float64] | None":
    """Return the basis in which small differences count only if the target bears them out.

    A nearly collinear number is replaced by what is new in it, since a prior would otherwise shrink
    that away. A faint one is dropped, since it would otherwise be magnified.
    """
    # Varying features come first, so that none of them comes to depend on a shared one.
    numbers = np.flatnonzero(schema.standardised)
    numbers, n, d = numbers[np.argsort(~varies[numbers], kind="stable")], len(sample.Y), len(varies)
    if not 0 < len(numbers) <= DENSE_LIMIT:
        return None
    columns, roots = np.append(d - 1, numbers), np.sqrt(sample.weights / sample.weights.sum())
    A, basis = roots[:, None] * dense(sample.X[:, columns]), sparse.eye_array(d, format="lil")
    faint = schema.faint[columns]
    dropped = np.flatnonzero(faint)[~_bears_on_target(A[:, faint], A[:, ~faint], sample)]
    basis[columns[dropped], columns[dropped]] = 0.0
    A, columns, changed = np.delete(A, dropped, axis=1), np.delete(columns, dropped), len(dropped)
    if n > 2 * len(columns) and np.linalg.eigvalsh(A.T @ A)[0] < _COLLINEAR:
        independent = np.abs(np.diag(np.linalg.qr(A, mode="r"))) > 1e-9
        (Q, R), columns = np.linalg.qr(A[:, independent]), columns[independent]
        near = np.diag(R) ** 2 < _COLLINEAR * (R * R).sum(axis=0)
        inverse = scipy.linalg.solve_triangular(R, np.diag(np.sign(np.diag(R))))
        for j in np.flatnonzero(near)[_bears_on_target(Q[:, near], Q[:, ~near], sample)]:
            basis[columns, columns[j]], changed = inverse[:, j], True
    return basis.tocsr() if changed else None


def _bears_on_target(tested: Array, others: Array, sample: Design) -> Mask:
    """Return whether each column clearly explains some of what the others leave of the target.

    It may do so between groups, within them, or with a slope that differs from group to group.
    The rows of both matrices are scaled by the roots of their weights.
    """
    if not tested.size:
        return np.zeros(tested.shape[1], bool)
    w, copies = sample.weights[:, None], sample.copies[:, None]
    total, counts = sample.summing(np.ones(len(w))), sample.counts[:, None]
    Y = np.sqrt(w) * sample.Y
    X, R = tested / np.sqrt(w), (Y - others @ np.linalg.lstsq(others, Y)[0]) / np.sqrt(w)
    centred = [A - (total @ (w * A) / (total @ w))[sample.owners] for A in (X, R)]
    scores = []
    for head in range(sample.heads):
        between = total @ (w * X * R[:, [head]])
        terms = w * centred[0] * centred[1][:, [head]]
        within, spread = (
            total @ terms,
            total @ (terms**2 / copies) * counts / np.maximum(counts - 1, 1),
        )
        scores += [
            np.abs(between.sum(axis=0)) / np.sqrt((between**2).sum(axis=0) + 1e-300),
            np.abs(within.sum(axis=0)) / np.sqrt(spread.sum(axis=0) + 1e-300),
            (within**2 - spread).sum(axis=0) / np.sqrt(2 * (spread**2).sum(axis=0) + 1e-300) / 2,
        ]
    return np.max(scores, axis=0) > 3.5  # type: ignore[no-any-return]


def widened(layout: Layout, design: Design, sample: Design, at: Estimate) -> Layout:
    """Return the layout in which a large category varies too, if held-out residuals ask for it."""
    varies = ~layout.is_shared
    blocks = np.unique(layout.blocks[~varies & (layout.blocks >= LEVELS)])
    if not len(blocks):
        return layout
    # Without its quadratic shortcut the expansion has one residual for each row.
    at = attrs.evolve(at, family=attrs.evolve(at.family, quadratic=False))
    E = np.hstack([e.S @ e.residuals[:, None] for e in expansions(Chunk(sample), at)])
    for block in blocks:
        members = layout.blocks == block
        if len(design) * design.heads * (varies | members).sum() <= _AFFORDABLE:
            levels = sparse.csr_array(sample.X[:, np.flatnonzero(members)] > 0, dtype=np.float64)
            varies = varies | members if _interacts(levels, sample, E) else varies
    return layout if (varies == ~layout.is_shared).all() else _with_varying(layout, varies, design)


def _interacts(levels: "sparse.csr_array[np.float64]", sample: Design, E: Array) -> bool:
    """Whether a group's other rows predict 2% of a row's residual through its level.

    They may do so by sharing the level, or by levels that move with it in the other half of the
    groups.
    """
    rows, codes = levels.nonzero()
    owners, rng = sample.owners[rows], np.random.default_rng(0)
    cells = np.unique(owners * levels.shape[1] + codes, return_inverse=True)[1]
    same, alike, E = np.zeros(E[rows].shape), np.zeros(E[rows].shape), E[rows]
    for head, e in enumerate(E.T):
        same[:, head] = (np.bincount(cells, e)[cells] - e) / (np.bincount(cells)[cells] + 1)
        scaled = e / np.sqrt(np.bincount(codes, e * e)[codes] + 1e-300)
        U = sparse.csr_array((scaled, (owners, codes)), (len(sample), levels.shape[1]))
        for half in (0, 1):
            V, other, own = rng.normal(size=(U.shape[1], 4)), U[1 - half :: 2], owners % 2 == half
            for _ in range(8):
                V = np.linalg.qr(other.T @ (other @ V))[0]
            loadings = V[codes[own]]
            traits = (U @ V)[owners[own]] - scaled[own, None] * loadings
            alike[own, head] = (traits * loadings).sum(axis=1)
    for guess in (same, alike):
        agreement = guess * E
        gain = agreement.sum() ** 2 / max(np.vdot(guess, guess) * np.vdot(E, E), 1e-300)
        if gain > 0.02 and agreement.sum() > 5 * np.linalg.norm(agreement):
            return True
    return False
