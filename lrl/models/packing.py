"""A `Fitted` as JSON and arrays, and back."""

import datetime
import json
from typing import Any

import attrs
import numpy as np
from scipy import sparse

from lrl.core import archive
from lrl.core.arrays import Indices, Matrix
from lrl.core.errors import InputError
from lrl.core.representation import Representation
from lrl.core.results import Certificate, Optimum, Status
from lrl.models.fitted import Fitted
from lrl.models.groups import Groups
from lrl.models.known import Block, Known
from lrl.models.reading import Labels, Numbers, Reader, Rows
from lrl.models.streaming import Stream
from lrl.models.tuning import Choice
from lrl.registry.hooks import KINDS
from lrl.registry.lookup import component, recipe
from lrl.tables.encoder import Encoder
from lrl.training.posterior import Evidence
from lrl.training.refinement import Prior
from lrl.training.shard import Objective

Header = dict[str, Any]
_DATES: dict[str, Any] = {"datetime": datetime.datetime, "date": datetime.date}
_BLANK = Prior(Representation.identity(1), 1.0)
_SPARSE = ("data", "indices", "indptr")


def built(kind: str, made: Header) -> Any:
    """Return the component of a `recipe`."""
    return component(kind, made["name"], **made["parameters"])


def pack(fitted: Fitted) -> tuple[Header, Header]:
    """Return the JSON values and the arrays of a model file."""
    reader, stream, optimum = fitted.reader, fitted.stream, fitted.optimum
    objective, blocks = stream.objective, fitted.known.current()
    parts = zip(
        KINDS, (objective.loss, objective.solver, stream.learner, stream.oracle), strict=True
    )
    header: Header = {
        "components": {kind: recipe(kind, part) for kind, part in parts},
        "reader": [reader.task, reader.target_name, reader.whole_ids, reader.backend, reader.unit],
        "encoder": reader.encoder.to_json(),
        "choice": attrs.asdict(fitted.choice),
        "status": optimum.status.name,
        "history": [[passes, *attrs.astuple(bounds)] for passes, bounds in optimum.history],
        "stream": [stream.rank, stream.seed, stream.base_weight, stream.weight, stream.costs],
        "counts": [fitted.noise, fitted.rows, fitted.skipped],
        "blocks": [len(block.evidence) for block in blocks],
    }
    arrays = archive.flatten(fitted.prior, "prior") | archive.flatten(stream.base, "base")
    arrays |= archive.flatten(optimum.representation, "optimum")
    arrays |= archive.flatten(stream.state, "state")
    if isinstance(reader.target, Numbers):
        header["target"] = attrs.astuple(reader.target)
    elif reader.target.classes.dtype == object:
        header["classes"] = [_label(label) for label in reader.target.classes]
    else:
        arrays["classes"] = reader.target.classes
    for k, block in enumerate(blocks):
        arrays[f"block{k}.keys"] = np.frombuffer(json.dumps(block.keys).encode(), np.uint8)
        arrays[f"block{k}.coef"] = block.coef
        for head, evidence in enumerate(block.evidence):
            arrays |= _of_rows(f"block{k}.evidence{head}", evidence.rows, evidence.starts)
    if fitted.early:
        groups, header["early"] = fitted.early.groups, fitted.early.keys
        arrays |= _of_rows("early", groups.X, groups.starts)
        arrays |= {"early.Y": groups.Y, "early.weights": groups.weights}
    return header, arrays


def unpack(header: Header, arrays: archive.Arrays) -> Fitted:
    """Undo `pack`."""
    loss, solver, learner, oracle = (built(kind, header["components"][kind]) for kind in KINDS)
    task, target_name, whole_ids, backend, unit = header["reader"]
    encoder, target = Encoder.from_json(header["encoder"]), _target(header, arrays)
    reader = Reader(tuple(task), encoder, target, target_name, tuple(whole_ids), backend, unit)
    prior, base = (archive.unflatten(_BLANK, name, arrays) for name in ("prior", "base"))
    choice = Choice(**header["choice"])
    history = tuple((passes, Certificate(*bounds)) for passes, *bounds in header["history"])
    best = archive.unflatten(_BLANK.representation, "optimum", arrays)
    optimum = Optimum(best, history[-1][1], Status[header["status"]], history)
    rank, seed, *weights = header["stream"]
    objective = Objective(loss, solver, base.strength, choice.mean_ridge)
    stream = Stream(objective, learner, oracle, rank, seed, base, *weights)
    if "state.steps" in arrays:
        template = stream.online(1).start(base.mean)
        stream = attrs.evolve(stream, state=archive.unflatten(template, "state", arrays))
    shape = np.atleast_2d(prior.mean).shape
    if shape[1] != encoder.width:
        raise ValueError("the representation does not fit the encoder")
    blocks = [_block(f"block{k}", heads, shape, arrays) for k, heads in enumerate(header["blocks"])]
    known = Known(tuple(blocks), sum(len(block.keys) for block in blocks))
    noise, rows, skipped = header["counts"]
    if not (min(prior.strength, base.strength, unit, target.scale) > 0 and 0 <= noise < np.inf):
        raise ValueError("a strength, a scale or the noise is out of range")
    early = _early(header["early"], shape, arrays) if "early" in header else None
    return Fitted(reader, prior, optimum, choice, stream, noise, known, rows, skipped, early)


def _block(name: str, heads: int, shape: tuple[int, ...], arrays: archive.Arrays) -> Block:
    keys, coef = json.loads(arrays[f"{name}.keys"].tobytes()), arrays[f"{name}.coef"]
    if coef.shape != (shape[0], len(keys), shape[1]) or not np.isfinite(coef).all():
        raise ValueError(f"{name} has the wrong coefficients")
    parts = (_rows(f"{name}.evidence{head}", len(keys), shape[1], arrays) for head in range(heads))
    return Block(coef, tuple(Evidence(*part) for part in parts), keys)


def _early(keys: list[str], shape: tuple[int, ...], arrays: archive.Arrays) -> Rows:
    X, starts = _rows("early", len(keys), shape[1], arrays)
    Y, weights = arrays["early.Y"].reshape(starts[-1], shape[0]), arrays["early.weights"]
    return Rows(keys, Groups(X, Y, weights.reshape(starts[-1]), starts))


def _of_rows(name: str, rows: Matrix, starts: Indices) -> Header:
    if not sparse.issparse(rows):
        return {name: rows, f"{name}.starts": starts}
    return {f"{name}.{part}": getattr(rows, part) for part in _SPARSE} | {f"{name}.starts": starts}


def _rows(name: str, tasks: int, d: int, arrays: archive.Arrays) -> tuple[Matrix, Indices]:
    """Undo `_of_rows`. Compiled code reads by these numbers and checks no bounds, so do it here."""
    starts = arrays[f"{name}.starts"]
    if name in arrays:
        rows = arrays[name]
    else:
        parts: Any = tuple(arrays[f"{name}.{part}"] for part in _SPARSE)
        rows = sparse.csr_array(parts, shape=(starts[-1], d))
        rows.check_format()
    ordered = len(starts) == tasks + 1 and starts[0] == 0 and (np.diff(starts) >= 0).all()
    if not ordered or rows.shape != (starts[-1], d):
        raise ValueError(f"{name} has the wrong shape")
    return rows, starts


def _label(label: Any) -> Any:
    """Return a class's label as JSON, in a form that gives it back exactly."""
    for name, kind in _DATES.items():
        if isinstance(label, kind):
            return {name: label.isoformat()}
    if isinstance(label, tuple):
        return [_label(part) for part in label]
    if isinstance(label, np.number | np.bool_ | str | int | float):
        return label
    raise InputError(
        f"The label {label!r} cannot be stored without pickle. Fit on text, numbers or dates."
    )


def _unlabel(stored: Any) -> Any:
    if isinstance(stored, dict):
        ((name, text),) = stored.items()
        return _DATES[name].fromisoformat(text)
    return tuple(map(_unlabel, stored)) if isinstance(stored, list) else stored


def _target(header: Header, arrays: archive.Arrays) -> Numbers | Labels:
    if "target" in header:
        return Numbers(*header["target"])
    if "classes" in arrays:
        return Labels(arrays["classes"])
    return Labels(np.fromiter(map(_unlabel, header["classes"]), object))
