"""Format 3: a `Fitted` as named JSON values and arrays, and back.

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
from lrl.fitted.outliers.departures import Fence
from lrl.fitted.outliers.record import Outlier, Outliers
from lrl.fitted.reading import Reader
from lrl.fitted.targets import Labels
from lrl.mixed.choice import Choice, Stage
from lrl.mixed.design.layout import Layout
from lrl.mixed.design.means import GroupMeans
from lrl.mixed.families import Counts, Family, Linked, Ranks, family_of
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.scales import GroupScales
from lrl.mixed.gaussian.shared import ExactBlock, Shared
from lrl.mixed.groups.effects import Effects
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.modal import Modal
from lrl.mixed.model import Model
from lrl.mixed.paper.stream import Stream
from lrl.mixed.time.drift import Drift, Forecasting
from lrl.registry.hooks import KINDS
from lrl.registry.lookup import component, recipe
from lrl.storage import dynamics, groups, readers, trees, values
from lrl.storage.values import Header, fields, indices, measured, named, numbers, require

_CHOICE = ("strength", "refinement", "training_strength", "mean_ridge")
_STAGE = ("name", "rounds", "gain")
_STREAM = ("rank", "seed", "refined", "base_weight", "weight", "costs")
_EXACT = ("columns", "conditional", "marginal")
_DRIFT = ("variance", "timescale", "smoothness", "rate", "start", "unit")
_FORECASTING = ("end", "constant", "rate")
_SCALES = ("pooled", "typical", "freedom")
_MEANS = ("features", "inertia", "doubt")
_MODAL = ("known", "unknown", "noise", "offset")
_COUNTS = ("rows", "skipped", "young")
_FENCE = ("unit", "power", "least", "multiple", "low", "high", "skips_zeros")
_OUTLIER = ("row", "time", "target", "weight", "offset", "side")
# It starts the names of the arrays of the model of whether a target is above 0.
_PRESENCE = "presence."
_BOUNDS = ("upper", "lower", "probabilistic")


def built(kind: str, made: Header) -> Any:
    """Return the component of a `recipe`."""
    return component(kind, made["name"], **made["parameters"])


def pack(fitted: Fitted) -> tuple[Header, Header]:
    """Return the JSON values and the arrays of a model file."""
    header, arrays = readers.pack(fitted.reader)
    own, more = _of_model(fitted.model)
    header, arrays = header | own | fields(fitted, _COUNTS), arrays | more
    if fitted.presence:
        header["presence"], more = _of_model(fitted.presence)
        arrays |= {_PRESENCE + name: array for name, array in more.items()}
    header["fence"] = fitted.outliers.fence and fields(fitted.outliers.fence, _FENCE)
    if rows := fitted.outliers.rows:
        arrays["outliers.keys"] = values.of_texts([row.key for row in rows])
        arrays["outliers"] = np.array(
            [[getattr(row, name) for name in _OUTLIER] for row in rows], float
        )
    return header | {"arrays": list(arrays)}, arrays


def unpack(header: Header, arrays: Arrays) -> Fitted:
    """Undo `pack`."""
    if lost := set(header["arrays"]) - arrays.keys():
        raise ValueError(f"it lacks {min(lost)}.npy")
    reader = readers.unpack(header, arrays, built("loss", header["components"]["loss"]))
    model, presence = _model(reader, header, arrays), None
    if reader.presence:
        own = {n.removeprefix(_PRESENCE): arrays[n] for n in arrays if n.startswith(_PRESENCE)}
        presence = _model(reader, header["presence"], own)
    counts = header["rows"], header["skipped"], bool(header["young"])
    return Fitted(reader, model, *counts, presence=presence, outliers=_outliers(header, arrays))


def _outliers(header: Header, arrays: Arrays) -> Outliers:
    fence, rows = header.get("fence"), []
    if "outliers" in arrays:
        keys = values.texts(arrays, "outliers.keys")
        stored = numbers(arrays, "outliers", (len(keys), len(_OUTLIER))).tolist()
        rows = [
            Outlier(key, int(row), time, y, weight, offset, int(side))
            for key, (row, time, y, weight, offset, side) in zip(keys, stored, strict=True)
        ]
    fence = fence and Fence(**measured(fence, _FENCE[:-1]), skips_zeros=bool(fence["skips_zeros"]))
    return Outliers(tuple(rows), fence)


def _of_model(model: Model) -> tuple[Header, Header]:
    stream, blocks = model.stream, model.effects.current()
    layout, shared, optimum = model.predictor.layout, model.predictor.shared, model.optimum
    parts = (stream.family.loss, stream.family.solver, stream.learner, stream.oracle)
    header: Header = {
        "components": {kind: recipe(kind, part) for kind, part in zip(KINDS, parts, strict=True)},
        "choice": fields(model.choice, _CHOICE),
        "stages": [fields(stage, _STAGE) for stage in model.choice.trees],
        "status": optimum and optimum.status.name,
        "history": optimum and [{"passes": n, **fields(c, _BOUNDS)} for n, c in optimum.history],
        "log_likelihood": model.log_likelihood,
        "stream": fields(stream, _STREAM),
        "noise": model.noise,
        "scales": model.scales and fields(model.scales, _SCALES),
        "freedom": min(shared.freedom, 1e300),
        "settled": shared.settled,
        "at_mode": stream.family.at_mode,
        "rivals": stream.family.softmax_over,
        "is_linked": isinstance(stream.family, Linked),
        "learned": fields(stream.family, stream.family.learned),
        "modal": model.modal and fields(model.modal, _MODAL),
        "drift": stream.family.drift and fields(stream.family.drift, _DRIFT),
        "forecasting": model.forecasting and fields(model.forecasting, _FORECASTING),
        "shared_noise": shared.noise,
        "smoothing": shared.smoothing,
        "dense": layout.is_dense,
        "blocks": [len(block.statistics) for block in blocks],
    }
    arrays: Header = {
        "varying": layout.varying,
        "shared.coef": shared.coef,
        "shared.precision": shared.precision,
        "shared.blocks": shared.blocks,
        "shared.variances": shared.variances,
    }
    arrays |= values.of_matrix("basis", layout.basis) | archive.flatten(stream.state, "state")
    arrays |= _of_prior("prior", model.predictor.prior) | _of_prior("base", stream.base)
    for k, block in enumerate(blocks):
        arrays |= groups.pack(f"block{k}", block)
    arrays |= values.of_matrix("pooled", model.modal and model.modal.pooled)
    if time := stream.family.time:
        header["time"], more = dynamics.pack(time)
        arrays |= more
    if layout.means:
        arrays |= {f"means.{name}": getattr(layout.means, name) for name in _MEANS}
    if exact := shared.covariance:
        arrays |= {f"exact.{name}": getattr(exact, name) for name in _EXACT}
    if model.trees and model.examples:
        header["forests"] = len(model.trees.forests)
        arrays |= trees.pack(model.trees, model.examples)
    return header, arrays


def _model(reader: Reader, header: Header, arrays: Arrays) -> Model:
    loss, solver, learner, oracle = (built(kind, header["components"][kind]) for kind in KINDS)
    grown, examples = (
        trees.unpack(header["forests"], reader, arrays) if "forests" in header else (None, None)
    )
    family, d = (
        _family(loss, solver, reader, header),
        reader.encoder.width + (grown.width if grown else 0),
    )
    if "time" in header:
        time = dynamics.unpack(header["time"], reader.target.n_responses, d, arrays)
        family, d = attrs.evolve(family, time=time), d + len(time.calendar.names)
        require(reader.clock and header["dense"] and not family.drift, "time")
        require(time.calendar.varies.sum() < arrays["varying"].size, "the calendar")
    predictor = _predictor(family, d, reader, header, arrays)
    shape = predictor.prior.mean.shape
    stages = tuple(
        Stage(str(s["name"]), int(s["rounds"]), float(s["gain"])) for s in header["stages"]
    )
    choice = Choice(**named(header["choice"], _CHOICE), trees=stages)
    base = _prior("base", shape, arrays)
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
    scales, ahead, likelihood = header["scales"], header["forecasting"], header["log_likelihood"]
    require(not ahead or min(ahead["constant"], ahead["rate"]) >= 0, "forecasting")
    return Model(
        predictor,
        header["noise"],
        _optimum(header, predictor.prior) if header["status"] else None,
        choice,
        stream,
        effects,
        grown,
        examples,
        scales=scales and GroupScales(**measured(scales, _SCALES, above=0)),
        forecasting=ahead and Forecasting(**measured(ahead, _FORECASTING)),
        log_likelihood=likelihood and float(likelihood),
        modal=header["modal"] and _modal(header["modal"], (reader.target.n_responses, d), arrays),
    )


def _optimum(header: Header, prior: Prior) -> Optimum:
    history = tuple((h["passes"], Certificate(**named(h, _BOUNDS))) for h in header["history"])
    return Optimum(prior.representation, history[-1][1], Status[header["status"]], history)


def _modal(stored: Header, shape: tuple[int, int], arrays: Arrays) -> Modal:
    known, unknown = ((float(a), float(b)) for a, b in (stored["known"], stored["unknown"]))
    require(np.isfinite([known, unknown]).all() and stored["noise"] > 0, "modal")
    pooled = numbers(arrays, "pooled", shape) if "pooled" in arrays else None
    return Modal(known, unknown, pooled, **measured(stored, _MODAL[2:]))


def _family(loss: Loss, solver: DualSolver, reader: Reader, header: Header) -> Family:
    family = attrs.evolve(
        family_of(loss, solver, header["rivals"]), at_mode=bool(header["at_mode"])
    )
    if isinstance(family, Linked) != header["is_linked"]:
        raise ComponentError(
            f"{loss!r} has gained or lost its link since this model was fitted. "
            "Install the plugin's earlier version, or fit again."
        )
    require(
        family.softmax_over == header["rivals"] and family.has_sets == bool(reader.choice_set),
        "rivals",
    )
    learned: Header = {n: tuple(v) if np.ndim(v) else v for n, v in header["learned"].items()}
    family = attrs.evolve(family, **{n: learned[n] for n in family.learned if n in learned})
    require(all(np.isfinite(getattr(family, name)).all() for name in family.learned), "learned")
    if isinstance(family, Counts):
        require(family.terms[0] > 0 and min(family.terms[1], family.overdispersion) >= 0, "terms")
    if isinstance(family, Ranks) and isinstance(reader.target, Labels):
        count = len(family.working_loss.labels) - 1
        require(
            count + 1 == len(reader.target.classes) and len(family.covariance) == count**2,
            "thresholds",
        )
    if not header["drift"]:
        return family
    drift = Drift(**measured(header["drift"], _DRIFT))
    require(reader.clock and header["dense"], "the drift")
    require(min(drift.variance, drift.rate, drift.smoothness, 1 - drift.smoothness) >= 0, "drift")
    require(min(drift.timescale, drift.unit) > 0, "drift")
    return attrs.evolve(family, drift=drift)


def _predictor(family: Family, d: int, reader: Reader, header: Header, arrays: Arrays) -> Predictor:
    n_responses, means = reader.target.n_responses, None
    if "means.features" in arrays:
        count = (len(features := indices(arrays, "means.features", d)),)
        means = GroupMeans(features, *(numbers(arrays, f"means.{n}", count) for n in _MEANS[1:]))
        require(features.ndim == 1 and min(means.inertia.min(), means.doubt.min()) >= 0, "means")
    width = d + (len(means.features) if means else 0)
    shape, varying = (n_responses, width + len(reader.levels.keys)), indices(arrays, "varying", d)
    variances = numbers(arrays, "shared.variances", (arrays["shared.variances"].size,), 0)
    blocks = indices(arrays, "shared.blocks", len(variances))
    require(blocks.shape == shape[1:] and len(variances) > len(reader.levels.columns), "shared")
    require(varying[-1] == d - 1 and (np.diff(varying) > 0).all(), "varying")
    require(header["shared_noise"] > 0 and header["smoothing"] > 0, "the noise")
    basis = values.matrix(arrays, "basis", (d, d)) if "basis.data" in arrays else None
    coef = numbers(arrays, "shared.coef", shape)
    precision = numbers(arrays, "shared.precision", shape, 0)
    shared = Shared(
        coef, precision, blocks, width, variances, header["shared_noise"], header["smoothing"]
    )
    require(width <= header["settled"] <= shape[1], "settled")
    freedom = measured(header, ("freedom",), above=0)
    shared = attrs.evolve(shared, settled=int(header["settled"]), **freedom)
    if "exact.columns" in arrays:
        columns = indices(arrays, "exact.columns", width)
        squares = (
            numbers(arrays, f"exact.{name}", (n_responses, *columns.shape * 2))
            for name in _EXACT[1:]
        )
        shared = attrs.evolve(shared, covariance=ExactBlock(columns, *squares))
    return Predictor(
        family,
        Layout(varying, blocks[:d], bool(header["dense"]), basis, means),
        shared,
        _prior(
            "prior", (len(varying),) if n_responses == 1 else (n_responses, len(varying)), arrays
        ),
    )


def _of_prior(name: str, prior: Prior) -> Header:
    B, stem = prior.representation, f"{name}.representation"
    parts = {f"{stem}.c": B.c, f"{stem}.F": B.F, f"{stem}.mean": B.mean}
    return parts | {f"{name}.strength": float(prior.strength)}


def _prior(name: str, shape: tuple[int, ...], arrays: Arrays) -> Prior:
    require(0 < (strength := float(arrays[f"{name}.strength"])) < np.inf, f"{name}.strength")
    stem = f"{name}.representation"
    mean = numbers(arrays, f"{stem}.mean", shape)
    return Prior(Representation(arrays[f"{stem}.c"], arrays[f"{stem}.F"], mean), strength)
