"""Judges the rows that come after a fit, under its model.

A far row is set aside. If the next two of its group are far too, on the same side, the level has
changed, and all three count.
"""

from collections import defaultdict
from collections.abc import Callable

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.fitted import distributions
from lrl.fitted.outliers.departures import FAR, RUN, SIDE, Departures, Fence
from lrl.fitted.outliers.record import Outlier, Outliers, listed
from lrl.fitted.reading import Reader
from lrl.fitted.rows import EncodedRows
from lrl.fitted.targets import Labels, Numbers, Unscaled
from lrl.mixed.design.schema import Mask
from lrl.mixed.families import Linked
from lrl.mixed.model import Model
from lrl.mixed.time.calendar import Calendar

# A row's own error is sized by this quantile of its distribution, in standard normal units.
_TAIL, _Z = 0.995, 2.576
# If this share of the groups that come together are far on one side, something befell them all.
_COMMON = 0.1


@attrs.frozen(eq=False)
class Judge:
    """What further rows are set against.

    Attributes:
        teach: Returns the model that has also learned from some of those rows.
        replacing: Whether they replace their groups' earlier ones.
    """

    reader: Reader
    model: Model
    outliers: Outliers
    teach: Callable[[EncodedRows], Model]
    replacing: bool

    def screened(self, rows: EncodedRows) -> tuple[EncodedRows, Outliers]:
        """Return the rows that count, and the outliers after them. Series are in time order."""
        outliers, target = self.outliers, self.reader.target
        if self.replacing and outliers.rows:
            outliers = outliers.without(set(rows.keys))
        if not (fence := outliers.fence) or isinstance(target, Labels):
            return rows, outliers
        if not fence.skips_zeros or (is_tried := ~target.are_zero(rows.design.Y[:, 0])).all():
            is_suspect = self._suspects(target, fence, rows)
        elif (is_suspect := is_tried.copy()).any():
            is_suspect[is_tried] = self._suspects(target, fence, rows.subset(is_tried))
        sides = np.zeros(len(is_suspect))
        # The rows that are cleared may show a move, along which the others are near too.
        while is_suspect.any():
            sides[is_suspect] = self._sides(
                target, fence, rows.subset(~is_suspect), rows.subset(is_suspect)
            )
            if sides[is_suspect].all():
                break
            is_suspect = sides != 0
        if not sides.any() and outliers.waiting.keys().isdisjoint(rows.keys):
            return rows, outliers
        if not self.reader.clock:
            order = np.lexsort([rows.positions, rows.design.owners])
            rows, sides = rows.reordered(order), sides[order]
        return self._with_runs(
            target,
            outliers,
            rows,
            sides,
            ~(fence.skips_zeros & target.are_zero(rows.design.Y[:, 0])),
        )

    def _suspects(self, target: Numbers | Unscaled, fence: Fence, rows: EncodedRows) -> Mask:
        """Return the rows that lie far out by a measure that is quick, and takes in too many."""
        design, family, firsts = rows.design, self.model.predictor.family, rows.design.starts[:-1]
        y, sizes = target.levels(design.Y, design.offsets), design.sizes
        usual = np.full(len(sizes), np.nan) if self.replacing else self.model.intercepts(rows.keys)
        usual = (
            family.means(target.center + usual)
            if isinstance(family, Linked)
            else target.center + target.scale * usual
        )
        has_median, usual = (
            sizes >= np.where(np.isnan(usual), RUN, 2 * RUN - 1),
            usual.repeat(sizes),
        )
        # A new group of one or two rows can be set only against the fit's range. Where errors grow
        # with the level, levels have a long tail too.
        ranges = 2 * FAR if fence.power else 2
        is_far = np.where(
            np.isnan(usual),
            np.abs(2 * y - fence.low - fence.high) > ranges * (fence.high - fence.low),
            np.abs(y - usual) > fence.multiple * fence.usual(usual),
        )
        if not has_median.any():
            return is_far
        low, high = (each.reduceat(y, firsts) for each in (np.minimum, np.maximum))
        is_wide = has_median & (high - low > fence.multiple * fence.usual(np.clip(0, low, high)))
        is_far &= ~has_median.repeat(sizes)
        if is_wide.any():
            own, starts = is_wide.repeat(sizes), np.append(0, sizes[is_wide].cumsum())
            is_far[own] = (
                Departures.of(y[own], starts, bool(self.reader.clock)).distances(fence)
                > fence.multiple
            )
        return is_far

    def _sides(
        self, target: Numbers | Unscaled, fence: Fence, others: EncodedRows, rows: EncodedRows
    ) -> Array:
        """Return the sign of each row's error if that is gross, under a model of the `others`."""
        design, model, taught = rows.design, self.teach(others), set(others.keys)
        # No key starts with a null, so a group that has been replaced by no row is unknown.
        keys = ["\0" * (self.replacing and key not in taught) + key for key in rows.keys]
        posterior = distributions.Posterior.of(model, model.query(keys, design))
        seen = self.reader.seeing(others.design).target if taught else target
        found = distributions.of_numbers(seen, posterior)
        low, middle, high = (
            target.levels(target.standardised(found.quantiles(share))[:, None], design.offsets)
            for share in (1 - _TAIL, 0.5, _TAIL)
        )
        errors, widths = (
            target.levels(design.Y, design.offsets) - middle,
            np.maximum(high - middle, middle - low) / _Z,
        )
        sides = np.sign(errors) * (
            np.abs(errors) > fence.multiple * np.maximum(widths, fence.usual(middle))
        )
        count = len(taught.union(rows.keys))
        for side in (-1, 1):
            for time in np.unique(design.times[sides == side]) if self.reader.clock else ():
                is_hit = (sides == side) & (design.times == time)
                if len(np.unique(design.owners[is_hit])) >= max(_COMMON * count, RUN):
                    sides[is_hit] = 0
        if sides.any() and (calendar := model.calendar) and calendar.cycles:
            sides[self._recur(calendar, rows)] = 0
        return sides

    def _recur(self, calendar: Calendar, rows: EncodedRows) -> Mask:
        """Return whether each row lies a whole cycle after one of its series that was set aside."""
        earlier = defaultdict(list)
        for row in () if self.replacing else self.outliers.rows:
            earlier[row.key].append(row.time)
        lengths, positions = (
            np.array([length for _, length in calendar.cycles if length >= SIDE]),
            calendar.positions,
        )
        return np.array(
            [
                np.any(
                    np.abs(
                        np.subtract.outer(at - positions(np.array(earlier[rows.keys[g]])), lengths)
                    )
                    < 1
                )
                for g, at in zip(rows.design.owners, positions(rows.design.times), strict=True)
            ]
        )

    def _with_runs(
        self,
        target: Numbers | Unscaled,
        outliers: Outliers,
        rows: EncodedRows,
        sides: Array,
        is_tried: Mask,
    ) -> tuple[EncodedRows, Outliers]:
        """Return the rows that count and the outliers, once each group's last run is judged.

        A 0 that was not tried neither adds to a run nor ends it.
        """
        starts, is_known = (
            rows.design.starts,
            self.model.effects.has(rows.keys) & (not self.replacing),
        )
        settled: dict[Outlier, Outlier | None] = {}
        revived: list[tuple[int, Outlier]] = []
        for g, key in enumerate(rows.keys):
            places = starts[g] + np.flatnonzero(is_tried[starts[g] : starts[g + 1]])
            own, waiting = sides[places], outliers.waiting.get(key, ())
            if not (len(own) and (waiting or own[-1])):
                continue
            whole = np.append([row.side for row in waiting], own)
            run = int(np.argmin(np.append(whole[::-1] == whole[-1], False))) * bool(own[-1])
            # A new group has no level of its own yet that two rows could be wrong about.
            if run >= RUN or (run == len(whole) > 1 and not is_known[g]):
                earlier = waiting[len(whole) - run :]
                revived += [(places[-1], row) for row in earlier]
                settled |= dict.fromkeys(earlier)
                sides[places[-run:]] = 0
            if not sides[places].all():
                settled = {row: attrs.evolve(row, side=0) for row in waiting} | settled
        old = (
            filter(None, (settled.get(row, row) for row in outliers.rows))
            if settled
            else outliers.rows
        )
        outliers = attrs.evolve(outliers, rows=(*old, *listed(self.reader, rows, sides, is_tried)))
        return _with_revived(target, rows, sides == 0, revived), outliers


def _with_revived(
    target: Numbers | Unscaled, rows: EncodedRows, is_kept: Mask, revived: list[tuple[int, Outlier]]
) -> EncodedRows:
    """Return the kept rows and some earlier ones. Those have no features, so each takes a row's."""
    if not revived:
        return rows.subset(is_kept)
    places, earlier = np.array([place for place, _ in revived]), [row for _, row in revived]
    order = np.sort(np.append(np.flatnonzero(is_kept), places))
    rows, places = rows.reordered(order), np.flatnonzero(np.diff(order) == 0)
    design, center = rows.design, target.center * isinstance(target, Unscaled)
    design.Y[places, 0] = target.standardised(np.array([row.target for row in earlier]))
    design.offsets[places, 0] = [center + row.offset for row in earlier]
    design.times[places], design.weights[places] = np.transpose(
        [(row.time, row.weight) for row in earlier]
    )
    return rows
