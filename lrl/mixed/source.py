"""Where the groups of a fit are held, and how it sees their rows."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import attrs
import numpy as np

from lrl.mixed.chunks import Chunk, chunks
from lrl.mixed.design import Design
from lrl.mixed.layout import Layout
from lrl.mixed.trees.columns import Trees, extended
from lrl.mixed.trees.folds import UNSEEN, Assignment
from lrl.training.passes import Local, Passes, Threads


@attrs.frozen(eq=False)
class View:
    """How a fit sees encoded rows: with any tree columns, and in a layout.

    With `folds`, a row that the trees were grown on gets its out-of-fold columns.
    """

    layout: Layout
    trees: Trees | None
    folds: Assignment | None = None

    def chunks(self, keys: Sequence[str], design: Design) -> list[Chunk]:
        folds = self.folds.of(keys, design) if self.folds else UNSEEN
        return chunks(self.layout.apply(extended(design, self.trees, folds)))


@attrs.frozen(eq=False)
class Source:
    """All the groups of a fit, which may be on other machines.

    Attributes:
        keys: The groups' names, in the order of the chunks.
        chunks: Holds the chunks, as a `View` sees them, for the length of a block.
        evidence_budget: How many numbers may be kept for intervals.
    """

    keys: Sequence[str]
    chunks: Callable[[View], AbstractContextManager[Passes]]
    evidence_budget: float = np.inf

    @classmethod
    def local(cls, keys: Sequence[str], design: Design, threads: Threads) -> "Source":
        return cls(keys, lambda view: nullcontext(Local(view.chunks(keys, design), threads)))
