"""What the drivers need to know of stored tasks before they start."""

import warnings

import attrs
import numpy as np

from lrl.core.arrays import DENSE_LIMIT, Array, whole
from lrl.core.errors import InputError, LrlWarning
from lrl.training.passes import Passes
from lrl.training.shard import Shard


@attrs.frozen
class Census:
    """The number of tasks and of features, Σωₜ, and the ω-weighted mean of λₜ/lam."""

    tasks: int
    d: int
    weight: float
    lam: float


def census(passes: Passes) -> Census:
    """Count the tasks, and raise if their widths differ or all their weights are 0."""
    tasks, widths, weight, lam = passes.sum(_count)
    if len(set(widths)) > 1:
        raise InputError(f"Tasks have {sorted(set(widths))} features. Give all the same columns.")
    if not weight:
        raise InputError("Every task has weight 0. Give at least one a weight above 0.")
    return Census(tasks, widths[0], weight, lam / weight)


def _count(shard: Shard) -> tuple[int, list[int], float, float]:
    omega: Array = shard.omega
    return len(omega), [shard.batch.X.shape[1]], omega.sum(), float(np.dot(omega, shard.batch.lam))


def affordable_rank(rank: int | None, d: int) -> int | None:
    """Return `rank`. If it is None and d is too large for d×d arrays, warn and return a cap."""
    if rank is not None:
        return whole(rank, "rank")
    if d <= DENSE_LIMIT:
        return None
    # F stays within 32 MiB up to half a million features.
    cap = min(max(2**22 // d, 8), 64)
    message = (
        f"{d:,} features are too many for d×d arrays, so the rank is capped at {cap}. "
        "Pass rank= to choose another."
    )
    warnings.warn(message, LrlWarning, stacklevel=3)
    return cap
