"""What `fit` learned, as an immutable value: the table's encoding and the mixed model."""

import warnings

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.core.arrays import Indices, Matrix
from lrl.core.errors import LrlWarning
from lrl.fitted.reading import EncodedRows, Reader
from lrl.fitted.targets import Labels
from lrl.mixed.design.layout import DESCRIPTORS
from lrl.mixed.design.screening import changes_within_groups
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.model import Model, Query
from lrl.mixed.trees.columns import with_columns
from lrl.tables.frames import Name, Table, listing
from lrl.tables.spelling import spell
from lrl.training.passes import Threads

# A stream or a cluster may bring more rows than memory holds, so the sufficient statistics that are
# kept for them stop at 256 MiB.
STATISTICS_BUDGET = 2**25
# A new stream is refitted each time its groups double, until it has this many, or entries of X.
_SETTLED_GROUPS, _SETTLED_ENTRIES = 128, 2**20


@attrs.frozen(eq=False)
class Fitted:
    """A reader and a model, with counts of the rows that they used and skipped.

    Attributes:
        early: The rows of a stream so far, kept while it is short enough to be refitted.
    """

    reader: Reader
    model: Model
    rows: int
    skipped: int
    early: EncodedRows | None = None

    @property
    def prior(self) -> Prior:
        """The prior in use, over all the encoded features."""
        predictor = self.model.predictor
        return predictor.layout.encoded_prior(predictor.prior, predictor.shared.coef)

    @property
    def optimum(self) -> Prior:
        """The certified B over all encoded features. Its strength is the factor on κ there."""
        predictor, B = self.model.predictor, self.model.optimum.representation
        return predictor.layout.encoded_prior(Prior(B, 1.0), predictor.shared.coef)

    def adapted(self, reader: Reader, rows: EncodedRows, threads: Threads) -> "Fitted":
        """Return the fit that also knows the tasks of `rows`, which `reader` has read."""
        if not rows.keys:
            return self.after(reader, self.model, rows, self.early)
        model = self.model.adapted(rows.keys, rows.design, threads)
        return self.after(reader, model, rows, self.early and self.early.without(set(rows.keys)))

    def updated(self, reader: Reader, rows: EncodedRows, threads: Threads) -> "Fitted":
        """Return the fit in which `rows` are added to their tasks' earlier ones."""
        if not rows.keys:
            return self.after(reader, self.model, rows, self.early)
        model = self.model.updated(rows.keys, rows.design, threads)
        return self.after(reader, model, rows, self.early and self.early.without(set(rows.keys)))

    def streamed(
        self, reader: Reader, rows: EncodedRows, threads: Threads, early: EncodedRows | None
    ) -> "Fitted":
        """Return the fit that has learned from the tasks of `rows`, and knows them."""
        if changing := self._changing_descriptors(rows):
            message = (
                f"{listing(changing)} did not change within any task of the first fit, so all "
                "tasks share the effect. In these rows it does. If its effect may differ by task, "
                "name it in varying=, and fit again."
            )
            warnings.warn(message, LrlWarning, stacklevel=5)
        model = self.model.streamed(rows.keys, rows.design, threads, STATISTICS_BUDGET)
        return self.after(reader, model, rows, early)

    def _changing_descriptors(self, rows: EncodedRows) -> list[Name]:
        described = self.model.predictor.layout.blocks[: self.reader.encoder.width] == DESCRIPTORS
        described[-1] = False
        if self.early or self.reader.varying is not None or not described.any():
            return []
        schema, columns = self.reader.schema(), self.reader.encoder.columns
        changing = described & changes_within_groups(rows.design, schema)
        return [columns[k].name for k in np.unique(schema.sources[changing])]

    def after(
        self, reader: Reader, model: Model, rows: EncodedRows, early: EncodedRows | None
    ) -> "Fitted":
        """Return the fit with this reader and model, and with `rows` added to its counts."""
        used, skipped = self.rows + len(rows.design.Y), self.skipped + rows.skipped
        return Fitted(reader, model, used, skipped).remembering(early)

    def remembering(self, early: EncodedRows | None) -> "Fitted":
        """Return the fit that keeps a stream's rows so far, if they are still few."""
        few = (
            early and len(early.keys) < _SETTLED_GROUPS and early.design.entries < _SETTLED_ENTRIES
        )
        return attrs.evolve(self, early=early if few and self.reader.task else None)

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
        directions = range(1, trees.width - len(of) + 1)
        return [*(f"(tree curve{c})" for c in of), *(f"(tree direction {k})" for k in directions)]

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
        return Query(*rows, reader.offsets(table))

    def knows(self, table: Table, owner: str) -> NDArray[np.bool_]:
        """Return, for each row, whether its group has coefficients of its own."""
        self.reader.encoder.match(table, owner)
        keys, owners = self.reader.tasks(table)
        return self.model.effects.has(keys)[owners]
