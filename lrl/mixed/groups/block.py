"""Groups that were solved together: their coefficients and their sufficient statistics."""

from collections.abc import Sequence
from functools import cached_property

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import Array, Indices, Matrix, stack
from lrl.core.batch import dots
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Family
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.statistics import SufficientStatistics
from lrl.mixed.time.drift import Track
from lrl.mixed.time.dynamics import Dynamics
from lrl.mixed.time.series import Series

# The columns of a block's totals: a group's number of observations, their total weight, the time of
# the latest, and the weighted sum of |y| where a series' size is needed.
COUNT, WEIGHT, LATEST, SIZE = range(4)
NO_ROWS = (0.0, 0.0, -np.inf, 0.0)


@attrs.frozen(eq=False)
class Block:
    """The posteriors of some groups' random effects.

    A group's intercept compensates for errors of the shared coefficients b on its rows. If a stream
    later corrects b, the intercept must change in step. So intercepts are stored with absorbed·b
    added, and `under` takes that off again for the current b.

    Attributes:
        coef: responses × groups × columns of Z.
        totals: groups × (COUNT, WEIGHT, LATEST, SIZE).
        statistics: The sufficient statistics of each response, or none if they were not kept.
        tracks: For each response, the states of any `Family.drift`.
        absorbed: How much of each shared coefficient each group's intercept absorbs. It is sparse.
        sums: groups × the features of any `GroupMeans`.
        pooled: What `stand_ins.pooled` returns, where the groups have stand-ins.
        unconverged: The number of tasks on which the solver did not reach its tolerance.
        series: With time, what is kept for each response in place of statistics.
    """

    coef: Array
    totals: Array
    statistics: tuple[SufficientStatistics, ...]
    tracks: tuple[Track, ...] = ()
    keys: Sequence[str] = ()
    absorbed: Matrix | None = None
    sums: Array | None = None
    pooled: Array | None = None
    unconverged: int = 0
    series: tuple[Series, ...] = ()

    @classmethod
    def blank(cls, family: Family, prior: Prior, groups: int, is_dense: bool) -> "Block":
        """Return groups that have no rows: the prior's mean, with all of the prior's variance."""
        count, q = (means := np.atleast_2d(prior.mean)).shape
        coef, totals = means[:, None].repeat(groups, 1), np.tile(NO_ROWS, (groups, 1))
        if family.time:
            series = Series.empty(groups, len(family.time.regimes), q)
            return cls(coef, totals, (), series=(series,) * count)
        statistics = (SufficientStatistics.empty(groups, q, is_dense),) * count
        tracks = (Track.empty(groups, q),) * count if family.drift else ()
        return cls(coef, totals, statistics, tracks)

    def totals_after(self, rows: Design) -> Array:
        firsts, totals = rows.starts[:-1], self.totals.copy()
        totals[:, COUNT] += rows.counts
        totals[:, WEIGHT] += np.add.reduceat(rows.weights, firsts)
        totals[:, LATEST] = np.maximum(totals[:, LATEST], np.maximum.reduceat(rows.times, firsts))
        totals[:, SIZE] += rows.sums_of_sizes if self.series else 0.0
        return totals

    def after(
        self,
        rows: Design,
        coef: Array,
        statistics: SufficientStatistics,
        track: Track | None,
        pooled: Array | None,
    ) -> "Block":
        """Return these groups after further rows, given the new parts of all their responses."""
        totals, tracks = self.totals_after(rows), track.split(len(coef)) if track else ()
        return Block(coef, totals, statistics.split(len(coef)), tracks, pooled=pooled)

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
            _joined([block.sums for block in blocks], 0),
            _joined([block.pooled for block in blocks], 1),
            sum(block.unconverged for block in blocks),
            tuple(map(Series.join, zip(*(block.series for block in blocks), strict=True))),
        )

    def take(
        self, groups: Indices, *, statistics: bool = True, since: float = -np.inf, before: int = 1
    ) -> "Block":
        """Return the groups at these positions.

        Each path keeps its rows after the position `since`, and `before` rows before those.
        """
        return Block(
            self.coef[:, groups],
            self.totals[groups],
            tuple(response.take(groups) for response in self.statistics if statistics),
            tuple(response.recent(groups, since, before) for response in self.tracks),
            [self.keys[g] for g in groups.tolist()] if self.keys else (),
            None if self.absorbed is None else self.absorbed[groups],
            None if self.sums is None else self.sums[groups],
            None if self.pooled is None else self.pooled[:, groups],
            series=tuple(response.recent(groups, since, before) for response in self.series),
        )

    def rewound(self, time: Dynamics, until: Array) -> "Block":
        """Return the series without their rows after these times, which new rows are to reach."""
        totals, positions = self.totals.copy(), time.calendar.positions(until)
        totals[:, LATEST] = np.minimum(totals[:, LATEST], until)
        series = tuple(own.rewound(time, positions, self.coef.shape[2]) for own in self.series)
        return attrs.evolve(self, totals=totals, series=series)

    def without_statistics(self) -> "Block":
        """Return a block that can still predict, but can give no intervals and take no updates."""
        kept = self.take(np.arange(len(self.totals)), statistics=False, since=np.inf)
        return attrs.evolve(kept, unconverged=self.unconverged)

    def without_rows(self) -> "Block":
        """Return the block as a model keeps it, with no training row in its statistics."""
        return attrs.evolve(self, statistics=tuple(own.without_rows() for own in self.statistics))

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
    def is_whole(self) -> bool:
        """Whether it has kept what intervals and updates need."""
        return bool(self.statistics or self.series)

    @property
    def kind(self) -> tuple[int, bool, bool]:
        """Which optional parts it has. Only blocks of one kind can be joined."""
        return len(self.statistics), self.absorbed is None, self.pooled is None

    @cached_property
    def size(self) -> int:
        """How many numbers it holds."""
        return self.coef.size + self.statistics_size

    @property
    def statistics_size(self) -> int:
        in_time = sum(own.size for own in self.tracks) + sum(own.size for own in self.series)
        return in_time + sum(int(response.rows.size) for response in self.statistics)

    def scores(self, family: Family, Z: Matrix, times: Array, starts: Indices) -> Array:
        """Return rows × responses scores. Group g has rows starts[g] to starts[g + 1]."""
        scores = [dots(Z, starts, coef) for coef in self.coef]
        if time := family.time:
            for own, series in zip(scores, self.series, strict=True):
                own += series.scores(time, None, Z, time.calendar.positions(times), starts)[0]
        if family.drift:
            for own, track in zip(scores, self.tracks, strict=True):
                own += track.levels(family.drift, times, starts)
        return np.array(scores).T


def _joined(parts: list[Array | None], axis: int) -> Array | None:
    found = [part for part in parts if part is not None]
    return np.concatenate(found, axis=axis) if found else None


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
