"""Fits the prior again from what the groups have kept, where their rows are no longer at hand.

A task's triangular factor has the same Gaussian likelihood as its sites, so it serves as its rows.
"""

import attrs
import numpy as np

from lrl.core.arrays import DENSE_LIMIT, Array
from lrl.mixed import loop
from lrl.mixed.design.chunks import chunks
from lrl.mixed.design.layout import DESCRIPTORS, Layout
from lrl.mixed.design.rows import Design
from lrl.mixed.families import family_of
from lrl.mixed.gaussian.priors import CORRELATED, DIAGONAL, Prior
from lrl.mixed.gaussian.shared import ExactBlock
from lrl.mixed.gaussian.statistics import SufficientStatistics
from lrl.mixed.groups.block import COUNT
from lrl.mixed.groups.effects import Effects
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.groups.renewing import about_prior, renewed
from lrl.mixed.model import Model
from lrl.mixed.settings import Settings
from lrl.registry.lookup import resolve_pair
from lrl.training.passes import Local, Passes


def retuned(model: Model, settings: Settings) -> Model:
    """Return the model with a new prior and noise, and with its groups solved under them."""
    predictor = model.predictor
    family, layout, shared = predictor.family, predictor.layout, predictor.shared
    is_narrow = layout.is_dense and len(layout.varying) <= DENSE_LIMIT
    if not (settings.refine and family.likelihood and is_narrow) or model.effects.count < 2:
        return model
    if not all(block.statistics for block in model.effects.blocks):
        return model
    mean, blocks = np.atleast_2d(predictor.prior.mean), model.effects.current()
    rows = SufficientStatistics.join([about_prior(predictor, block)[1] for block in blocks])
    counts = np.concatenate([np.tile(block.totals[:, COUNT], len(mean)) for block in blocks])
    copies = np.ones(len(rows.rows), np.int64)
    copies[rows.starts[:-1]] += np.maximum(counts - rows.sizes, 0).astype(np.int64)
    X, Y = np.ascontiguousarray(rows.columns), rows.residuals[:, None]
    # Of K tied responses only K − 1 are free, so each shows that share of the variance.
    Y = Y / np.sqrt(1 - family.is_tied / len(mean))
    design = Design(X=X, Y=Y, weights=np.ones(len(Y)), starts=rows.starts, copies=copies)

    normal = family_of(*resolve_pair("squared", None))
    normal = attrs.evolve(normal, dispersed=family.dispersed, constant_curvature=1.0)
    own = Layout(np.arange(X.shape[1]), layout.blocks[layout.varying], True)
    passes, chosen = Local(chunks(design)), model.choice.refinement
    at = loop.first_fit(passes, loop.Estimate.blank(normal, own, design), 16)
    # Correlations are fitted only where held-out groups have shown that they help.
    for form in (DIAGONAL, *(each for each in CORRELATED if str(each) == chosen)):
        at = loop.maximize(passes, at, form, at.prior.covariance, rounds=8)
    # Several responses were fitted as one, so their means stay as they are.
    mean = predictor.prior.mean + (at.prior.mean if len(mean) == 1 else 0.0)
    prior = at.prior.restricted(np.zeros((X.shape[1], 0)), model.stream.rank)
    prior = settings.scaled(Prior(prior.representation.with_mean(mean), prior.strength), 1.0)
    exact = _rescaled(predictor, prior, passes, at) if model.knows_mean else shared.covariance
    shared = attrs.evolve(shared, noise=at.shared.noise, covariance=exact)
    predictor = attrs.evolve(predictor, shared=shared, prior=prior)
    return attrs.evolve(
        model,
        predictor=predictor,
        noise=shared.noise if family.dispersed else model.noise,
        scales=model.scales and attrs.evolve(model.scales, pooled=shared.noise),
        choice=attrs.evolve(model.choice, strength=prior.strength, refinement=str(form)),
        stream=model.stream.restarted(prior),
        effects=Effects(tuple(renewed(predictor, block) for block in blocks)),
    )


def _rescaled(old: Predictor, prior: Prior, passes: Passes, at: loop.Estimate) -> ExactBlock:
    """Return the shared effects' covariance, changed as the new prior changes that of its mean."""
    layout, exact = old.layout, old.shared.covariance
    assert exact

    def errors(prior: Prior) -> Array:
        own = Prior(prior.representation.with_mean(at.prior.mean), prior.strength)
        equations, _ = loop.equations_at(passes, attrs.evolve(at, prior=own))
        return np.sqrt(np.diag(equations.inverse[0]))  # type: ignore[no-any-return]

    ratios = np.ones(layout.width)
    ratios[layout.varying] = errors(prior) / errors(old.prior)
    # What is constant within groups is known as well as their mean intercept is.
    is_between = np.append(layout.blocks == DESCRIPTORS, np.ones(layout.width - layout.d, bool))
    ratios[is_between] = ratios[layout.d - 1]
    return exact.scaled(np.outer(ratios[exact.columns], ratios[exact.columns]))
