"""The trees of a model file. Every index is checked, since their kernel checks none."""

from typing import Any

import attrs
import numpy as np

from lrl.core.archive import Arrays
from lrl.fitted.reading import Reader
from lrl.mixed.trees.columns import Trees
from lrl.mixed.trees.examples import Examples
from lrl.mixed.trees.forest import NO_LEVEL, SLOTS, Forest
from lrl.mixed.trees.inputs import Coding
from lrl.storage import values
from lrl.storage.values import indices, numbers, require

_BY_SPLIT = {
    "inputs": np.int32,
    "thresholds": np.float32,
    "missing_left": np.bool_,
    "if_left": np.uint32,
    "if_right": np.uint32,
    "subsets": np.int32,
}
_FOREST = {"outputs": np.int32, **_BY_SPLIT, "values": np.float64, "members": np.uint8}


def pack(trees: Trees, examples: Examples) -> dict[str, Any]:
    arrays = {
        "trees.levels": trees.coding.levels,
        "trees.linear": trees.linear,
        "trees.mixing": trees.mixing,
        "examples.keys": values.of_texts(examples.keys),
        "examples.owners": examples.owners,
        "examples.cells": values.of_cells(examples.cells),
        "examples.codes": examples.codes,
    }
    if trees.recent:
        arrays["trees.recent"] = np.array(trees.recent)
    for k, forest in enumerate(trees.forests):
        arrays |= {f"forest{k}.{name}": getattr(forest, name) for name in _FOREST}
    return arrays


def unpack(forests: int, reader: Reader, arrays: Arrays) -> tuple[Trees, Examples]:
    """Undo `pack`, for so many forests."""
    is_category = np.arange(reader.cell_width + len(reader.levels.columns)) >= reader.cell_width
    is_category[np.flatnonzero(reader.schema().is_category)] = True
    levels, (outputs, width) = indices(arrays, "trees.levels", np.inf), arrays["trees.mixing"].shape
    require(levels.shape == (is_category.sum(), NO_LEVEL), "trees.levels")
    require(reader.for_trees and width >= reader.target.n_responses, "trees")
    require(forests > 0 and f"forest{forests}.outputs" not in arrays, "forests")
    trees = Trees(
        Coding(np.flatnonzero(is_category), levels),
        tuple(_forest(f"forest{k}", len(is_category), outputs, arrays) for k in range(forests)),
        numbers(arrays, "trees.linear", (reader.encoder.width, width)),
        numbers(arrays, "trees.mixing", (outputs, width)),
    )
    if "trees.recent" in arrays:
        recent = numbers(arrays, "trees.recent", (arrays["trees.recent"].size,))
        require(reader.clock and width >= 2 * reader.target.n_responses, "trees.recent")
        trees = attrs.evolve(trees, recent=tuple(recent.tolist()))
    return trees, _examples(reader, arrays)


def _forest(name: str, inputs: int, outputs: int, arrays: Arrays) -> Forest:
    stored = {part: arrays[f"{name}.{part}"] for part in _FOREST}
    trees, splits = stored["inputs"].shape
    shapes = dict.fromkeys(_BY_SPLIT, (trees, splits))
    shapes |= {
        "outputs": (trees,),
        "values": (trees, SLOTS),
        "members": (len(stored["members"]), 32),
    }
    for part, array in stored.items():
        require(array.dtype == _FOREST[part] and array.shape == shapes[part], f"{name}.{part}")
    for part, below in {
        "outputs": outputs,
        "inputs": inputs,
        "subsets": len(stored["members"]) + 1,
    }.items():
        indices(arrays, f"{name}.{part}", below)
    numbers(arrays, f"{name}.values", shapes["values"])
    return Forest(**stored)


def _examples(reader: Reader, arrays: Arrays) -> Examples:
    keys = values.texts(arrays, "examples.keys")
    owners = indices(arrays, "examples.owners", len(keys))
    codes = indices(arrays, "examples.codes", len(reader.levels.keys), -1)
    cells = values.cells(arrays, "examples.cells", (*owners.shape, reader.cell_width))
    require(codes.shape == (*owners.shape, len(reader.levels.columns)), "examples.codes")
    for column, own in zip(reader.encoder.columns, cells.T, strict=False):
        require(column.kind != "category" or (own < column.width).all(), "examples.cells")
    return Examples(keys, owners, cells, codes)
