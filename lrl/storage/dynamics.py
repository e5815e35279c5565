"""How the series of a model file move in time."""

from typing import Any

import numpy as np

from lrl.core.archive import Arrays
from lrl.mixed.time.calendar import Calendar
from lrl.mixed.time.common import Common
from lrl.mixed.time.dynamics import Dynamics
from lrl.mixed.time.kalman import SPREAD
from lrl.mixed.time.sizes import Sizes
from lrl.storage.values import Header, fields, measured, numbers, require

_CALENDAR = ("step", "origin", "in_months", "days", "cycles", "closed")
_NUMBERS = ("memory", "stretch", "together")
_SIZES = ("least", "largest", "doubt")
_COMMON = ("knots", "means", "variances")


def pack(time: Dynamics) -> tuple[Header, dict[str, Any]]:
    header = fields(time, _NUMBERS) | {
        "calendar": fields(time.calendar, _CALENDAR),
        "outgrown": None if time.calendar.outgrown == np.inf else time.calendar.outgrown,
        "freedom": None if time.freedom == np.inf else time.freedom,
        "shocks": time.common.noise,
    }
    arrays = {f"common.{name}": getattr(time.common, name) for name in _COMMON}
    if sizes := time.sizes:
        header["sizes"] = fields(sizes, _SIZES) | {"features": sizes.features.tolist()}
        arrays["sizes"] = sizes.coef
    return header, arrays | {"regimes": time.regimes, "regimes.shares": time.shares}


def unpack(stored: Header, n_responses: int, d: int, arrays: Arrays) -> Dynamics:
    count, knots, ahead = (
        arrays[n].size for n in ("regimes.shares", "common.knots", "common.variances")
    )
    responses = arrays["common.means"].size // max(knots, 1)
    shapes = (knots,), (knots, responses), (ahead,)
    parts = [
        numbers(arrays, f"common.{n}", shape) for n, shape in zip(_COMMON, shapes, strict=True)
    ]
    require(count and 0 < ahead < knots and responses in (1, n_responses), "common")
    least = min(stored["shocks"], parts[2].min(), stored["memory"] - 1, stored["stretch"])
    require(least >= 0 and 0 <= stored["together"] < 1, "time")
    return Dynamics(
        _calendar(stored["calendar"], _unbounded(stored, "outgrown")),
        numbers(arrays, "regimes", (count, SPREAD + 1), 0),
        numbers(arrays, "regimes.shares", (count,), 0),
        Common(parts[0], parts[1], parts[2], float(stored["shocks"])),
        freedom=_unbounded(stored, "freedom", 0),
        sizes=_sizes(stored["sizes"], d, arrays) if "sizes" in stored else None,
        **measured(stored, _NUMBERS),
    )


def _sizes(stored: Header, d: int, arrays: Arrays) -> Sizes:
    features, given = np.array(stored["features"], np.int64), measured(stored, _SIZES)
    require(0 < given["least"] <= given["largest"] and np.isin(features, range(d)).all(), "sizes")
    return Sizes(features=features, coef=numbers(arrays, "sizes", (len(features) + 1,)), **given)


def _unbounded(stored: Header, name: str, above: float = -np.inf) -> float:
    return np.inf if stored[name] is None else measured(stored, (name,), above)[name]


def _calendar(stored: Header, outgrown: float) -> Calendar:
    cycles = tuple((str(name), float(length)) for name, length in stored["cycles"])
    require(
        stored["step"] > 0 and all(2 <= length < np.inf for _, length in cycles), "the calendar"
    )
    step, origin = measured(stored, ("step", "origin")).values()
    days, closed = (tuple(map(int, stored[name])) for name in ("days", "closed"))
    return Calendar(step, origin, bool(stored["in_months"]), days, cycles, closed, outgrown)
