"""The known groups of a model file."""

from typing import Any

import numpy as np

from lrl.core.archive import Arrays
from lrl.mixed.block import Block
from lrl.mixed.posterior import Evidence
from lrl.mixed.predictor import Predictor
from lrl.mixed.time.drift import Track
from lrl.mixed.time.kernels import TIME
from lrl.models.storage import values
from lrl.models.storage.values import numbers, require


def pack(name: str, block: Block) -> dict[str, Any]:
    arrays = {f"{name}.keys": values.of_texts(block.keys), f"{name}.coef": block.coef}
    arrays |= {f"{name}.totals": block.totals} | values.of_matrix(
        f"{name}.absorbed", block.absorbed
    )
    for part, heads in {"evidence": block.evidence, "track": block.tracks}.items():
        for head, runs in enumerate(heads):
            arrays |= values.of_rows(f"{name}.{part}{head}", runs.rows, runs.starts)
    return arrays


def unpack(name: str, with_evidence: int, predictor: Predictor, arrays: Arrays) -> Block:
    """Undo `pack`, for a block with evidence of so many heads."""
    keys, q = values.texts(arrays, f"{name}.keys"), len(predictor.layout.varying)
    (heads, columns), absorbed = predictor.shared.coef.shape, None
    coef = numbers(arrays, f"{name}.coef", (heads, len(keys), q))
    totals = numbers(arrays, f"{name}.totals", (len(keys), 3))
    require(with_evidence in (0, heads), name)
    evidence = tuple(
        Evidence(*values.rows(arrays, f"{name}.evidence{head}", len(keys), q + 1))
        for head in range(with_evidence)
    )
    tracks = tuple(
        Track(*values.rows(arrays, f"{name}.track{head}", len(keys), Track.width(q)))
        for head in range(heads if predictor.family.drift else 0)
    )
    for track in tracks:
        require(isinstance(track.rows, np.ndarray), name)
        require((np.diff(track.rows[:, TIME]) > 0)[np.diff(track.owners) == 0].all(), name)
    if f"{name}.absorbed.data" in arrays:
        absorbed = values.matrix(arrays, f"{name}.absorbed", (len(keys), columns))
    return Block(coef, totals, evidence, tracks, keys, absorbed)
