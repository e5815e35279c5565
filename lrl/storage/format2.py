"""Reads format 2, by converting it to format 3.

Its models were fitted at their groups' modes, so they keep their calibration, as a `Modal`. Its
files held training rows, which are dropped from all but the states of a drift.
"""

from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from lrl.core.archive import Arrays
from lrl.fitted.model import Fitted
from lrl.fitted.reading import Reader
from lrl.fitted.rows import EncodedRows
from lrl.mixed.design.rows import Design
from lrl.mixed.gaussian.statistics import SufficientStatistics
from lrl.mixed.groups.block import Block
from lrl.mixed.groups.effects import Effects
from lrl.storage import format3, values
from lrl.storage.values import Header, indices, numbers

# The multiples of the pooled noise that a group could have.
_GRID = 2 ** np.arange(-14, 10, 0.25)
# An optional part is known by one of its arrays, which must be there if any other is.
_WITNESSES = {"exact": "columns", "basis": "data", "state": "steps", "absorbed": "data"}


def unpack(header: Header, arrays: Arrays) -> Fitted:
    fitted = format3.unpack(_upgraded(header, arrays), arrays)
    model, early = fitted.model, None
    effects = Effects(tuple(map(_without_rows, model.effects.blocks)))
    if model.trees and model.examples:
        examples = model.examples.scrambled(model.trees.coding.categories)
        model = attrs.evolve(model, examples=examples)
    if fitted.young and len(header["early"]) == effects.count:
        early = _early(header["early"], fitted.reader, arrays)
    return attrs.evolve(fitted, model=attrs.evolve(model, effects=effects), early=early)


def _upgraded(old: Header, arrays: Arrays) -> Header:
    spread, modal = old["spread"], {"noise": 1.0, "offset": 0.0}
    modal = modal | {"known": old["choice"]["calibration"], "unknown": old["unknown_calibration"]}
    header = old | {
        "arrays": list(_needed(arrays)),
        "reader": {"exposure_is_duration": False, "likeness": [], "first_levels": []}
        | old["reader"],
        "at_mode": True,
        "settled": len(arrays["shared.blocks"]),
        "log_likelihood": None,
        "young": "early" in old,
        "scales": old["group_noise"] and _scales(old["group_noise"], arrays),
        "modal": modal,
        "learned": {},
    }
    if old["is_linked"]:
        shares = {name: (spread[name], 0.0) for name in ("known", "unknown")}
        more = {"noise": old["noise"], "offset": spread["offset"]}
        terms = spread["dispersion"], spread["excess"]
        learned = {"overdispersion": old["overdispersion"], "terms": terms}
        header |= {"modal": shares | more, "learned": learned}
    # The certificate was that of the paper's optimum, even where another B was in use.
    B = [
        [arrays[f"{name}.{part}"] for part in "cF"] for name in ("optimum", "prior.representation")
    ]
    strengths = float(arrays["prior.strength"]), old["choice"]["training_strength"]
    is_in_use = all(map(np.array_equal, *B)) and np.isclose(*strengths)
    return header if is_in_use else header | {"status": None}


def _needed(arrays: Arrays) -> Iterator[str]:
    for name in arrays:
        parts = name.split(".")
        for k, part in enumerate(parts[:2]):
            if part in _WITNESSES and (not k or parts[0].startswith("block")):
                yield ".".join([*parts[: k + 1], _WITNESSES[part]])


def _scales(pooled: float, arrays: Arrays) -> dict[str, Any]:
    """Return the inverse gamma whose logarithm has the mean and the variance of the grid's."""
    from scipy.special import digamma, polygamma

    shares, logs = numbers(arrays, "group_noise", _GRID.shape, 0), np.log(_GRID)
    mean, halves = np.average(logs, weights=shares), np.geomspace(500, 0.5, 200)
    variance = np.average((logs - mean) ** 2, weights=shares)
    half = np.interp(variance, polygamma(1, halves), halves)
    return {"pooled": pooled, "typical": np.exp(mean + digamma(half)) / half, "freedom": 2 * half}


def _without_rows(block: Block) -> Block:
    found = (SufficientStatistics.of(s.columns, s.residuals, s.starts) for s in block.statistics)
    return attrs.evolve(block, statistics=tuple(found)).without_rows()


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
