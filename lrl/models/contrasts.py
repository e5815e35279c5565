"""The learning behind `FewShotEmbedding`: whiten, draw two-class tasks, optimise, reshape."""

import functools
from collections.abc import Callable, Iterator
from typing import Self

import attrs
import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA

from lrl.core.arrays import DENSE_LIMIT, Array, Indices, Matrix, dense
from lrl.core.errors import InputError
from lrl.core.representation import Representation
from lrl.core.results import Progress, Reporter
from lrl.datasets.episodes import pair_tasks
from lrl.mixed.selection import descend
from lrl.training import optimizer
from lrl.training.census import census
from lrl.training.passes import Local, Threads
from lrl.training.shard import Objective, pack

# The principal axes kept, and the directions learned among them, unless more columns are asked for.
_AXES, _RANK = 256, 64
Shape = tuple[float, float]  # the power of the eigenvalues, and the share spread over all axes


@attrs.frozen(eq=False)
class Principal:
    """The leading principal axes, the rows along them, and their variances over the mean one."""

    mean: Array
    axes: Array
    scores: Array
    variances: Array

    @classmethod
    def of(cls, X: Matrix, least: int, seed: int) -> Self:
        n, d = X.shape
        X = dense(X) if d <= DENSE_LIMIT else X
        if not dense(X.max(axis=0) - X.min(axis=0)).any():
            raise InputError("Every row of X is the same. Give rows that differ.")
        pca = PCA(min(max(_AXES, least), n - 1, d - sparse.issparse(X)), random_state=seed).fit(X)
        kept = pca.explained_variance_ratio_ > 1e-12
        variances = d * pca.explained_variance_ratio_[kept]
        return cls(pca.mean_, pca.components_[kept].T, pca.transform(X)[:, kept], variances)

    def scaling(self, damping: float) -> Array:
        """Return (variance + damping)^(−½) for each axis, scaled to give rows a mean norm of 1."""
        scaling = (self.variances + damping) ** -0.5
        return scaling / np.sqrt(self.scores.var(axis=0) @ scaling**2)  # type: ignore[no-any-return]


@attrs.frozen(eq=False)
class Contrasts:
    principal: Principal
    objective: Objective
    n_tasks: int
    n_components: int | None
    seed: int
    threads: Threads
    progress: Reporter | None

    def learn(self, Z: Array, codes: Indices) -> Array:
        """Return the map from principal scores to the embedding."""
        rng = np.random.default_rng(self.seed)
        # A held-out class needs a row to learn from and a row to be scored on.
        scorable = rng.permutation(np.flatnonzero(np.bincount(codes) > 1))
        held = np.isin(codes, scorable[: max(len(scorable) // 5, 2)])
        # From few classes B is narrow, so without a check it is spread over all axes.
        damping, lam, shape = 3.0, 1e-4, (1.0, 0.5)
        if len(scorable) >= 6:
            score = _scorer(Z[held], codes[held], rng)
            damping, lam, shape = self._tune(Z[~held], codes[~held], score, damping, lam)
        B = self._optimum(Z, codes, damping, lam, self.n_tasks)
        return dict(self._maps(B, damping))[shape]

    def _tune(
        self, Z: Array, codes: Indices, score: Callable[[Array], float], damping: float, lam: float
    ) -> tuple[float, float, Shape]:
        @functools.cache
        def best(damping: float, lam: float) -> tuple[float, Shape]:
            B = self._optimum(Z, codes, damping, lam, (self.n_tasks + 1) // 2)
            if self.progress:
                self.progress(Progress("tuning", best.cache_info().misses))
            return min((score(W), shape) for shape, W in self._maps(B, damping))

        lam = descend(lambda value: best(damping, value)[0], 5.0, lam)
        damping = descend(lambda value: best(value, lam)[0], 3.0, damping)
        return damping, lam, best(damping, lam)[1]

    def _optimum(
        self, Z: Array, codes: Indices, damping: float, lam: float, count: int
    ) -> Representation:
        # More tasks than rows would only repeat them.
        Z, count = Z * self.principal.scaling(damping), min(count, len(Z))
        tasks = pair_tasks(Z, codes, count, seed=self.seed)
        passes = Local(list(pack(tasks, self.objective.loss, False)), self.threads)
        return optimizer.optimize(
            passes,
            census(passes),
            attrs.evolve(self.objective, lam=lam),
            Representation.identity(Z.shape[1]),
            tol=0.01,
            rank=max(_RANK, self.n_components or 0),
            max_passes=15,
        ).representation

    def _maps(self, B: Representation, damping: float) -> Iterator[tuple[Shape, Array]]:
        """Yield the map that each shape of B's spectrum gives."""
        values, vectors = np.linalg.eigh(B.matrix())
        values = np.maximum(values[::-1], 0.0)
        vectors = self.principal.scaling(damping)[:, None] * vectors[:, ::-1]
        for power in (0.5, 0.75, 1.0, 1.5):
            for spread in (0.0, 0.1, 0.5, 0.9):
                weights = (1 - spread) * values**power / np.sum(values**power) + spread / B.d
                k = self.n_components or np.count_nonzero(weights > 1e-6 * weights[0])
                yield (power, spread), (vectors * np.sqrt(weights))[:, :k]


def _scorer(Z: Array, codes: Indices, rng: np.random.Generator) -> Callable[[Array], float]:
    """Return how often a map puts a row nearer, by angle, to another class than to its own.

    Each class is known by the mean of one to five of its other rows.
    """
    members = [rng.permutation(np.flatnonzero(codes == code))[:40] for code in np.unique(codes)]
    members = [members[k] for k in rng.permutation(len(members))[:200]]
    owners = np.repeat(np.arange(len(members)), [len(rows) for rows in members])
    Z = Z[np.concatenate(members)]
    trials: list[tuple[Matrix, Indices]] = []
    for shots in (1, 1, 2, 5):
        chosen = np.zeros((len(members), len(owners)))
        for k in range(len(members)):
            own = rng.permutation(np.flatnonzero(owners == k))
            chosen[k, own[: min(shots, len(own) - 1)]] = 1.0
        trials.append((sparse.csr_array(chosen), np.flatnonzero(~chosen.any(axis=0))))

    def unit(rows: Array) -> Array:
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)  # type: ignore[no-any-return]

    def score(W: Array) -> float:
        E, errors = unit(Z @ W), []
        for chosen, asked in trials:
            nearness = E[asked] @ unit(chosen @ E).T
            errors.append(np.mean(nearness > nearness[np.arange(len(asked)), owners[asked], None]))
        return float(np.mean(errors))

    return score
