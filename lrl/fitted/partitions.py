"""A fit whose groups are read, and stay, on the workers of a Dask cluster."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np

from lrl.core.errors import InputError
from lrl.fitted import parts
from lrl.fitted.fitting import prepared, screened, with_calendar
from lrl.fitted.model import STATISTICS_BUDGET, Fitted
from lrl.fitted.outliers.record import Outlier
from lrl.fitted.reading import Reader
from lrl.fitted.recoding import recoded
from lrl.fitted.rows import EncodedRows
from lrl.fitted.targets import Labels, Numbers, Unscaled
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
    asked = attrs.evolve(with_calendar(settings, reader, sample), progress=None)
    found = run_each(client, [partial(_contents, asked, reader, each) for each in partitions])
    least, largest = min(c.extremes[0] for c in found), max(c.extremes[1] for c in found)
    first, groups = reader, sum(len(contents.keys) for contents in found)
    settings, reader, sample, outliers = prepared(settings, reader, sample, threads, least, groups)
    _refuse_split_tasks(found, len(reader.task))
    levels = reader.levels
    for factor in range(len(levels.columns)):
        new = set().union(*(contents.levels[factor] for contents in found if contents.levels))
        levels = levels.extended(factor, sorted(new))
    if isinstance(target := reader.target, Numbers):
        target = target.reaching(least, largest)
    elif isinstance(target, Unscaled):
        target = attrs.evolve(target, largest_rate=max(largest, target.largest_rate))
    reader, first = (
        attrs.evolve(reader, levels=levels, target=target),
        attrs.evolve(first, levels=levels),
    )
    changing = np.any([contents.changing for contents in found if contents.keys], axis=0)
    schema, models = attrs.evolve(reader.schema(), changing=changing), []
    for part, own in enumerate(parts.settings_of(reader, settings)):

        def held(view: View, part: int = part) -> Any:
            return cluster(
                client,
                [partial(_chunks, asked, first, reader, part, view, each) for each in partitions],
            )

        only_sizes = reader.presence and part == parts.SIZES
        keys = [key for c in found for key in c.keys if not (only_sizes and key in c.empty)]
        rows, source = (
            parts.rows_of(part, reader, sample),
            GroupSource(keys, held, STATISTICS_BUDGET),
        )
        design = attrs.evolve(rows.design, factors=levels.owners)
        models.append(fit(own, schema, rows.keys, design, source, threads))
    values = {key: own for contents in found for key, own in contents.described.items()}
    reader = attrs.evolve(reader, descriptions=attrs.evolve(reader.descriptions, values=values))
    outliers = attrs.evolve(outliers, rows=tuple(row for c in found for row in c.outliers))
    counts = sum(c.rows for c in found), sum(c.skipped for c in found)
    return Fitted(reader, models[0], *counts, outliers=outliers).with_models(models)


def _refuse_split_tasks(found: Sequence["_Contents"], columns: int) -> None:
    homes: dict[str, int] = {}
    for number, contents in enumerate(found):
        for key in contents.keys:
            if homes.setdefault(key, number) != number:
                task = listing(split_key(key, columns)) or "of all rows"
                raise InputError(
                    f"The task {task} has rows in partitions {homes[key]} and {number}. "
                    "Partition the rows by task."
                )


@attrs.frozen
class _Contents:
    """A partition's tasks, each factor's levels, its counts of rows, and `Schema.changing`.

    `extremes` are its least and its largest target, or rate. `described` has the values of its
    tasks' `Descriptions`, and `empty` the tasks whose targets are all 0.
    """

    keys: Sequence[str] = ()
    levels: Sequence[list[str]] = ()
    rows: int = 0
    skipped: int = 0
    changing: Mask | bool = False
    extremes: Sequence[float] = (np.inf, -np.inf)
    described: dict[str, Any] = attrs.Factory(dict)
    empty: Collection[str] = ()
    outliers: Sequence[Outlier] = ()


def _read(reader: Reader, partition: PartitionLoader) -> tuple[Reader, EncodedRows] | None:
    X, y, sample_weight = partition()
    if not X.shape[0]:
        return None
    return reader.rows(as_table(X), y, sample_weight, "the model", replacing=True)


def _contents(settings: Settings, reader: Reader, partition: PartitionLoader) -> _Contents:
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
    counts, target = (len(rows.design.Y), rows.skipped), reader.target
    # Each partition's gross errors are found among its own rows.
    rows, outliers = screened(settings, reader, rows)
    extremes, empty = [0.0, 0.0], set()
    if not isinstance(target, Labels):
        design = rows.design
        is_numbers = isinstance(target, Numbers)
        y = target.values(design.Y[:, 0]) if is_numbers else target.levels(design.Y, design.offsets)
        extremes, empty = (
            [y.min(), y.max() * (not reader.has_trials)],
            set(rows.keys) - set(rows.subset(y != 0).keys),
        )
    return _Contents(rows.keys, keys, *counts, changing, extremes, described, empty, outliers.rows)


def _chunks(
    settings: Settings,
    first: Reader,
    reader: Reader,
    part: int,
    view: View,
    partition: PartitionLoader,
) -> list[Chunk]:
    """Read a partition as `_contents` did with the `first` reader, and return one part's rows."""
    if not (read := _read(first, partition)) or not read[1].keys:
        return []
    if read[0].levels is not first.levels:
        raise InputError("A partition gave other rows when read again. Make it give the same.")
    rows = screened(settings, first, read[1])[0]
    rows = parts.rows_of(
        part, reader, attrs.evolve(rows, design=recoded(rows.design, first, reader))
    )
    return view.chunks(rows.keys, rows.design) if rows.keys else []
