"""A fit whose groups are read, and stay, on the workers of a Dask cluster."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np

from lrl.core.errors import InputError
from lrl.fitted.fitting import prepared
from lrl.fitted.model import STATISTICS_BUDGET, Fitted
from lrl.fitted.reading import EncodedRows, Reader
from lrl.fitted.targets import Numbers, Unscaled
from lrl.fitted.zeros import as_fitted
from lrl.mixed.design.chunks import Chunk
from lrl.mixed.design.schema import Mask
from lrl.mixed.design.screening import changes_within_groups
from lrl.mixed.fit import fit
from lrl.mixed.settings import Settings
from lrl.mixed.source import GroupSource, View
from lrl.tables.frames import as_table, listing
from lrl.tables.ids import split_key
from lrl.training.cluster import cluster, run_each
from lrl.training.passes import Threads

PartitionLoader = Callable[[], tuple[Any, Any, Any]]


def fit_on_cluster(
    settings: Settings,
    reader: Reader,
    sample: EncodedRows,
    partitions: Sequence[PartitionLoader],
    client: Any,
    threads: Threads,
) -> Fitted:
    """Plan on the sample, and train on `partitions`."""
    found = run_each(client, [partial(_contents, reader, partition) for partition in partitions])
    least, largest = min(c.extremes[0] for c in found), max(c.extremes[1] for c in found)
    settings, reader, sample = prepared(settings, reader, sample, threads, least)
    keys, levels = _task_keys(found, len(reader.task)), reader.levels
    for factor in range(len(levels.columns)):
        new = set().union(*(contents.levels[factor] for contents in found if contents.levels))
        levels = levels.extended(factor, sorted(new))
    if isinstance(target := reader.target, Numbers):
        target = target.reaching(least, largest)
    elif isinstance(target, Unscaled):
        target = attrs.evolve(target, largest_rate=max(largest, target.largest_rate))
    reader = attrs.evolve(reader, levels=levels, target=target)
    design = attrs.evolve(as_fitted(reader, sample.design), factors=levels.owners)

    def held(view: View) -> Any:
        return cluster(client, [partial(_chunks, reader, view, each) for each in partitions])

    changing = np.any([contents.changing for contents in found if contents.keys], axis=0)
    schema = attrs.evolve(reader.schema(), changing=changing)
    model = fit(
        settings, schema, sample.keys, design, GroupSource(keys, held, STATISTICS_BUDGET), threads
    )
    values = {key: own for contents in found for key, own in contents.described.items()}
    reader = attrs.evolve(reader, descriptions=attrs.evolve(reader.descriptions, values=values))
    return Fitted(reader, model, sum(c.rows for c in found), sum(c.skipped for c in found))


def _task_keys(found: Sequence["_Contents"], columns: int) -> list[str]:
    """Return the tasks of all partitions, and refuse one that is in two."""
    homes: dict[str, int] = {}
    for number, contents in enumerate(found):
        for key in contents.keys:
            if homes.setdefault(key, number) != number:
                task = listing(split_key(key, columns)) or "of all rows"
                raise InputError(
                    f"The task {task} has rows in partitions {homes[key]} and {number}. "
                    "Partition the rows by task."
                )
    return list(homes)


@attrs.frozen
class _Contents:
    """A partition's tasks, each factor's levels, its counts of rows, and `Schema.changing`.

    `extremes` are its least and its largest target, or rate. `described` has the values of its
    tasks' `Descriptions`.
    """

    keys: Sequence[str] = ()
    levels: Sequence[list[str]] = ()
    rows: int = 0
    skipped: int = 0
    changing: Mask | bool = False
    extremes: Sequence[float] = (np.inf, -np.inf)
    described: dict[str, Any] = attrs.Factory(dict)


def _read(reader: Reader, partition: PartitionLoader) -> tuple[Reader, EncodedRows] | None:
    X, y, sample_weight = partition()
    if not X.shape[0]:
        return None
    return reader.rows(as_table(X), y, sample_weight, "the model", replacing=True)


def _contents(reader: Reader, partition: PartitionLoader) -> _Contents:
    blank = attrs.evolve(reader, levels=type(reader.levels)(reader.levels.columns))
    if not (read := _read(blank, partition)):
        return _Contents()
    levels, rows = read[0].levels, read[1]
    if not rows.keys:
        return _Contents(skipped=rows.skipped)
    keys = [levels.keys_of(factor) for factor in range(len(levels.columns))]
    changing = changes_within_groups(rows.design, reader.schema())
    values = read[0].descriptions.values
    described = {key: values[key] for key in rows.keys} if values else {}
    counts = len(rows.design.Y), rows.skipped
    target = read[0].target
    rate = target.largest_rate if isinstance(target, Unscaled) else 0.0
    extremes = target.extremes(rows.design).tolist() if isinstance(target, Numbers) else (0.0, rate)
    return _Contents(rows.keys, keys, *counts, changing, extremes, described)


def _chunks(reader: Reader, view: View, partition: PartitionLoader) -> list[Chunk]:
    if not (read := _read(reader, partition)) or not read[1].keys:
        return []
    if read[0].levels is not reader.levels:
        raise InputError("A partition gave other rows when read again. Make it give the same.")
    return view.chunks(read[1].keys, as_fitted(reader, read[1].design))
