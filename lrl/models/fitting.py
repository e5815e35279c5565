"""From encoded rows to a `Fitted`, in this process or on a Dask cluster."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np

from lrl.core.errors import ConvergenceWarning
from lrl.core.protocols import EigenOracle, OnlineLearner
from lrl.core.results import Status
from lrl.models.calibration import Line
from lrl.models.fitted import EVIDENCE_BUDGET, Fitted
from lrl.models.known import Block
from lrl.models.reading import Reader, Rows
from lrl.models.streaming import Stream
from lrl.models.trainer import Plan, Trainer
from lrl.models.tuning import tune
from lrl.tables.frames import as_table
from lrl.training.census import census
from lrl.training.certificate import solve_all
from lrl.training.cluster import cluster
from lrl.training.passes import Local, Passes, Threads, threads
from lrl.training.refinement import Prior
from lrl.training.shard import Objective, Shard

Partition = Callable[[], tuple[Any, Any, Any]]


@attrs.frozen(eq=False)
class Fitting:
    """One call of `fit`, with its arguments resolved and its table read."""

    reader: Reader
    rows: Rows
    trainer: Trainer
    learner: OnlineLearner[Any]
    oracle: EigenOracle
    seed: int

    def here(self, pool: Threads) -> Fitted:
        """Tune and train on the rows."""
        passes = Local(self.rows.groups.shards(), pool)
        plan = self._plan(pool)
        fitted = self._train(passes, plan)
        # For a lone group, a given prior's mean is already the fit of these very rows.
        lone = plan.given and len(self.rows.groups) == 1
        fixed = Prior(fitted.prior.representation, 1e15) if lone else fitted.prior
        known = attrs.evolve(fitted, prior=fixed).adapted(self.rows, pool)
        return attrs.evolve(known, prior=fitted.prior)

    def prior(self, pool: Threads) -> tuple[Prior, Line]:
        """Return just the prior and the calibration that `here` would, without a certificate."""
        passes, plan = Local(self.rows.groups.shards(), pool), self._plan(pool)
        return self.trainer.prior(passes, plan)[0], plan.line

    def on_cluster(self, partitions: Sequence[Partition], client: Any, pool: Threads) -> Fitted:
        """Tune on the rows, which are a sample, and train on `partitions`."""
        plan = self._plan(pool)
        with cluster(client, [partial(_shards, self.reader, p) for p in partitions]) as passes:
            fitted = self._train(passes, plan)
        solve = partial(_solved, fitted, EVIDENCE_BUDGET // len(partitions))
        for solved in client.gather(
            [client.submit(partial(solve, p), pure=False) for p in partitions]
        ):
            fitted = fitted.knowing(*solved) if solved else fitted
        return fitted

    def _plan(self, pool: Threads) -> Plan:
        return tune(self.trainer, self.rows.groups, np.random.default_rng(self.seed), pool)

    def _train(self, passes: Passes, plan: Plan) -> Fitted:
        trainer = self.trainer
        optimum, prior, choice = trainer.train(passes, plan)
        if not trainer.refine and optimum.status not in _AS_ASKED:
            message = f"The gap is {optimum.certificate.gap:.2g}, above tol. Raise tol or strength."
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        objective = attrs.evolve(
            trainer.objective, lam=prior.strength, mean_ridge=choice.mean_ridge
        )
        weight = census(passes).weight / trainer.heads
        stream = Stream(
            objective, self.learner, self.oracle, trainer.rank, self.seed, prior, weight
        )
        noise = 1.0 if objective.loss.labels else self._noise(passes, objective, prior, plan)
        return Fitted(self.reader, prior, optimum, choice, stream, noise)

    def _noise(self, passes: Passes, objective: Objective, prior: Prior, plan: Plan) -> float:
        """Blend the plan's noise with the model's own: its mean penalised squared residual."""
        held = plan.noise or 0.0
        if plan.trust > 0.99:
            return held
        total, _ = passes.sum(solve_all, objective, prior.representation, 1e-6, 0.0)
        # Once for the residuals that the mean has fitted, and once for the doubt about it.
        n, d = self.rows.groups.X.shape
        own = 2 * total / census(passes).weight * (n + d) / (n - d) if n > d + 1 else held or 1.0
        return float(max(held, 0.0) ** plan.trust * max(own, 0.0) ** (1 - plan.trust))


_AS_ASKED = (Status.CONVERGED, Status.RANK_LIMIT)


def _read(reader: Reader, partition: Partition) -> Rows | None:
    X, y, sample_weight = partition()
    return reader.rows(as_table(X), y, sample_weight, "the model") if X.shape[0] else None


def _shards(reader: Reader, partition: Partition) -> list[Shard]:
    rows = _read(reader, partition)
    return rows.groups.shards() if rows else []


def _solved(fitted: Fitted, budget: int, partition: Partition) -> tuple[Block, int, int] | None:
    rows = _read(fitted.reader, partition)
    if rows is None:
        return None
    with threads(1) as pool:
        block = fitted.solve(rows, pool, rows.groups.X.size * rows.groups.Y.shape[1] <= budget)
    return block, len(rows.groups.Y), rows.skipped
