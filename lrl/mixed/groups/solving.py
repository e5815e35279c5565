"""The one solver of groups: it conditions their Gaussian posteriors on further rows.

`fit` and `adapt` start from the prior, and `update` from what a group has kept. Its earlier rows
then enter through their sufficient statistics, which is exact for a quadratic loss.
"""

import attrs
import numpy as np

from lrl.core.arrays import DENSE_LIMIT, Array, Matrix, dense, is_sparse
from lrl.core.batch import dots
from lrl.core.compiled import vectorized
from lrl.core.representation import Representation
from lrl.mixed.design.rows import Design, beside, repeated, scaled_rows
from lrl.mixed.families import Family, Sites
from lrl.mixed.families.base import STEP
from lrl.mixed.families.modes import Modes
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.statistics import SufficientStatistics
from lrl.mixed.gaussian.system import Marginals
from lrl.mixed.groups.block import WEIGHT, Block
from lrl.mixed.groups.following import Following
from lrl.mixed.groups.stand_ins import StandIns, logits, pooled
from lrl.mixed.time.drift import Track

_MOST_STEPS, _UNSETTLED = 100, 0.05
# The tolerance for comparing models, which the scores need to meet only on average.
ROUGH = 0.02


def solve(
    tasks: Design,
    family: Family,
    prior: Prior,
    noise: float = 1.0,
    *,
    before: Block | None = None,
    shift: Array | None = None,
    level_variances: Array | None = None,
    tol: float = 1e-4,
    at_mean: bool = False,
    near: Sites | None = None,
) -> Block:
    """Return the posteriors of these groups, with their scores found to about `tol`.

    Args:
        before: What earlier rows have left of them.
        shift: responses × groups, to add to the prior's mean of each intercept.
        level_variances: rows × responses variances of the offsets. The rows are then in time order.
        at_mean: Whether they stay at the prior's mean.
        near: Sites of the same rows to start from.
    """
    is_new = before is None or not before.keys
    before = before or Block.blank(family, prior, len(tasks), not is_sparse(tasks.Z))
    shift = np.zeros(before.coef.shape[:2]) if shift is None else shift
    if family.uses_solver and is_new and not at_mean:
        return _at_modes(before, tasks, family, prior, shift, tol)
    tasks = tasks.in_time_order() if family.moves else tasks
    groups = (
        Following(before, tasks, family, prior, shift, noise)
        if family.time
        else Conditioning(before, tasks, family, None if at_mean else prior, shift, noise)
    )
    if family.quadratic:
        groups.condition(family.own_sites(tasks))
        return groups.block()
    # These two converge only linearly, and neither a rounded kink nor a site is more exact.
    tol = max(tol, 3e-3 if not family.smooth else 2e-3 if family.propagates and is_new else 0.0)
    sites = near if family.propagates else None
    found = groups.condition(sites) if sites else groups.before_rows()
    for done in range(_MOST_STEPS):
        if level_variances is not None:
            # They add to the cavity's variance, so a site takes no more than its share of them.
            own = np.minimum(tasks.weights, 1) * sites.curvature if sites else 0.0
            left = np.maximum(1 - own * found.variances, 1e-10)
            more = level_variances.T * left / (left + own * level_variances.T)
            found = attrs.evolve(found, variances=found.variances + more)
        # Many equal rows under a wide prior overshoot together, so later steps are shorter.
        step = STEP / max(done / 6, 1.0)
        sites, means = family.sites(tasks, found, sites, noise, step=step), found.means
        found = groups.condition(sites, step / STEP)
        steps = np.abs(found.means - means) / np.sqrt(np.maximum(noise * found.variances, 1.0))
        if (steps.mean() if tol >= ROUGH else steps.max()) < tol:
            break
    unconverged = len(np.unique(tasks.owners[steps.max(axis=0) > _UNSETTLED]))
    return attrs.evolve(groups.block(found.means), unconverged=unconverged)


class Conditioning:
    """The posteriors of some groups under given sites. All responses are stacked as tasks.

    At the old coefficients the gradients of the earlier rows and of the prior cancel. So the
    earlier rows' own residuals are only carried along, and the new rows' decide the change.
    """

    def __init__(
        self,
        before: Block,
        tasks: Design,
        family: Family,
        prior: Prior | None,
        shift: Array,
        noise: float,
    ) -> None:
        self.before, self.tasks, self.family, self.prior = before, tasks, family, prior
        count, self.shift = tasks.n_responses, shift.ravel()
        self.Z, self.starts = repeated(tasks.Z, count), tasks.task_starts
        self.times = np.tile(tasks.times, count) if family.drift else tasks.times
        self.coef = before.coef.reshape(len(self.shift), -1)
        self.change, kept = np.zeros_like(self.coef), SufficientStatistics.join(before.statistics)
        self.old_track = self.track = Track.join(before.tracks) if family.drift else None
        self.carried, moved = kept.residuals, np.zeros(len(kept.residuals))
        if shift.any():
            self.change[:, -1] = self.shift
            self.coef, moved = (
                self.coef + self.change,
                -dots(kept.columns, kept.starts, self.change),
            )
            self.old_track = self.track and self.track.moved(self.change)
            self.change[:, -1] = 0.0
        self.earlier = SufficientStatistics(beside(kept.columns, moved[:, None]), kept.starts)
        self.start = tasks.offsets.T + self._by_response(dots(self.Z, self.starts, self.coef))
        self.stand_ins = None
        if before.pooled is not None and prior and not family.drift:
            totals = before.totals[:, WEIGHT]
            self.stand_ins = StandIns(kept, totals, before.pooled, family, prior, noise)

    def before_rows(self) -> Marginals:
        """Return the posteriors of the rows' scores before any of them is seen."""
        return self._marginals(self.earlier, self.old_track, self.Z)

    def condition(self, sites: Sites, step: float = 1.0) -> Marginals:
        """Solve the groups under these sites, and return the posteriors of the rows' scores."""
        family, track = self.family, self.old_track
        information = (self.tasks.weights * sites.curvature).ravel()
        rows, W = beside(self.Z, (sites.targets - self.start).reshape(-1, 1)), None
        if track and family.drift:
            rows, track = track.through(family.drift, rows, information, self.times, self.starts)
        else:
            rows = (W := family.whitening(self.tasks, sites)) @ rows
        if self.stand_ins:
            others = np.add.reduceat(information, self.starts[:-1])
            self.earlier, self.carried = self.stand_ins.rows(self.change, self.shift, others, step)
        self.rows, self.order = self.earlier.followed_by(SufficientStatistics(rows, self.starts))
        found = self._marginals(self.rows, track, W.compared(self.Z) if W else self.Z)
        if family.quadratic:
            return found
        residuals = (sites.targets - found.means).reshape(-1, 1)
        pulls = W.transposed_times(W @ residuals)[:, 0] if W else information * residuals[:, 0]
        means = found.means
        if family.is_tied:
            # Moving all classes alike changes no probability, and the prior is least without it.
            common = self._by_response(self.change).mean(axis=0)
            means = means - dots(self.tasks.Z, self.tasks.starts, common)
            self.change -= np.tile(common, (len(means), 1))
        return Marginals(means, found.variances, self._by_response(pulls))

    def _marginals(
        self, rows: SufficientStatistics, track: Track | None, asked: Matrix
    ) -> Marginals:
        """Solve these whitened rows, and keep the change and the track that goes with it."""
        family, starts, variances = self.family, self.starts, np.zeros(self.start.size)
        if not family.propagates:
            asked, starts = asked[:0], 0 * starts
        elif track and family.drift:
            followed, variances = track.level_variances(family.drift, self.times, starts)
            asked = asked - followed
        if self.prior:
            self.change, own = rows.posterior(self.prior, asked, starts)
            variances[: len(own)] += own
        self.track, moves = (
            track and track.moved(self.change),
            dots(self.Z, self.starts, self.change),
        )
        if self.track and family.drift and not family.quadratic:
            moves += self.track.levels(family.drift, self.times, self.starts)
        means = self.start + self._by_response(moves)
        return Marginals(means, self._by_response(variances), 0 * means)

    def _by_response(self, values: Array) -> Array:
        return values.reshape(self.tasks.n_responses, -1, *values.shape[1:])

    def block(self, scores: Array | None = None) -> Block:
        """Return the groups as they were last solved, at which the rows have these scores."""
        R, starts, tasks = self.rows.columns, self.rows.starts, self.tasks
        residuals = self.rows.residuals - dots(R, starts, self.change)
        residuals += np.append(self.carried, np.zeros(self.start.size))[self.order]
        statistics, pool = SufficientStatistics.of(R, residuals, starts), None
        if scores is not None and _pools(self.family, tasks.Z):
            earlier = [self.stand_ins.as_rows()] if self.stand_ins else []
            if earlier or not self.before.keys:
                pool = pooled(
                    self.family,
                    [*earlier, (logits(self.family, scores), tasks.weights, tasks.starts)],
                )
        coef = self._by_response(self.coef + self.change)
        return self.before.after(tasks, coef, statistics, self.track, pool)


def _pools(family: Family, Z: Matrix) -> bool:
    """Whether groups keep what their stand-ins need: a likelihood that bends, and an intercept."""
    bends = family.likelihood and not (family.quadratic or family.has_sets)
    return bends and not is_sparse(Z) and Z.shape[1] <= DENSE_LIMIT


def _at_modes(
    blank: Block, tasks: Design, family: Family, prior: Prior, shift: Array, tol: float
) -> Block:
    # A solve's error is about the root of its duality gap. A quadratic loss is solved closely, so
    # that `adapt` agrees with `update`.
    gap = tol**3 if family.quadratic else tol**2 if family.smooth else max(tol**2, 1e-5)
    tasks = attrs.evolve(tasks, offsets=tasks.offsets + shift.T[tasks.owners])
    modes = Modes.of(tasks, family, prior, gap)
    scores, coef = modes.scores, blank.coef + modes.departures
    coef[:, :, -1] += shift
    if family.likelihood:
        sites = family.sites(tasks, Marginals(scores, 0 * scores, 0 * scores), None, 1.0)
    elif family.smooth:
        own = vectorized(family.loss, "curvature", scores.ravel(), tasks.Y.T.ravel())
        sites = Sites.at(scores, modes.slopes, own.reshape(scores.shape))
    else:
        sites = Sites.at(scores, modes.slopes, family.expansion(scores, tasks.Y.T)[1])
    roots = np.sqrt(tasks.weights * sites.curvature).ravel()
    R, residuals = (
        scaled_rows(repeated(tasks.Z, len(coef)), roots),
        (sites.targets - scores).ravel(),
    )
    statistics = SufficientStatistics.of(R, roots * residuals, tasks.task_starts)
    pool = None
    if _pools(family, tasks.Z):
        pool = pooled(family, [(logits(family, scores), tasks.weights, tasks.starts)])
    block = blank.after(tasks, coef, statistics, None, pool)
    return attrs.evolve(block, unconverged=modes.unconverged)


def pooled_coefficients(family: Family, design: Design) -> Array:
    """Return the responses × features of one model of all rows, with a ridge of 1."""
    rows, d = attrs.evolve(design, Z=design.X).merged(), design.X.shape[1]
    prior = Prior(Representation.identity(d).with_mean(rows.zero_mean), 1 / d)
    return dense(
        solve(rows, attrs.evolve(family, time=None, drift=None, at_mode=True), prior).coef[:, 0]
    )
