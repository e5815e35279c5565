"""Joint draws of the errors of some rows' scores, and of their noise.

Rows of one group share its coefficients, its path and its scale. All rows share the shared effects,
the levels that they have, and the common level. What is left of a row's variance is its own.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import Array, Indices, Matrix, dense, is_sparse
from lrl.core.batch import ranges
from lrl.core.kernels import kernel
from lrl.mixed.design.layout import LEVELS
from lrl.mixed.gaussian.scales import t_inflation
from lrl.mixed.groups import uncertainty
from lrl.mixed.groups.block import Block
from lrl.mixed.groups.lookup import Lookup
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.model import Model, Query
from lrl.mixed.time.paths import CommonSteps, Paths
from lrl.mixed.time.ties import WINDOW, Ties
from lrl.mixed.time.timeline import Timeline

# Given a generator and a count, it returns rows × count draws.
Sampler = Callable[[np.random.Generator, int], Array]
# A group's scale is drawn no further out than this share of its posterior. Where groups differ much
# in noise the rest has no finite mean, and would decide every total.
_NOISIEST = 0.01


@attrs.frozen(eq=False)
class _Rows:
    """The rows of a block of groups, by group and time, and the variances that they must have."""

    block: Block
    X: Matrix
    codes: Indices
    times: Array
    starts: Indices
    variances: Array


@attrs.frozen(eq=False)
class _Grouped:
    """Errors that are loadings on normals of which each group has its own, and each row's noise."""

    loadings: Array
    noises: Array


@attrs.frozen(eq=False)
class _Piece:
    """The errors of some `_Rows`, in the score's units.

    Attributes:
        own: What is proportional to a group's scale.
        freedom: Each group's degrees of freedom for that scale.
        borrowed: The loadings on what else belongs to a group alone.
        effects: Those on the errors of the shared effects.
        levels: Those on the levels' errors, and each group's, which are taken off again.
    """

    starts: Indices
    own: _Grouped | Paths
    freedom: Array
    borrowed: Array
    effects: Array
    levels: tuple[Matrix, ...]

    @cached_property
    def _scaling(self) -> tuple[Array, Array]:
        """The least chi-square that each group draws, and what its scale is over one of them."""
        from scipy.special import chdtri

        freedom = self.freedom[:, None]
        return chdtri(freedom, 1 - _NOISIEST), freedom / t_inflation(freedom)  # type: ignore[return-value]

    def draw(
        self, rng: np.random.Generator, normals: Array, effects: Array, levels: Array
    ) -> Array:
        """Return rows × draws, given standard normals for the rows, the effects and the levels."""
        own, sizes, count = self.own, np.diff(self.starts), normals.shape[1]
        if isinstance(own, Paths):
            found = own.draw(normals)
        else:
            found = own.noises[:, None] * normals + _by_group(own.loadings, self.starts, rng, count)
        if (freedom := self.freedom[:, None]).max() < np.inf:
            least, scales = self._scaling
            squares = np.maximum(rng.chisquare(freedom, (len(freedom), count)), least)
            found *= np.sqrt(scales / squares).repeat(sizes, axis=0)
        if self.borrowed.size or self.effects.size:
            found += _by_group(self.borrowed, self.starts, rng, count) + self.effects @ effects
        if self.levels:
            found += self.levels[0] @ levels - (self.levels[1] @ levels).repeat(sizes, axis=0)
        return found


@attrs.frozen(eq=False)
class Errors:
    """The joint distribution of the rows' errors, each over the root of its variance.

    Attributes:
        places: Where each of the query's rows is among the pieces'.
        levels: How many of them any row depends on.
    """

    pieces: list[_Piece]
    places: Indices
    deviations: Array
    levels: int
    common: CommonSteps | None = None
    ties: Ties | None = None

    @classmethod
    def of(cls, model: Model, query: Query, variances: Array) -> Self:
        """Return that of a model with one response, under which the rows have these variances."""
        predictor, time = model.predictor, model.predictor.family.time
        X = predictor.layout.rebased(model.with_season(query.X, query.times))
        order, sizes = np.lexsort([query.times, query.owners]), np.bincount(query.owners)
        times = time.calendar.positions(query.times) if time else query.times
        firsts, pieces, paths, taken = sizes.cumsum() - sizes, [], [], []
        kept = {"since": times.min(), "before": WINDOW + 1}
        for block, groups in Lookup(predictor, model.effects).posteriors(query.keys, True, **kept):
            rows, starts = ranges(firsts[groups], sizes[groups])
            taken.append(rows := order[rows])
            pieces.append(
                _piece(
                    model,
                    _Rows(block, X[rows], query.codes[rows], times[rows], starts, variances[rows]),
                )
            )
            paths += [series.path for series in block.series]
        columns = [A.indices for piece in pieces for A in piece.levels]
        used, order = np.unique(np.concatenate([sizes[:0], *columns])), np.concatenate(taken)
        pieces = [attrs.evolve(p, levels=tuple(A[:, used] for A in p.levels)) for p in pieces]
        found = cls(pieces, order.argsort(), np.sqrt(variances + 1e-300), len(used))
        if not time:
            return found
        path, sizes = Timeline.join(paths), np.concatenate([np.diff(p.starts) for p in pieces])
        common = CommonSteps.of(time.common, path.latest.repeat(sizes), times[order])
        ties = Ties.of(path, times[order], np.arange(len(sizes)).repeat(sizes), time.together)
        return attrs.evolve(found, common=common, ties=ties)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        out = (
            self.ties.surprises(rng, count)
            if self.ties
            else rng.standard_normal((len(self.places), count))
        )
        effects = rng.standard_normal((self.pieces[0].effects.shape[1], count))
        levels, first = rng.standard_normal((self.levels, count)), 0
        for piece in self.pieces:
            rows, first = slice(first, first + piece.starts[-1]), first + piece.starts[-1]
            out[rows] = piece.draw(rng, out[rows], effects, levels)
        if self.common:
            out += self.common.draw(rng, count)
        return out[self.places] / self.deviations[:, None]


def _piece(model: Model, rows: _Rows) -> _Piece:
    predictor, block, none = model.predictor, rows.block, np.zeros((len(rows.times), 0))
    family, layout, shared, Z = (
        predictor.family,
        predictor.layout,
        predictor.shared,
        predictor.layout.Z(rows.X),
    )
    unit = shared.noise if family.averages or family.time else model.noise
    (levels, of_levels), borrowed = _levels(predictor, rows, unit), none
    if layout.means and not block.keys:
        doubt = shared.of_means(np.diag(np.sqrt(layout.means.doubt * unit / shared.noise)))
        borrowed = np.full((len(none), 1), np.linalg.norm(doubt))
    left = rows.variances - of_levels - np.square(borrowed).sum(axis=1)
    if time := family.time:
        (series,), C = block.series, shared.noise * predictor.prior.covariance
        since = np.maximum(series.path.latest, time.common.end).repeat(np.diff(rows.starts))
        left -= time.common.forecast_variances(rows.times - since)
        paths = Paths.of(series, time, C, Z, rows.times, rows.starts, left)
        return _Piece(
            rows.starts, paths, time.posterior(series.records).freedom, borrowed, none, levels
        )
    given = family, predictor.prior, block, Z, rows.times, rows.starts, bool(shared.covariance)
    (parts, unexplained), effects = next(uncertainty.of_task_term(*given)), none
    own, unseen = _loadings(predictor, block, Z, rows.starts)
    # A drift's errors are taken to be alike in all rows of a group.
    own = np.column_stack([_of_length(own, parts.own - parts.drifting), np.sqrt(parts.drifting)])
    own = _of_length(own, unit * (parts.total(model.scales)[0] - parts.borrowed))
    unseen = _of_length(unseen, unit * shared.t_inflation * parts.borrowed)
    if exact := shared.covariance:
        G = uncertainty.sensitivities(predictor, block, rows.X, unexplained, rows.starts)
        values, vectors = np.linalg.eigh(unit * shared.t_inflation * exact.conditional[0])
        effects = G * (shared.blocks[exact.columns] < LEVELS) @ (vectors * np.sqrt(values.clip(0)))
    freedom = np.full(len(rows.starts) - 1, np.inf)
    if model.scales:
        freedom = model.scales.posterior(parts.residuals)[1][rows.starts[:-1]]
    left -= sum(np.square(F).sum(axis=1) for F in (own, unseen, effects))
    grouped = _Grouped(own, np.sqrt(left.clip(0)))
    return _Piece(rows.starts, grouped, freedom, np.hstack([unseen, borrowed]), effects, levels)


def _levels(
    predictor: Predictor, rows: _Rows, unit: float
) -> tuple[tuple[Matrix, ...], Array | float]:
    """Return `_Piece.levels`, and the variances that they give the rows."""
    layout, shared, absorbed = predictor.layout, predictor.shared, rows.block.absorbed
    if not shared.has_levels:
        return (), 0.0
    roots = sparse.diags_array((shared.blocks >= LEVELS) * np.sqrt(unit / shared.precision[0]))
    taken: Any = sparse.csr_array((1, 1) if absorbed is None else absorbed, copy=True)
    taken.resize((len(rows.starts) - 1, len(shared.blocks)))
    found = tuple(sparse.csr_array(A @ roots) for A in (shared.columns(rows.X, rows.codes), taken))
    variances = shared.level_variances(layout, rows.X, rows.codes, rows.starts, absorbed)[:, 0]
    return found, unit * (variances - shared.unknown_levels(layout, rows.X, rows.codes))


def _of_length(F: Array, squares: Array) -> Array:
    return F * np.sqrt(squares.clip(0) / (np.square(F).sum(axis=1) + 1e-300))[:, None]  # type: ignore[no-any-return]


def _loadings(predictor: Predictor, block: Block, Z: Matrix, starts: Indices) -> list[Array]:
    """Return the rows' loadings on the noise of their groups' earlier rows, and on the prior."""
    statistics, features = block.statistics[0], predictor.prior.features
    seen, asked = features(statistics.columns.astype(np.float64)), features(Z)

    def by_group() -> Iterator[tuple[Array, Array]]:
        for t in range(len(starts) - 1):
            Phi = seen[statistics.starts[t] : statistics.starts[t + 1]]
            own = asked[starts[t] : starts[t + 1]]
            if is_sparse(own):
                used = np.union1d(own.indices, sparse.csr_array(Phi).indices)
                Phi, own = dense(Phi[:, used]), dense(own[:, used])
            gains = np.linalg.solve(Phi @ Phi.T + np.eye(len(Phi)), Phi @ own.T).T
            left = own - gains @ Phi
            yield gains, left if left.shape[1] <= len(left) else np.linalg.qr(left.T).R.T

    found = []
    for parts in zip(*by_group(), strict=True):
        found.append(whole := np.zeros((starts[-1], max(F.shape[1] for F in parts))))
        for first, F in zip(starts, parts, strict=False):
            whole[first : first + len(F), : F.shape[1]] = F
    return found


@kernel
def _by_group(loadings: Array, starts: Indices, rng: np.random.Generator, count: int) -> Array:
    """Return draws of the rows' loadings times standard normals, of which a group has its own."""
    out, normals = np.zeros((len(loadings), count)), np.empty(count)
    for t in range(len(starts) - 1):
        for j in range(loadings.shape[1]):
            for k in range(count):
                normals[k] = rng.standard_normal()
            for i in range(starts[t], starts[t + 1]):
                for k in range(count):
                    out[i, k] += loadings[i, j] * normals[k]
    return out
