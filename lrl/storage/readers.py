"""The part of a model file that says how tables and targets are read."""

import json

import attrs
import numpy as np

from lrl.core.archive import Arrays
from lrl.core.protocols import Loss
from lrl.fitted import sets
from lrl.fitted.descriptions import Descriptions
from lrl.fitted.numbers import SCALES
from lrl.fitted.reading import Reader
from lrl.fitted.targets import Labels, Numbers, Ordered, Target, Unscaled
from lrl.fitted.zeros import Presence
from lrl.losses.ordinal import Ordinal
from lrl.mixed.design.weights import Weighting
from lrl.storage import values
from lrl.storage.values import Header, fields, indices, measured, named, require
from lrl.tables.columns import Column
from lrl.tables.encoder import Encoder
from lrl.tables.levels import Levels
from lrl.tables.spelling import QUANTITIES
from lrl.tables.times import Clock

_WEIGHTING = ("unit", "mean", "are_counts")
_MEASURES = ("center", "scale", "least", "largest")
_PRESENCE = ("ceiling", "shift")
_CLOCK = ("is_local", "zone", "offsets", "unit_of_type", "period")


def pack(reader: Reader) -> tuple[Header, Header]:
    names = ("task", "target_name", "whole_ids", "backend", "varying", "for_trees", "likeness")
    more: Header = {
        "weighting": fields(reader.weighting, _WEIGHTING),
        "faint": reader.near_constant,
        "first_levels": reader.first_levels,
        "factors": reader.levels.columns,
        "choice_set": reader.choice_set,
        "exposure": reader.exposure,
        "decimal": reader.decimal,
        "exact": reader.exact,
        "exposure_is_duration": reader.exposure_is_duration,
    }
    more["presence"] = reader.presence and fields(reader.presence, _PRESENCE)
    more["time"] = reader.clock and reader.clock.column.to_json()
    more["clock"] = reader.clock and fields(reader.clock, _CLOCK)
    more["described"] = [column.to_json() for column in reader.descriptions.columns]
    header = {"reader": fields(reader, names) | more, "encoder": reader.encoder.to_json()}
    arrays = {
        "levels.keys": values.of_texts(reader.levels.keys),
        "levels.factors": reader.levels.owners,
    }
    if reader.descriptions.columns:
        described = json.dumps(reader.descriptions.values).encode()
        arrays["descriptions"] = np.frombuffer(described, np.uint8)
    if isinstance(reader.target, Numbers):
        return header | {
            "target": fields(reader.target, ("kind", "never_negative", *_MEASURES))
        }, arrays
    if isinstance(reader.target, Unscaled):
        stored = {"unscaled": reader.target.center, "largest_rate": reader.target.largest_rate}
        stored["has_trials"] = reader.target.has_trials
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
    presence = stored.get("presence") and Presence(**measured(stored["presence"], _PRESENCE))
    require(
        not presence or (0 < presence.ceiling < 1 and not isinstance(target, Labels)), "presence"
    )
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
        clock=stored["time"] and _clock(stored),
        choice_set=tuple(stored["choice_set"]),
        exposure=stored["exposure"],
        exposure_is_duration=bool(stored["exposure_is_duration"]),
        likeness=likeness,
        first_levels=tuple(map(tuple, stored["first_levels"])),
        descriptions=_descriptions(stored, arrays),
        presence=presence,
        decimal=stored.get("decimal"),
        exact=tuple(stored.get("exact", ())),
    )


def _clock(stored: Header) -> Clock:
    """A file that says no more than the column is one whose times were read in UTC."""
    more = named(stored["clock"], _CLOCK) if "clock" in stored else {}
    return Clock(Column.from_json(stored["time"]), **more)


def _descriptions(stored: Header, arrays: Arrays) -> Descriptions:
    if not (columns := tuple(map(Column.from_json, stored.get("described", ())))):
        return Descriptions()
    found = {key: tuple(own) for key, own in json.loads(arrays["descriptions"].tobytes()).items()}
    require(all(len(own) == len(columns) for own in found.values()), "descriptions")
    return Descriptions(columns, found)


def _target(header: Header, arrays: Arrays, loss: Loss) -> Target:
    if "unscaled" in header:
        center, largest_rate = measured(header, ("unscaled", "largest_rate")).values()
        shares = values.numbers(arrays, "missing_shares", (len(header["encoder"]["columns"]),))
        return Unscaled(loss, center, largest_rate, shares, bool(header.get("has_trials")))
    if "target" in header:
        stored = attrs.asdict(Numbers(0.0, 1.0)) | header["target"]
        require(stored["kind"] in SCALES and stored["least"] >= 0, "the target")
        return Numbers(
            kind=stored["kind"],
            never_negative=bool(stored["never_negative"]),
            **measured(stored, _MEASURES),
        )
    kind = Ordered if isinstance(loss, Ordinal) else Labels
    if "classes" in arrays:
        return kind(arrays["classes"])
    return kind(np.fromiter(map(values.label, header["classes"]), object))
