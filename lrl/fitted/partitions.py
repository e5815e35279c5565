"""A fit whose groups are read, and stay, on the workers of a Dask cluster."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np

from lrl.core.errors import InputError
from lrl.fitted.model import STATISTICS_BUDGET, Fitted
from lrl.fitted.reading import EncodedRows, Reader
from lrl.fitted.targets import Target, Unscaled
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
    keys, levels = _task_keys(found, len(reader.task)), reader.levels
    for factor in range(len(levels.columns)):
        new = set().union(*(contents.levels[factor] for contents in found if contents.levels))
        levels = levels.extended(factor, sorted(new))
    unscaled = [c.target for c in found if isinstance(c.target, Unscaled)]
    target = max(unscaled, key=lambda own: own.largest_rate) if unscaled else reader.target
    reader = attrs.evolve(reader, levels=levels, target=target)
    design = attrs.evolve(sample.design, factors=levels.owners)

    def held(view: View) -> Any:
        return cluster(client, [partial(_chunks, reader, view, each) for each in partitions])

    changing = np.any([contents.changing for contents in found if contents.keys], axis=0)
    schema = attrs.evolve(reader.schema(), changing=changing)
    model = fit(
        settings, schema, sample.keys, design, GroupSource(keys, held, STATISTICS_BUDGET), threads
    )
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

    `target` is the reader's, once it has seen the partition's rows.
    """

    keys: Sequence[str] = ()
    levels: Sequence[list[str]] = ()
    rows: int = 0
    skipped: int = 0
    changing: Mask | bool = False
    target: Target | None = None


def _read(reader: Reader, partition: PartitionLoader) -> tuple[Reader, EncodedRows] | None:
    X, y, sample_weight = partition()
    return reader.rows(as_table(X), y, sample_weight, "the model") if X.shape[0] else None


def _contents(reader: Reader, partition: PartitionLoader) -> _Contents:
    blank = attrs.evolve(reader, levels=type(reader.levels)(reader.levels.columns))
    if not (read := _read(blank, partition)):
        return _Contents()
    levels, rows = read[0].levels, read[1]
    if not rows.keys:
        return _Contents(skipped=rows.skipped)
    keys = [levels.keys_of(factor) for factor in range(len(levels.columns))]
    changing = changes_within_groups(rows.design, reader.schema())
    return _Contents(rows.keys, keys, len(rows.design.Y), rows.skipped, changing, read[0].target)


def _chunks(reader: Reader, view: View, partition: PartitionLoader) -> list[Chunk]:
    if not (read := _read(reader, partition)) or not read[1].keys:
        return []
    if read[0].levels is not reader.levels:
        raise InputError("A partition gave other rows when read again. Make it give the same.")
    return view.chunks(read[1].keys, read[1].design)
