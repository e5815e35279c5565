"""Rows with their latest sites, which make them a Gaussian `System`."""

from typing import NamedTuple

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.compiled import vectorized
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Family, Sites
from lrl.mixed.families.modes import Modes
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.system import Columns, Marginals, System

_GAP = 1e-4
# New sites are matched at most so often before anything else moves, or until they move this little.
_FIRST_PASSES, _SETTLED = 8, 0.3


class Fit(NamedTuple):
    """How well a system fits its rows.

    Attributes:
        misfit: Twice the losses and the tasks' penalties, in units of the noise.
        moved: The sum of the squared moves of the sites, weighted by their information.
        squares: `Family.squares`.
        errors: The weighted sum of (score − target)², under a loss that is no likelihood.
    """

    misfit: float
    moved: float = 0.0
    squares: float | None = None
    errors: float = 0.0


@attrs.define(eq=False)
class Working:
    """Some whole groups, the columns A of their shared coefficients, and their sites so far."""

    design: Design
    A: Columns
    sites: Sites | None = None
    modes: Modes | None = None

    def system(
        self, family: Family, coef: Array, prior: Prior, noise: float, smoothing: float
    ) -> System:
        """Return the rows as Gaussian ones, under these coefficients of A and this prior.

        A kinked loss is solved with a `smoothing`, which bounds its curvature.
        """
        rows = self.design
        offsets = rows.offsets.T + self.A.times(coef[:, :, None]).reshape(len(coef), -1)
        scores = offsets + np.atleast_2d(prior.mean) @ rows.Z.T

        def under(sites: Sites) -> System:
            W, ties = family.whitening(rows, sites), sites.ties
            ties = None if ties is None else rows.weights * ties
            parts = rows.task_starts, W, sites.targets, scores, ties
            return System(self.A, rows.Z, prior.root, *parts)

        if family.quadratic:
            return under(family.own_sites(rows))
        if family.uses_solver:
            self.sites = self._at_modes(family, offsets, prior, smoothing)
        if not self.sites:
            variances = np.square(rows.Z @ prior.root).sum(axis=1) + 0 * scores
            self.sites = family.sites(rows, Marginals(scores, variances, 0 * scores), None, noise)
            for _ in range(_FIRST_PASSES):
                before = self.sites
                self.sites = family.sites(rows, under(before).marginals(), before, noise)
                if np.mean((self.sites.scores - before.scores) ** 4) < _SETTLED**4:
                    break
        return under(self.sites)

    def refresh(self, family: Family, system: System, noise: float, *levels: Array) -> Fit:
        """Match the sites to the system's posterior. `levels` are as in `System.marginals`."""
        rows, old = self.design, self.sites
        if family.quadratic or not old:
            return Fit(system.misfit)
        errors = 0.0 if family.likelihood else np.sum(rows.weights * (old.scores - rows.Y.T) ** 2)
        if family.uses_solver:
            return Fit(old.misfit, errors=errors)
        found = system.marginals(*levels)
        powers = (
            _powers(rows, system, found) if family.propagates and not family.softmax_over else 1.0
        )
        self.sites = new = family.sites(rows, found, old, noise, powers)
        penalty = np.vdot(found.pulls, found.means - system.scores)
        moved = np.sum(rows.weights * new.curvature * (new.scores - found.means) ** 2)
        # A level that moves takes up some of the rows' squares. The whitened ones allow for it.
        squares = None if rows.dynamics.size else family.squares(rows, new.scores)
        return Fit(new.misfit + penalty, moved, squares, errors)

    def kept(self, system: System) -> Fit:
        """Like `refresh`, but the sites stay. Those of tied responses follow the system's move."""
        self.sites = self.sites and attrs.evolve(self.sites, targets=system.targets)
        return Fit(0.0)

    def _at_modes(self, family: Family, offsets: Array, prior: Prior, smoothing: float) -> Sites:
        rows = attrs.evolve(self.design, offsets=offsets.T)
        self.modes = Modes.of(
            rows, family, prior, _GAP, smoothing * (not family.smooth), self.modes
        )
        scores, slopes = self.modes.scores, self.modes.slopes
        sites = family.sites(rows, Marginals(scores, 0 * scores, 0 * scores), None, 1.0)
        departures = scores - offsets - np.atleast_2d(prior.mean) @ rows.Z.T
        misfit = sites.misfit - float(np.vdot(rows.weights * slopes, departures))
        if family.likelihood:
            return attrs.evolve(sites, misfit=misfit)
        curvature = np.full(scores.shape, 1 / smoothing)
        if family.smooth:
            # Newton's step would be infinite where the loss is linear, so curvatures have a floor.
            own = vectorized(family.loss, "curvature", scores.ravel(), rows.Y.T.ravel())
            curvature = np.maximum(own, max(own.mean(), 0.1)).reshape(scores.shape)
        else:
            # The gradients are those of the smoothed loss, so the misfit must be too.
            duals = vectorized(family.loss, "conjugate", slopes.ravel(), rows.Y.T.ravel())
            losses = slopes * (scores - smoothing * slopes / 2) - duals.reshape(scores.shape)
            misfit += 2 * float(np.sum(rows.weights * losses)) - sites.misfit
        return Sites.at(scores, slopes, curvature, misfit)


def _powers(rows: Design, system: System, found: Marginals) -> Array:
    """Return for each row how many of its task's observations say the same as it does.

    Sites that are matched one at a time make the posterior of such a task too narrow, as where all
    its labels are 0. So each is matched as that many copies at once (Minka, 2004), which is exact
    for equal rows.
    """
    shape, firsts = found.means.shape, rows.starts[:-1]
    information, copies = system.W.information.reshape(shape), np.maximum(rows.weights, 1.0)

    def total(values: Array) -> Array:
        return np.add.reduceat(values, firsts, axis=1)[:, rows.owners]

    # Each score's covariance, and then its correlation, with its task's sum of information × score.
    shared = 1 - system.pulls(np.ones((found.means.size, 1))).reshape(shape) / information
    scales = np.sqrt(np.maximum(found.variances * total(information * shared), 1e-300))
    alike = np.clip(shared / scales, 0.0, 1.0) ** 3 * found.pulls
    pairs = (total(alike) ** 2 - total(alike**2 / copies)) / (
        total(found.pulls**2 / copies) + 1e-300
    )
    # A cavity must keep some precision, so no more is taken out than the task's rows have put in.
    room = np.minimum(total(information), 0.98 / np.maximum(found.variances, 1e-300))
    return np.minimum(1 + pairs, room / information * copies).clip(1.0)
