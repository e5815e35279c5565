"""Task ids of any type, from one column or several, as canonical text."""

import json
from collections.abc import Collection, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lrl.tables.cells import Codes, renumber
from lrl.tables.frames import Name, Table, backend, cells, locate
from lrl.tables.lookalikes import Spellings
from lrl.tables.records import Records, plain_text
from lrl.tables.spelling import spell

ROUNDED = (
    "is an id with more digits than a float holds, so groups may have been merged. "
    "Read the column from its source as text or as integers."
)
_join = json.JSONEncoder(ensure_ascii=False).encode


def task_columns(task: Name | Sequence[Name] | None) -> list[Name]:
    """The columns that a `task` argument names."""
    if task is None:
        return []
    return [task] if isinstance(task, str | int | Integral) else list(task)


def task_ids(
    table: Table, task: Name | Sequence[Name] | None, optional: bool = False
) -> tuple[list[str], Codes]:
    """The sorted keys of a table's tasks, and each row's place among them.

    The key is "" for no column, the id's canonical text for one, and a JSON list for several.
    If ids are `optional`, a row that lacks one has the place -1, and is otherwise refused.
    """
    if isinstance(table, Records) and table.shape[0] == 1:
        texts = [plain_text(table.only(name)) for name in task_columns(task)]
        if texts and texts[0] and all(texts):
            return [_join(texts) if len(texts) > 1 else texts[0]], np.zeros(1, np.int64)
    columns = [_ids(table, name, optional) for name in locate(table, task_columns(task))]
    if len(columns) == 1:
        return columns[0]
    places = np.zeros(table.shape[0], dtype=np.int64)
    if not columns:
        return [""], places
    present = np.all([part >= 0 for _, part in columns], axis=0)
    columns, codes = [(levels, part[present]) for levels, part in columns], places[present]
    for levels, part in columns:
        # Renumbering after each column keeps the product within 64 bits.
        distinct, codes = renumber(codes * len(levels) + part)
    example = np.empty(len(distinct), dtype=np.int64)
    example[codes] = np.arange(len(codes))
    parts = [[levels[code] for code in part[example].tolist()] for levels, part in columns]
    keys = [_join(ids) for ids in zip(*parts, strict=True)]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    places[present], places[~present] = np.argsort(order)[codes], -1
    return [keys[i] for i in order], places


def split_key(key: str, n_columns: int) -> list[str]:
    """The text of each task column in a key."""
    return list(json.loads(key)) if n_columns > 1 else [key] * n_columns


def spellings(keys: Collection[str], n_columns: int) -> list[Spellings]:
    """The texts that some keys have in each of their columns."""
    return [Spellings(partial(_texts, keys, n_columns, k)) for k in range(n_columns)]


def _texts(keys: Collection[str], n_columns: int, k: int) -> Collection[str]:
    if n_columns == 1:
        return keys
    return dict.fromkeys(parts[k] for parts in json.loads(f"[{','.join(keys)}]"))


def are_rounded(ids: NDArray[np.floating[Any]]) -> NDArray[np.bool_]:
    """Which ids are too long for their floats, and use nearly all the digits that those have."""
    limits = np.finfo(ids.dtype)
    found = np.isfinite(ids) & (np.abs(ids) > 2.0 ** (limits.nmant + 1))
    distinct, places = np.unique(ids[found], return_inverse=True)
    digits = np.array([len(spell(own).strip("-0")) for own in distinct], np.int64)
    found[found] = digits[places] >= limits.precision
    return found  # type: ignore[no-any-return]


def _ids(table: Table, name: Name, optional: bool) -> tuple[list[str], Codes]:
    column = cells(table, name)
    levels, codes = column.levels()
    if column.values.dtype.kind == "f":
        column.refuse_any(column.spread(are_rounded(column.values), False), ROUNDED)
    remedy = "Fill it in, or drop the row."
    if backend(table) == "pandas":
        remedy += " pandas reads the id NA as missing unless given keep_default_na=False."
    column.refuse_any((codes < 0) & (not optional), f"is a missing task id. {remedy}")
    return levels, codes
