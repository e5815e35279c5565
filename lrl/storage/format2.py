"""Format 2: a `Fitted` as named JSON values and arrays, and back.

The file's keys are spelled out here, so renaming a class changes no file. The keys in the tuples
below are also attribute names, so renaming such an attribute needs a mapping. The online learner's
state is stored by field, as in a checkpoint, since plugins define it.
"""

from typing import Any

import attrs
import numpy as np

from lrl.core import archive
from lrl.core.archive import Arrays
from lrl.core.errors import ComponentError
from lrl.core.protocols import DualSolver, Loss
from lrl.core.representation import Representation
from lrl.core.results import Certificate, Optimum, Status
from lrl.fitted.model import Fitted
from lrl.fitted.reading import EncodedRows, Reader
from lrl.mixed.choice import Choice, Stage
from lrl.mixed.design.layout import Layout
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Counts, Family, Linked, family_of
from lrl.mixed.families.linked import LinkCalibration
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.scales import GRID, GroupNoise
from lrl.mixed.gaussian.shared import ExactBlock, Shared
from lrl.mixed.groups.effects import Effects
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.model import Model
from lrl.mixed.stream import Stream
from lrl.mixed.time.drift import Drift
from lrl.mixed.time.forecasts import Forecasting
from lrl.registry.hooks import KINDS
from lrl.registry.lookup import component, recipe
from lrl.storage import groups, readers, trees, values
from lrl.storage.values import Header, fields, indices, measured, named, numbers, require

_CHOICE = ("strength", "refinement", "training_strength", "mean_ridge", "calibration")
_STAGE = ("name", "rounds", "gain")
_STREAM = ("rank", "seed", "refined", "base_weight", "weight", "costs")
_EXACT = ("columns", "conditional", "marginal")
_DRIFT = ("variance", "timescale", "smoothness", "rate", "start", "unit")
_FORECASTING = ("end", "constant", "rate")
_SPREAD = ("known", "unknown", "dispersion", "excess", "offset")
_BOUNDS = ("upper", "lower", "probabilistic")


def built(kind: str, made: Header) -> Any:
    """Return the component of a `recipe`."""
    return component(kind, made["name"], **made["parameters"])


def pack(fitted: Fitted) -> tuple[Header, Header]:
    """Return the JSON values and the arrays of a model file."""
    header, arrays = readers.pack(fitted.reader)
    model, stream, blocks = fitted.model, fitted.model.stream, fitted.model.effects.current()
    layout, shared = model.predictor.layout, model.predictor.shared
    parts = (stream.family.loss, stream.family.solver, stream.learner, stream.oracle)
    header |= {
        "components": {kind: recipe(kind, part) for kind, part in zip(KINDS, parts, strict=True)},
        "choice": fields(model.choice, _CHOICE),
        "stages": [fields(stage, _STAGE) for stage in model.choice.trees],
        "status": model.optimum.status.name,
        "history": [{"passes": n, **fields(c, _BOUNDS)} for n, c in model.optimum.history],
        "stream": fields(stream, _STREAM),
        "noise": model.noise,
        "group_noise": model.group_noise and model.group_noise.pooled,
        "freedom": min(shared.freedom, 1e300),
        "unknown_calibration": model.unknown_calibration,
        "rivals": stream.family.softmax_over,
        "is_linked": isinstance(stream.family, Linked),
        "overdispersion": getattr(stream.family, "overdispersion", 0.0),
        "spread": fields(model.link_calibration, _SPREAD),
        "drift": stream.family.drift and fields(stream.family.drift, _DRIFT),
        "forecasting": model.forecasting and fields(model.forecasting, _FORECASTING),
        "rows": fitted.rows,
        "skipped": fitted.skipped,
        "shared_noise": shared.noise,
        "smoothing": shared.smoothing,
        "dense": layout.is_dense,
        "blocks": [len(block.statistics) for block in blocks],
    }
    arrays |= {
        "varying": layout.varying,
        "shared.coef": shared.coef,
        "shared.precision": shared.precision,
        "shared.blocks": shared.blocks,
        "shared.variances": shared.variances,
    }
    arrays |= values.of_matrix("basis", layout.basis) | archive.flatten(stream.state, "state")
    arrays |= _of_prior("prior", model.predictor.prior) | _of_prior("base", stream.base)
    arrays |= _of_representation("optimum", model.optimum.representation)
    for k, block in enumerate(blocks):
        arrays |= groups.pack(f"block{k}", block)
    arrays |= values.of_matrix("pooled", model.pooled)
    if model.group_noise:
        arrays["group_noise"] = model.group_noise.shares
    if exact := shared.covariance:
        arrays |= {f"exact.{name}": getattr(exact, name) for name in _EXACT}
    if model.trees and model.examples:
        header["forests"] = len(model.trees.forests)
        arrays |= trees.pack(model.trees, model.examples)
    if fitted.early:
        early, header["early"] = fitted.early.design, fitted.early.keys
        arrays |= values.of_rows("early", early.X, early.starts)
        arrays |= {"early.Y": early.Y, "early.weights": early.weights}
        arrays |= {"early.copies": early.copies, "early.codes": early.codes}
        arrays |= {"early.cells": values.of_cells(early.cells), "early.times": early.times}
        arrays["early.offsets"] = early.offsets
    return header, arrays


def unpack(header: Header, arrays: Arrays) -> Fitted:
    """Undo `pack`."""
    loss, solver, learner, oracle = (built(kind, header["components"][kind]) for kind in KINDS)
    reader = readers.unpack(header, arrays, loss)
    grown, examples = (
        trees.unpack(header["forests"], reader, arrays) if "forests" in header else (None, None)
    )
    d = reader.encoder.width + (grown.width if grown else 0)
    predictor = _predictor(_family(loss, solver, reader, header), d, reader, header, arrays)
    shape = predictor.prior.mean.shape
    stages = tuple(
        Stage(str(s["name"]), int(s["rounds"]), float(s["gain"])) for s in header["stages"]
    )
    choice = Choice(**named(header["choice"], _CHOICE), trees=stages)
    base = _prior("base", shape, arrays)
    history = tuple((h["passes"], Certificate(**named(h, _BOUNDS))) for h in header["history"])
    best = _representation("optimum", shape, arrays)
    optimum = Optimum(best, history[-1][1], Status[header["status"]], history)
    stored = named(header["stream"], _STREAM)
    stream = Stream(
        predictor.family, learner, oracle, mean_ridge=choice.mean_ridge, base=base, **stored
    )
    if "state.steps" in arrays:
        template = stream.online(1).start(base.mean)
        stream = attrs.evolve(stream, state=archive.unflatten(template, "state", arrays))
    blocks = [
        groups.unpack(f"block{k}", n, predictor, arrays) for k, n in enumerate(header["blocks"])
    ]
    effects = Effects(tuple(blocks))
    require(0 <= header["noise"] < np.inf, "the noise")
    model = Model(predictor, header["noise"], optimum, choice, stream, effects, grown, examples)
    by_group, ahead = header["group_noise"], header["forecasting"]
    model = attrs.evolve(
        model,
        group_noise=by_group
        and GroupNoise(by_group, numbers(arrays, "group_noise", GRID.shape, 0)),
        unknown_calibration=header["unknown_calibration"],
        pooled=numbers(arrays, "pooled", (reader.target.n_responses, d))
        if "pooled" in arrays
        else None,
        forecasting=ahead and Forecasting(**measured(ahead, _FORECASTING)),
        link_calibration=LinkCalibration(**measured(header["spread"], _SPREAD)),
    )
    require(model.link_calibration.dispersion > 0 and model.link_calibration.excess >= 0, "spread")
    require(by_group is None or 0 < by_group < np.inf, "group_noise")
    require(not ahead or min(ahead["constant"], ahead["rate"]) >= 0, "forecasting")
    early = _early(header["early"], reader, arrays) if "early" in header else None
    return Fitted(reader, model, header["rows"], header["skipped"], early)


def _family(loss: Loss, solver: DualSolver, reader: Reader, header: Header) -> Family:
    family = family_of(loss, solver, header["rivals"])
    if isinstance(family, Linked) != header["is_linked"]:
        raise ComponentError(
            f"{loss!r} has gained or lost its link since this model was fitted. "
            "Install the plugin's earlier version, or fit again."
        )
    require(
        family.softmax_over == header["rivals"] and family.has_sets == bool(reader.choice_set),
        "rivals",
    )
    if isinstance(family, Counts):
        require(0 <= header["overdispersion"] < np.inf, "overdispersion")
        family = attrs.evolve(family, overdispersion=header["overdispersion"])
    if not header["drift"]:
        return family
    drift = Drift(**measured(header["drift"], _DRIFT))
    require(reader.clock and header["dense"], "the drift")
    require(min(drift.variance, drift.rate, drift.smoothness, 1 - drift.smoothness) >= 0, "drift")
    require(min(drift.timescale, drift.unit) > 0, "drift")
    return attrs.evolve(family, drift=drift)


def _predictor(family: Family, d: int, reader: Reader, header: Header, arrays: Arrays) -> Predictor:
    n_responses = reader.target.n_responses
    shape, varying = (n_responses, d + len(reader.levels.keys)), indices(arrays, "varying", d)
    variances = numbers(arrays, "shared.variances", (arrays["shared.variances"].size,), 0)
    blocks = indices(arrays, "shared.blocks", len(variances))
    require(blocks.shape == shape[1:] and len(variances) > len(reader.levels.columns), "shared")
    require(varying[-1] == d - 1 and (np.diff(varying) > 0).all(), "varying")
    require(header["shared_noise"] > 0 and header["smoothing"] > 0, "the noise")
    basis = values.matrix(arrays, "basis", (d, d)) if "basis.data" in arrays else None
    coef = numbers(arrays, "shared.coef", shape)
    precision = numbers(arrays, "shared.precision", shape, 0)
    shared = Shared(coef, precision, blocks, variances, header["shared_noise"], header["smoothing"])
    shared = attrs.evolve(shared, **measured(header, ("freedom",), above=0))
    if "exact.columns" in arrays:
        columns = indices(arrays, "exact.columns", d)
        squares = (
            numbers(arrays, f"exact.{name}", (n_responses, *columns.shape * 2))
            for name in _EXACT[1:]
        )
        shared = attrs.evolve(shared, covariance=ExactBlock(columns, *squares))
    return Predictor(
        family,
        Layout(varying, blocks[:d], bool(header["dense"]), basis),
        shared,
        _prior(
            "prior", (len(varying),) if n_responses == 1 else (n_responses, len(varying)), arrays
        ),
    )


def _of_representation(name: str, B: Representation) -> Header:
    return {f"{name}.c": B.c, f"{name}.F": B.F, f"{name}.mean": B.mean}


def _representation(name: str, shape: tuple[int, ...], arrays: Arrays) -> Representation:
    return Representation(
        arrays[f"{name}.c"], arrays[f"{name}.F"], numbers(arrays, f"{name}.mean", shape)
    )


def _of_prior(name: str, prior: Prior) -> Header:
    B = _of_representation(f"{name}.representation", prior.representation)
    return B | {f"{name}.strength": float(prior.strength)}


def _prior(name: str, shape: tuple[int, ...], arrays: Arrays) -> Prior:
    require(0 < (strength := float(arrays[f"{name}.strength"])) < np.inf, f"{name}.strength")
    return Prior(_representation(f"{name}.representation", shape, arrays), strength)


def _early(keys: list[str], reader: Reader, arrays: Arrays) -> EncodedRows:
    X, starts = values.rows(arrays, "early", len(keys), reader.encoder.width)
    n, levels = int(starts[-1]), reader.levels
    design = Design(
        X=X,
        Y=numbers(arrays, "early.Y", (n, reader.target.n_responses)),
        weights=numbers(arrays, "early.weights", (n,), 0),
        starts=starts,
        copies=indices(arrays, "early.copies", np.inf, 1 - bool(reader.choice_set)).reshape(n),
        codes=indices(arrays, "early.codes", len(levels.keys), -1).reshape(n, len(levels.columns)),
        factors=levels.owners,
        cells=values.cells(arrays, "early.cells", (n, reader.for_trees * reader.cell_width)),
        times=numbers(arrays, "early.times", (n,)),
        offsets=numbers(arrays, "early.offsets", (n, reader.target.n_responses)),
    )
    return EncodedRows(keys, design)
