"""What `fit` learned, as an immutable value: the table's encoding and the mixed model."""

import warnings

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.core.arrays import Indices, Matrix
from lrl.core.errors import LrlWarning
from lrl.fitted.reading import EncodedRows, Reader
from lrl.fitted.targets import Labels, Numbers, Unscaled
from lrl.fitted.zeros import as_fitted, launched
from lrl.mixed.design.layout import DESCRIPTORS
from lrl.mixed.design.rows import Design, with_columns
from lrl.mixed.design.screening import changes_within_groups
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.groups.block import COUNT
from lrl.mixed.groups.strays import Strays
from lrl.mixed.model import Model, Query
from lrl.mixed.trees.columns import extended
from lrl.tables.frames import Name, Table, listing
from lrl.tables.spelling import spell
from lrl.training.passes import Threads

# A stream or a cluster may bring more rows than memory holds, so the sufficient statistics that are
# kept for them stop at 256 MiB.
STATISTICS_BUDGET = 2**25
# A new stream is young until it has this many groups of several rows, or this many entries of X.
# With time only the entries count, since later rows may bring a season.
_SETTLED_GROUPS, _SETTLED_ENTRIES = 128, 2**20


@attrs.frozen(eq=False)
class Fitted:
    """A reader and a model, with counts of the rows that they used and skipped.

    Attributes:
        young: Whether it is a stream that is still so short that it is tuned again as it grows.
        early: All the rows of such a stream. They are never saved, so a loaded one has none.
    """

    reader: Reader
    model: Model
    rows: int
    skipped: int
    young: bool = False
    early: EncodedRows | None = None

    @property
    def prior(self) -> Prior:
        """The prior in use, over all the encoded features."""
        predictor = self.model.predictor
        return predictor.prior.encoded(predictor.layout, predictor.shared.coef)

    def adapted(self, reader: Reader, rows: EncodedRows, threads: Threads) -> "Fitted":
        """Return the fit that also knows the tasks of `rows`, which `reader` has read."""
        if not rows.keys:
            return self.after(reader, self.model, rows)
        others = attrs.evolve(self, early=self.early and self.early.without(set(rows.keys)))
        return others.after(
            reader, self.model.adapted(rows.keys, as_fitted(reader, rows.design), threads), rows
        )

    def updated(self, reader: Reader, rows: EncodedRows) -> "Fitted":
        """Return the fit in which `rows` are added to their tasks' earlier ones."""
        if not rows.keys:
            return self.after(reader, self.model, rows)
        model = self._without_strays(rows)
        update = model.updated if reader.task else model.updated_as_mean
        return self.after(reader, update(rows.keys, self._design(rows)), rows)

    def streamed(self, reader: Reader, rows: EncodedRows, threads: Threads) -> "Fitted":
        """Like `updated`, and what all tasks share learns from the rows too."""
        if not (reader.task and rows.keys):
            return self.updated(reader, rows)
        if changing := self._changing_descriptors(rows):
            message = (
                f"{listing(changing)} did not change within any task of the first fit, so all "
                "tasks share the effect. In these rows it does. If its effect may differ by task, "
                "name it in varying=, and fit again."
            )
            warnings.warn(message, LrlWarning, stacklevel=5)
        model = self._without_strays(rows)
        model = model.streamed(rows.keys, self._design(rows), threads, STATISTICS_BUDGET)
        return self.after(reader, model, rows)

    def _without_strays(self, rows: EncodedRows) -> Model:
        model, strays = self.model.without_strays(rows.keys, rows.design)
        remedy = "If the time was right, give adapt the task's whole history"
        self.warn_of(strays, f"It goes on from the rows before that. {remedy}")
        return model

    def warn_of(self, strays: Strays, outcome: str) -> None:
        if strays.times and (clock := self.reader.clock):
            (key, time), others = next(iter(strays.times.items())), len(strays.times) - 1
            message = (
                f"In {self.reader.title(key)}{f' and {others:,} more' * bool(others)}, "
                f"{clock.column.name!r} leaps far ahead, to {clock.spell(time)}, "
                f"which looks mistyped. {outcome}."
            )
            warnings.warn(message, LrlWarning, stacklevel=5)

    def _design(self, rows: EncodedRows) -> Design:
        """Like `as_fitted`, for rows that add to any earlier ones of their groups."""
        target, is_known = self.reader.target, self.model.effects.has(rows.keys)
        design = launched(self.reader, rows.design, ~is_known)
        if not (isinstance(target, Numbers) and target.lifts(design)):
            return design
        X, owners = extended(design, self.model.trees).X, design.owners
        expected = self.model.scores(Query(X, design.codes, design.times, rows.keys, owners))
        return target.lifted(design, np.where(is_known[owners, None], expected, np.inf))

    def _changing_descriptors(self, rows: EncodedRows) -> list[Name]:
        described = self.model.predictor.layout.blocks[: self.reader.encoder.width] == DESCRIPTORS
        described[-1] = False
        if self.early or self.reader.varying is not None or not described.any():
            return []
        schema, columns = self.reader.schema(), self.reader.encoder.columns
        changing = described & changes_within_groups(rows.design, schema)
        return [columns[k].name for k in np.unique(schema.sources[changing])]

    def after(self, reader: Reader, model: Model, rows: EncodedRows) -> "Fitted":
        """Return the fit with this reader and model, and with `rows` added to what it has seen."""
        used, skipped = self.rows + len(rows.design.Y), self.skipped + rows.skipped
        is_small = self.early and self.early.design.entries + rows.design.entries < _SETTLED_ENTRIES
        early = self.early.followed_by(rows) if self.early and is_small else None
        return Fitted(reader, model, used, skipped, self.young, early)

    def aged(self) -> "Fitted":
        """Return the fit of a stream that has just been tuned, which may be for the last time."""
        counts = np.concatenate([block.totals[:, COUNT] for block in self.model.effects.current()])
        entries = self.early.design.entries if self.early else self.rows * self.reader.encoder.width
        is_few = np.sum(counts > 1) < _SETTLED_GROUPS or self.model.calendar
        young = bool(is_few and entries < _SETTLED_ENTRIES)
        return attrs.evolve(self, young=young, early=self.early if young else None)

    @property
    def tree_names(self) -> list[str]:
        """The names of the tree columns, which follow the encoder's."""
        trees, target = self.model.trees, self.reader.target
        if not trees:
            return []
        of = (
            [f": {spell(c)}" for c in target.classes]
            if isinstance(target, Labels) and target.n_responses > 1
            else [""]
        )
        periods = [f"(tree periods{c})" for c in of if trees.recent]
        directions = [f"(tree direction {k + 1})" for k in range(trees.width - len(of + periods))]
        return [*(f"(tree curve{c})" for c in of), *directions, *periods]

    @property
    def derived_names(self) -> list[str]:
        """The names of all features that follow the encoder's: the trees', then the season's."""
        return self.tree_names + (self.model.calendar.names if self.model.calendar else [])

    def features(self, table: Table, owner: str) -> tuple[Matrix, Indices]:
        """Return the encoded rows with any tree columns, and the codes of their known levels."""
        X, codes = self.reader.features(table, owner)
        if trees := self.model.trees:
            X = with_columns(X, trees.columns(X, self.reader.cells(table, owner), codes))
        return X, codes

    def query(self, table: Table, owner: str) -> Query:
        reader = self.reader
        rows = *self.features(table, owner), reader.times(table), *reader.tasks(table)
        if reader.choice_set:
            return Query(*rows, sets=reader.sets(table).owners)
        offsets, target = reader.offsets(table), reader.target
        if not (isinstance(target, Unscaled) and target.largest_rate > 0):
            return Query(*rows, offsets)
        return Query(*rows, offsets, ceilings=offsets - target.center + np.log(target.largest_rate))

    def knows(self, table: Table, owner: str) -> NDArray[np.bool_]:
        """Return, for each row, whether its group has coefficients of its own."""
        self.reader.encoder.match(table, owner)
        keys, owners = self.reader.tasks(table)
        return self.model.effects.has(keys)[owners]
