"""The part of a model file that says how tables and targets are read."""

import numpy as np

from lrl.core.archive import Arrays
from lrl.core.protocols import Loss
from lrl.fitted import sets
from lrl.fitted.reading import Reader
from lrl.fitted.targets import Labels, Numbers, Target, Unscaled
from lrl.mixed.design.weights import Weighting
from lrl.storage import values
from lrl.storage.values import Header, fields, indices, measured, named, require
from lrl.tables.columns import Column
from lrl.tables.encoder import Encoder
from lrl.tables.levels import Levels
from lrl.tables.spelling import QUANTITIES
from lrl.tables.times import Clock

_WEIGHTING = ("unit", "mean", "are_counts")


def pack(reader: Reader) -> tuple[Header, Header]:
    names = ("task", "target_name", "whole_ids", "backend", "varying", "for_trees", "likeness")
    more: Header = {
        "weighting": fields(reader.weighting, _WEIGHTING),
        "faint": reader.near_constant,
        "first_levels": reader.first_levels,
        "factors": reader.levels.columns,
        "choice_set": reader.choice_set,
        "exposure": reader.exposure,
        "exposure_is_duration": reader.exposure_is_duration,
    }
    more["time"] = reader.clock and reader.clock.column.to_json()
    header = {"reader": fields(reader, names) | more, "encoder": reader.encoder.to_json()}
    arrays = {
        "levels.keys": values.of_texts(reader.levels.keys),
        "levels.factors": reader.levels.owners,
    }
    if isinstance(reader.target, Numbers):
        return header | {"target": fields(reader.target, ("center", "scale"))}, arrays
    if isinstance(reader.target, Unscaled):
        stored = {"unscaled": reader.target.center, "largest_rate": reader.target.largest_rate}
        return header | stored, arrays | {"missing_shares": reader.target.missing_shares}
    if reader.target.classes.dtype == object:
        return header | {"classes": list(map(values.of_label, reader.target.classes))}, arrays
    return header, arrays | {"classes": reader.target.classes}


def unpack(header: Header, arrays: Arrays, loss: Loss) -> Reader:
    stored, keys = header["reader"], values.texts(arrays, "levels.keys")
    owners = indices(arrays, "levels.factors", len(stored["factors"]))
    weighting = Weighting(**named(stored["weighting"], _WEIGHTING))
    target = _target(header, arrays, loss)
    require(not stored["time"] or stored["time"][1] in QUANTITIES, "the time")
    require(owners.shape == (len(keys),), "levels.factors")
    require(weighting.unit > 0 and target.scale > 0, "a scale")
    encoder, likeness = Encoder.from_json(header["encoder"]), tuple(stored["likeness"])
    require(len(likeness) in (0, len(sets.numbers(encoder))), "likeness")
    require(all(0 <= alike <= 1 for alike in likeness), "likeness")
    return Reader(
        task=tuple(stored["task"]),
        encoder=encoder,
        target=target,
        target_name=stored["target_name"],
        whole_ids=tuple(stored["whole_ids"]),
        backend=stored["backend"],
        weighting=weighting,
        levels=Levels(tuple(map(tuple, stored["factors"])), keys, owners),
        varying=None if stored["varying"] is None else tuple(stored["varying"]),
        near_constant=tuple(stored["faint"]),
        for_trees=bool(stored["for_trees"]),
        clock=stored["time"] and Clock(Column.from_json(stored["time"])),
        choice_set=tuple(stored["choice_set"]),
        exposure=stored["exposure"],
        exposure_is_duration=bool(stored["exposure_is_duration"]),
        likeness=likeness,
        first_levels=tuple(map(tuple, stored["first_levels"])),
    )


def _target(header: Header, arrays: Arrays, loss: Loss) -> Target:
    if "unscaled" in header:
        center, largest_rate = measured(header, ("unscaled", "largest_rate")).values()
        shares = values.numbers(arrays, "missing_shares", (len(header["encoder"]["columns"]),))
        return Unscaled(loss, center, largest_rate, shares)
    if "target" in header:
        return Numbers(header["target"]["center"], header["target"]["scale"])
    if "classes" in arrays:
        return Labels(arrays["classes"])
    return Labels(np.fromiter(map(values.label, header["classes"]), object))
