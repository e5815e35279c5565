"""A whole fit: plan on a sample, train on all groups, certify, and solve each group."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import attrs
import numpy as np

from lrl.core.errors import ConvergenceWarning
from lrl.core.results import Status
from lrl.mixed import planning
from lrl.mixed.chunks import Chunk, chunks
from lrl.mixed.design import Design
from lrl.mixed.effects import Block, check_size
from lrl.mixed.layout import Layout
from lrl.mixed.model import Choice, Model
from lrl.mixed.plan import Plan
from lrl.mixed.predictor import Predictor
from lrl.mixed.priors import AS_CERTIFIED, POOLED, Prior
from lrl.mixed.schema import Schema
from lrl.mixed.settings import Settings
from lrl.mixed.stream import Stream
from lrl.mixed.train import certified, interval_noise, train
from lrl.training.passes import Local, Passes, Threads


@attrs.frozen(eq=False)
class Source:
    """All the groups of a fit, which may be on other machines.

    Attributes:
        keys: The groups' names, in the order of the chunks.
        chunks: Holds the chunks, in a layout, for the length of a block.
        evidence_budget: How many numbers may be kept for intervals.
    """

    keys: Sequence[str]
    chunks: Callable[[Layout], AbstractContextManager[Passes]]
    evidence_budget: float = np.inf

    @classmethod
    def local(cls, keys: Sequence[str], design: Design, threads: Threads) -> "Source":
        return cls(keys, lambda layout: nullcontext(Local(chunks(layout.apply(design)), threads)))


def fit(
    settings: Settings, schema: Schema, design: Design, source: Source, threads: Threads
) -> Model:
    """Return the model of the groups in `source`. `design` holds them all, or a sample."""
    settings, plan = planning.plan(settings, schema, design, threads)
    check_size(len(source.keys), design.heads, len(plan.layout.varying))
    with source.chunks(plan.layout) as passes:
        trained = train(settings, schema, plan, design, passes)
        predictor = trained.predictor
        optimum = trained.optimum or certified(settings, plan, predictor, design, passes)
        noise = interval_noise(plan, trained, design, passes)
        passes.sum(Chunk.forget)
        blocks = _solved(plan, passes, predictor, source)
    if not settings.refine and optimum.status not in (Status.CONVERGED, Status.RANK_LIMIT):
        message = f"The gap is {optimum.certificate.gap:.2g}, above tol. Raise tol or strength."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    prior, ridge = predictor.prior, plan.mean_ridge(trained.weight)
    choice = Choice(
        prior.strength, str(plan.prior), plan.training_strength, ridge, plan.calibration
    )
    stream = Stream(
        family=settings.family,
        learner=settings.learner,
        oracle=settings.oracle,
        rank=settings.rank,
        seed=settings.seed,
        mean_ridge=ridge,
        refined=plan.prior != AS_CERTIFIED,
        base=prior,
        base_weight=trained.weight,
    )
    return Model(predictor, noise, optimum, choice, stream).knowing(source.keys, blocks)


def _solved(plan: Plan, passes: Passes, predictor: Predictor, source: Source) -> list[Block]:
    if plan.prior is POOLED and len(source.keys) == 1:
        # The mean is already the fit of this lone group's rows, so it must not move again.
        predictor = attrs.evolve(predictor, prior=Prior(predictor.prior.representation, 1e15))
    return predictor.solve(passes, source.evidence_budget)
