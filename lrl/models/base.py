"""What the estimators share: scikit-learn's interface over a `Fitted`."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self, TypeVar

import attrs
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from lrl.core.arrays import Array, dense, positive, whole
from lrl.core.errors import ComponentError, InputError
from lrl.core.protocols import DualSolver, EigenOracle, Loss, OnlineLearner, SmoothLoss
from lrl.core.representation import Representation
from lrl.core.results import Certificate, Optimum, Reporter
from lrl.fitted import (
    cleaning,
    coefficients,
    forecasting,
    learning,
    notices,
    results,
    totals,
    unlearned,
)
from lrl.fitted.fitting import continue_stream, fit_rows
from lrl.fitted.model import Fitted
from lrl.fitted.partitions import PartitionLoader, fit_on_cluster
from lrl.fitted.reading import Reader
from lrl.fitted.rows import EncodedRows
from lrl.fitted.summary import Summary
from lrl.fitted.targets import Ordered, Target
from lrl.mixed.choice import Choice
from lrl.mixed.families import Counts, Family, Linked, Ranks, Shares, family_of
from lrl.mixed.families.probing import check_scale
from lrl.mixed.settings import Settings
from lrl.registry.hooks import KINDS
from lrl.registry.lookup import resolve, resolve_pair, title
from lrl.tables.encoder import Encoder
from lrl.tables.frames import Name, Table
from lrl.tables.targets import row_weights
from lrl.training.passes import Threads, threads

Result = TypeVar("Result")
Estimator = TypeVar("Estimator", bound="MetaEstimator")
_FEW_ROWS = 16
_IMMUTABLE = frozenset({str, int, float, bool, type(None), Fitted})


@dataclass(repr=False, eq=False)
class MetaEstimator(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A linear model for each group, which borrows a mean and a representation from the others.

    Args:
        task: The column of X, or columns, that say which group a row is in. None is one group.
        factors: Further groupings, crossed or nested, whose levels each get a shrunk effect. Each
            is a column, or a list of columns whose combinations are its levels.
        varying: The columns whose effects may differ by task, as the intercept always does. By
            default all but those that are constant within every task, and large categories.
        time: A column of numbers or dates. Each group is then a series with a level, a damped slope
            and a season, which move at learned rates. It is no feature unless `varying` names it.
        season: The length of a season, or a list of up to three, and [] for none. It needs `time`.
            For a time in numbers it is in that column's units. For dates it is in the rows' usual
            steps, such as 12 for months, and by default comes from the calendar.
        trees: Whether to add boosted trees, as far as held-out groups show a gain: a shared curve,
            and nonlinear directions in which groups differ. They become further features.
        weights: What `sample_weight` means: "counts" of observations, or "relative" where only
            ratios matter. Weights that differ and could be counts are refused without it.
        loss: A registered name or an instance, as for every component.
        solver: By default "newton" for a smooth loss and "sdca" for any other.
        learner: The online rule of `partial_fit`.
        oracle: The learner's eigen-oracle.
        strength: κ, where a task of m rows has λ = κ/m. By default it is chosen on held-out tasks.
        refine: Whether B may be refined on held-out tasks. If not, it is the certified optimum.
        rank: The most directions to learn.
        n_components: The columns that `transform` returns; by default `rank`, or all.
        types: "number", "category" or "date" for columns whose own type does not say. For text
            that could be read in two ways, "point", "comma", "dmy", "mdy" or "ymd". For ids or
            levels in which letter case and spaces matter, "exact".
        keep_totals: Whether rows that look like totals are data. By default they are refused.
        tol: The certificate's gap to reach.
        n_jobs: Threads, or -1 for all cores. The result does not depend on it.
        random_state: Seeds the held-out tasks and the order of a stream.
    """

    task: Name | Sequence[Name] | None = None
    _: KW_ONLY
    factors: Sequence[Name | Sequence[Name]] | None = None
    varying: Sequence[Name] | None = None
    time: Name | None = None
    season: float | Sequence[float] | None = None
    trees: bool = False
    weights: str | None = None
    loss: str | Loss | None = None
    solver: str | DualSolver | None = None
    learner: str | OnlineLearner[Any] = "mmw"
    oracle: str | EigenOracle = "dense"
    strength: float | None = None
    refine: bool = True
    rank: int | None = None
    n_components: int | None = None
    types: Mapping[Name, str] | None = None
    keep_totals: bool = False
    tol: float = 1e-3
    n_jobs: int | None = None
    random_state: Any = 0

    _refuses_unlearned = True

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, progress: Reporter | None = None
    ) -> Self:
        """Learn the mean and B from all groups, and fit each. Rows with no target are skipped."""
        reader, rows = self._first_rows(X, y, sample_weight)
        settings = self._settings(reader, progress)
        notices.of_idle_components(self)
        with threads(self.n_jobs) as pool:
            return self._after(None, fit_rows(settings, reader, rows, pool))

    def fit_partitions(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        partitions: Sequence[PartitionLoader],
        client: Any,
        progress: Reporter | None = None,
    ) -> Self:
        """Like `fit`, on the workers of a Dask client.

        X and y are a sample of whole groups, on which the encoding and the tuning are settled.
        Each of `partitions` is a function that returns (X, y, sample_weight) for some groups.
        Together they hold every group once, and whole. Each is called more than once.
        """
        reader, sample = self._first_rows(X, y, sample_weight)
        settings = self._settings(reader, progress)
        notices.of_idle_components(self)
        loaders = [
            partial(cleaning.for_partition, reader, own, self.keep_totals) for own in partitions
        ]
        with threads(self.n_jobs) as pool:
            found = fit_on_cluster(settings, reader, sample, loaders, client, pool)
        return self._after(None, found)

    def adapt(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Return a new model that also knows these groups. B and this model stay as they are.

        For a group that is already known, these rows replace the old ones; `update` adds to them.
        A factor's new levels are learned, and those that `fit` saw keep their effects.
        """
        table, y, reader, rows = self._rows(X, y, sample_weight, replacing=True)
        notices.of_replaced_rows(self._fitted, rows)
        with _threads_for(table, self.n_jobs) as pool:
            fitted = learning.adapted(self._fitted, reader, rows, pool)
            return self._twin(self._explaining(fitted, table, y, sample_weight))

    def update(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Return a new model in which these rows are added to their groups, known or new.

        The earlier rows are not needed, and the cost does not grow with them. With the squared
        loss it equals `adapt` on all of a group's rows. With time that holds of forecasts,
        unless a row comes late. B and this model stay as they are. With no `task`, the rows
        teach the mean.
        """
        table, y, reader, rows = self._rows(X, y, sample_weight)
        notices.check_update(self._fitted, rows)
        with _threads_for(table, 1):
            fitted = learning.updated(self._fitted, reader, rows)
            return self._twin(self._explaining(fitted, table, y, sample_weight))

    def predict_totals(
        self,
        X: Any,
        by: Name | Sequence[Name] | None = None,
        interval: float | None = 0.9,
        quantiles: Sequence[float] = (),
    ) -> Any:
        """Return a data frame of the targets' sums over the rows that agree in the columns `by`.

        It has those columns, "prediction", "lower" and "upper", and "quantile_0.95" and so on for
        any `quantiles`. The ends come from joint draws, of which only the sums are kept. `by` may
        name any of X's columns, and with none all rows make one total. A classifier's classes
        count as their numbers, or two of any kind as 0 and 1.
        """
        return self._predicted(totals.totals, X, by, interval, quantiles)

    def transform(self, X: Any) -> Array:
        """Return the rows in B's leading directions, each scaled by the root of its weight."""
        self._check_fitted()
        table, owner, fitted = self._table(X), type(self).__name__, self._fitted
        # Without trees or a season, nothing reads the factors' columns, so the table may lack them.
        encoded = (
            fitted.model.with_season(fitted.features(table, owner)[0], fitted.reader.times(table))
            if fitted.derived_names
            else self.encoder_.transform(table, owner)
        )
        return dense(encoded @ results.leading(self.representation_, self._components))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of `transform`'s columns."""
        self._check_fitted()
        return np.array([f"direction{k + 1}" for k in range(self._components)], dtype=object)

    def knows(self, X: Any) -> np.ndarray:
        """Return, for each row, whether its group has coefficients of its own."""
        self._check_fitted()
        return self._fitted.knows(self._table(X), type(self).__name__)

    def coefficients(self, interval: float | None = None) -> Any:
        """Return a data frame of each known group's coefficients, in the columns' own units.

        With an `interval` such as 0.9, each is followed by its "(lower)" and its "(upper)" end.
        With trees, the last are those of `tree_columns`. They carry most of each column's effect.
        """
        self._check_fitted()
        return coefficients.coefficients(self._fitted, interval)

    def mean_coefficients(self, interval: float | None = None) -> Any:
        """Return a data frame of the shared effects. That of a split column is within groups.

        With an `interval`, each is followed by the ends of one for that mean over all groups.
        """
        self._check_fitted()
        return coefficients.mean_coefficients(self._fitted, interval)

    def summary(self, interval: float = 0.9) -> Summary:
        """Return the shared effects with their standard errors, and the variance components.

        It prints as lme4's does. Each category's levels are set against its first.
        """
        self._check_fitted()
        return Summary.of(self._fitted, interval)

    def tree_columns(self, X: Any) -> Any:
        """Return a data frame of the features that the trees give these rows. There may be none."""
        self._check_fitted()
        return results.tree_columns(self._fitted, self._table(X), type(self).__name__)

    def factor_effects(self, factor: Name | Sequence[Name]) -> Any:
        """Return a data frame of what each level of a factor adds to the score.

        The standard errors take the effects of other levels as known.
        """
        self._check_fitted()
        return results.factor_effects(self._fitted, factor)

    def directions(self, k: int = 5) -> Any:
        """Return a data frame of the k leading ways in which groups' coefficients differ.

        Each row is a change of coefficients of about one standard deviation, with its share of B.
        """
        self._check_fitted()
        return results.directions(self._fitted, whole(k, "k"))

    @property
    def representation_(self) -> Representation:
        """B and the mean, over `encoder_.names`, any tree and season columns, and the constant."""
        return self._fitted.prior.representation

    @property
    def optimum_(self) -> Optimum | None:
        """`representation_` with its certificate and that one's history, or None if it has none."""
        optimum = self._fitted.model.optimum
        return optimum and attrs.evolve(optimum, representation=self.representation_)

    @property
    def certificate_(self) -> Certificate | None:
        """How near the B in use is to the optimum of its problem, or None if that is not known."""
        optimum = self._fitted.model.optimum
        return optimum.certificate if optimum else None

    @property
    def choice_(self) -> Choice:
        """What was chosen: the scale, seasons, strength, refinement, varying columns and trees."""
        return results.choice(self._fitted)

    @property
    def factor_deviations_(self) -> dict[str, float]:
        """The standard deviation of each factor's effects, by its columns joined with colons."""
        return results.factor_deviations(self._fitted)

    @property
    def drift_(self) -> dict[str, float] | None:
        """How a typical series moves, on the fit's scale. It is None if nothing drifts.

        Its keys are "noise", "step", "deviation", "timescale", "smoothness" and
        "common_step". Time is in its column's units, or in days.
        """
        return results.drift(self._fitted)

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
        return self._fitted.effects.count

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

    def _target(self, y: Any, weights: Array, classes: Any) -> Target:
        raise NotImplementedError

    def _reader(
        self, table: Table, y: Any, sample_weight: Any, classes: Any, decimal: str | None
    ) -> Reader:
        weights = row_weights(sample_weight, table.shape[0])
        return Reader.fit(table, y, weights, self._target(y, weights, classes), self, decimal)

    def _family(self, softmax_over: str | None = None) -> Family:
        """Return the family of the loss, after checking that it suits this estimator."""
        family = family_of(*resolve_pair(self._loss, self.solver), softmax_over)
        name = type(self).__name__
        loss = title("loss", family.loss)
        if family.classifies != is_classifier(self):
            raise ComponentError(
                f"{name} cannot use the loss {loss}. Choose "
                f"another, or use {'MetaClassifier' if family.classifies else 'MetaRegressor'}."
            )
        if softmax_over == "options" and not family.softmax_over:
            raise ComponentError(f"{name} cannot use the loss {loss}. Use loss='logistic'.")
        has_log_link = isinstance(family, Linked) and family.has_log_link
        if getattr(self, "exposure", None) is not None and not has_log_link:
            raise ComponentError(
                f"An exposure needs a loss with a log link, which {loss} lacks. "
                "Use loss='poisson' (--loss poisson)."
            )
        if getattr(self, "trials", None) is not None and not isinstance(family, Shares):
            raise ComponentError(f"Trials need loss='binomial' (--loss binomial), and not {loss}.")
        check_scale(family)
        return family

    def _first_rows(
        self, X: Any, y: Any, sample_weight: Any, classes: Any = None, streams: bool = False
    ) -> tuple[Reader, EncodedRows]:
        table, y, decimal = cleaning.for_fit(X, y, sample_weight, self, is_classifier(self))
        reader, family = self._reader(table, y, sample_weight, classes, decimal), self._family()
        reader = reader.keeping_constants() if streams else reader
        dispersed, owner = family.dispersed and not family.classifies, type(self).__name__
        reader, rows = reader.first_rows(table, y, sample_weight, owner, self.weights, dispersed)
        notices.of_first_rows(reader, rows, family)
        return reader, rows

    def _settings(self, reader: Reader, progress: Reporter | None = None) -> Settings:
        """Check every argument, and build the components."""
        softmax_over = (
            "options" if reader.choice_set else "classes" if reader.target.n_responses > 1 else None
        )
        family, d = self._family(softmax_over), reader.encoder.width
        if self.n_components is not None and whole(self.n_components, "n_components") > d:
            raise InputError(f"n_components is {self.n_components}. Ask for at most {d}.")
        if isinstance(family, Ranks) and isinstance(reader.target, Ordered):
            family = family.started(reader.target.counts)
        unit, is_numbers = reader.weighting.unit, not (family.classifies or reader.has_trials)
        return Settings(
            family=family,
            learner=resolve("learner", self.learner),
            oracle=resolve("oracle", self.oracle),
            strength=None if self.strength is None else positive(self.strength, "strength") / unit,
            refine=bool(self.refine),
            rank=None if self.rank is None else whole(self.rank, "rank"),
            tol=positive(self.tol, "tol"),
            seed=int(check_random_state(self.random_state).randint(2**31)),
            trees=reader.for_trees,
            scales=self._scales,
            splits_zeros=bool(self.refine) and (self.loss is None or isinstance(family, Counts)),
            screens=is_numbers and family.likelihood and not getattr(self, "keep_outliers", True),
            season=_season(self.season, reader.clock is not None),
            unit=reader.target.scale,
            progress=progress,
        )

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        if not self.__sklearn_is_fitted__():
            reader, rows = self._first_rows(X, y, sample_weight, classes, streams=True)
            with threads(self.n_jobs) as pool:
                return self._after(
                    None, fit_rows(self._settings(reader), reader, rows, pool, streams=True)
                )
        (table, y, reader, rows), old = self._rows(X, y, sample_weight), self._fitted
        notices.check_update(old, rows)
        notices.of_outgrown_calendar(old, rows.design.times)
        with threads(self.n_jobs) as pool:
            settings = partial(self._settings, reader)
            fitted = continue_stream(old, settings, reader, rows, pool)
            return self._after(old, self._explaining(fitted, table, y, sample_weight))

    def _explaining(self, fitted: Fitted, table: Table, y: Any, sample_weight: Any) -> Fitted:
        """Return a fit that was taught these rows, unless they hold what it cannot learn."""
        if self._refuses_unlearned:
            unlearned.refuse(self._fitted, fitted, table, y, sample_weight, type(self).__name__)
        return fitted

    def _after(self, old: Fitted | None, fitted: Fitted) -> Self:
        notices.of_outliers(old, fitted)
        return self._set_fitted(fitted)

    def _set_fitted(self, fitted: Fitted) -> Self:
        self._fitted: Fitted = fitted
        self.notes_: dict[str, Any] = dict(getattr(self, "notes_", {}))
        encoder = fitted.reader.encoder
        self.n_features_in_ = len(encoder.inputs)
        self.__dict__.pop("feature_names_in_", None)
        if encoder.named and all(isinstance(name, str) for name in encoder.inputs):
            self.feature_names_in_ = np.array(encoder.inputs, dtype=object)
        return self

    def _twin(self, fitted: Fitted) -> Self:
        """Return a copy that has this fit, and shares nothing that can be changed in place."""
        notices.of_outliers(self._fitted, fitted)
        twin = object.__new__(type(self))
        state = twin.__dict__ = self.__dict__ | {"_fitted": fitted}
        for name, value in state.items():
            if type(value) not in _IMMUTABLE and name not in KINDS:
                state[name] = value.copy() if type(value) is np.ndarray else copy.deepcopy(value)
        return twin

    def _table(self, X: Any) -> Table:
        return cleaning.for_prediction(self._fitted, X, self.keep_totals)

    def _rows(
        self, X: Any, y: Any, sample_weight: Any, replacing: bool = False
    ) -> tuple[Table, Any, Reader, EncodedRows]:
        self._check_fitted()
        fitted, owner = self._fitted, type(self).__name__
        table, y = cleaning.for_teaching(fitted, X, y, sample_weight, self.keep_totals)
        return table, y, *fitted.reader.rows(table, y, sample_weight, owner, replacing=replacing)

    def _forecast(self, periods: int, *arguments: Any) -> Any:
        self._check_fitted()
        with threads(1):
            return forecasting.forecast(self._fitted, type(self).__name__, periods, *arguments)

    def _sample(self, X: Any, n_samples: int, random_state: Any) -> Array:
        rng = random_state
        if not isinstance(rng, np.random.Generator):
            rng = np.random.default_rng(check_random_state(rng).randint(2**31, size=4))
        return self._predicted(totals.sample, X, n_samples, rng)

    def _predicted(self, predict: Callable[..., Result], X: Any, *arguments: Any) -> Result:
        self._check_fitted()
        with _threads_for(table := self._table(X), 1):
            return predict(self._fitted, table, type(self).__name__, *arguments)

    def _check_fitted(self) -> None:
        # scikit-learn's check takes a tenth of the time of predicting one row.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    @property
    def _loss(self) -> str | Loss:
        """The component that `loss` stands for."""
        return "logistic" if self.loss is None else self.loss

    @property
    def _scales(self) -> tuple[str, ...]:
        """The scales that the target may be put on."""
        return ()

    @property
    def _smooth(self) -> bool:
        if self.__sklearn_is_fitted__():
            return self._fitted.model.predictor.family.smooth
        return isinstance(resolve("loss", self._loss), SmoothLoss)

    @property
    def _components(self) -> int:
        d = self._fitted.model.predictor.layout.d
        return min(self.n_components or self._fitted.model.stream.rank or d, d)


def listing_arguments(estimator: type[Estimator]) -> type[Estimator]:
    """Add `MetaEstimator`'s arguments to a subclass's docstring, so that `help` shows them all."""
    # Under `python -OO` there are no docstrings.
    if estimator.__doc__ and MetaEstimator.__doc__:
        shared = inspect.cleandoc(MetaEstimator.__doc__).partition("\nArgs:")[2]
        summary, _, own = inspect.cleandoc(estimator.__doc__).partition("\n\nArgs:")
        estimator.__doc__ = f"{summary}\n\nArgs:{own}{shared}"
    return estimator


def _season(season: Any, is_timed: bool) -> tuple[float, ...] | None:
    if season is None:
        return None
    if not is_timed:
        raise InputError("season needs a time. Name its column with time=, or leave season out.")
    lengths = list(season) if np.iterable(season) and not isinstance(season, str) else [season]
    if len(lengths) > 3 or any(isinstance(length, bool) for length in lengths):
        raise InputError(f"season is {season!r}. Pass a length, or a list of up to three.")
    return tuple(positive(length, "season") for length in lengths)


def _threads_for(table: Table, n_jobs: int | None) -> AbstractContextManager[Threads]:
    """Open threads, unless there are so few rows that this would take longer than the work."""
    return threads(n_jobs) if table.shape[0] > _FEW_ROWS else nullcontext(Threads())
