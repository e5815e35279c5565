"""The learning behind `FewShotEmbedding`: whiten, draw two-class tasks, optimise, reshape."""

import functools
from collections.abc import Iterator
from typing import Self

import attrs
import numpy as np
from sklearn.decomposition import PCA

from lrl.core.arrays import DENSE_LIMIT, Array, Indices, Matrix, dense, is_sparse
from lrl.core.errors import InputError
from lrl.core.representation import Representation
from lrl.core.results import Progress, Reporter
from lrl.datasets.episodes import pair_tasks
from lrl.embedding.separation import FewShotTrials, class_folds, margin
from lrl.mixed.selection.search import descend
from lrl.training import optimizer
from lrl.training.census import census
from lrl.training.packing import pack
from lrl.training.passes import Local, Threads
from lrl.training.shard import Objective

# The principal axes kept, and the directions learned among them, unless more columns are asked for.
_AXES, _RANK = 256, 64
# The check takes further folds until it has scored this many classes.
_ENOUGH_CLASSES = 50
# An identity matrix of this side takes 128 MiB.
_WIDEST_IDENTITY = 4096
Shape = tuple[float, float]  # the power of the eigenvalues, and the share spread over all axes
Hyperparameters = tuple[float, float, Shape]  # the whitening's damping, λ, and the shape


@attrs.frozen
class EmbeddingChoice:
    """Whether `FewShotEmbedding` uses the map that it learned, and why. Print it for a sentence.

    An error is the share of comparisons in which a row of a held-out class is nearer, by angle, to
    another class than to its own. With fewer than six classes nothing is tried, and all but the
    first two attributes are None.

    Attributes:
        learned: Whether `transform` applies the learned map.
        n_classes: The held-out classes that were scored. They had no part in the tuning.
        error: Their error under the learned map.
        plain_error: Their error without it.
        margin: Half the width of the 95% interval of the difference. The gain must exceed it.
        damping: What whitening adds to each variance, as a multiple of the mean variance.
        lam: The λ of the two-class tasks.
        power: The power that B's eigenvalues are raised to.
        spread: The share of the weight that is spread over all axes.
    """

    learned: bool
    n_classes: int = 0
    error: float | None = None
    plain_error: float | None = None
    margin: float | None = None
    damping: float | None = None
    lam: float | None = None
    power: float | None = None
    spread: float | None = None

    def __str__(self) -> str:
        verdict = f"The learned map is {'used' if self.learned else 'not used'}."
        if not self.n_classes:
            return f"{verdict} Checking one takes six classes of two rows or more."
        return (
            f"{verdict} On {self.n_classes} held-out classes the error is {self.error:.1%} with it "
            f"and {self.plain_error:.1%} without, and it must gain over {self.margin:.1%}."
        )


@attrs.frozen(eq=False)
class Projection:
    """The map from X to (X − mean) @ W."""

    mean: Array
    W: Array

    def __call__(self, X: Matrix) -> Array:
        if is_sparse(X):
            return dense(X @ self.W - self.mean @ self.W)
        return dense((X - self.mean) @ self.W)


def _varies(X: Matrix) -> bool:
    return bool(dense(X.max(axis=0) - X.min(axis=0)).any())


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
        if not _varies(X):
            raise InputError("Every row of X is the same. Give rows that differ.")
        pca = PCA(min(max(_AXES, least), n - 1, d - is_sparse(X)), random_state=seed)
        # Otherwise scikit-learn's global configuration could make the scores a data frame.
        pca.set_output(transform="default").fit(X)
        kept = pca.explained_variance_ratio_ > 1e-12
        variances = d * pca.explained_variance_ratio_[kept]
        return cls(pca.mean_, pca.components_[kept].T, pca.transform(X)[:, kept], variances)

    def scaling(self, damping: float) -> Array:
        """Return (variance + damping)^(−½) for each axis, scaled to give rows a mean norm of 1."""
        scaling = (self.variances + damping) ** -0.5
        return scaling / np.sqrt(self.scores.var(axis=0) @ scaling**2)  # type: ignore[no-any-return]


@attrs.frozen(eq=False)
class Contrasts:
    objective: Objective
    n_tasks: int
    n_components: int | None
    seed: int
    threads: Threads
    progress: Reporter | None

    def fit(self, X: Matrix, codes: Indices) -> tuple[Projection, EmbeddingChoice]:
        """Tune on one fold of classes, and keep the map only if the other folds clearly gain.

        A row whose code is negative has no label.
        """
        rng, principal = np.random.default_rng(self.seed), self._principal(X)
        folds = class_folds(codes, rng)
        if not folds:
            return self._plain(principal), EmbeddingChoice(False)
        settings = self._tune(principal, codes, folds[0], rng)
        errors = np.zeros((2, 0))
        for done, fold in enumerate(folds[1:], 1):
            errors = np.hstack([errors, self._check(X, codes, fold, settings, rng)])
            if self.progress:
                self.progress(Progress("checking", done))
            if errors.shape[1] >= _ENOUGH_CLASSES:
                break
        (error, plain_error), needed = errors.mean(axis=1).tolist(), margin(errors[1] - errors[0])
        learned, (damping, lam, shape) = plain_error - error > needed, settings
        choice = EmbeddingChoice(
            learned, errors.shape[1], error, plain_error, needed, damping, lam, *shape
        )
        if not learned:
            return self._plain(principal), choice
        return self._learned(principal, codes, settings, self.n_tasks), choice

    def _tune(
        self, principal: Principal, codes: Indices, fold: Indices, rng: np.random.Generator
    ) -> Hyperparameters:
        trials = FewShotTrials.draw(codes, fold, rng)
        Z, others = principal.scores[trials.rows], np.where(np.isin(codes, fold), -1, codes)

        @functools.cache
        def best(damping: float, lam: float) -> tuple[float, Shape]:
            maps = self._maps(principal, others, damping, lam, (self.n_tasks + 1) // 2)
            found = min((float(trials.errors(Z @ W).mean()), shape) for shape, W in maps)
            if self.progress:
                self.progress(Progress("tuning", best.cache_info().misses))
            return found

        lam = descend(lambda value: best(3.0, value)[0], 5.0, 1e-4)
        damping = descend(lambda value: best(value, lam)[0], 3.0, 3.0)
        return damping, lam, best(damping, lam)[1]

    def _check(
        self,
        X: Matrix,
        codes: Indices,
        fold: Indices,
        settings: Hyperparameters,
        rng: np.random.Generator,
    ) -> Array:
        """Return the errors of the fold's classes under the learned map and the plain one, 2×k."""
        trials, others = FewShotTrials.draw(codes, fold, rng), np.flatnonzero(~np.isin(codes, fold))
        if not _varies(X[others]):
            return np.full((2, trials.owners[-1] + 1), 0.5)
        # The axes are found anew, since axes fitted on a class would make the map look too good on
        # it.
        principal = self._principal(X[others])
        learned = self._learned(principal, codes[others], settings, (self.n_tasks + 1) // 2)
        maps = (learned, self._plain(principal))
        return np.array([trials.errors(project(X[trials.rows])) for project in maps])

    def _principal(self, X: Matrix) -> Principal:
        return Principal.of(X, self.n_components or 0, self.seed)

    def _plain(self, principal: Principal) -> Projection:
        """Return the identity or, where the columns must be fewer, the leading principal axes."""
        d = len(principal.mean)
        if self.n_components == d or (self.n_components is None and d <= _WIDEST_IDENTITY):
            return Projection(np.zeros(d), np.eye(d))
        return Projection(principal.mean, principal.axes[:, : self.n_components])

    def _learned(
        self, principal: Principal, codes: Indices, settings: Hyperparameters, count: int
    ) -> Projection:
        damping, lam, shape = settings
        W = dict(self._maps(principal, codes, damping, lam, count))[shape]
        return Projection(principal.mean, principal.axes @ W)

    def _maps(
        self, principal: Principal, codes: Indices, damping: float, lam: float, count: int
    ) -> Iterator[tuple[Shape, Array]]:
        """Learn B, and yield the map of principal scores that each shape of its spectrum gives."""
        scaling = principal.scaling(damping)
        B = self._optimum(principal.scores[codes >= 0] * scaling, codes[codes >= 0], lam, count)
        values, vectors = np.linalg.eigh(B.matrix())
        values, vectors = np.maximum(values[::-1], 0.0), scaling[:, None] * vectors[:, ::-1]
        for power in (0.5, 0.75, 1.0, 1.5):
            for spread in (0.0, 0.1, 0.5, 0.9):
                weights = (1 - spread) * values**power / np.sum(values**power) + spread / B.d
                k = self.n_components or np.count_nonzero(weights > 1e-6 * weights[0])
                yield (power, spread), (vectors * np.sqrt(weights))[:, :k]

    def _optimum(self, Z: Array, codes: Indices, lam: float, count: int) -> Representation:
        # More tasks than rows would only repeat them.
        tasks = pair_tasks(Z, codes, min(count, len(Z)), seed=self.seed)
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
