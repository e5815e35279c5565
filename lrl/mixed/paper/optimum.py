"""The paper's optimum for the task term, with all that is shared held fixed."""

import uuid
from collections.abc import Callable
from typing import Any

import attrs

from lrl.core.representation import Representation
from lrl.core.results import Optimum
from lrl.mixed.design.chunks import Chunk
from lrl.mixed.design.layout import Layout
from lrl.mixed.families import Family
from lrl.mixed.gaussian.shared import Shared
from lrl.mixed.settings import Settings
from lrl.training import optimizer
from lrl.training.census import census
from lrl.training.passes import Passes, Sums, add
from lrl.training.shard import Shard


def optimum(
    settings: Settings,
    tasks: Passes,
    start: Representation,
    strength: float,
    ridge: float = 1.0,
    *,
    rough: bool = False,
) -> Optimum:
    """Return the paper's optimum. If `start` has a mean, that is fitted with this ridge."""
    return optimizer.optimize(
        tasks,
        census(tasks),
        settings.family.objective(strength, ridge),
        start,
        tol=max(settings.tol, 0.01) if rough else settings.tol,
        rank=settings.rank,
        max_passes=15 if rough else 1000,
        progress=None if rough else settings.progress,
    )


@attrs.frozen(eq=False)
class ChunkTasks:
    """Presents chunks as the toolkit's shards, with any shared part and its layout as offsets."""

    passes: Passes
    family: Family
    fixed: tuple[Shared, Layout] | None = None
    version: uuid.UUID = attrs.field(init=False, factory=uuid.uuid4)

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        task = self.family, self.fixed, self.version
        total: Sums = self.passes.sum(_over_shards, *task, function, *arguments)
        return total


def _over_shards(
    chunk: Chunk,
    family: Family,
    fixed: tuple[Shared, Layout] | None,
    version: uuid.UUID,
    function: Callable[..., Sums],
    *arguments: Any,
) -> Sums:
    def build() -> list[Shard]:
        design = chunk.design
        design = design.given(fixed[0].offsets(fixed[1], design)) if fixed else design
        design = family.independent(design, design.zero_mean)
        return (design.condensed() if family.quadratic else design).shards()

    return add(function(shard, *arguments) for shard in chunk.kept("shards", version, build))
