"""The model file: the estimator's arguments and its `Fitted`, as JSON and arrays."""

import datetime
import json
import os
from typing import Any

import attrs
import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from lrl.core import archive
from lrl.core.arrays import Matrix
from lrl.core.errors import InputError
from lrl.core.representation import Representation
from lrl.core.results import Certificate, Optimum, Status
from lrl.models.classifier import MetaClassifier
from lrl.models.embedding import FewShotEmbedding
from lrl.models.fitted import Fitted
from lrl.models.known import Block, Known
from lrl.models.reading import Labels, Numbers, Reader
from lrl.models.regressor import MetaRegressor
from lrl.models.streaming import Stream
from lrl.models.tuning import Choice
from lrl.registry.hooks import KINDS
from lrl.registry.lookup import component, recipe
from lrl.tables.encoder import Encoder
from lrl.training.posterior import Evidence
from lrl.training.refinement import Prior
from lrl.training.shard import Objective

Model = MetaRegressor | MetaClassifier | FewShotEmbedding
Header = dict[str, Any]
_CLASSES = {kind.__name__: kind for kind in (MetaRegressor, MetaClassifier, FewShotEmbedding)}
_DATES: dict[str, Any] = {"datetime": datetime.datetime, "date": datetime.date}
_BLANK = Prior(Representation.identity(1), 1.0)


def save(model: Model, path: str | os.PathLike[str], notes: Header | None = None) -> None:
    """Write a fitted estimator to one file, atomically and without pickle.

    Args:
        model: A `MetaRegressor`, `MetaClassifier` or `FewShotEmbedding`.
        path: Where to write. A file that is there stays whole until the new one is.
        notes: JSON values of your own, which `load` gives back as `model.notes_`. By default
            the model's.
    """
    if type(model) not in _CLASSES.values():
        raise InputError(
            f"Cannot save a {type(model).__name__}. Pass one of {', '.join(_CLASSES)}."
        )
    check_is_fitted(model)
    if isinstance(model, FewShotEmbedding):
        header, arrays = model._stored()
    else:
        header, arrays = _pack(model._fitted)
    notes = getattr(model, "notes_", {}) if notes is None else notes
    header |= {"class": type(model).__name__, "arguments": _arguments(model), "notes": notes}
    archive.write(path, "model", header, arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Return the estimator that `save` wrote. Nothing in the file is run as code."""
    with archive.read(path, "model") as (header, arrays):
        arguments = header["arguments"]
        for kind in KINDS.keys() & arguments.keys():
            if isinstance(arguments[kind], dict):
                arguments[kind] = _built(kind, arguments[kind])
        if arguments.get("types"):
            arguments["types"] = dict(arguments["types"])
        model = _CLASSES[header["class"]](**arguments)
        if isinstance(model, FewShotEmbedding):
            model._restore(header, arrays)
        else:
            model._become(_unpack(header, arrays))
        model.notes_ = header["notes"]
    return model


def _arguments(model: Model) -> Header:
    arguments: Header = model.get_params(deep=False)
    for kind in KINDS.keys() & arguments.keys():
        if not isinstance(arguments[kind], str | None):
            arguments[kind] = recipe(kind, arguments[kind])
    if arguments.get("types"):
        # As pairs, since JSON would turn a column's position into text.
        arguments["types"] = list(arguments["types"].items())
    if isinstance(arguments["random_state"], np.random.RandomState):
        arguments["random_state"] = None
    return arguments


def _built(kind: str, made: Header) -> Any:
    return component(kind, made["name"], **made["parameters"])


def _pack(fitted: Fitted) -> tuple[Header, Header]:
    reader, stream, optimum = fitted.reader, fitted.stream, fitted.optimum
    objective, blocks = stream.objective, fitted.known.current()
    parts = zip(
        KINDS, (objective.loss, objective.solver, stream.learner, stream.oracle), strict=True
    )
    header: Header = {
        "components": {kind: recipe(kind, part) for kind, part in parts},
        "reader": [reader.task, reader.target_name, reader.whole_ids, reader.backend],
        "encoder": reader.encoder.to_json(),
        "choice": attrs.asdict(fitted.choice),
        "status": optimum.status.name,
        "history": [[passes, *attrs.astuple(bounds)] for passes, bounds in optimum.history],
        "stream": [stream.rank, stream.seed, stream.base_weight, stream.weight],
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
            name, rows = f"block{k}.evidence{head}", evidence.rows
            parts_of = ("data", "indices", "indptr") if sparse.issparse(rows) else ()
            arrays |= {f"{name}.{part}": getattr(rows, part) for part in parts_of} or {name: rows}
            arrays[f"{name}.starts"] = evidence.starts
    return header, arrays


def _unpack(header: Header, arrays: archive.Arrays) -> Fitted:
    loss, solver, learner, oracle = (_built(kind, header["components"][kind]) for kind in KINDS)
    task, target_name, whole_ids, backend = header["reader"]
    encoder, target = Encoder.from_json(header["encoder"]), _target(header, arrays)
    reader = Reader(tuple(task), encoder, target, target_name, tuple(whole_ids), backend)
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
    return Fitted(reader, prior, optimum, choice, stream, noise, known, rows, skipped)


def _block(name: str, heads: int, shape: tuple[int, ...], arrays: archive.Arrays) -> Block:
    keys, coef = json.loads(arrays[f"{name}.keys"].tobytes()), arrays[f"{name}.coef"]
    if coef.shape != (shape[0], len(keys), shape[1]) or not np.isfinite(coef).all():
        raise ValueError(f"{name} has the wrong coefficients")
    evidence = []
    for part in (f"{name}.evidence{head}" for head in range(heads)):
        starts = arrays[f"{part}.starts"]
        rows = arrays[part] if part in arrays else _sparse(part, (starts[-1], shape[1]), arrays)
        # Compiled code reads by these numbers, and checks no bounds.
        ordered = len(starts) == len(keys) + 1 and starts[0] == 0 and (np.diff(starts) >= 0).all()
        if not ordered or rows.shape != (starts[-1], shape[1]):
            raise ValueError(f"{part} has the wrong shape")
        evidence.append(Evidence(rows, starts))
    return Block(coef, tuple(evidence), keys)


def _sparse(name: str, shape: tuple[int, int], arrays: archive.Arrays) -> Matrix:
    parts: Any = tuple(arrays[f"{name}.{part}"] for part in ("data", "indices", "indptr"))
    matrix = sparse.csr_array(parts, shape=shape)
    matrix.check_format()
    return matrix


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
