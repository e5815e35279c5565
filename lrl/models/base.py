"""What the regressor and the classifier share: scikit-learn's interface over a `Fitted`."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import attrs
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from lrl.core.arrays import Array, dense, positive, whole
from lrl.core.errors import ComponentError, InputError
from lrl.core.protocols import DualSolver, EigenOracle, Loss, OnlineLearner
from lrl.core.representation import Representation
from lrl.core.results import Certificate, Optimum, Reporter
from lrl.models import summaries
from lrl.models.fitted import Fitted
from lrl.models.fitting import Fitting, Partition
from lrl.models.reading import Labels, Numbers, Reader, Rows
from lrl.models.tuning import Choice, Trainer
from lrl.registry.lookup import resolve, resolve_pair, title
from lrl.tables.encoder import Encoder
from lrl.tables.frames import Name, as_table
from lrl.tables.targets import row_weights
from lrl.training.census import affordable_rank
from lrl.training.passes import Threads, threads
from lrl.training.shard import Objective


@dataclass(repr=False, eq=False)
class MetaEstimator(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A linear model for each group, which borrows a mean and a representation from the others.

    Args:
        task: The column of X, or columns, that say which group a row is in. None is one group.
        loss: A registered name or an instance, as for every component.
        solver: By default "newton" for a smooth loss and "sdca" for any other.
        learner: The online rule of `partial_fit`.
        oracle: The learner's eigen-oracle.
        strength: κ, where a task of m rows has λ = κ/m. By default it is chosen on held-out tasks.
        refine: Whether B may be refined on held-out tasks. If not, it is the certified optimum.
        rank: The most directions to learn.
        n_components: The columns that `transform` returns; by default `rank`, or all.
        types: "number", "category" or "date" for columns whose own type does not say.
        tol: The certificate's gap to reach.
        n_jobs: Threads, or -1 for all cores. The result does not depend on it.
        random_state: Seeds the held-out tasks and the order of a stream.
    """

    task: Name | Sequence[Name] | None = None
    _: KW_ONLY
    loss: str | Loss = "squared"
    solver: str | DualSolver | None = None
    learner: str | OnlineLearner[Any] = "mmw"
    oracle: str | EigenOracle = "dense"
    strength: float | None = None
    refine: bool = True
    rank: int | None = None
    n_components: int | None = None
    types: Mapping[Name, str] | None = None
    tol: float = 1e-3
    n_jobs: int | None = None
    random_state: Any = 0

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, progress: Reporter | None = None
    ) -> Self:
        """Learn the mean and B from all groups, and fit each. Rows with no target are skipped."""
        fitting = self._prepare(X, y, sample_weight, progress)
        with threads(self.n_jobs) as pool:
            return self._become(fitting.here(pool))

    def fit_partitions(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        partitions: Sequence[Partition],
        client: Any,
        progress: Reporter | None = None,
    ) -> Self:
        """Like `fit`, on the workers of a Dask client.

        X and y are a sample of whole groups, on which the encoding and the tuning are settled.
        Each of `partitions` is a function that returns (X, y, sample_weight) for some groups.
        Together they hold every group once.
        """
        fitting = self._prepare(X, y, sample_weight, progress)
        with threads(self.n_jobs) as pool:
            return self._become(fitting.on_cluster(partitions, client, pool))

    def adapt(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Return a new model that also knows these groups. B and this model stay as they are.

        For a group that is already known, these rows replace the old ones.
        """
        rows = self._rows(X, y, sample_weight)
        with threads(self.n_jobs) as pool:
            return copy.copy(self)._become(self._fitted.adapted(rows, pool))

    def transform(self, X: Any) -> Array:
        """Return the rows in B's leading directions, each scaled by the root of its weight."""
        check_is_fitted(self)
        encoded = self.encoder_.transform(as_table(X), type(self).__name__)
        return dense(encoded @ summaries.leading(self.representation_, self._components))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of `transform`'s columns."""
        check_is_fitted(self)
        return np.array([f"direction{k + 1}" for k in range(self._components)], dtype=object)

    def knows(self, X: Any) -> np.ndarray:
        """Return, for each row, whether its group has coefficients of its own."""
        check_is_fitted(self)
        _, keys, codes = self._fitted.reader.features(as_table(X), type(self).__name__)
        known = np.zeros(len(keys), bool)
        for _, asked, _ in self._fitted.known.find(keys):
            known[asked] = True
        return known[codes]

    def coefficients(self) -> Any:
        """Return a data frame of each known group's coefficients, in the columns' own units."""
        check_is_fitted(self)
        return summaries.coefficients(self._fitted)

    def mean_coefficients(self) -> Any:
        """Return a data frame of the coefficients that an unknown group gets."""
        check_is_fitted(self)
        return summaries.mean_coefficients(self._fitted)

    def directions(self, k: int = 5) -> Any:
        """Return a data frame of the k leading ways in which groups' coefficients differ.

        Each row is a change of coefficients of about one standard deviation, with its share of B.
        """
        check_is_fitted(self)
        return summaries.directions(self._fitted, whole(k, "k"))

    @property
    def representation_(self) -> Representation:
        """B and the mean, over the encoded features: `encoder_.names`, then the constant."""
        return self._fitted.prior.representation

    @property
    def optimum_(self) -> Optimum:
        """The certified optimum that `fit` found, before any refinement or `partial_fit`."""
        return self._fitted.optimum

    @property
    def certificate_(self) -> Certificate | None:
        """The certificate of `optimum_`, or None once `partial_fit` has moved on from it."""
        return None if self._fitted.stream.state else self._fitted.optimum.certificate

    @property
    def choice_(self) -> Choice:
        """The strength and the refinement that were chosen."""
        choice, unit = self._fitted.choice, self._fitted.reader.unit
        strength, training = unit * choice.strength, unit * choice.training_strength
        return attrs.evolve(choice, strength=strength, training_strength=training)

    @property
    def encoder_(self) -> Encoder:
        """Its `names` are the encoded features, and its `columns` have a `name` and a `kind`."""
        return self._fitted.reader.encoder

    @property
    def target_name_(self) -> str | None:
        """The name of y, if it had one."""
        return self._fitted.reader.target_name

    @property
    def n_tasks_(self) -> int:
        """The number of known groups."""
        return self._fitted.known.count

    @property
    def n_rows_(self) -> int:
        """The number of rows that all calls so far have used."""
        return self._fitted.rows

    @property
    def n_skipped_(self) -> int:
        """The number of rows that they skipped for having no target."""
        return self._fitted.skipped

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _target(self, y: Any, weights: Array, classes: Any) -> Numbers | Labels:
        raise NotImplementedError

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any, progress: Reporter | None = None
    ) -> Fitting:
        """Read the table, and check every argument."""
        reader = self._reader(X, y, sample_weight)
        rows = reader.rows(as_table(X), y, sample_weight, type(self).__name__)
        return self._fitting(reader, rows, progress)

    def _reader(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Reader:
        table = as_table(X)
        weights = row_weights(sample_weight, table.shape[0])
        target = self._target(y, weights, classes)
        return Reader.fit(table, y, weights, target, self.task, self.types)

    def _fitting(self, reader: Reader, rows: Rows, progress: Reporter | None = None) -> Fitting:
        loss, solver = resolve_pair(self.loss, self.solver)
        if (loss.labels is None) != isinstance(reader.target, Numbers):
            other = "MetaRegressor" if loss.labels is None else "MetaClassifier"
            raise ComponentError(
                f"{type(self).__name__} cannot use the loss {title('loss', loss)}. "
                f"Choose another, or use {other}."
            )
        learner, oracle = resolve("learner", self.learner), resolve("oracle", self.oracle)
        d, heads = reader.encoder.width, rows.groups.Y.shape[1]
        if self.n_components is not None and whole(self.n_components, "n_components") > d:
            raise InputError(f"n_components is {self.n_components}. Ask for at most {d}.")
        trainer = Trainer(
            Objective(loss, solver, 1.0),
            np.zeros(d if heads == 1 else (heads, d)),
            None if self.strength is None else positive(self.strength, "strength") / reader.unit,
            bool(self.refine),
            affordable_rank(self.rank, d),
            positive(self.tol, "tol"),
            progress,
            reader.encoder.idle(),
        )
        seed = int(check_random_state(self.random_state).randint(2**31))
        return Fitting(reader, rows, trainer, learner, oracle, seed)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        with threads(self.n_jobs) as pool:
            if self.__sklearn_is_fitted__():
                fitted, early = self._continued(self._rows(X, y, sample_weight), pool)
            else:
                reader = self._reader(X, y, sample_weight, classes).keeping_constants()
                early = rows = reader.rows(as_table(X), y, sample_weight, type(self).__name__)
                fitted = self._started(reader, rows, pool)
        return self._become(fitted.remembering(early))

    def _started(self, reader: Reader, rows: Rows, pool: Threads) -> Fitted:
        fitted = self._fitting(reader, rows).here(pool)
        # The fit stands for these groups; the learner sees them only so as not to start cold.
        stream = attrs.evolve(fitted.stream.feed(rows.groups, pool), weight=0.0)
        return attrs.evolve(fitted, stream=stream)

    def _continued(self, rows: Rows, pool: Threads) -> tuple[Fitted, Rows | None]:
        """Return the model after `rows`, and all of the stream's rows if it was still young."""
        old = self._fitted
        if old.early is None:
            return old.streamed(rows, pool), None
        early = old.early.followed_by(rows)
        if len(early.keys).bit_length() == len(old.early.keys).bit_length():
            return old.streamed(rows, pool), early
        new = self._started(old.reader, early, pool)
        (block,) = new.known.blocks
        new = attrs.evolve(new, known=old.known, rows=old.rows, skipped=old.skipped)
        return new.knowing(block, len(rows.groups.Y), rows.skipped), early

    def _become(self, fitted: Fitted) -> Self:
        self._fitted: Fitted = fitted
        self.notes_: dict[str, Any] = dict(getattr(self, "notes_", {}))
        encoder = fitted.reader.encoder
        self.n_features_in_ = len(encoder.inputs)
        self.__dict__.pop("feature_names_in_", None)
        if encoder.named and all(isinstance(name, str) for name in encoder.inputs):
            self.feature_names_in_ = np.array(encoder.inputs, dtype=object)
        return self

    def _rows(self, X: Any, y: Any, sample_weight: Any) -> Rows:
        check_is_fitted(self)
        return self._fitted.reader.rows(as_table(X), y, sample_weight, type(self).__name__)

    def _predict(self, X: Any, spread: bool) -> tuple[Array, Array]:
        check_is_fitted(self)
        with threads(1):
            return self._fitted.predict(as_table(X), type(self).__name__, spread)

    @property
    def _smooth(self) -> bool:
        fitted = self.__sklearn_is_fitted__()
        loss = self._fitted.stream.objective.loss if fitted else resolve("loss", self.loss)
        return hasattr(loss, "curvature")

    @property
    def _components(self) -> int:
        d = self.encoder_.width
        return min(self.n_components or self._fitted.stream.rank or d, d)
