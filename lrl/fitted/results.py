"""A fitted model as tables, in the user's own column names and units."""

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, dense
from lrl.core.errors import InputError
from lrl.core.representation import Representation
from lrl.fitted.model import Fitted
from lrl.fitted.reading import Reader
from lrl.fitted.targets import Labels, Numbers
from lrl.mixed.choice import Choice
from lrl.mixed.time import kalman
from lrl.mixed.time.dynamics import Dynamics
from lrl.tables import future
from lrl.tables.frames import Name, Table, listing, make_frame
from lrl.tables.ids import split_key, task_columns

# Nothing drifts if a level's changes stay below this share of the noise's variance.
_STILL = 0.1
Columns = list[tuple[str, Any]]


def leading(B: Representation, k: int) -> Array:
    """Return B's top k eigenvectors times the roots of their eigenvalues, always as k columns."""
    F = B.truncate(k).F
    top = B.spectrum()[0][:1].max(initial=B.c)
    return np.pad(F * np.sqrt(top) / np.linalg.norm(F[:, 0]), [(0, 0), (0, k - F.shape[1])])


def directions(fitted: Fitted, k: int) -> Any:
    prior = fitted.prior
    M = leading(prior.representation, min(k, prior.representation.d))
    columns = [("(direction)", np.arange(1, M.shape[1] + 1)), ("(share)", (M * M).sum(axis=0))]
    changes = in_units(fitted, M.T * np.sqrt(fitted.model.noise / prior.strength), 0)
    return frame(fitted.reader, columns + with_scale(fitted.reader, changes))


def tree_columns(fitted: Fitted, table: Table, owner: str) -> Any:
    values = dense(fitted.features(table, owner)[0][:, fitted.reader.encoder.width - 1 : -1])
    return frame(fitted.reader, list(zip(fitted.tree_names, values.T, strict=True)))


def factor_effects(fitted: Fitted, factor: Name | Sequence[Name]) -> Any:
    reader, shared = fitted.reader, fitted.model.predictor.shared
    levels, wanted = reader.levels, {_column(reader, name) for name in task_columns(factor)}
    if wanted not in (known := [set(columns) for columns in levels.columns]):
        names = listing(c[0] if len(c) == 1 else list(c) for c in levels.columns)
        remedy = f"The factors are {names}." if names else "Name it in factors=, and fit again."
        raise InputError(f"{factor!r} is not a factor of this model. {remedy}")
    number, n_responses = known.index(wanted), len(shared.coef)
    order, ids = sorted_ids(reader, levels.columns[number], levels.keys_of(number), n_responses)
    places = shared.width + np.flatnonzero(levels.owners == number)[order]
    effects, precision = (values[:, places].T.ravel() for values in (shared.coef, shared.precision))
    errors, scale = np.sqrt(shared.noise / precision), reader.target.scale
    columns = [("(effect)", scale * effects), ("(standard error)", scale * errors)]
    return frame(reader, with_classes(reader, ids, len(effects)) + with_scale(reader, columns))


def factor_deviations(fitted: Fitted) -> dict[str, float]:
    columns, shared = fitted.reader.levels.columns, fitted.model.predictor.shared
    deviations = np.sqrt(shared.noise * shared.variances[len(shared.variances) - len(columns) :])
    names = (":".join(map(str, names)) for names in columns)
    return dict(zip(names, (fitted.reader.target.scale * deviations).tolist(), strict=True))


def drift(fitted: Fitted) -> dict[str, float] | None:
    if time := fitted.model.predictor.family.time:
        return _movement(time, fitted.reader.target.scale)
    if not (found := fitted.model.predictor.family.drift):
        return None
    scale = fitted.reader.target.scale * math.sqrt(found.unit)
    return {
        "deviation": scale * math.sqrt(found.variance),
        "timescale": found.timescale,
        "smoothness": found.smoothness,
        "common_step": scale * math.sqrt(found.rate),
    }


def _movement(time: Dynamics, scale: float) -> dict[str, float] | None:
    """Describe a typical series by how much its level changes over each number of steps."""
    gaps, length = np.geomspace(1, time.memory, 64), time.calendar.length
    changes, noise = time.changes(gaps), float(time.typical()[0, kalman.NOISE])
    if changes[-1] + time.memory * time.common.step < _STILL * noise:
        return None
    return {
        "noise": scale * math.sqrt(noise),
        "step": scale * math.sqrt(changes[0]),
        "deviation": scale * math.sqrt(changes[-1] / 2),
        "timescale": length * float(np.interp(-np.expm1(-1) * changes[-1], changes, gaps)),
        "smoothness": float(np.clip(np.log(changes[1] / changes[0]) / np.log(gaps[1]) - 1, 0, 1)),
        "common_step": scale * math.sqrt(time.common.step / length),
    }


def choice(fitted: Fitted) -> Choice:
    found, predictor = fitted.model.choice, fitted.model.predictor
    # B has trace 1 over the encoded features, so a change of basis rescales κ.
    strength, layout = fitted.reader.weighting.unit * fitted.prior.strength, predictor.layout
    return attrs.evolve(
        found,
        scale=target.kind if isinstance(target := fitted.reader.target, Numbers) else "plain",
        seasons=tuple(name for name, _ in calendar.cycles)
        if (calendar := fitted.model.calendar)
        else (),
        two_parts=bool(fitted.presence),
        strength=strength,
        training_strength=strength * (found.training_strength / predictor.prior.strength),
        varying=columns_of(fitted, layout.varying[:-1]),
        split=columns_of(fitted, layout.means.features) if layout.means else (),
    )


def columns_of(fitted: Fitted, features: Indices) -> tuple[Name, ...]:
    """Return the columns that these encoded features came from."""
    columns = fitted.reader.encoder.columns
    names = [column.name for column in columns for _ in range(column.width)] + fitted.tree_names
    return tuple(dict.fromkeys(names[k] for k in features if k < len(names)))


def _column(reader: Reader, name: Name) -> Name:
    """Return the training table's name for a column that may be given by its position."""
    inputs = reader.encoder.inputs
    by_position = name not in inputs and isinstance(name, int) and abs(name + 0.5) < len(inputs)
    return inputs[int(name)] if by_position else name


def with_classes(reader: Reader, columns: Columns, rows: int) -> Columns:
    if isinstance(reader.target, Labels) and reader.target.n_responses > 1:
        return [*columns, ("(class)", np.resize(reader.target.classes, rows))]
    return columns


def with_scale(reader: Reader, columns: Columns) -> Columns:
    """Return a table of effects with last columns that say what they add to, unless it is y."""
    count, target = len(columns[-1][1]), reader.target
    if isinstance(target, Numbers) and target.kind != "plain":
        columns = [*columns, ("(scale)", [target.kind] * count)]
    return [*columns, ("(part)", ["size above 0"] * count)] if reader.presence else columns


def outliers(fitted: Fitted) -> Any:
    reader, rows = fitted.reader, fitted.outliers.rows
    order, columns = sorted_ids(reader, reader.task, [row.key for row in rows], 1)
    rows = tuple(rows[k] for k in order)
    if clock := reader.clock:
        name = f"{'x' * (not reader.encoder.named)}{clock.column.name}"
        columns.append(
            (name, future.column(clock, np.array([row.time for row in rows]), reader.backend))
        )
    return frame(
        reader,
        [
            ("row", np.array([row.row for row in rows], np.int64)),
            *columns,
            ("target", np.array([row.target for row in rows])),
        ],
    )


def in_units(fitted: Fitted, coef: Array, shift: float) -> Columns:
    """Return `coef` in the user's units, with `shift` added to the intercept."""
    encoder, scale = fitted.reader.encoder, fitted.reader.target.scale
    encoded, of_trees = np.hsplit(coef[:, :-1], [encoder.width - 1])
    slopes = encoded / encoder.scale * scale
    intercept = coef[:, -1] * scale - slopes @ encoder.center + shift
    features = zip(
        encoder.names + fitted.derived_names, [*slopes.T, *of_trees.T * scale], strict=True
    )
    # An intercept would move all options of a choice set alike.
    return [*features] if fitted.reader.choice_set else [("(intercept)", intercept), *features]


def frame(reader: Reader, columns: Columns) -> Any:
    named: dict[str, Any] = {}
    for name, values in columns:
        # A column "colour=red" may stand beside a column "colour" that has the level "red".
        while name in named:
            name += "_"
        named[name] = values
    return make_frame(named, reader.backend)


def records(table: Any) -> list[tuple[Any, ...]]:
    """Return the rows of a frame of any library."""
    return list(zip(*(table[name].to_list() for name in table.columns), strict=True))


def sorted_ids(
    reader: Reader, names: Sequence[Name], keys: Sequence[str], n_responses: int
) -> tuple[list[int], Columns]:
    """Return the order of these keys, and the columns of their ids in it, each once a response."""
    parts, values = [split_key(key, len(names)) for key in keys], []
    for k, name in enumerate(names):
        texts = [part[k] for part in parts]
        whole = name in reader.whole_ids and all(map(_is_integer, texts))
        values.append(list(map(int, texts)) if whole else texts)
    # Keys are text, in which 10 comes before 2, so sort by the ids themselves.
    order = sorted(range(len(keys)), key=list(zip(*values, keys, strict=True)).__getitem__)
    titles = [str(name) if reader.encoder.named else f"x{name}" for name in names]
    columns = [[ids[k] for k in order for _ in range(n_responses)] for ids in values]
    return order, list(zip(titles, columns, strict=True))


def _is_integer(text: str) -> bool:
    return text.removeprefix("-").isdecimal() and len(text) < 19 and str(int(text)) == text
