"""A transform under which new classes need few examples, learned from one labelled data set."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import attrs
import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from lrl.core.archive import Arrays
from lrl.core.arrays import Array, whole
from lrl.core.errors import ComponentError, InputError
from lrl.core.protocols import DualSolver, Loss
from lrl.core.results import Reporter
from lrl.embedding.contrasts import Contrasts, EmbeddingChoice, Projection
from lrl.registry.lookup import resolve_pair, title
from lrl.tables.targets import labels
from lrl.training.passes import threads
from lrl.training.shard import Objective


@dataclass(repr=False, eq=False)
class FewShotEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Learns from pairs of known classes which directions tell any two classes apart.

    The whitening, λ and the shape of the spectrum are chosen on held-out classes. Unless other
    held-out classes clearly gain from the result, the features are left as they are.

    Args:
        n_components: The columns that `transform` returns; by default all that carry weight.
            Where no map is learned, fewer columns than X has are its leading principal components.
        loss: A classification loss, as a registered name or an instance.
        solver: By default "newton" for a smooth loss and "sdca" for any other.
        n_tasks: The most two-class tasks to draw.
        n_jobs: Threads, or -1 for all cores. The result does not depend on it.
        random_state: Seeds the tasks and the held-out classes.

    Attributes:
        choice_: An `EmbeddingChoice`: whether the learned map is used, and the evidence. It is
            None for a model whose file does not say.
        mean_: The mean row, or zeros where the features are left as they are.
        components_: n_components × features; `transform` gives (X − mean_) @ components_.T.
    """

    n_components: int | None = None
    _: KW_ONLY
    loss: str | Loss = "logistic"
    solver: str | DualSolver | None = None
    n_tasks: int = 3000
    n_jobs: int | None = None
    random_state: Any = 0

    def fit(self, X: Any, y: Any, *, progress: Reporter | None = None) -> Self:
        """Learn from rows of numbers, such as pixels or a network's embeddings, and their classes.

        Rows with no label count only towards the mean and the whitening.
        """
        loss, solver = resolve_pair(self.loss, self.solver)
        if loss.labels is None:
            raise ComponentError(f"The loss {title('loss', loss)} is for numbers. Use 'logistic'.")
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, ensure_min_samples=2)
        classes, codes = labels(y, X.shape[0])
        if len(classes) < 2:
            raise InputError("y holds only one class, or none. Give rows of at least two.")
        wanted = None if self.n_components is None else whole(self.n_components, "n_components")
        if wanted and wanted > X.shape[1]:
            raise InputError(f"n_components is {wanted}. Ask for at most {X.shape[1]}.")
        seed = int(check_random_state(self.random_state).randint(2**31))
        objective, n_tasks = Objective(loss, solver, 1.0), whole(self.n_tasks, "n_tasks")
        with threads(self.n_jobs) as pool:
            contrasts = Contrasts(objective, n_tasks, wanted, seed, pool, progress)
            projection, choice = contrasts.fit(X, codes)
        self.choice_: EmbeddingChoice | None = choice
        self.mean_, W = projection.mean, projection.W
        self.components_ = np.pad(W.T, [(0, (wanted or W.shape[1]) - W.shape[1]), (0, 0)])
        return self

    def transform(self, X: Any) -> Array:
        """Return the rows in the learned space. Compare them by angle, or fit a linear model."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        return Projection(self.mean_, self.components_.T)(X)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def _stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        names = getattr(self, "feature_names_in_", None)
        header = {"features": names, "choice": self.choice_ and attrs.asdict(self.choice_)}
        return header, {"mean": self.mean_, "components": self.components_}

    def _restore(self, header: dict[str, Any], arrays: Arrays) -> None:
        self.mean_, self.components_ = arrays["mean"], arrays["components"]
        (self.n_features_in_,) = self.mean_.shape
        if self.components_.shape[1:] != self.mean_.shape:
            raise ValueError("the components do not fit the mean")
        self.choice_ = EmbeddingChoice(**header["choice"]) if header.get("choice") else None
        if header["features"] is not None:
            self.feature_names_in_ = np.array(header["features"], dtype=object)
