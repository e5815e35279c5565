"""Refinement of the spectrum, which needs nothing of the loss."""

from collections.abc import Iterator

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.representation import Representation
from lrl.core.symmetric import Symmetric

NONE = "none"


@attrs.frozen(eq=False)
class Prior:
    """All that a new task borrows: B with its mean, and the κ of λₜ = κ/mₜ.

    For a likelihood this is the prior N(μ, φB/κ) on a task's coefficients.
    """

    representation: Representation
    strength: float

    @classmethod
    def plain(cls, mean: Array) -> "Prior":
        """Return what to assume unseen: half of B on the last feature, which is the constant."""
        d = mean.shape[-1]
        return cls(Representation(0.5 / d, np.sqrt(0.5) * np.eye(d, 1, 1 - d), mean), 1.0)

    @property
    def mean(self) -> Array:
        assert self.representation.mean is not None
        return self.representation.mean


def reshapings(B: Representation, rank: int | None) -> Iterator[tuple[str, Representation]]:
    """Yield B itself, and sharper and flatter versions of it, with their names.

    The objective is in-sample, so its optimum gives weight to noise. From few tasks it instead
    gives none to directions that the next task will need.
    """
    yield NONE, B
    values, vectors = B.spectrum()
    for power in (1.5, 2, 3):
        sharp = Representation.from_spectrum(values**power, vectors, B.c**power)
        yield f"eigenvalues to the power {power:g}", sharp.with_mean(B.mean)
    for k in (1, 2, 3, 4, 6, 8, 12, 16):
        if k < len(values):
            yield f"cut to rank {k}", B.truncate(k)
    plain = Symmetric.of(Prior.plain(np.zeros(B.d)).representation)
    for share in (0.1, 0.5, 0.9):
        flat = ((1 - share) * Symmetric.of(B) + share * plain).normalize(rank)
        yield f"{share:.0%} spread over all directions", flat.with_mean(B.mean)
