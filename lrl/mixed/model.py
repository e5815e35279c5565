"""A fitted mixed model as a frozen value. Learning more makes a new one."""

import itertools
import warnings
from collections.abc import Collection, Sequence

import attrs
import numpy as np

from lrl.core.arrays import DENSE_LIMIT, Array, Indices, Matrix
from lrl.core.errors import ConvergenceWarning
from lrl.core.representation import Representation
from lrl.core.results import Optimum, Status
from lrl.mixed.choice import Choice
from lrl.mixed.design.chunks import chunks
from lrl.mixed.design.layout import FEATURES
from lrl.mixed.design.rows import Design, with_columns
from lrl.mixed.design.schema import Mask
from lrl.mixed.gaussian.priors import POOLED, Prior
from lrl.mixed.gaussian.scales import GroupScales
from lrl.mixed.groups import levels
from lrl.mixed.groups.block import SIZE, WEIGHT, Block
from lrl.mixed.groups.effects import Effects, check_size
from lrl.mixed.groups.lookup import Lookup
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.groups.renewing import renewed
from lrl.mixed.groups.strays import Strays
from lrl.mixed.modal import Modal
from lrl.mixed.paper.stream import Stream
from lrl.mixed.time.calendar import Calendar
from lrl.mixed.time.drift import Forecasting
from lrl.mixed.trees.columns import Trees, extended
from lrl.mixed.trees.examples import Examples
from lrl.training.passes import Local, Threads

# `updated` keeps a path at this many of a group's times, to bound its cost.
_MOST_TIMES = 1024


@attrs.frozen(eq=False)
class Query:
    """Rows to predict. X holds any tree columns, and row i is in the group keys[owners[i]].

    Attributes:
        offsets: They are added to the scores.
        sets: Each row's choice set, if it has one. The rows of a set are adjacent.
        ceilings: Under a link, each row's score for the largest target that has been seen.
    """

    X: Matrix
    codes: Indices
    times: Array
    keys: Sequence[str]
    owners: Indices
    offsets: Array | float = 0.0
    sets: Indices = attrs.Factory(lambda self: self.owners, takes_self=True)
    ceilings: Array | float = -np.inf


@attrs.frozen(eq=False)
class Model:
    """A predictor, the groups that it knows, and the record of how it was fitted.

    Attributes:
        noise: The noise variance of a scaled target, or its family's dispersion, for predictions.
        optimum: The prior's B with its certificate, or None if nothing can be proved of that B.
        trees: They add columns to the encoded features, which the predictor treats like any other.
        scales: The prior on each group's own noise, if they differ.
        forecasting: What it adds to forecasts' variances, if it came from a file of format 2.
        log_likelihood: The marginal one of the fit's rows, if the model came from maximising it.
        modal: How it predicts, if it came from a file of format 1 or 2.
    """

    predictor: Predictor
    noise: float
    optimum: Optimum | None
    choice: Choice
    stream: Stream
    effects: Effects = attrs.Factory(Effects)
    trees: Trees | None = None
    examples: Examples | None = None
    scales: GroupScales | None = None
    forecasting: Forecasting | None = None
    log_likelihood: float | None = None
    modal: Modal | None = None

    @property
    def calendar(self) -> Calendar | None:
        time = self.predictor.family.time
        return time.calendar if time else None

    @property
    def knows_mean(self) -> bool:
        """Whether the prior's mean has a posterior, which further rows can update."""
        exact, layout = self.predictor.shared.covariance, self.predictor.layout
        is_narrow = layout.is_dense and len(layout.varying) <= DENSE_LIMIT
        is_covered = exact is not None and np.isin(layout.varying, exact.columns).all()
        return bool(is_narrow and is_covered)

    def with_season(self, X: Matrix, times: Array) -> Matrix:
        """Return encoded rows, which hold any tree columns, with all of the model's features."""
        return with_columns(X, self.calendar.columns(times)) if self.calendar else X

    def scores(self, query: Query) -> Array:
        """Return the rows × responses posterior means of the scores."""
        layout, shared = self.predictor.layout, self.predictor.shared
        X = layout.rebased(self.with_season(query.X, query.times))
        lookup, time = Lookup(self.predictor, self.effects), self.predictor.family.time
        scores = shared.scores(X, query.codes) + query.offsets
        scores += time.common.levels(time.calendar.positions(query.times)) if time else 0.0
        scores += lookup.own_scores(layout.Z(X), query.times, query.keys, query.owners)
        if layout.means:
            scores += self.is_unknown(query) * shared.of_means(layout.means.of_rows(X))
        return scores

    def intercepts(self, keys: Sequence[str]) -> Array:
        """Return each group's score for an average row, times any size, or NaN if it is unknown."""
        found, time = np.full(len(keys), np.nan), self.predictor.family.time
        for block, asked, places in self.effects.find(keys):
            found[asked] = block.coef[0, places, -1]
            if time and time.sizes:
                found[asked] *= time.sizes.seen(
                    block.totals[places, SIZE], block.totals[places, WEIGHT]
                )
        return found

    def is_unknown(self, query: Query) -> Mask:
        """Return a column of whether each row's group has had no rows."""
        return ~self.effects.has(query.keys)[query.owners, None]

    def coefficients(self) -> tuple[list[str], Array]:
        """Return the known groups' keys, and their responses × groups × Z coefficients."""
        blocks = [block.under(self.predictor.shared.coef) for block in self.effects.current()]
        keys = [key for block in blocks for key in block.keys]
        return keys, np.concatenate([block.coef for block in blocks], axis=1)

    def adapted(self, keys: Sequence[str], design: Design, threads: Threads) -> "Model":
        """Return the model that is also fitted to these groups, and to the new levels in them."""
        design, shared = self._in_model_basis(design), self.predictor.shared
        # Rows that replace a group's may be the ones that its levels have already learned from.
        held = np.zeros(len(shared.blocks), bool)
        for block, _, places in self.effects.find(keys) if shared.has_levels else ():
            held[slice(None) if block.absorbed is None else block.absorbed[places].indices] = True
        learned = self._learning((), design, shared.settled, np.flatnonzero(held))
        return learned._solved(keys, design, threads, np.inf)

    def knowing(self, factors: Indices, count: int) -> "Model":
        """Return the model that has a coefficient for each level, as in `Shared.extended`."""
        shared = self.predictor.shared.extended(factors, count)
        return self if shared is self.predictor.shared else self._with(shared=shared)

    def without(self, keys: Collection[str]) -> "Model":
        """Return the model that has forgotten these groups."""
        if not self.effects.has(list(keys)).any():
            return self
        blocks = self.effects.current()
        kept = (block.take(np.flatnonzero([k not in keys for k in block.keys])) for block in blocks)
        return attrs.evolve(self, effects=Effects(tuple(block for block in kept if block.keys)))

    def query(self, keys: Sequence[str], design: Design) -> Query:
        """Return the query of some encoded rows."""
        X = extended(design, self.trees).X
        return Query(X, design.codes, design.times, keys, design.owners, design.offsets)

    def without_strays(self, keys: Sequence[str], design: Design) -> tuple["Model", Strays]:
        """Return the model without the rows that these further ones show to be dated too late."""
        if not (time := self.predictor.family.time):
            return self, Strays()
        newest = np.maximum.reduceat(design.times, design.starts[:-1])
        if not (strays := Strays.of(self.effects, time.calendar, keys, newest)).times:
            return self, strays
        until = newest[[key in strays.times for key in keys]]
        found = self.effects.find([key for key in keys if key in strays.times])
        blocks = [block.take(places).rewound(time, until[asked]) for block, asked, places in found]
        return attrs.evolve(self, effects=self.effects.add(*blocks)), strays

    def updated(self, keys: Sequence[str], design: Design) -> "Model":
        """Return the model in which these rows are added to their groups' earlier ones."""
        design = self._in_model_basis(design)
        return self._learning(keys, design, self.predictor.shared.settled)._added(keys, design)

    def updated_as_mean(self, keys: Sequence[str], design: Design) -> "Model":
        """Like `updated`, for a model of one group, whose coefficients are also the mean."""
        if self.choice.refinement != str(POOLED):
            return self.updated(keys, design)
        design, (before,) = self._in_model_basis(design), self.effects.totals(keys)[:, WEIGHT]
        predictor = (model := self._learning(keys, design, 0)).predictor
        shared, prior, q = predictor.shared, predictor.prior, len(predictor.layout.varying)
        # The group is solved under the shrinkage that the mean was fitted with.
        ridge = Prior(
            Representation.identity(q).with_mean(prior.mean), 1 / q / shared.variances[FEATURES]
        )
        model = model._with(prior=ridge)._added(keys, design)
        shrunk = before / (before + design.weights.sum())
        exact = shared.covariance and shared.covariance.scaled(shrunk)
        shared = attrs.evolve(
            shared, covariance=exact, freedom=shared.freedom + design.copies.sum()
        )
        return model._with(shared=shared, prior=prior.with_mean(model.coefficients()[1]))

    def streamed(
        self, keys: Sequence[str], design: Design, threads: Threads, statistics_budget: float
    ) -> "Model":
        """Return the model after `partial_fit`: the shared part, the prior and these groups."""
        design, is_known = self._in_model_basis(design), self.effects.has(keys)
        model = self._renewed(keys) if (knows_mean := self.knows_mean) else self
        predictor = (model := model._learning(keys, design, 0, with_mean=knows_mean)).predictor
        tasks, shared = predictor.task_term(design), predictor.shared
        mean = predictor.prior.mean
        stream, prior = self.stream.learn(tasks, mean, shared.noise, threads, knows_mean)
        if not knows_mean and (exact := shared.covariance):
            exact = exact.scaled(self.stream.total_weight / stream.total_weight)
            shared = attrs.evolve(shared, covariance=exact)
        shared = attrs.evolve(shared, freedom=shared.freedom + np.sum(~is_known))
        model = attrs.evolve(
            model._with(shared=shared, prior=prior),
            stream=stream,
            optimum=None,
            log_likelihood=None,
        )
        if knows_mean:
            # Solving all groups whenever the weight doubles takes a constant time for each row.
            before, after = (np.frexp(own.total_weight)[1] for own in (self.stream, stream))
            model = model._renewed(None if after > before else keys)
        left = statistics_budget - sum(block.statistics_size for block in self.effects.blocks)
        budget = np.inf if design.Z.size * design.n_responses <= left else 0
        if not is_known.any():
            return model._solved(keys, design, threads, budget)
        return model._added(keys, design)

    def with_groups(self, keys: Sequence[str], blocks: list[Block]) -> "Model":
        """Return the model with the groups of `blocks` added under these keys."""
        _warn_unconverged(blocks)
        ends = itertools.accumulate(block.coef.shape[1] for block in blocks)
        named = (
            attrs.evolve(block, keys=keys[end - block.coef.shape[1] : end])
            for block, end in zip(blocks, ends, strict=True)
        )
        return attrs.evolve(self, effects=self.effects.add(*named))

    def warmed(self, design: Design, threads: Threads) -> "Model":
        """Return the model whose online learner has been warm-started on the fit's groups."""
        tasks = self.predictor.task_term(self._in_model_basis(design))
        stream = self.stream.feed(tasks, self.predictor.prior.mean, threads)
        return attrs.evolve(self, stream=attrs.evolve(stream, weight=0.0))

    def _with(self, **parts: object) -> "Model":
        return attrs.evolve(self, predictor=attrs.evolve(self.predictor, **parts))  # type: ignore[arg-type]

    def _in_model_basis(self, design: Design) -> Design:
        """Return further rows as the predictor takes them, unless their groups are too many."""
        check_size(len(design), design.n_responses, len(self.predictor.layout.varying))
        design, time = extended(design, self.trees), self.predictor.family.time
        return self.predictor.layout.apply(time.extended(design) if time else design)

    def _renewed(self, keys: Sequence[str] | None) -> "Model":
        """Return the model whose groups, or those of these keys, are solved under its prior."""
        if self.calendar:
            return self
        if keys is None:
            blocks = (renewed(self.predictor, block) for block in self.effects.current())
            return attrs.evolve(self, effects=Effects(tuple(blocks)))
        found = self.effects.find(keys)
        blocks = (renewed(self.predictor, block.take(places)) for block, _, places in found)
        return attrs.evolve(self, effects=self.effects.add(*blocks))

    def _learning(
        self,
        keys: Sequence[str],
        design: Design,
        first: int,
        held: Indices | None = None,
        *,
        with_mean: bool = False,
    ) -> "Model":
        """Return the model whose shared coefficients, from this one on, have seen these rows.

        The rows add to the earlier ones of any of `keys` that is known. The `held` ones stay, and
        so does the prior's mean, unless it is `with_mean`.
        """
        layout, shared = (
            self.predictor.layout,
            self.knowing(design.factors, design.codes.shape[1]).predictor.shared,
        )
        if not (with_mean or layout.has_shared(design)) or (
            first and not np.any(design.codes >= first - shared.width)
        ):
            return self
        free = np.arange(len(shared.blocks)) >= first
        free[layout.varying] = with_mean
        if held is not None:
            free[held] = False
        model, time = self._with(shared=shared), self.predictor.family.time
        if time:
            design = (
                time.sized(design, *self.effects.totals(keys)[:, [SIZE, WEIGHT]].T)
                if keys
                else time.sized(design)
            )
        found = Lookup(model.predictor, self.effects).posteriors(keys, apart=False)
        known = ((block, groups) for block, groups in found if block.keys)
        return attrs.evolve(self, predictor=levels.learned(model.predictor, design, free, known))

    def _solved(
        self, keys: Sequence[str], design: Design, threads: Threads, budget: float
    ) -> "Model":
        passes = Local(chunks(design), threads)
        return self.with_groups(keys, self.predictor.solve_all(passes, budget))

    def _added(self, keys: Sequence[str], design: Design) -> "Model":
        lookup, blocks = Lookup(self.predictor, self.effects), []
        for before, groups in lookup.posteriors(keys, apart=True, since=np.inf, before=_MOST_TIMES):
            rows = design if len(groups) == len(keys) else design.take(groups)
            named = [keys[g] for g in groups.tolist()]
            blocks.append(
                attrs.evolve(self.predictor.solved(rows, before).without_rows(), keys=named)
            )
        _warn_unconverged(blocks)
        return attrs.evolve(self, effects=self.effects.add(*blocks))


def _warn_unconverged(blocks: Sequence[Block]) -> None:
    if unconverged := sum(block.unconverged for block in blocks):
        tasks = sum(block.coef.shape[0] * block.coef.shape[1] for block in blocks)
        message = f"On {unconverged} of {tasks} tasks: {Status.STOPPED_SHORT.value}"
        warnings.warn(message, ConvergenceWarning, stacklevel=6)
