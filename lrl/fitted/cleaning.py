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
from lrl.tables.codes import for_no_value
from lrl.tables.frames import Name, Table
from lrl.tables.levels import factor_columns
from lrl.tables.lookalikes import Spellings
from lrl.tables.records import Records

Known = Callable[[Name], Sequence[Spellings]]

# Models share most of their blocks, so a model that has grown by one group lists only that one.
_IDS: WeakKeyDictionary[Block, list[Spellings]] = WeakKeyDictionary()


def for_fit(X: Any, y: Any, sample_weight: Any, roles: Any, classifies: bool) -> Table:
    """Return the table of a new model. `roles` has an estimator's arguments."""
    table, sets = frames.as_table(X), ids.task_columns(getattr(roles, "choice_set", None))
    given = [ids.task_columns(roles.task), *factor_columns(roles.factors), sets]
    grouping = list(dict.fromkeys(frames.locate(table, chain(*given))))
    names = frames.column_names(table) if frames.holds_text(table) else []
    timed = [name for name in names if name == roles.time]
    features = [name for name in names if name not in (*grouping, *timed)]
    if names and not roles.keep_totals:
        _refuse_labelled(table, names, lambda name: ())
        _refuse_sums(table, None if classifies else y, grouping, features)
    if not (classifies or roles.keep_outliers):
        _refuse_codes(y, table.shape[0])
    table = _labelled(table, y, sample_weight, bool(sets))
    return alike(table, (name for name in names if name not in timed), tells=True)


def for_teaching(fitted: Fitted, X: Any, y: Any, sample_weight: Any, keep_totals: bool) -> Table:
    """Return a table of further rows, in the model's spellings."""
    table, reader = frames.as_table(X), fitted.reader
    if not keep_totals and table.shape[0] > 2 and frames.holds_text(table):
        own = _own_names(reader, table)
        _refuse_labelled(table, _with_levels(reader, own), _known(fitted, own))
        grouping, features = (
            [own[name] for name in names if name in own]
            for names in (reader.grouping, [column.name for column in reader.encoder.columns])
        )
        _refuse_sums(table, None if isinstance(reader.target, Labels) else y, grouping, features)
    return _respelled(fitted, _labelled(table, y, sample_weight, bool(reader.choice_set)))


def for_prediction(fitted: Fitted, X: Any, keep_totals: bool) -> Table:
    """Return a table of rows to predict, in the model's spellings."""
    table = frames.as_table(X)
    if not keep_totals and table.shape[0] > 2 and frames.holds_text(table):
        own = _own_names(fitted.reader, table)
        _refuse_labelled(table, _with_levels(fitted.reader, own), _known(fitted, own))
    return _respelled(fitted, table)


def alike(table: Table, names: Iterable[Name], tells: bool = False) -> Table:
    """Return the table in which these columns' own values have settled their spellings."""
    for name in names:
        if found := lookalikes.of_cells(frames.cells(table, name)):
            lookalikes.notice(found if tells else {}, f"column {name!r}")
            table = frames.respelled(table, name, found)
    return table


def spellings(fitted: Fitted, name: Name) -> list[Spellings]:
    """Return the texts that the model knows in one of its columns."""
    reader = fitted.reader
    found = reader.levels.spellings(name) if reader.levels.columns else []
    for block in fitted.effects.blocks if name in reader.task else ():
        if block not in _IDS:
            _IDS[block] = ids.spellings(block.places, len(reader.task))
        found.append(_IDS[block][reader.task.index(name)])
    return found or [c.spellings for c in reader.encoder.columns if c.name == name and c.levels]


def _own_names(reader: Reader, table: Table) -> dict[Name, Name]:
    """The table's name for each of the model's columns that it has."""
    inputs, names = reader.encoder.inputs, frames.column_names(table)
    if frames.has_names(table) and (reader.encoder.named or set(names) == set(inputs)):
        given = dict(zip(map(str, names), names, strict=True))
        return {name: given[str(name)] for name in inputs if str(name) in given}
    return dict(zip(inputs, names, strict=True)) if len(names) == len(inputs) else {}


def _with_levels(reader: Reader, own: dict[Name, Name]) -> list[Name]:
    return [own[name] for name in reader.labelled if name in own]


def _known(fitted: Fitted, own: dict[Name, Name]) -> Known:
    ours = {theirs: name for name, theirs in own.items()}
    return lambda name: spellings(fitted, ours[name])


def _respelled(fitted: Fitted, table: Table) -> Table:
    reader = fitted.reader
    if not frames.holds_text(table):
        return table
    if isinstance(table, Records) and table.shape[0] == 1 and reader.encoder.named:
        texts = (
            (name, cell) for name in reader.labelled if isinstance(cell := table.only(name), str)
        )
        if all(any(cell in own.texts for own in spellings(fitted, name)) for name, cell in texts):
            return table
    own = _own_names(reader, table)
    known = _known(fitted, own)
    for name in _with_levels(reader, own):
        cells = frames.cells(table, name)
        if not cells.quantity and (found := lookalikes.of_cells(cells, known(name))):
            table = frames.respelled(table, name, found)
    return table


def _labelled(table: Table, y: Any, sample_weight: Any, has_sets: bool) -> Table:
    """Return the table in which each row with no target, be it a note, is a copy of one that has.

    A choice set must be whole, so its rows stay.
    """
    if table.shape[0] == 1:
        return table
    frames.check_alignment(table, y=y, sample_weight=sample_weight)
    given = targets.present(y, table.shape[0])
    if has_sets or given.all() or not given.any():
        return table
    return frames.take(table, np.flatnonzero(given)[given.cumsum() - 1])


def _refuse_labelled(table: Table, names: Sequence[Name], known: Known) -> None:
    """Refuse a last row that calls itself a total. Empty rows and notes may come below it."""
    for name in names:
        cells = frames.cells(table, name)
        for row in totals.labelled(cells):
            text = lookalikes.fold(cells.texts[0][cells.texts[1][row]])
            if any(text in own.families for own in known(name)):
                continue
            below = frames.take(table, np.arange(row, table.shape[0]))
            filled = sum(frames.cells(below, n).present() * 1 for n in frames.column_names(below))
            if not (np.asarray(filled)[1:] > 1).any():
                cells.refuse(row, totals.LABELLED)


def _refuse_sums(table: Table, y: Any, grouping: Sequence[Name], features: Sequence[Name]) -> None:
    if y is None or not (grouping or features):
        return
    numbers, sums = targets.numbers(y, table.shape[0]), totals.Totals()
    if len(rows := np.flatnonzero(~np.isnan(numbers))) < 3:
        return
    own = table if len(rows) == table.shape[0] else frames.take(table, rows)
    columns = ([frames.cells(own, name) for name in names] for names in (grouping, features))
    sums.see(rows, numbers[rows], totals.suspicion(*columns))
    if (row := sums.first()) is not None:
        raise RowError(row, targets.title(y), f"{numbers[row]:.12g} {totals.SUMMED}")


def _refuse_codes(y: Any, n_rows: int) -> None:
    """Refuse a code for no value that is too common among the targets to be set aside."""
    numbers = targets.numbers(y, n_rows)
    if 4 * (is_code := np.isin(numbers, for_no_value(numbers))).sum() > np.sum(~np.isnan(numbers)):
        row = int(is_code.argmax())
        problem = (
            f"{numbers[row]:.12g} is in many rows, and looks like a code for no value. Make it a "
            "missing value (--missing), or if it is right, pass keep_outliers=True "
            "(--keep-outliers)."
        )
        raise RowError(row, targets.title(y), problem)
