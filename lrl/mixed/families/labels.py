"""Labels of ±1. With three classes or more and no softmax, each stands against the rest."""

from typing import ClassVar

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.mixed.families.base import Family


@attrs.frozen
class Labels(Family):
    """With a smooth loss, exp(−ℓ/noise) is a label's likelihood, and decisions are log odds."""

    classifies: ClassVar = True

    @property
    def averages(self) -> bool:
        return self.smooth

    def typical(self, scores: Array) -> Array:
        return np.where(scores > 0, 1.0, -1.0)

    def decisions(
        self,
        scores: Array,
        variances: Array,
        sets: Indices,
        noise: float,
        ceilings: Array | float = -np.inf,
    ) -> Array:
        if not self.smooth:
            return scores
        both, labels = np.array([scores, scores]), np.array([-1.0, 1.0])[:, None, None]
        against, in_favour = self.tilted(both, noise * variances, labels, 1 / noise, both)[3]
        return against - in_favour  # type: ignore[no-any-return]

    def probabilities(self, decisions: Array, sets: Indices) -> Array:
        """Return rows × classes probabilities. Those of three or more are scaled to sum to 1."""
        logs = -np.logaddexp(0.0, -by_class(self.logits(decisions, sets)))
        odds: Array = np.exp(logs - logs.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def losses(self, decisions: Array, Y: Array, sets: Indices) -> Array:
        if not self.smooth:
            return super().losses(decisions, Y, sets)
        return np.logaddexp(0.0, -Y * decisions).sum(axis=1)  # type: ignore[no-any-return]


def by_class(columns: Array) -> Array:
    """Return scores or ±1 labels with a column for each class. Two classes come with only one."""
    return np.hstack([-columns, columns]) if columns.shape[1] == 1 else columns
