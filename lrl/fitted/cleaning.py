"""The first step of every call: a user's table becomes the one that they meant, or is refused.

Rows of totals are refused, rows with no target are passed over, and each id and level gets one
spelling. Every row keeps its position, so that later errors name the right one.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from lrl.core.errors import RowError
from lrl.fitted.model import Fitted
from lrl.fitted.reading import Reader
from lrl.fitted.targets import Labels
from lrl.mixed.groups.block import Block
from lrl.tables import frames, ids, lookalikes, targets, totals
from lrl.tables.codes import Blanks
from lrl.tables.containers import check_alignment
from lrl.tables.encoder import exact_columns
from lrl.tables.frames import Name, Table
from lrl.tables.levels import factor_columns
from lrl.tables.lookalikes import Spellings
from lrl.tables.records import Records
from lrl.tables.spelling import spell
from lrl.tables.text import Neighbours

# Models share most of their blocks, so a model that has grown by one group lists only that one.
_IDS: WeakKeyDictionary[Block, list[Spellings]] = WeakKeyDictionary()


def for_fit(
    X: Any, y: Any, sample_weight: Any, roles: Any, classifies: bool
) -> tuple[Table, Any, str | None]:
    """Return a fit's table, targets and decimal mark. `roles` has an estimator's arguments."""
    table = frames.as_table(X, time=roles.time)
    sets = ids.task_columns(getattr(roles, "choice_set", None))
    given = [ids.task_columns(roles.task), *factor_columns(roles.factors), sets]
    grouping = list(dict.fromkeys(frames.locate(table, chain(*given))))
    names = frames.column_names(table) if frames.holds_text(table) else []
    features = [name for name in names if name not in grouping and name != roles.time]
    if not roles.keep_totals:
        _refuse_labelled(table, names, grouping, lambda name: ())
    check_alignment(X, y=y, sample_weight=sample_weight)
    cleaned = _labelled(table, y, bool(sets))
    own = None if classifies else targets.as_cells(y, table.shape[0])
    decimal = Neighbours(lambda: filter(None, [own])).decimal
    decimal = decimal or Neighbours(lambda: (frames.cells(cleaned, n) for n in features)).decimal
    if not classifies:
        y = targets.written(y, table.shape[0], decimal)
        _refuse_sums(table, y, grouping if names else [], features, roles.keep_totals)
        _refuse_codes(y, table.shape[0], roles.keep_outliers)
    return alike(cleaned, foldable(cleaned, roles), tells=True), y, decimal


def for_teaching(
    model: Fitted | Reader, X: Any, y: Any, sample_weight: Any, keep_totals: bool
) -> tuple[Table, Any]:
    """Return a table of further rows in the model's spellings, and their targets."""
    table, reader = frames.as_table(X), _reader(model)
    if table.shape[0] > 1:
        check_alignment(X, y=y, sample_weight=sample_weight)
    is_numbers = not isinstance(reader.target, Labels)
    y = targets.written(y, table.shape[0], reader.decimal) if is_numbers else y
    if own := _checked_for_labels(model, table, keep_totals):
        grouping, features = (
            [own[name] for name in names if name in own]
            for names in (reader.grouping, [column.name for column in reader.encoder.columns])
        )
        _refuse_sums(table, y, grouping, features, not is_numbers)
    return _respelled(model, _labelled(table, y, bool(reader.choice_set))), y


def for_partition(
    reader: Reader, partition: Callable[[], tuple[Any, Any, Any]], keep_totals: bool
) -> tuple[Any, Any, Any]:
    """Load a partition of a fit, in the spellings of its sample."""
    X, y, weights = partition()
    return (
        (*for_teaching(reader, X, y, weights, keep_totals), weights)
        if X.shape[0]
        else (X, y, weights)
    )


def for_prediction(fitted: Fitted, X: Any, keep_totals: bool) -> Table:
    """Return a table of rows to predict, in the model's spellings."""
    _checked_for_labels(fitted, table := frames.as_table(X), keep_totals)
    return _respelled(fitted, table)


def foldable(table: Table, roles: Any) -> list[Name]:
    """Return the columns whose texts may be spellings of one another."""
    kept = [roles.time, *exact_columns(table, roles.types or {})]
    return (
        [n for n in frames.column_names(table) if n not in kept] if frames.holds_text(table) else []
    )


def alike(table: Table, names: Iterable[Name], tells: bool = False) -> Table:
    """Return the table in which these columns' own values have settled their spellings."""
    for name in names:
        if found := lookalikes.of_cells(frames.cells(table, name)):
            lookalikes.notice(found if tells else {}, f"column {name!r}")
            table = frames.respelled(table, name, found)
    return table


def spellings(model: Fitted | Reader, name: Name) -> list[Spellings]:
    """Return the texts that the model knows in one of its columns. A reader knows no tasks."""
    reader = _reader(model)
    found = reader.levels.spellings(name) if reader.levels.columns else []
    for block in model.effects.blocks if isinstance(model, Fitted) and name in reader.task else ():
        if block not in _IDS:
            _IDS[block] = ids.spellings(block.places, len(reader.task))
        found.append(_IDS[block][reader.task.index(name)])
    return found or [c.spellings for c in reader.encoder.columns if c.name == name and c.levels]


def _reader(model: Fitted | Reader) -> Reader:
    return model.reader if isinstance(model, Fitted) else model


def _own_names(reader: Reader, table: Table) -> dict[Name, Name]:
    """The table's name for each of the model's columns that it has."""
    inputs, names = reader.encoder.inputs, frames.column_names(table)
    if frames.has_names(table) and (reader.encoder.named or set(names) == set(inputs)):
        given = dict(zip(map(str, names), names, strict=True))
        return {name: given[str(name)] for name in inputs if str(name) in given}
    return dict(zip(inputs, names, strict=True)) if len(names) == len(inputs) else {}


def _respelled(model: Fitted | Reader, table: Table) -> Table:
    reader = _reader(model)
    if not frames.holds_text(table):
        return table
    names = [name for name in reader.labelled if name not in reader.exact]
    if isinstance(table, Records) and table.shape[0] == 1 and reader.encoder.named:
        for name, cell in [(name, table.only(name)) for name in names]:
            if isinstance(cell, str | bytes):
                known = spellings(model, name)
                if any(cell in own.texts for own in known):
                    continue
                if found := lookalikes.respellings({spell(cell): 1}, known):
                    table = frames.respelled(table, name, found)
        return table
    own = _own_names(reader, table)
    for name in (name for name in names if name in own):
        cells = frames.cells(table, own[name])
        if not cells.quantity and (found := lookalikes.of_cells(cells, spellings(model, name))):
            table = frames.respelled(table, own[name], found)
    return table


def _labelled(table: Table, y: Any, has_sets: bool) -> Table:
    """Return the table in which each row with no target, be it a note, is a copy of one that has.

    A choice set must be whole, so its rows stay.
    """
    if has_sets or table.shape[0] == 1:
        return table
    if (given := targets.present(y, table.shape[0])).all() or not given.any():
        return table
    return frames.take(table, np.flatnonzero(given)[given.cumsum() - 1])


def _checked_for_labels(
    model: Fitted | Reader, table: Table, keep_totals: bool
) -> dict[Name, Name]:
    """Refuse a labelled total. If the table may have totals at all, return `_own_names`."""
    if keep_totals or table.shape[0] < 3 or not frames.holds_text(table):
        return {}
    own = _own_names(reader := _reader(model), table)
    ours = {own[name]: name for name in reader.labelled if name in own}
    grouping = [theirs for theirs, name in ours.items() if name in reader.grouping]
    _refuse_labelled(table, ours, grouping, lambda name: spellings(model, ours[name]))
    return own


def _refuse_labelled(
    table: Table,
    names: Iterable[Name],
    grouping: Sequence[Name],
    known: Callable[[Name], Sequence[Spellings]],
) -> None:
    """Refuse a last row that calls itself a total. Empty rows and notes may come below it."""
    for name in names:
        cells = frames.cells(table, name)
        for row in totals.labelled(cells, name in grouping):
            text = lookalikes.fold(cells.texts[0][cells.texts[1][row]])
            if any(text in own.families for own in known(name)):
                continue
            below = frames.take(table, np.arange(row, table.shape[0]))
            filled = sum(frames.cells(below, n).present() * 1 for n in frames.column_names(below))
            if not (np.asarray(filled)[1:] > 1).any():
                cells.refuse(row, totals.LABELLED)


def _refuse_sums(
    table: Table, y: Any, grouping: Sequence[Name], features: Sequence[Name], keep: bool
) -> None:
    if keep or not (grouping or features):
        return
    numbers, sums = targets.numbers(y, table.shape[0]), totals.Totals()
    if len(rows := np.flatnonzero(~np.isnan(numbers))) < 3:
        return
    own = table if len(rows) == table.shape[0] else frames.take(table, rows)
    columns = ([frames.cells(own, name) for name in names] for names in (grouping, features))
    sums.see(rows, numbers[rows], totals.suspicion(*columns))
    if (row := sums.first()) is not None:
        raise RowError(row, targets.title(y), f"{numbers[row]:.12g} {totals.SUMMED}")


def _refuse_codes(y: Any, n_rows: int, keep: bool) -> None:
    """Refuse a code for no value that is too common among the targets to be set aside."""
    if keep or not (blanks := Blanks.of(numbers := targets.numbers(y, n_rows))):
        return
    if 4 * (is_code := blanks.among(numbers)).sum() > np.sum(~np.isnan(numbers)):
        row = int(is_code.argmax())
        problem = (
            f"{numbers[row]:.12g} is in many rows, and looks like a code for no value. Make it a "
            "missing value (--missing), or if it is right, pass keep_outliers=True "
            "(--keep-outliers)."
        )
        raise RowError(row, targets.title(y), problem)
