"""The posterior of some rows under a fitted model: their scores, and how uncertain they are."""

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.mixed.families import Linked
from lrl.mixed.groups import uncertainty
from lrl.mixed.groups.block import COUNT, LATEST, SIZE, WEIGHT
from lrl.mixed.groups.lookup import Lookup
from lrl.mixed.groups.uncertainty import ScoreVariance
from lrl.mixed.model import Model, Query
from lrl.mixed.time.kalman import NOISE

# A group's variance counts in its mean up to this many times a typical group's. More is mostly owed
# to one launch, closure or stock-out, of which a logarithm would make a large rise.
_TAME = 4.0
# Under a log link, the variance that raises a mean by half. A series' future steps count for at
# most this, over as many of them as it has rows. As far as they are less sure, so is its slope.
_RISE = 2 * np.log(1.5)
# Under a logarithm, the variance that is left out of a mean lowers the median. Past this much of
# it, the upper end of an interval would fall too.
UNTAMED = 1.0


@attrs.frozen(eq=False)
class Prediction:
    """The posterior of some rows. Each part is rows × responses.

    Attributes:
        scores: Their posterior means.
        decisions: As in `Family.decisions`.
        variances: Those of the targets, or where the family averages those of the scores. They are
            NaN if they were not needed, or if the group kept no statistics.
        freedom: The degrees of freedom of Student's t that go with the variances.
        tamed: The part of the targets' variances that counts in their means on a curved scale.
        sizes: For each row, what its series' targets were divided by.
        doubts: The standard deviation of the logarithm of that size.
        stretch: What the posterior's variances were multiplied by, to give `variances`.
    """

    scores: Array
    decisions: Array
    variances: Array
    freedom: Array
    tamed: Array
    sizes: Array | float = 1.0
    doubts: Array | float = 0.0
    stretch: Array | float = 1.0


def predict(model: Model, query: Query, with_variances: bool) -> Prediction:
    """Return the rows' posterior. Its variances are left out unless asked for, or needed."""
    family, scores = model.predictor.family, model.scores(query)
    if not (with_variances or family.averages):
        unknown = np.full(scores.shape, np.nan)
        return Prediction(scores, scores, unknown, unknown, unknown, *_sizes(model, query))
    parts = _variances(model, query, scores)
    found = [own.total(model.scales, float(not family.averages)) for own in parts]
    total, freedom = np.transpose(found, (1, 2, 0))
    unit = model.predictor.shared.noise if family.averages else model.noise
    total, random = unit * total, np.nan_to_num(np.transpose([own.random for own in parts]))
    tamed, expected, stretch = total, scores, np.ones((1, 1))
    if family.time and isinstance(family, Linked):
        horizons, usual, counts = _ahead(model, query)
        most = np.where(counts > 0, _RISE * np.maximum(horizons / counts.clip(1), 1), np.inf)
        trusted = family.tamed(scores, random, most, unit) / np.maximum(random, 1e-300)
        expected = (
            scores - (1 - trusted) * _moves(model, query) if trusted.min(initial=1) < 1 else scores
        )
        random = family.tamed(expected, random, np.minimum(usual, most), unit)
        stretch = np.minimum((unit * random + UNTAMED) / np.maximum(total, 1e-300), 1.0)
    elif (time := family.time) and not family.averages:
        (horizons, usual, _), (noises, freedom) = _ahead(model, query), _noises(model, query)
        # Under a root, a series' own noise is as much a part of its mean as its level is.
        usual += 2 * noises if time.sizes else _TAME * time.typical()[0, NOISE]
        total = unit * random + noises
        tamed, stretch = np.minimum(total, usual), time.stretch ** (1 - 1 / horizons)
    elif model.scales and not family.averages:
        tamed = np.minimum(total, _TAME * unit * parts[0].total(None, 1.0)[0][:, None])
    if model.forecasting:
        latest = model.effects.totals(query.keys)[query.owners, LATEST]
        more = model.forecasting.variances(model.forecasting.horizons(query.times, latest))
        total, random = total + more[:, None], random + family.classifies * more[:, None]
    if model.modal:
        rows = query.X, query.codes, query.offsets, model.is_unknown(query)
        decisions = model.modal.decisions(model.predictor, scores, random, parts[0], *rows)
    else:
        noise = model.noise if family.classifies else model.predictor.shared.noise
        decisions = family.decisions(expected, random, query.sets, noise, query.ceilings)
    return Prediction(
        scores, decisions, stretch * total, freedom, tamed, *_sizes(model, query), stretch
    )


def _ahead(model: Model, query: Query) -> tuple[Array, Array, Array]:
    """Return each row's horizon, the most that moves add to `tamed`, and its series' rows."""
    time = model.predictor.family.time
    assert time
    counts, latest = model.effects.totals(query.keys)[query.owners][:, [COUNT, LATEST]].T
    horizons = time.horizons(query.times, latest)
    usual = np.where(counts > 0, _TAME * time.usual_variances(horizons), np.inf)
    return horizons[:, None], usual[:, None], counts[:, None]


def _moves(model: Model, query: Query) -> Array:
    """Return how far each row's series is expected to move by itself, after its latest time."""
    layout, lookup = model.predictor.layout, Lookup(model.predictor, model.effects)
    Z = layout.Z(layout.rebased(model.with_season(query.X, query.times)))
    latest = model.effects.totals(query.keys)[query.owners, LATEST]
    now = np.where((latest > -np.inf) & (latest < query.times), latest, query.times)
    later, present = (lookup.own_scores(Z, t, query.keys, query.owners) for t in (query.times, now))
    return later - present


def _sizes(model: Model, query: Query) -> tuple[Array | float, Array | float]:
    """Return `Prediction.sizes` and `doubts`."""
    if not ((time := model.predictor.family.time) and (sizes := time.sizes)):
        return 1.0, 0.0
    sums, weights = model.effects.totals(query.keys)[query.owners][:, [SIZE, WEIGHT]].T
    found = np.where(weights > 0, sizes.seen(sums, weights), sizes.expected(query.X))
    return found, sizes.doubt * (weights == 0)


def _noises(model: Model, query: Query) -> Array:
    """Return the noise variance of each row's series, and its degrees of freedom."""
    time, found = model.predictor.family.time, np.empty((2, len(query.keys), 1))
    assert time
    for block, groups in Lookup(model.predictor, model.effects).posteriors(
        query.keys, False, since=np.inf
    ):
        found[:, groups, 0] = block.series[0].noises(time)
    return found[:, query.owners]


def _variances(model: Model, query: Query, scores: Array) -> list[ScoreVariance]:
    predictor, codes, times = model.predictor, query.codes, query.times
    layout, shared = predictor.layout, predictor.shared
    X = layout.rebased(model.with_season(query.X, times))
    found = np.full((scores.shape[1], 7, len(scores)), np.nan)
    Z = predictor.family.compared(layout.Z(X), scores, query.sets)
    lookup = Lookup(predictor, model.effects)
    for block, rows, starts in lookup.rows(query.keys, query.owners, times, statistics=True):
        if block.is_whole:
            asked = X[rows], Z[rows], codes[rows], times[rows], starts
            parts = uncertainty.of_scores(predictor, block, *asked)
            found[:, :, rows] = [attrs.astuple(own, recurse=False) for own in parts]
    if layout.means:
        doubt = shared.of_means(np.diag(np.sqrt(layout.means.doubt / shared.noise)))
        # It adds to both `borrowed` and `random`.
        found[:, 1:3] += np.square(doubt).sum(axis=0)[:, None, None] * model.is_unknown(query).T
    return [ScoreVariance(*own) for own in found]
