"""Gives a fit access to its groups, whether they are in memory or on a cluster."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import attrs
import numpy as np

from lrl.mixed.design.chunks import Chunk, chunks
from lrl.mixed.design.layout import Layout
from lrl.mixed.design.rows import Design
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.time.dynamics import Dynamics
from lrl.mixed.trees.columns import Trees, extended
from lrl.mixed.trees.folds import UNSEEN, Assignment
from lrl.training.passes import Local, Passes, Threads


@attrs.frozen(eq=False)
class View:
    """The transformation of encoded rows that a fit works on: tree columns, time, and the layout.

    With `folds`, a row that the trees were grown on gets its out-of-fold columns. With a
    `follower`, each series is put under the regime that this predictor finds for it.
    """

    layout: Layout
    trees: Trees | None
    time: Dynamics | None
    folds: Assignment | None = None
    follower: Predictor | None = None

    def chunks(self, keys: Sequence[str], design: Design) -> list[Chunk]:
        design = design.in_time_order() if self.time else design
        folds = self.folds.of(keys, design) if self.folds else UNSEEN
        design, time, follower = extended(design, self.trees, folds), self.time, self.follower
        found = chunks(self.layout.apply(time.extended(design) if time else design))
        return [Chunk(follower.followed(own.design)) for own in found] if follower else found


@attrs.frozen(eq=False)
class GroupSource:
    """All the groups of a fit, which may be on other machines.

    Attributes:
        keys: The groups' names, in the order of the chunks.
        chunks: Given a `View`, returns a context manager that holds the transformed chunks.
        statistics_budget: How many numbers of sufficient statistics may be kept.
    """

    keys: Sequence[str]
    chunks: Callable[[View], AbstractContextManager[Passes]]
    statistics_budget: float = np.inf

    @classmethod
    def local(cls, keys: Sequence[str], design: Design, threads: Threads) -> "GroupSource":
        return cls(keys, lambda view: nullcontext(Local(view.chunks(keys, design), threads)))
