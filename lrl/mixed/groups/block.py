"""Groups that were solved together: their coefficients and their sufficient statistics."""

import itertools
from collections.abc import Sequence
from functools import cached_property

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import Array, Indices, Matrix, is_sparse, stack
from lrl.core.batch import dots
from lrl.core.compiled import vectorized
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Classes, Family
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.statistics import SufficientStatistics, scaled_rows
from lrl.mixed.groups.solving import Posterior, update_classes
from lrl.mixed.multinomial import solve_classes
from lrl.mixed.time.drift import Track

# The columns of a block's totals: a group's number of observations, their total weight, and the
# time of the latest.
COUNT, WEIGHT, LATEST = range(3)
NO_ROWS = (0.0, 0.0, -np.inf)
# `updated` is exact for a quadratic loss. A solve's error is about the square root of its duality
# gap, so it needs this gap to agree.
_EXACT_GAP = 1e-12


@attrs.frozen(eq=False)
class Block:
    """The posteriors of some groups' random effects.

    A group's intercept compensates for errors of the shared coefficients b on its rows. If a stream
    later corrects b, the intercept must change in step. So intercepts are stored with absorbed·b
    added, and `under` takes that off again for the current b.

    Attributes:
        coef: responses × groups × columns of Z.
        totals: groups × (COUNT, WEIGHT, LATEST).
        statistics: The sufficient statistics of each response, or none if they were not kept.
        tracks: The Kalman filter's states for each response, or none if levels do not drift.
        absorbed: How much of each shared coefficient each group's intercept absorbs. It is sparse.
        unconverged: The number of tasks on which the solver did not reach its tolerance.
    """

    coef: Array
    totals: Array
    statistics: tuple[SufficientStatistics, ...]
    tracks: tuple[Track, ...] = ()
    keys: Sequence[str] = ()
    absorbed: Matrix | None = None
    unconverged: int = 0

    @classmethod
    def blank(cls, family: Family, prior: Prior, groups: int, is_dense: bool) -> "Block":
        """Return groups that have no rows: the prior's mean, with all of the prior's variance."""
        means = np.atleast_2d(prior.mean)
        responses = [Posterior.blank(mean, groups, family, is_dense) for mean in means]
        return cls._of(responses, np.tile(NO_ROWS, (groups, 1)))

    @classmethod
    def solve(
        cls, design: Design, family: Family, prior: Prior, *, statistics: bool, tol: float = 1e-8
    ) -> "Block":
        """Fit each group under `prior`: by the family's solver, if its rows are independent."""
        if family.drift or family.has_sets:
            blank = cls.blank(family, prior, len(design), not is_sparse(design.Z))
            return blank.updated(design, family, prior, 10 * tol)
        objective, B = family.objective(prior.strength), prior.representation
        gap = tol if family.smooth else max(tol, 1e-5)
        gap = _EXACT_GAP if family.quadratic and tol <= 1e-8 else gap
        coefs, found, unconverged, shards = [], [], 0, design.shards()
        others = solve_classes(design, family, prior, shards, tol)
        for shard, offsets in zip(shards, (design.offsets + others.offsets).T, strict=True):
            shard.batch = attrs.evolve(shard.batch, offsets=offsets)
            duals = shard.solve(objective, B, gap)
            # Targets have unit scale. Near an exact fit, a relative gap is only rounding.
            unconverged += int(
                np.count_nonzero(~duals.converged & ~(duals.primal - duals.dual < 1e-9))
            )
            coefs.append(shard.coefficients(prior.strength, B))
            if statistics:
                scores = shard.batch.offsets + dots(design.Z, design.starts, coefs[-1])
                found.append(
                    _statistics(design, family, scores, shard.batch.y, others.curvature_scale)
                )
        return cls(np.array(coefs), _totals(design), tuple(found), unconverged=unconverged)

    @classmethod
    def at_mean(cls, design: Design, family: Family, prior: Prior) -> "Block":
        """Return groups whose coefficients are the prior's mean, with their rows' statistics."""
        blank = cls.blank(family, prior, len(design), not is_sparse(design.Z))
        if family.drift or family.has_sets:
            return blank.updated(design, family, None)
        scores = design.offsets + blank.scores(family, design.Z, design.times, design.starts)
        curvature_scale = family.curvature_scale(scores) if isinstance(family, Classes) else 1.0
        pairs = zip(family.logits(scores, design.sets).T, design.Y.T, strict=True)
        found = tuple(
            _statistics(design, family, logits, y, curvature_scale) for logits, y in pairs
        )
        return cls(blank.coef, _totals(design), found)

    def updated(
        self, design: Design, family: Family, prior: Prior | None, tol: float = 1e-7
    ) -> "Block":
        """Return the groups after further rows, of which none is before its group's LATEST.

        With no `prior` their coefficients stay as they are, and only a drift follows the rows.
        """
        design = design.in_time_order() if family.drift else design
        parts = itertools.zip_longest(self.coef, self.statistics, self.tracks)
        before = list(itertools.starmap(Posterior, parts))
        others = update_classes(before, design, family, prior, tol / 10)
        if family.softmax_over:
            design = attrs.evolve(design, offsets=design.offsets + others.offsets)
        responses = [
            p.given(design, k, family, prior, tol, others.curvature_scale)[0]
            for k, p in enumerate(before)
        ]
        totals = _totals(design)
        totals[:, :LATEST] += self.totals[:, :LATEST]
        totals[:, LATEST] = np.maximum(totals[:, LATEST], self.totals[:, LATEST])
        return self._of(responses, totals)

    @classmethod
    def _of(cls, responses: Sequence[Posterior], totals: Array) -> "Block":
        statistics = (p.statistics for p in responses)
        tracks = (p.track for p in responses if p.track)
        coef = np.array([p.coef for p in responses])
        unconverged = sum(p.unconverged for p in responses)
        return cls(coef, totals, tuple(statistics), tuple(tracks), unconverged=unconverged)

    @classmethod
    def join(cls, blocks: Sequence["Block"]) -> "Block":
        """Return the groups of all `blocks`, which are of one `kind`."""
        if len(blocks) == 1:
            return blocks[0]
        return cls(
            np.concatenate([block.coef for block in blocks], axis=1),
            np.concatenate([block.totals for block in blocks]),
            tuple(
                map(
                    SufficientStatistics.join,
                    zip(*(block.statistics for block in blocks), strict=True),
                )
            ),
            tuple(map(Track.join, zip(*(block.tracks for block in blocks), strict=True))),
            [key for block in blocks for key in block.keys],
            _stacked([block.absorbed for block in blocks if block.absorbed is not None]),
            sum(block.unconverged for block in blocks),
        )

    def take(
        self, groups: Indices, *, statistics: bool = True, since: float = -np.inf, before: int = 1
    ) -> "Block":
        """Return the groups at these positions.

        Each track keeps its states after the time `since`, and `before` states before those.
        """
        return Block(
            self.coef[:, groups],
            self.totals[groups],
            tuple(response.take(groups) for response in self.statistics if statistics),
            tuple(response.recent(groups, since, before) for response in self.tracks),
            [self.keys[g] for g in groups.tolist()] if self.keys else (),
            None if self.absorbed is None else self.absorbed[groups],
        )

    def without_statistics(self) -> "Block":
        """Return a block that can still predict, but can give no intervals and take no updates."""
        kept = self.take(np.arange(len(self.totals)), statistics=False, since=np.inf)
        return attrs.evolve(kept, unconverged=self.unconverged)

    def starting_to_drift(self) -> "Block":
        """Return groups that were solved without a drift, with an empty track for each."""
        return attrs.evolve(self, tracks=(Track.empty(*self.coef.shape[1:]),) * len(self.coef))

    def absorbing(self, absorbed: Matrix, shared: Array) -> "Block":
        """Return the block as it is stored, given the shared coefficients of its solve."""
        return attrs.evolve(self, coef=_shifted(self.coef, absorbed, shared, 1), absorbed=absorbed)

    def under(self, shared: Array) -> "Block":
        """Return the block with its intercepts adjusted to these shared coefficients."""
        if self.absorbed is None:
            return self
        coef = _shifted(self.coef, self.absorbed, shared, -1)
        return attrs.evolve(self, coef=coef, absorbed=None)

    @cached_property
    def places(self) -> dict[str, int]:
        """The position of each group's key."""
        return {key: place for place, key in enumerate(self.keys)}

    @property
    def kind(self) -> tuple[int, bool]:
        """Which optional parts it has. Only blocks of one kind can be joined."""
        return len(self.statistics), self.absorbed is None

    @cached_property
    def size(self) -> int:
        """How many numbers it holds."""
        return self.coef.size + self.statistics_size

    @property
    def statistics_size(self) -> int:
        return sum(int(response.rows.size) for response in (*self.statistics, *self.tracks))

    def scores(self, family: Family, Z: Matrix, times: Array, starts: Indices) -> Array:
        """Return rows × responses scores. Group g has rows starts[g] to starts[g + 1]."""
        scores = [dots(Z, starts, coef) for coef in self.coef]
        if family.drift:
            for own, track in zip(scores, self.tracks, strict=True):
                own += track.levels(family.drift, times, starts)
        return np.array(scores).T


def _totals(design: Design) -> Array:
    firsts, totals = design.starts[:-1], np.empty((len(design), 3))
    totals[:, COUNT], totals[:, WEIGHT] = design.counts, np.add.reduceat(design.weights, firsts)
    totals[:, LATEST] = np.maximum.reduceat(design.times, firsts)
    return totals


def _statistics(
    design: Design, family: Family, scores: Array, y: Array, curvature_scale: Array | float
) -> SufficientStatistics:
    """Return those of one response, from the loss's curvature at the fitted scores."""
    if family.smooth:
        curvature = vectorized(family.working_loss, "curvature", scores, y)
    else:
        curvature = family.expansion(scores, y)[1]
    roots = np.sqrt(design.weights * curvature * curvature_scale)
    residuals = family.quadratic * roots * (y - scores)
    return SufficientStatistics.of(scaled_rows(design.Z, roots), residuals, design.starts)


def _shifted(coef: Array, absorbed: Matrix, shared: Array, sign: int) -> Array:
    coef = coef.copy()
    for own, b in zip(coef, shared, strict=True):
        own[:, -1] += sign * (absorbed @ b[: absorbed.shape[1]])
    return coef


def _widened(rows: Matrix, width: int) -> Matrix:
    """Return sparse rows with empty columns for further levels."""
    return sparse.csr_array((rows.data, rows.indices, rows.indptr), (rows.shape[0], width))


def _stacked(parts: list[Matrix]) -> Matrix | None:
    if not parts:
        return None
    width = max(part.shape[1] for part in parts)
    return stack([_widened(part, width) for part in parts])
