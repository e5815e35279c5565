"""What `fit` learned, as an immutable value: the table's encoding and the mixed model."""

import warnings
from collections.abc import Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.core.arrays import Indices, Matrix
from lrl.core.errors import LrlWarning
from lrl.fitted.outliers.record import Outliers
from lrl.fitted.reading import Reader
from lrl.fitted.rows import EncodedRows
from lrl.fitted.targets import Labels, Unscaled
from lrl.mixed.design.rows import with_columns
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.groups.block import COUNT
from lrl.mixed.groups.effects import Effects
from lrl.mixed.groups.strays import Strays
from lrl.mixed.model import Model, Query
from lrl.tables.frames import Table
from lrl.tables.spelling import spell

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
        presence: With two parts, the model of whether a target is above 0. `model` then has seen
            only those that are.
    """

    reader: Reader
    model: Model
    rows: int
    skipped: int
    young: bool = False
    early: EncodedRows | None = None
    presence: Model | None = None
    outliers: Outliers = attrs.Factory(Outliers)

    @property
    def prior(self) -> Prior:
        """The prior in use, over all the encoded features."""
        predictor = self.model.predictor
        return predictor.prior.encoded(predictor.layout, predictor.shared.coef)

    @property
    def models(self) -> list[Model]:
        """Those of its parts. The last has seen every group."""
        return [self.model, self.presence] if self.presence else [self.model]

    def with_models(self, models: Sequence[Model]) -> "Fitted":
        return attrs.evolve(self, model=models[0], presence=models[1] if models[1:] else None)

    @property
    def effects(self) -> Effects:
        """Those of all known groups."""
        return (self.presence or self.model).effects

    @property
    def zeros(self) -> "Fitted | None":
        """With two parts, the classifier of whether a target is above 0."""
        if not self.presence:
            return None
        reader = attrs.evolve(self.reader, target=Labels(np.array([False, True])), presence=None)
        return Fitted(reader, self.presence, self.rows, self.skipped)

    def knowing_levels(self, table: Table) -> "Fitted":
        """Return the fit in which the table's new levels are told apart, each with the prior."""
        if not (count := len(self.reader.levels.columns)):
            return self
        reader = self.reader.knowing_levels(table)
        models = [model.knowing(reader.levels.owners, count) for model in self.models]
        return attrs.evolve(self, reader=reader).with_models(models)

    def warn_of(self, strays: Strays, outcome: str) -> None:
        if strays.times and (clock := self.reader.clock):
            (key, time), others = next(iter(strays.times.items())), len(strays.times) - 1
            message = (
                f"In {self.reader.title(key)}{f' and {others:,} more' * bool(others)}, "
                f"{clock.column.name!r} leaps far ahead, to {clock.spell(time)}, "
                f"which looks mistyped. {outcome}."
            )
            warnings.warn(message, LrlWarning, stacklevel=5)

    def after(
        self, reader: Reader, rows: EncodedRows, models: Sequence[Model], outliers: Outliers
    ) -> "Fitted":
        """Return the fit with these parts, and with `rows` added to what it has seen."""
        used, skipped = self.rows + len(rows.design.Y), self.skipped + rows.skipped
        is_small = self.early and self.early.design.entries + rows.design.entries < _SETTLED_ENTRIES
        early = self.early.followed_by(rows) if self.early and is_small else None
        presence = models[1] if models[1:] else None
        return Fitted(reader, models[0], used, skipped, self.young, early, presence, outliers)

    def aged(self) -> "Fitted":
        """Return the fit of a stream that has just been tuned, which may be for the last time."""
        counts = np.concatenate([block.totals[:, COUNT] for block in self.effects.current()])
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
        return self.effects.has(keys)[owners]
