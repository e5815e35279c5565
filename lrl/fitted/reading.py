"""Encodes X and y for a fitted model, the same way at every call and on every worker."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix
from lrl.core.errors import InputError, LrlWarning, RowError
from lrl.fitted.descriptions import Descriptions
from lrl.fitted.gaps import missing_shares
from lrl.fitted.rows import EncodedRows
from lrl.fitted.sets import Sets, centred_within, filled_within, likeness, numbers, scaled_within
from lrl.fitted.targets import Labels, Target, Unscaled
from lrl.fitted.zeros import Presence
from lrl.mixed.design.ordering import sorted_design
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Mask, Schema
from lrl.mixed.design.weights import Weighting
from lrl.mixed.trees.forest import Inputs
from lrl.tables import exposures, frames, ids, targets
from lrl.tables.cells import Cells
from lrl.tables.codes import are_dates
from lrl.tables.columns import Column
from lrl.tables.encoder import Encoder, declared_kinds, exact_columns
from lrl.tables.frames import Name, Table
from lrl.tables.levels import Levels
from lrl.tables.records import Records, as_name
from lrl.tables.times import Clock

MOST_TREE_COLUMNS, MOST_TREE_CLASSES = 2000, 50


@attrs.frozen(eq=False)
class Reader:
    """The roles of a table's columns, and the encoders of its features and its target.

    Attributes:
        whole_ids: The columns of ids that held numbers, so that results give them back as numbers.
        backend: The library that the frame came from, in which results are given back.
        varying: The columns that the user lets vary by task, or None to have them chosen.
        near_constant: The columns that vary so little, beside their size, that it may be rounding.
        for_trees: Whether rows are also read as trees need them.
        clock: The column that holds the time, if one does.
        choice_set: The columns that name a row's choice set within its task, if it has one.
        exposure: The column that a row's mean is proportional to, if there is one. For a target
            that `has_trials`, it holds those.
        exposure_is_duration: Whether that column holds durations, which are read as days.
        likeness: For choices, what `sets.likeness` found.
        first_levels: Each category whose type orders its levels, with the first that occurs.
        descriptions: With a clock, what each group's future rows hold beside their time.
        decimal: The decimal mark that the table showed, for a target or an exposure in text.
        exact: The columns in which letter case and spaces were declared to matter.
        presence: It is there if zeros have a part of their own.
    """

    task: tuple[Name, ...]
    encoder: Encoder
    target: Target
    target_name: str | None
    whole_ids: tuple[Name, ...]
    backend: frames.Backend | None
    weighting: Weighting = attrs.Factory(Weighting)
    levels: Levels = attrs.Factory(Levels)
    varying: tuple[Name, ...] | None = None
    near_constant: tuple[Name, ...] = ()
    for_trees: bool = False
    clock: Clock | None = None
    choice_set: tuple[Name, ...] = ()
    exposure: Name | None = None
    exposure_is_duration: bool = False
    likeness: tuple[float, ...] = ()
    first_levels: tuple[tuple[Name, str], ...] = ()
    descriptions: Descriptions = attrs.Factory(Descriptions)
    presence: Presence | None = None
    decimal: str | None = None
    exact: tuple[Name, ...] = ()

    @classmethod
    def fit(
        cls, table: Table, y: Any, weights: Array, target: Target, roles: Any, decimal: str | None
    ) -> Self:
        """Settle the encoding. `roles` has an estimator's arguments."""
        task = tuple(frames.locate(table, ids.task_columns(roles.task)))
        levels = Levels.of(table, roles.factors, task)
        of_exposure = "trials" if getattr(target, "has_trials", False) else "exposure"
        choice_set, exposure = (
            tuple(frames.locate(table, ids.task_columns(getattr(roles, role, None))))
            for role in ("choice_set", of_exposure)
        )
        grouping = list(dict.fromkeys(sum(levels.columns, task + choice_set)))
        if len(exposure) > 1 or set(exposure) & set(grouping):
            raise InputError(
                f"{of_exposure} is {getattr(roles, of_exposure)!r}. "
                "Name one column that has no other role."
            )
        values = target.encode(y, len(weights))[:, 0]
        counted = weights * ~np.isnan(values)
        own = levels.with_own_effects(table, task + choice_set)
        types: Any = dict.fromkeys(own, "category") | declared_kinds(table, roles.types or {})
        types = _dated(table, roles.time, types) | types
        excluded = [name for name in (*grouping, *exposure) if name not in own]
        clock = None if roles.time is None else _clock(table, roles.time, task, counted, types)
        if clock and not _is_feature(table, clock.column.name, roles, types):
            excluded.append(clock.column.name)
        encoder = Encoder.fit(
            table, exclude=excluded, weights=counted, types=types, decimal=decimal
        )
        varying = None
        if roles.varying is not None:
            varying = tuple(frames.locate(table, ids.task_columns(roles.varying)))
            if wrong := [name for name in varying if name in grouping]:
                raise InputError(
                    f"varying names {frames.listing(wrong)}, which groups the rows and is no "
                    "feature. For an effect of each task and level, give a factor of both columns."
                )
            if set(varying) & set(exposure):
                raise InputError(
                    f"varying names the {of_exposure}, which is no feature. Leave it out."
                )
        whole = tuple(name for name in grouping if frames.cells(table, name).quantity == "number")
        name = targets.target_name(y)
        backend = frames.backend(table)
        near_constant = encoder.near_constant(table)
        reader = cls(
            task, encoder, target, name, whole, backend, Weighting(), levels, varying, near_constant
        )
        for_trees = _wants_trees(roles.trees, encoder, target)
        reader = attrs.evolve(reader, for_trees=for_trees, clock=clock, choice_set=choice_set)
        reader = attrs.evolve(reader, first_levels=_first_levels(table, encoder), decimal=decimal)
        reader = attrs.evolve(reader, exact=exact_columns(table, roles.types or {}))
        if clock and encoder.fill is None:
            reader = attrs.evolve(reader, descriptions=Descriptions(reader.further_columns()))
        if choice_set:
            return reader._within_sets(table, counted)
        if isinstance(target, Unscaled):
            shares = missing_shares(encoder, table, counted)
            reader = attrs.evolve(reader, target=attrs.evolve(target, missing_shares=shares))
        return (
            reader._exposed(table, exposure[0], np.nan_to_num(values), counted)
            if exposure
            else reader
        )

    def _within_sets(self, table: Table, weights: Array) -> Self:
        """Return the reader that fills in and scales numbers by how they vary within sets."""
        encoder, sets = self.encoder, self.sets(table).owners
        found = likeness(encoder, encoder.transform(table), self._holes(table), sets, weights)
        X = (reader := attrs.evolve(self, likeness=found))._encoded(table, "the model")
        return attrs.evolve(reader, encoder=scaled_within(encoder, X, sets, weights))

    def _holes(self, table: Table) -> Mask:
        """Return rows × `numbers`: whether each cell is missing."""
        names = [column.name for column in self.encoder.columns for _ in range(column.width)]
        found = [~self._cells(table, names[j]).present() for j in numbers(self.encoder)]
        return np.reshape(found, (len(found), table.shape[0])).T.astype(bool)

    def _encoded(self, table: Table, owner: str) -> Matrix:
        X = self.encoder.transform(table, owner)
        if not (any(self.likeness) and (holes := self._holes(table)).any()):
            return X
        return filled_within(self.encoder, X, holes, self.sets(table).owners, self.likeness)

    def _exposed(self, table: Table, exposure: Name, y: Array, weights: Array) -> Self:
        """Return the reader with this exposure, and with the target's center for one unit of it."""
        is_duration = exposures.is_duration(self._cells(table, exposure), exposure, weights)
        reader = attrs.evolve(self, exposure=exposure, exposure_is_duration=is_duration)
        total = weights @ reader.exposures(table, weights > 0)
        assert isinstance(self.target, Unscaled)
        return (
            attrs.evolve(reader, target=self.target.centred(float(weights @ y / total)))
            if total
            else reader
        )

    @property
    def has_trials(self) -> bool:
        return isinstance(self.target, Unscaled) and self.target.has_trials

    @cached_property
    def grouping(self) -> list[Name]:
        """The columns of ids, with the task's first."""
        return list(dict.fromkeys(sum(self.levels.columns, self.task + self.choice_set)))

    @cached_property
    def labelled(self) -> list[Name]:
        """The columns of ids and the categories, but for the time."""
        names = [*self.grouping, *(c.name for c in self.encoder.columns if c.kind == "category")]
        return [n for n in dict.fromkeys(names) if not self.clock or n != self.clock.column.name]

    def written(self, forms: Mapping[str, str]) -> Self:
        """Return the reader that knows in which forms typed columns were once written."""

        def told(column: Column) -> Column:
            return attrs.evolve(column, form=forms.get(str(column.name), column.form))

        encoder = attrs.evolve(self.encoder, columns=tuple(map(told, self.encoder.columns)))
        clock = self.clock and attrs.evolve(self.clock, column=told(self.clock.column))
        marks = [forms.get(str(name)) for name in (self.target_name, self.exposure, *forms)]
        decimal = next((mark for mark in marks if mark in ("point", "comma")), self.decimal)
        return attrs.evolve(self, encoder=encoder, clock=clock, decimal=decimal)

    def seeing(self, design: Design) -> Self:
        """Return the reader whose target knows the range of these rows too."""
        target = self.target if isinstance(self.target, Labels) else self.target.seeing(design)
        return self if target is self.target else attrs.evolve(self, target=target)

    def refitted(self, design: Design) -> Self:
        """Return the reader whose target is plain, and knows these rows alone."""
        assert not isinstance(self.target, Labels)
        return attrs.evolve(self, target=self.target.refitted(design))

    def knowing_levels(self, table: Table) -> Self:
        """Return the reader that has a code for each of the table's levels."""
        return attrs.evolve(self, levels=self._levels(table, np.ones(table.shape[0], bool))[0])

    def keeping_constants(self) -> Self:
        """Return a reader that does not zero the features that have been constant so far."""
        center, scale = self.encoder.center, self.encoder.scale
        scale = np.where(np.isinf(scale), np.maximum(np.abs(center), 1.0), scale)
        return attrs.evolve(self, encoder=attrs.evolve(self.encoder, scale=scale))

    def schema(self) -> Schema:
        """Return what the mixed model may know of the encoded features."""
        encoder, columns = self.encoder, self.encoder.columns
        widths = [*(column.width for column in columns), 1]

        def features_of(names: Collection[Name]) -> Any:
            return np.repeat([*(column.name in names for column in columns), False], widths)

        centred, null_space = encoder.fill is None, encoder.null_space()
        if self.choice_set:
            null_space = np.hstack([null_space, np.eye(len(null_space), 1, 1 - len(null_space))])
        numbers = {column.name for column in columns if centred and column.kind != "category"}
        return Schema(
            sources=np.repeat(np.arange(len(widths)), widths),
            standardised=features_of(numbers),
            missing_is_zero=centred,
            near_constant=features_of(self.near_constant),
            null_space=null_space,
            asked=None if self.varying is None else features_of(self.varying),
            grouping=features_of(sum(self.levels.columns, ())),
            is_category=np.array([column.kind == "category" for column in columns], bool),
        )

    def further_columns(self) -> tuple[Column, ...]:
        """Return the features and the factors' columns, but for the task and the time."""
        columns = {column.name: column for column in self.encoder.columns}
        columns |= {name: Column(name, "category") for name in sum(self.levels.columns, ())}
        given = (*self.task, self.clock.column.name) if self.clock else self.task
        return tuple(column for name, column in columns.items() if name not in given)

    def tasks(self, table: Table) -> tuple[list[str], Indices]:
        """Return the keys of a table's tasks, and each row's place among those."""
        return ids.task_ids(table, self._names(table, self.task))

    def features(self, table: Table, owner: str) -> tuple[Matrix, Indices]:
        """Return the encoded rows, and the codes of their known levels."""
        return self._encoded(table, owner), self._levels(table, None)[1]

    def times(self, table: Table, needed: Any = True) -> Array:
        """Return each row's time, which is 0 without a clock."""
        if not self.clock:
            return np.zeros(table.shape[0])
        column = self.clock.column
        if isinstance(table, Records) and (one := self.clock.plain(table.only(column.name))):
            return np.array([one])
        return self.clock.read(self._cells(table, column.name), needed)

    def exposures(self, table: Table, needed: Any = True) -> Array:
        """Return each row's exposure, or 1. One that is not `needed` may be missing."""
        if self.exposure is None:
            return np.ones(table.shape[0])
        if self.has_trials:
            return exposures.trials(self._cells(table, self.exposure), needed)
        return exposures.read(self._cells(table, self.exposure), self.exposure_is_duration, needed)

    def offsets(self, table: Table, needed: Any = True) -> Array | float:
        """Return what is added to each row's score: any link's center, and the exposure's log."""
        if not isinstance(self.target, Unscaled):
            return 0.0
        sizes = np.ones(table.shape[0]) if self.has_trials else self.exposures(table, needed)
        return self.target.center + np.log(np.where(sizes > 0, sizes, 1.0))[:, None]

    def sets(self, table: Table) -> Sets:
        return Sets.read(table, self._names(table, self.task), self._names(table, self.choice_set))

    def checked_sets(self, table: Table, labels: Array, weights: Array) -> Indices:
        """Return each row's choice set, once every set that counts has one chosen option."""
        assert isinstance(self.target, Labels)
        (sets := self.sets(table)).check(labels, weights, self.target.classes.tolist()[1])
        return sets.owners

    @property
    def cell_width(self) -> int:
        return len(self.encoder.columns) + (self.clock.width if self.clock else 0)

    def cells(self, table: Table, owner: str) -> Inputs:
        """Return the rows as trees read them: a value for each column, and then any time's."""
        cells = self.encoder.cells(table, owner)
        if not self.clock:
            return cells
        return np.hstack([cells, self.clock.cells(self.times(table, False))])

    def rows(
        self,
        table: Table,
        y: Any,
        sample_weight: Any,
        owner: str,
        *,
        centred: bool = True,
        replacing: bool = False,
        weighs: Callable[[Design], Weighting] | None = None,
    ) -> tuple[Self, EncodedRows]:
        """Return the rows that have a target and a weight, and a reader that knows their levels.

        Rows with no exposure, and choice sets of one option, are left out, so none may remain.
        The numbers of choice sets are `centred` within each. Rows that are `replacing` their
        groups' earlier ones replace their descriptions too. If it `weighs` them, the rows settle
        what weights mean.
        """
        if (encoder := self.encoder.reaching(table, owner)) is not self.encoder:
            return attrs.evolve(self, encoder=encoder).rows(
                table, y, sample_weight, owner, centred=centred, replacing=replacing
            )
        X, (keys, owners) = self._encoded(table, owner), self.tasks(table)
        Y = self.target.encode(y, len(owners))
        labelled = ~np.isnan(Y[:, 0])
        weights = targets.labelled_weights(self._or_default(sample_weight), labelled)
        sets = self.checked_sets(table, Y[:, 0], weights) if self.choice_set else None
        weights = self._informative(table, Y[:, 0], weights, sets)
        skipped = int(np.count_nonzero(~labelled))
        if not weights.any():
            nothing = Design(X=X[:0], Y=Y[:0], weights=weights[:0], starts=np.zeros(1, np.int64))
            return self, EncodedRows([], nothing, skipped)
        X = centred_within(self.encoder, X, sets) if sets is not None and centred else X
        levels, codes = self._levels(table, weights > 0)
        design = Design(
            X=X,
            Y=Y,
            weights=weights,
            starts=np.array([0, len(Y)]),
            codes=codes,
            factors=levels.owners,
            cells=self.cells(table, owner) if self.for_trees else np.zeros((len(Y), 0), np.float32),
            times=self.times(table, weights > 0),
            offsets=np.zeros(Y.shape) + self.offsets(table, weights > 0),
        )
        design, positions = sorted_design(design, owners, sets)
        kept = [keys[k] for k in owners[positions[design.starts[:-1]]].tolist()]
        weighting = weighs(design) if weighs else self.weighting
        design = weighting.apply(design)
        if self.has_trials:
            trials = self.exposures(table, weights > 0)[positions]
            design = attrs.evolve(
                design, Y=design.Y / trials[:, None], weights=design.weights * trials
            )
        rows = EncodedRows(kept, design, skipped, positions)
        if (described := self.descriptions).columns:
            cells = partial(self._cells, table)
            described = described.seeing(cells, kept, positions, design.starts, replacing)
        if levels is self.levels and weighting is self.weighting and described is self.descriptions:
            return self, rows
        return attrs.evolve(self, levels=levels, weighting=weighting, descriptions=described), rows

    def title(self, key: str) -> str:
        """Return what a message calls the task of this key."""
        return (
            f"the task {frames.listing(ids.split_key(key, len(self.task)))}"
            if self.task
            else "the task"
        )

    def _informative(self, table: Table, y: Array, weights: Array, sets: Indices | None) -> Array:
        """Return the weights, with 0 for a row with no exposure and for a set's only option."""
        if sets is not None:
            return weights * (np.bincount(sets)[sets] > 1)
        if self.has_trials:
            trials = self.exposures(table, weights > 0)
            for row in np.flatnonzero((y > trials) & (weights > 0))[:1]:
                remedy = (
                    "Correct one of them"
                    if self.exposure is not None
                    else "Name their column with trials= (--trials)"
                )
                problem = f"{y[row]:g} successes are more than the trials, {trials[row]:g}"
                raise RowError(int(row), "y", f"{problem}. {remedy}.")
            return weights * (trials > 0)
        if self.exposure is None:
            return weights
        cells = self._cells(table, self.exposure)
        return weights * exposures.exposed(cells, self.exposure_is_duration, y, weights > 0)

    def first_rows(
        self,
        table: Table,
        y: Any,
        sample_weight: Any,
        owner: str,
        meaning: str | None,
        dispersed: bool,
    ) -> tuple[Self, EncodedRows]:
        """Like `rows`, for the training rows, which settle what weights mean."""
        is_grouped = bool(self.task or self.levels.columns)
        weighs = partial(Weighting.of, meaning=meaning, dispersed=dispersed, grouped=is_grouped)
        reader, rows = self.rows(table, y, sample_weight, owner, weighs=weighs)
        if not rows.keys:
            needed = "two options in its set" if self.choice_set else "an exposure above 0"
            needed = "a trial" if self.has_trials else needed
            raise InputError(f"No row has both a target and {needed}. Give at least one.")
        return reader, rows

    def _or_default(self, sample_weight: Any) -> Any:
        if sample_weight is None and self.weighting.mean > 3 * self.weighting.unit:
            message = (
                f"The model was fitted with a mean weight of {self.weighting.mean:.3g}. These rows "
                "have no weights, so each counts once. Give weights to confirm or to change that."
            )
            warnings.warn(message, LrlWarning, stacklevel=5)
        return self.weighting.unit if sample_weight is None else sample_weight

    def _levels(self, table: Table, counted: Any) -> tuple[Levels, Indices]:
        if not self.levels.columns:
            return self.levels, np.empty((table.shape[0], 0), np.int64)
        columns = [self._names(table, names) for names in self.levels.columns]
        return self.levels.read(table, columns, counted)

    def _cells(self, table: Table, name: Name) -> Cells:
        cells = frames.cells(table, *frames.locate(table, self._names(table, [name])))
        return attrs.evolve(cells, decimal=self.decimal) if name == self.exposure else cells

    def _names(self, table: Table, wanted: Sequence[Name]) -> Sequence[Name]:
        """Return the table's own names for some columns: by name between frames, or by position."""
        if self.encoder.named and frames.has_names(table):
            return wanted
        if set(wanted) <= set(names := frames.column_names(table)):
            return wanted
        return [names[self.encoder.inputs.index(name)] for name in wanted]


def _first_levels(table: Table, encoder: Encoder) -> tuple[tuple[Name, str], ...]:
    found = (
        (column.name, [own for own in frames.declared_levels(table, column.name) if own in known])
        for column in encoder.columns
        if (known := set(column.levels))
    )
    return tuple((name, levels[0]) for name, levels in found if levels)


def _dated(table: Table, time: Any, types: Mapping[Name, str]) -> dict[Name, str]:
    """Return the type of a time in pandas Periods or in digits: a date, even as a feature."""
    names = frames.locate(table, [as_name(time)]) if isinstance(time, str | int) else []
    return {
        name: "date"
        for name in names
        if name not in types
        and ((cells := frames.cells(table, name)).period or are_dates(cells, name))
    }


def _clock(
    table: Table, time: Any, task: Sequence[Name], weights: Array, types: Mapping[Name, str]
) -> Clock:
    if not isinstance(time, str | int | np.integer):
        raise InputError(f"time is {time!r}. Name one column of numbers or dates.")
    (name,) = frames.locate(table, [as_name(time)])
    if name in task:
        raise InputError(f"The column {name!r} is both the task and the time. Give it one role.")
    # As a feature the time may be a category, with an effect for each period.
    kind = None if types.get(name) == "category" else types.get(name)
    return Clock.fit(name, frames.cells(table, name), weights, kind)


def _is_feature(table: Table, time: Name, roles: Any, types: Mapping[Name, str]) -> bool:
    """Whether the time has an effect of its own. A line in it would go on for ever, unasked."""
    asked = () if roles.varying is None else frames.locate(table, ids.task_columns(roles.varying))
    return time in asked or types.get(time) == "category"


def _wants_trees(trees: Any, encoder: Encoder, target: Target) -> bool:
    if not isinstance(trees, bool | np.bool_):
        raise InputError(f"trees is {trees!r}. Pass True or False; their number is chosen.")
    if trees and len(encoder.columns) > MOST_TREE_COLUMNS:
        raise InputError(
            f"X has {len(encoder.columns):,} feature columns, and trees take at most "
            f"{MOST_TREE_COLUMNS:,}. Drop some, or fit without trees."
        )
    if trees and target.n_responses > MOST_TREE_CLASSES:
        raise InputError(
            f"y holds {target.n_responses:,} classes, and trees take at most {MOST_TREE_CLASSES}. "
            "Merge the rare ones, or fit without trees."
        )
    return bool(trees)
