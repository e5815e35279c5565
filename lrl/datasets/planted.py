"""Tasks whose true coefficients lie in a hidden subspace."""

from collections.abc import Iterator

import attrs
import numpy as np

from lrl.core.arrays import Array, whole
from lrl.core.task import Task


@attrs.frozen
class Planted:
    """A distribution of tasks: rows uniform on the unit sphere, true vectors of norm √d.

    Attributes:
        d: The number of features.
        rank: The dimension of the subspace that holds the true vectors.
        noise: The standard deviation of the noise on each score. That of the scores is 1.
        seed: Picks the subspace.
    """

    d: int = 50
    rank: int = 3
    noise: float = 0.1
    seed: int = 0

    def __attrs_post_init__(self) -> None:
        whole(self.d, "d")
        whole(self.rank, "rank")

    @property
    def subspace(self) -> Array:
        """An orthonormal basis, d×rank."""
        rng = np.random.default_rng(self.seed)
        return np.linalg.qr(rng.standard_normal((self.d, min(self.rank, self.d))))[0]

    def tasks(
        self, count: int, rows: int = 20, *, classify: bool = False, seed: int = 0
    ) -> Iterator[Task]:
        """Yield `count` tasks, whose targets are the scores or, to `classify`, their signs."""
        count, rows = whole(count, "count", 0), whole(rows, "rows")
        rng, basis = np.random.default_rng([self.seed, seed, 1]), self.subspace
        for _ in range(count):
            w, X = basis @ rng.standard_normal(basis.shape[1]), rng.standard_normal((rows, self.d))
            X /= np.linalg.norm(X, axis=1, keepdims=True)
            y = X @ w * np.sqrt(self.d / (w @ w)) + self.noise * rng.standard_normal(rows)
            yield Task(X, np.where(y > 0, 1.0, -1.0) if classify else y)
