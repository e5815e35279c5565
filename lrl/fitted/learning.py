"""Gives a fit further rows: `adapt`, `update` and `partial_fit`."""

import warnings
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from lrl.core.errors import LrlWarning
from lrl.fitted import parts, zeros
from lrl.fitted.model import STATISTICS_BUDGET, Fitted
from lrl.fitted.outliers.later import Judge
from lrl.fitted.reading import Reader
from lrl.fitted.rows import EncodedRows
from lrl.fitted.targets import Labels, Numbers
from lrl.mixed.design.layout import DESCRIPTORS
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Mask
from lrl.mixed.design.screening import changes_within_groups
from lrl.mixed.model import Model
from lrl.tables.frames import Name, listing
from lrl.training.passes import Threads

Teacher = Callable[[Model, Sequence[str], Design], Model]


def adapted(old: Fitted, reader: Reader, rows: EncodedRows, threads: Threads) -> Fitted:
    """Return the fit that also knows the tasks of `rows`, which `reader` has read."""
    others = attrs.evolve(old, early=old.early and old.early.without(set(rows.keys)))
    return _taught(others, reader, rows, lambda model, *given: model.adapted(*given, threads), True)


def updated(old: Fitted, reader: Reader, rows: EncodedRows) -> Fitted:
    """Return the fit in which `rows` are added to their tasks' earlier ones."""
    return _taught(
        old, reader, rows, Model.updated if reader.task else Model.updated_as_mean, False
    )


def streamed(old: Fitted, reader: Reader, rows: EncodedRows, threads: Threads) -> Fitted:
    """Like `updated`, and what all tasks share learns from the rows too."""
    if not (reader.task and rows.keys):
        return updated(old, reader, rows)
    if changing := _changing_descriptors(old, rows):
        message = (
            f"{listing(changing)} did not change within any task of the first fit, so all "
            "tasks share the effect. In these rows it does. If its effect may differ by task, "
            "name it in varying=, and fit again."
        )
        warnings.warn(message, LrlWarning, stacklevel=5)
    return _taught(
        old,
        reader,
        rows,
        lambda model, *given: model.streamed(*given, threads, STATISTICS_BUDGET),
        False,
    )


def launched(reader: Reader, rows: EncodedRows, is_whole: Mask | bool = True) -> EncodedRows:
    """Return the rows in any time's order, without the zeros before a whole series' launch."""
    if isinstance(reader.target, Labels) or not reader.clock:
        return rows
    rows = rows.in_time_order()
    return (
        rows.subset(zeros.launched(reader.target, rows.design, is_whole))
        if reader.clock.is_local
        else rows
    )


def _taught(
    old: Fitted, reader: Reader, rows: EncodedRows, teach: Teacher, replacing: bool
) -> Fitted:
    if not rows.keys:
        return old.after(reader, rows, old.models, old.outliers)
    models = old.models if replacing else _without_strays(old, rows)
    if reader.levels is not old.reader.levels:
        models = [own.knowing(reader.levels.owners, len(reader.levels.columns)) for own in models]
    kept = (
        launched(reader, rows, replacing or ~models[-1].effects.has(rows.keys))
        if reader.clock
        else rows
    )

    def taught(part: int, given: EncodedRows, teach: Teacher = teach) -> Model:
        model = models[part]
        own = parts.rows_of(part, reader, given if replacing else _lifted(reader, model, given))
        if replacing and len(own.keys) < len(given.keys):
            model = model.without(set(given.keys) - set(own.keys))
        return teach(model, own.keys, own.design) if own.keys else model

    def tried(given: EncodedRows) -> Model:
        with warnings.catch_warnings(action="ignore", category=LrlWarning):
            return taught(parts.SIZES, given) if given.keys else models[parts.SIZES]

    kept, outliers = Judge(reader, models[parts.SIZES], old.outliers, tried, replacing).screened(
        kept
    )
    if kept.keys:
        reader, models = (
            reader.seeing(kept.design),
            [taught(part, kept) for part in range(len(models))],
        )
    return old.after(reader, rows, models, outliers)


def _without_strays(old: Fitted, rows: EncodedRows) -> list[Model]:
    if not old.reader.clock:
        return old.models
    found = [model.without_strays(rows.keys, rows.design) for model in old.models]
    remedy = "If the time was right, give adapt the task's whole history"
    old.warn_of(found[-1][1], f"It goes on from the rows before that. {remedy}")
    return [model for model, _ in found]


def _lifted(reader: Reader, model: Model, rows: EncodedRows) -> EncodedRows:
    """Like `Numbers.lifted`, for rows that add to any earlier ones of their groups."""
    target, design = reader.target, rows.design
    if reader.presence or not (isinstance(target, Numbers) and target.lifts(design)):
        return rows
    expected, is_known = model.scores(model.query(rows.keys, design)), model.effects.has(rows.keys)
    return attrs.evolve(
        rows,
        design=target.lifted(design, np.where(is_known[design.owners, None], expected, np.inf)),
    )


def _changing_descriptors(old: Fitted, rows: EncodedRows) -> list[Name]:
    reader = old.reader
    described = old.models[-1].predictor.layout.blocks[: reader.encoder.width] == DESCRIPTORS
    described[-1] = False
    if old.early or reader.varying is not None or not described.any():
        return []
    schema, columns = reader.schema(), reader.encoder.columns
    changing = described & changes_within_groups(rows.design, schema)
    return [columns[k].name for k in np.unique(schema.sources[changing])]
