"""The baselines that `evaluate` compares with. Each is tuned on the training rows alone."""

from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np
from sklearn.linear_model import Ridge

from lrl.core.arrays import DENSE_LIMIT, Array, Matrix, is_sparse
from lrl.core.representation import Representation
from lrl.evaluation import boosting
from lrl.evaluation.splits import HELD_OUT, Sample
from lrl.evaluation.trial import Predictions, Trial
from lrl.fitted.rows import EncodedRows
from lrl.mixed import holdout
from lrl.mixed.design.kernels import order_within
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Family, Labels, Linked, Ranks
from lrl.mixed.families.labels import by_class
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.groups.solving import pooled_coefficients
from lrl.mixed.holdout import Episodes
from lrl.mixed.selection.search import descend
from lrl.models.base import MetaEstimator

# These arguments make an estimator the random-intercept model.
POOLED: dict[str, Any] = {
    "varying": [],
    "time": None,
    "season": None,
    "trees": False,
    "strength": None,
    "refine": True,
    "rank": None,
}
_TUNED_TASKS, _BOOSTED_ROWS = 500, 200_000


class Baselines:
    """A trial's rows, encoded as the estimator encodes them, with the target on its own scale.

    `model` was fitted on them, and lends its noise.
    """

    def __init__(self, trial: Trial, model: MetaEstimator, rng: np.random.Generator) -> None:
        self.trial, self.rng, plain = trial, rng, trial.unfitted(trees=False)
        self.reader, self.train = plain._first_rows(*trial.training)
        is_wide = is_sparse(self.train.design.X) or self.train.design.X.shape[1] > DENSE_LIMIT
        self.family = attrs.evolve(plain._settings(self.reader).family, at_mode=is_wide)
        predictor = model._fitted.model.predictor
        self.noise = model._fitted.model.noise if self.family.classifies else predictor.shared.noise
        self.X, self.codes = self.reader.features(trial.query, "the model")
        self.keys, self.owners = self.reader.tasks(trial.query)
        self.offsets = np.zeros((len(self.owners), self.train.design.n_responses))
        self.offsets += self.reader.offsets(trial.query)
        self.sets = self.reader.sets(trial.query).owners if self.reader.choice_set else self.owners
        self.trials = self.reader.exposures(trial.query) if self.reader.has_trials else 1.0
        self.given = list(self._own_rows())

    def _rows(self, sample: Sample, centred: bool = True) -> EncodedRows:
        return self.reader.rows(*self.trial.labelled(sample), "the model", centred=centred)[1]

    def _own_rows(self, centred: bool = True) -> Iterator[tuple[int, Design | None]]:
        """Yield each number of shots, with the rows of the scored tasks in the order of `keys`."""
        for shots, support in self.trial.split.supports.items():
            if not (shots or self.trial.split.is_forecast):
                yield shots, None
                continue
            rows = self._rows(support, centred) if shots else self.train
            places = {key: place for place, key in enumerate(rows.keys)}
            yield shots, rows.design.take(np.array([places[key] for key in self.keys]))

    def alone(self) -> Iterator[Predictions]:
        """Yield the predictions of a ridge regression for each task, or with no rows the mean."""
        family, order = self.family, np.lexsort([self.sets, self.owners])
        X, starts = self.X[order], np.append(0, np.bincount(self.owners).cumsum())
        blank, weights = self.offsets, np.ones(len(order))
        query = Design(X=X, Y=0 * blank, weights=weights, starts=starts, offsets=blank[order])
        if family.has_sets:
            query = attrs.evolve(query, copies=1 * (np.diff(self.sets[order], prepend=-1) != 0))
        for shots, own in self.given:
            decisions = blank + self._prior_mean[:, -1]
            if isinstance(family, Ranks):
                decisions = family.decisions(0 * blank, 0 * blank, self.sets, 1.0)
            if own is not None:
                practice, mean = (
                    self._practice(shots),
                    self._prior_mean.reshape(own.zero_mean.shape),
                )
                prior = (
                    _ridge(practice, family, mean, self.noise) if practice else Prior.plain(mean)
                )
                decisions[order] = Episodes(own, query).decisions(family, prior, self.noise)
            yield self._from_scores(decisions)

    @property
    def _prior_mean(self) -> Array:
        """The responses × features of a task that has no rows: for labels, the classes' shares."""
        train = self.train.design
        mean = np.zeros((train.n_responses, train.X.shape[1]))
        if self.family.classifies and self.family.smooth and not isinstance(self.family, Ranks):
            shares = np.average(train.Y > 0, axis=0, weights=train.weights).clip(1e-6, 1 - 1e-6)
            mean[:, -1] = np.log(shares if self.family.is_tied else shares / (1 - shares))
        return mean

    def _practice(self, shots: int) -> Episodes | None:
        """Return episodes of training tasks to tune on, split as the scored tasks are."""
        design = self.train.design
        chosen = self.rng.permutation(np.flatnonzero(design.counts > 1))[:_TUNED_TASKS]
        if not len(chosen):
            return None
        counts = np.minimum(design.counts[chosen], holdout.MOST_ROWS)
        first = np.clip(shots or ((1 - HELD_OUT) * counts).astype(np.int64), 1, counts - 1)
        timed = self.reader.clock is not None
        second = counts - first if timed else np.minimum(counts - first, 256)
        return Episodes(*holdout.split(design, chosen, first, second, self.rng, timed))

    def _from_scores(self, scores: Array) -> Predictions:
        family, target = self.family, self.reader.target
        if isinstance(family, Linked):
            return Predictions(self.trials * family.means(scores[:, 0]))
        if not isinstance(family, Labels):
            return Predictions(target.center + target.scale * scores[:, 0])
        if family.smooth:
            order = self.sets.argsort(kind="stable")
            return Predictions(
                family.probabilities(scores[order], self.sets[order])[order.argsort()]
            )
        return Predictions(by_class(scores))

    def boosted(self) -> Iterator[Predictions]:
        """Yield LightGBM's predictions.

        As in CatBoost, a row's task is encoded as the mean of its earlier rows' targets, so one fit
        serves any number of labelled rows. Those targets are the residuals of a linear fit.
        """
        train, family, n_responses = self.train.design, self.family, self.train.design.n_responses
        supports = self.given
        if self.reader.choice_set:
            # Trees split on an option's own values, so its set's mean must stay in them.
            train = self._rows(self.trial.split.train, centred=False).design
            supports = list(self._own_rows(centred=False))
        if isinstance(family, Linked):
            linear = pooled_coefficients(family, train).T
        else:
            ridge = Ridge().fit(train.X, train.Y, train.weights)
            linear = ridge.coef_.reshape(n_responses, -1).T.copy()
            linear[-1] += ridge.intercept_

        def sums(design: Design) -> Array:
            fitted, sizes = design.offsets + design.X @ linear, np.ones((len(design.Y), 1))
            if isinstance(family, Linked):
                # Then a task's mean residual is a share of what was expected of it.
                fitted = family.means(fitted)
                sizes = np.abs(fitted) / np.abs(train.Y).mean()
            return design.weights[:, None] * np.hstack([design.Y - fitted, sizes])

        rows = np.arange(len(train.Y))
        rows = order_within(self.rng.random(len(rows)), rows, train.starts)
        train = train.select(rows, train.starts).in_time_order()
        earlier = np.cumsum(own := sums(train), axis=0) - own
        earlier -= earlier[train.starts[train.owners]]
        model = self._booster(train, _inputs(train.X, train.codes, earlier))
        for _, given in supports:
            totals = np.zeros((len(self.keys), n_responses + 1))
            if given is not None:
                totals = np.add.reduceat(sums(given), given.starts[:-1])
            values = model.predict(
                _inputs(self.X, self.codes, totals[self.owners]), raw_score=not family.classifies
            )
            if family.classifies:
                values = boosting.probabilities(values)
                yield Predictions(self.trial.data.within_sets(self.trial.split.query.rows, values))
            elif isinstance(family, Linked) and not self._boosts_counts:
                # A deviance refuses a share of 0 or 1.
                margin = 1e-3 * self.reader.has_trials * np.ptp(train.Y)
                values = np.clip(values, train.Y.min() + margin, train.Y.max() - margin)
                yield Predictions(self.trials * values)
            else:
                yield self._from_scores(self.offsets + values[:, None])

    @property
    def _boosts_counts(self) -> bool:
        """Whether LightGBM's Poisson objective serves, as it does for any mean under a log link."""
        has_log_link = isinstance(self.family, Linked) and self.family.has_log_link
        return has_log_link and bool(self.train.design.Y.any())

    def _booster(self, train: Design, inputs: Matrix) -> Any:
        """Return trees whose rounds are chosen on a fifth of the tasks or, of few, their rows."""
        labels, counts = train.Y[:, 0], self._boosts_counts
        settings: dict[str, Any] = {"objective": "poisson"} if counts else {}
        if isinstance(self.family, Ranks):
            labels, count = (labels + 1) // 2, len(self.family.thresholds)
            settings = boosting.for_classes(count + (count > 1))
        elif self.family.classifies:
            labels = by_class(train.Y).argmax(axis=1)
            settings = boosting.for_classes(train.n_responses)
        units = train.owners if len(train) >= 20 else np.arange(len(labels))
        held = self.rng.permutation(units.max() + 1)[units] % 5 == 0
        used = self.rng.permutation(len(labels)) < _BOOSTED_ROWS
        return boosting.trees(
            settings,
            inputs,
            labels,
            train.weights,
            factors=train.codes.shape[1],
            tuning=used & ~held,
            held=used & held,
            start=train.offsets[:, 0] if counts else None,
        )


def _inputs(X: Matrix, codes: Any, sums: Array) -> Matrix:
    """Return the trees' inputs, which end in a task's shrunk means and total weight."""
    weight = sums[:, -1:]
    return boosting.inputs(X, codes, np.hstack([sums[:, :-1] / (weight + 1), weight]))


def _ridge(practice: Episodes, family: Family, mean: Array, noise: float) -> Prior:
    """Return the prior with the best ridge on the slopes, and under a link on the intercept."""

    def prior(slopes: float, intercept: float) -> Prior:
        trace = slopes * mean.shape[-1] + intercept
        last = np.eye(mean.shape[-1], 1, 1 - mean.shape[-1])
        return Prior(
            Representation(slopes / trace, np.sqrt(intercept / trace) * last, mean), 1 / trace
        )

    def cost(slopes: float, intercept: float) -> float:
        return float(practice.losses(family, prior(slopes, intercept), noise).sum())

    is_shrunk = family.classifies or isinstance(family, Linked)
    intercept = 1e6 if family.quadratic else 1.0 if is_shrunk else 100.0
    grid = np.logspace(-3, 4 if family.quadratic else 1, 8 if family.quadratic else 5).tolist()
    slopes = min(grid, key=lambda value: cost(value, intercept))
    if is_shrunk:
        intercept = descend(lambda value: cost(slopes, value), 4.0)
    return prior(descend(lambda value: cost(value, intercept), 2.0, slopes), intercept)
