"""A table's columns in their roles, handed out as the X, y and weights that a model takes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import attrs
import polars as pl

from lrl.core.errors import InputError
from lrl.files import checks, times
from lrl.files.cells import canonical, text
from lrl.files.fields import Field, survey, tallied
from lrl.files.header import fold, listing, quote
from lrl.files.sources import ROW
from lrl.files.table import RawTable
from lrl.tables.inference import Tally

FitData: TypeAlias = tuple[pl.DataFrame, pl.Series | None, pl.Series | None]

TARGET, WEIGHT = "target", "weight"  # in a typed chunk; X's columns are x0, x1, ...


def split(chunk: pl.DataFrame, names: Sequence[str], target: str) -> FitData:
    """X, y and the weights of a typed chunk, under the user's own names."""
    X = pl.DataFrame({name: chunk[f"x{i}"] for i, name in enumerate(names)})
    y = chunk[TARGET].alias(target) if TARGET in chunk else None
    return X, y, chunk.get_column(WEIGHT, default=None)


def _combination(table: RawTable, factor: str) -> list[int]:
    """The positions of a factor's columns, which colons join unless one column has that name."""
    whole = fold(factor) in map(fold, table.names)
    return list(dict.fromkeys(map(table.find, [factor] if whole else factor.split(":"))))


@attrs.frozen
class Dataset:
    """The columns of a table that a model reads."""

    table: RawTable
    tasks: list[Field]
    features: list[Field]
    target: Field | None = None
    weight: Field | None = None
    ignored: dict[int, str] = attrs.Factory(dict)  # by position, why a column is left out
    factors: list[tuple[Field, ...]] = attrs.Factory(list)  # each factor's columns
    choice_set: list[Field] = attrs.Factory(list)
    exposure: str | None = None  # the name of the one among the features that is the exposure
    exposure_role: str = "exposure"  # or "trials", which are read in the same way
    first_note: int | None = None  # the row at which any notes below the table begin

    @classmethod
    def choose(
        cls,
        table: RawTable,
        tasks: Sequence[str],
        target: str,
        *,
        weight: str | None = None,
        factors: Sequence[str] = (),
        choice_set: Sequence[str] = (),
        exposure: str | None = None,
        trials: str | None = None,
        features: Sequence[str] = (),
        drop: Sequence[str] = (),
        types: Mapping[str, str] | None = None,
    ) -> "Dataset":
        """Give the columns their roles for a new model. The features default to all the rest."""
        kinds = table.kinds | {table.find(name): kind for name, kind in (types or {}).items()}
        roles: dict[int, str] = {}
        asked = {"task": tasks, "target": [target], "weight": [weight] if weight else []}
        of_exposure, exposure = ("trials", trials) if trials else ("exposure", exposure)
        asked |= {"choice-set": choice_set, of_exposure: [exposure] if exposure else []}
        groupings = [_combination(table, factor) for factor in factors]
        given = {
            role: list(map(table.find, names))
            for role, names in (asked | {"drop": drop, "feature": features}).items()
        }
        given["factor"] = [p for columns in groupings for p in columns if p not in given["task"]]
        for role, positions in given.items():
            for position in positions:
                if roles.setdefault(position, role) != role:
                    raise InputError(
                        f"Column {quote(table.names[position])} is given to both "
                        f"--{roles[position]} and --{role}. A column has one role."
                    )
        for position in range(len(table.names)):
            rest = "not chosen" if features else table.passed_over(position) or "feature"
            roles.setdefault(position, rest)

        def field(position: int, kind: str | None = None) -> Field:
            declared = kinds.get(position)
            kind = kind or ("category" if declared == "exact" else declared)
            return Field(table.names[position], position, kind, declared=declared)

        def having(role: str, kind: str | None = None) -> list[Field]:
            positions = [p for p in roles if roles[p] == role]
            return [field(p, kind) for p in positions]

        used = (*asked, "factor", "feature")
        ignored = {
            p: role.replace("drop", "dropped") for p, role in roles.items() if role not in used
        }
        weights, exposures = having("weight", "number"), having(of_exposure)
        return cls(
            table,
            having("task"),
            having("feature") + exposures,
            attrs.evolve(having("target")[0], is_target=True),
            weights[0] if weights else None,
            ignored,
            [tuple(map(field, columns)) for columns in groupings],
            having("choice-set"),
            exposures[0].name if exposures else None,
            of_exposure,
        )

    def surveyed(self, progress: Callable[[int], None] = lambda rows: None) -> "Dataset":
        """The same roles, with every cell checked and every column's kind settled."""
        if not self.table.n_rows:
            raise InputError(f"{self.table.label} has column names but no rows. Export it again.")
        self.table.refuse_faulty(self.used)
        if not self.table.reading.keep_totals:
            grouping = [field.position for field in self.tasks + self.id_fields]
            checks.refuse_last_total(self.table, self.used, grouping)
        # With nothing but its id, a row can still be predicted.
        kept = [] if self.target else [field.position for field in self.tasks]
        is_wide = len(self.table.names) > 1
        self = attrs.evolve(
            self, first_note=checks.first_note(self.table, kept) if is_wide else None
        )
        n_rows = self._checked(progress)
        asked = [*self.features, *filter(None, [self.target, self.weight])]
        found = {field.position: field for field in survey(self.table, asked, self._labelled)}
        target = self.target and found[self.target.position]
        target = target and attrs.evolve(target, n_missing=self.table.n_rows - n_rows)
        if target and target.n_missing == self.table.n_rows and target.known is None:
            raise InputError(f"The target {quote(target.name)} has no values. Fill in some rows.")
        empty = {f.position for f in self.features if f.kind is None} & {
            position for position, field in found.items() if field.kind == "empty"
        }
        data = attrs.evolve(
            self,
            features=[found[f.position] for f in self.features if f.position not in empty],
            target=target,
            weight=self.weight and found[self.weight.position],
            ignored=self.ignored | dict.fromkeys(empty, "no values"),
        )
        if target and target.kind == "number" and not self.table.reading.keep_totals:
            ids = self.tasks + self.id_fields
            checks.refuse_subtotals(self.table, self._labelled(), ids, data.features, target)
        return data

    def with_spellings(self) -> "Dataset":
        """The columns with one spelling of each id, for a model that sees only some at a time."""
        tallies = {field: Tally() for field in self.tasks + self.id_fields}
        for chunk in self._labelled():
            for field, tally in tallies.items():
                tally.add(tallied(field.ids(chunk), chunk[ROW]))
        found = {field.position: field.with_spellings(tally) for field, tally in tallies.items()}

        def spelled(fields: Sequence[Field]) -> list[Field]:
            return [found[field.position] for field in fields]

        return attrs.evolve(
            self,
            tasks=spelled(self.tasks),
            factors=[tuple(spelled(fields)) for fields in self.factors],
            choice_set=spelled(self.choice_set),
        )

    def with_time(self, name: str) -> "Dataset":
        """The surveyed columns, of which this one keeps its wall clock, or is dates like 202412."""

        def timed(field: Field) -> Field:
            if field.kind == "number" and not field.declared:
                field = times.as_dates(self.table, field, self._labelled())
                return attrs.evolve(field, declared=field.kind)
            return times.with_clock(self.table, field)

        features = [timed(field) if field.name == name else field for field in self.features]
        return attrs.evolve(self, features=features)

    def with_classes(self, classify: bool | None, most: int, ordered: bool = False) -> "Dataset":
        """Settle whether the target holds classes, which it then counts in `n_levels`.

        Unless told, text does, and so does a column with just two whole numbers. More than `most`
        classes are refused here, before the table is loaded or grouped.
        """
        target, missing = self.target, self.table.reading.missing
        assert target is not None
        name = quote(target.name)
        if target.kind == "category":
            if classify is False:
                raise InputError(
                    f"The target {name} is text, so it can only be classified. "
                    "Leave out --regress, and any --loss that is for regression."
                )
        elif target.kind != "number":
            raise InputError(
                f"The target {name} is a {target.kind}. Turn it into a number, or if it holds "
                "classes, give it the --type category."
            )
        elif classify is not False:
            values: set[float] = set()
            for chunk in self._labelled():
                values.update(target.read(chunk, missing).drop_nulls().unique())
                if len(values) > (most if classify else 2):
                    break
            whole = all(value % 1 == 0 for value in values)
            if classify and not (whole or ordered):
                raise InputError(
                    f"The target {name} has fractions, which are seldom classes. If they are, "
                    "give it the --type category."
                )
            if classify or (whole and len(values) == 2):
                target = attrs.evolve(target, n_levels=len(values), is_whole=whole)
        if target.n_levels == 1:
            raise InputError(f"The target {name} has only one class. Give rows of two or more.")
        if target.n_levels > most:
            raise InputError(
                f"The target {name} has more than {most:,} classes, the limit. "
                "Merge the rare ones, or check that --target names the right column."
            )
        return attrs.evolve(self, target=target)

    @property
    def id_fields(self) -> list[Field]:
        """The columns of the factors and the choice set that are not the task's, each once."""
        fields = {
            field.position: field for ids in [*self.factors, self.choice_set] for field in ids
        }
        return [f for p, f in fields.items() if all(p != task.position for task in self.tasks)]

    @property
    def names(self) -> list[str]:
        """The names of X's columns: the task's, the features', and then the other ids'."""
        return [field.name for field in self.tasks + self.features + self.id_fields]

    @property
    def used(self) -> list[int]:
        """The positions of the columns that have a role."""
        fields = [*self.tasks, *self.id_fields, *self.features, self.target, self.weight]
        return [field.position for field in fields if field]

    @property
    def shown(self) -> list[int]:
        """Those of all columns, but for the hidden ones that are not used."""
        hidden = self.table.hidden.difference(self.used)
        return [position for position in range(len(self.table.names)) if position not in hidden]

    @property
    def forms(self) -> dict[str, str]:
        """How the columns of numbers and dates were written, where that showed."""
        fields = filter(None, [*self.features, self.target, self.weight])
        return {field.name: field.written for field in fields if field.written}

    def raw(self) -> Iterator[pl.DataFrame]:
        """The table's chunks without its notes, and without rows that have no target and no id."""
        for chunk in self.table.chunks():
            if self.first_note is not None:
                chunk = chunk.filter(pl.col(ROW) < self.first_note)
            if self.target and not (is_kept := self._has_target(chunk)).all():
                ids = [text(chunk[str(f.position)]) for f in self.tasks + self.choice_set]
                is_named = pl.select(pl.all_horizontal(True, *(own.is_not_null() for own in ids)))
                chunk = chunk.filter(is_kept | is_named.to_series())
            if chunk.height:
                yield chunk

    def chunks(self) -> Iterator[pl.DataFrame]:
        """The typed chunks, in the file's order."""
        return map(self.typed, self.raw())

    def typed(self, chunk: pl.DataFrame) -> pl.DataFrame:
        """One of the table's chunks as ROW, x0, x1, ..., TARGET and WEIGHT."""
        missing = self.table.reading.missing
        inputs = [field.ids(chunk) for field in self.tasks]
        inputs += [field.read(chunk, missing) for field in self.features]
        inputs += [field.ids(chunk) for field in self.id_fields]
        columns = {ROW: chunk[ROW]} | {f"x{i}": cells for i, cells in enumerate(inputs)}
        if self.target:
            y = self.target.read(chunk, missing)
            columns[TARGET] = y.cast(pl.Int64) if self.target.is_whole and y.dtype.is_float() else y
            if classes := self.target.known:
                problem = f"the model knows only the classes {listing(classes)}. Correct the cell."
                self.table.refuse_any(
                    chunk, self.target.position, ~canonical(y).is_in(classes), problem
                )
        if self.weight:
            weights = self.weight.read(chunk, missing).cast(pl.Float64)
            # A row with no target is skipped, so it needs no weight.
            columns[WEIGHT] = weights = weights.set(columns[TARGET].is_null(), 1.0)
            problem = "the weight is missing or negative. Give each row a weight of 0 or more."
            self.table.refuse_any(chunk, self.weight.position, weights.fill_null(-1) < 0, problem)
        return pl.DataFrame(columns)

    def split(self, chunk: pl.DataFrame) -> FitData:
        """X, y and the weights of a typed chunk."""
        return split(chunk, self.names, self.target.name if self.target else "")

    @contextmanager
    def loaded(self, typed: pl.DataFrame | None = None) -> Iterator[FitData]:
        """X, y and the weights of a typed chunk, or of all rows. Errors name the file's rows."""
        rows = pl.concat(self.chunks(), rechunk=True) if typed is None else typed
        with self.table.numbering(rows[ROW]):
            yield self.split(rows)

    def refuse_gaps(self, field: Field, problem: str) -> None:
        """Refuse the first missing cell of a surveyed column, unless its row has no target."""
        for chunk in self._labelled() if field.n_missing else ():
            gaps = field.read(chunk, self.table.reading.missing).is_null()
            self.table.refuse_any(chunk, field.position, gaps, problem)

    def refuse_numbers(self, field: Field, accepts: Callable[[Any], Any], problem: str) -> None:
        """Refuse the first number of a surveyed column that a test of NumPy arrays turns down."""
        for chunk in self._labelled():
            numbers = field.read(chunk, self.table.reading.missing).cast(pl.Float64)
            wrong = ~pl.Series(accepts(numbers.to_numpy())) & numbers.is_not_null()
            self.table.refuse_any(chunk, field.position, wrong, problem)

    def _has_target(self, chunk: pl.DataFrame) -> pl.Series:
        assert self.target is not None
        return self.target.cells(chunk, self.table.reading.missing, point=True).is_not_null()

    def _labelled(self) -> Iterator[pl.DataFrame]:
        """The chunks of the rows that are read. Whatever stands in one with no target is not."""
        for chunk in self.raw():
            if (chunk := chunk.filter(self._has_target(chunk)) if self.target else chunk).height:
                yield chunk

    def _checked(self, progress: Callable[[int], None]) -> int:
        """Check the ids, and return the number of rows that are read."""
        roles = dict.fromkeys(self.tasks, "task")
        roles |= {f: "choice set" if f in self.choice_set else "level" for f in self.id_fields}
        done = 0
        for chunk in self._labelled():
            for field, role in roles.items():
                checks.refuse_bad_ids(self.table, chunk, field, role)
            progress(done := done + chunk.height)
        return done
