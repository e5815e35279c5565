"""Fits a model to encoded rows in memory, or refits the first groups of a stream."""

import attrs

from lrl.fitted.reading import EncodedRows
from lrl.mixed.design.schema import Schema
from lrl.mixed.fit import fit
from lrl.mixed.model import Model
from lrl.mixed.settings import Settings
from lrl.mixed.source import GroupSource
from lrl.training.passes import Threads


def fit_rows(settings: Settings, schema: Schema, rows: EncodedRows, pool: Threads) -> Model:
    source = GroupSource.local(rows.keys, rows.design, pool)
    return fit(settings, schema, rows.keys, rows.design, source, pool)


def refit(
    old: Model, settings: Settings, schema: Schema, rows: EncodedRows, pool: Threads
) -> Model:
    """Fit anew, but keep the groups that `adapt` or `update` added.

    Their posteriors are valid only in the old layout, trees and drift, so those are kept too.
    """
    if old.trees:
        schema = schema.with_trees(
            rows.design.n_responses, old.trees.width - rows.design.n_responses
        )
        rows = attrs.evolve(rows, design=old.trees.extended(rows.design))
    schema = attrs.evolve(schema, settled=old.predictor.layout)
    drift, effects = old.predictor.family.drift, old.effects
    own = attrs.evolve(drift, rate=0.0) if drift and drift.variance else None
    model = fit_rows(attrs.evolve(settings, trees=False).drifting(own), schema, rows, pool)
    # Either all groups have tracks, or none has.
    if drift and not model.predictor.family.drift:
        model = model.with_common_walk(drift.rate * drift.unit, drift.start)
    elif model.predictor.family.drift and not drift:
        effects = effects.starting_to_drift()
    return attrs.evolve(
        model,
        # The trees have seen some of these rows, which makes their residuals too small.
        noise=old.noise if old.trees else model.noise,
        effects=effects.add(*model.effects.blocks),
        choice=attrs.evolve(model.choice, trees=old.choice.trees),
        trees=old.trees,
        examples=old.examples,
    )
