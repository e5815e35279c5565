"""The known groups of a model file."""

from typing import Any

import numpy as np

from lrl.core.archive import Arrays
from lrl.mixed.gaussian.statistics import SufficientStatistics
from lrl.mixed.groups.block import SIZE, Block
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.time.drift import Track
from lrl.mixed.time.kalman import PATH_TIME, record_width
from lrl.mixed.time.series import Series
from lrl.mixed.time.timeline import Timeline
from lrl.storage import values
from lrl.storage.values import numbers, require


def pack(name: str, block: Block) -> dict[str, Any]:
    arrays = {f"{name}.keys": values.of_texts(block.keys), f"{name}.coef": block.coef}
    arrays[f"{name}.totals"] = block.totals[:, : SIZE + bool(block.series)]
    for part in ("absorbed", "sums", "pooled"):
        arrays |= values.of_matrix(f"{name}.{part}", getattr(block, part))
    for response, series in enumerate(block.series):
        arrays[f"{name}.states{response}"] = series.records
    paths = [series.path for series in block.series]
    for part, by_response in {
        "evidence": block.statistics,
        "track": block.tracks,
        "path": paths,
    }.items():
        for response, ragged in enumerate(by_response):
            arrays |= values.of_rows(f"{name}.{part}{response}", ragged.rows, ragged.starts)
    return arrays


def unpack(name: str, with_statistics: int, predictor: Predictor, arrays: Arrays) -> Block:
    """Undo `pack`, for a block with the statistics of `with_statistics` responses."""
    keys, q = values.texts(arrays, f"{name}.keys"), len(predictor.layout.varying)
    (n_responses, columns), absorbed = predictor.shared.coef.shape, None
    coef = numbers(arrays, f"{name}.coef", (n_responses, len(keys), q))
    time = predictor.family.time
    totals = numbers(arrays, f"{name}.totals", (len(keys), SIZE + bool(time)))
    totals = np.pad(totals, [(0, 0), (0, int(not time))])
    require(with_statistics in (0, n_responses), name)
    statistics = tuple(
        SufficientStatistics(*values.rows(arrays, f"{name}.evidence{response}", len(keys), q + 1))
        for response in range(with_statistics)
    )
    tracks = tuple(
        Track(*values.rows(arrays, f"{name}.track{response}", len(keys), Track.width(q)))
        for response in range(n_responses if predictor.family.drift else 0)
    )
    series = tuple(
        Series(
            numbers(arrays, f"{name}.states{k}", (len(keys), len(time.regimes), record_width(q))),
            Timeline(*values.rows(arrays, f"{name}.path{k}", len(keys), PATH_TIME + 1)),
        )
        for k in range(n_responses)
        if time
    )
    for track in (*tracks, *(own.path for own in series)):
        require(isinstance(track.rows, np.ndarray), name)
        require((np.diff(track.rows[:, -1]) > 0)[np.diff(track.owners) == 0].all(), name)
    if f"{name}.absorbed.data" in arrays:
        absorbed = values.matrix(arrays, f"{name}.absorbed", (len(keys), columns))
    sums, pooled = None, None
    if means := predictor.layout.means:
        sums = numbers(arrays, f"{name}.sums", (len(keys), len(means.features)))
    if f"{name}.pooled" in arrays:
        pooled = numbers(arrays, f"{name}.pooled", (n_responses, len(keys), 2))
    return Block(coef, totals, statistics, tracks, keys, absorbed, sums, pooled, series=series)
