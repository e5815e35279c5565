"""Fits the prior again from what the groups have kept, where their rows are no longer at hand.

A task's triangular factor has the same Gaussian likelihood as its sites, so it serves as its rows.
"""

import attrs
import numpy as np

from lrl.core.arrays import DENSE_LIMIT, Array
from lrl.core.batch import dots
from lrl.mixed import loop
from lrl.mixed.design.chunks import chunks
from lrl.mixed.design.layout import Layout
from lrl.mixed.design.rows import Design
from lrl.mixed.families import family_of
from lrl.mixed.gaussian.priors import DIAGONAL, Prior
from lrl.mixed.gaussian.statistics import SufficientStatistics
from lrl.mixed.groups.block import COUNT, Block
from lrl.mixed.groups.effects import Effects
from lrl.mixed.model import Model
from lrl.mixed.settings import Settings
from lrl.registry.lookup import resolve_pair
from lrl.training.passes import Local


def retuned(model: Model, settings: Settings) -> Model:
    """Return the model with a new prior and noise, and with its groups solved under them."""
    predictor, blocks = model.predictor, model.effects.current()
    family, layout, shared = predictor.family, predictor.layout, predictor.shared
    is_narrow = layout.is_dense and len(layout.varying) <= DENSE_LIMIT
    if not (settings.refine and family.likelihood and is_narrow) or model.effects.count < 2:
        return model
    if not all(block.statistics for block in blocks):
        return model
    mean, whole = np.atleast_2d(predictor.prior.mean), [b.under(shared.coef) for b in blocks]
    rows = SufficientStatistics.join([_about(block, mean) for block in whole])
    counts = np.concatenate([np.tile(block.totals[:, COUNT], len(mean)) for block in whole])
    copies = np.ones(len(rows.rows), np.int64)
    copies[rows.starts[:-1]] += np.maximum(counts - rows.sizes, 0).astype(np.int64)
    X, Y = np.ascontiguousarray(rows.columns), rows.residuals[:, None]
    # Of K tied responses only K − 1 are free, so each shows that share of the variance.
    Y = Y / np.sqrt(1 - family.is_tied / len(mean))
    design = Design(X=X, Y=Y, weights=np.ones(len(Y)), starts=rows.starts, copies=copies)

    normal = family_of(*resolve_pair("squared", None))
    normal = attrs.evolve(normal, dispersed=family.dispersed, constant_curvature=1.0)
    own = Layout(np.arange(X.shape[1]), layout.blocks[layout.varying], True)
    at = loop.first_fit(
        passes := Local(chunks(design)), loop.Estimate.blank(normal, own, design), 16
    )
    at = loop.maximize(passes, at, DIAGONAL, at.prior.covariance, rounds=8)
    # Several responses were fitted as one, so their means stay as they are.
    mean = predictor.prior.mean + (at.prior.mean if len(mean) == 1 else 0.0)
    prior = at.prior.restricted(np.zeros((X.shape[1], 0)), model.stream.rank)
    prior = settings.scaled(Prior(prior.representation.with_mean(mean), prior.strength), 1.0)
    shared = attrs.evolve(shared, noise=at.shared.noise)
    return attrs.evolve(
        model,
        predictor=attrs.evolve(predictor, shared=shared, prior=prior),
        noise=shared.noise if family.dispersed else model.noise,
        scales=None,
        choice=attrs.evolve(model.choice, strength=prior.strength, refinement=str(DIAGONAL)),
        stream=model.stream.restarted(prior),
        effects=Effects(tuple(_solved(block, prior, shared.coef) for block in blocks)),
    )


def _about(block: Block, mean: Array) -> SufficientStatistics:
    """Return the statistics of all responses, with their residuals about this mean."""
    kept, q = SufficientStatistics.join(block.statistics), mean.shape[1]
    rows = kept.rows.copy()
    rows[:, -1] += dots(kept.columns, kept.starts, (block.coef - mean[:, None]).reshape(-1, q))
    return SufficientStatistics(rows, kept.starts)


def _solved(stored: Block, prior: Prior, shared: Array) -> Block:
    old, mean = stored.under(shared), np.atleast_2d(prior.mean)
    rows = _about(old, mean)
    own = rows.posterior(prior, rows.columns[:0], 0 * rows.starts)[0]
    rows.rows[:, -1] -= dots(rows.columns, rows.starts, own)
    coef = mean[:, None] + own.reshape(old.coef.shape)
    tracks = tuple(t.moved(change) for t, change in zip(old.tracks, coef - old.coef, strict=False))
    block = attrs.evolve(old, coef=coef, statistics=rows.split(len(mean)), tracks=tracks)
    return block if stored.absorbed is None else block.absorbing(stored.absorbed, shared)
