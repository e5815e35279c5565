"""Estimates the drift by maximum likelihood, alternating with the rest of the model."""

import itertools
from typing import Any

import attrs
import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import ndtri

from lrl.core.arrays import Array
from lrl.mixed import loop
from lrl.mixed.design.chunks import chunks
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Family, family_of
from lrl.mixed.gaussian.priors import COMMON, DIAGONAL, MOST, Prior
from lrl.mixed.gaussian.system import deviance
from lrl.mixed.loop import Estimate
from lrl.mixed.time.drift import LEAST_NOISE, Drift, Filtering
from lrl.registry.lookup import resolve_pair
from lrl.training.passes import Local, Threads

# A drift is kept if it saves this much deviance. It is about a test at the 5% level.
_SIGNIFICANT = 6.0
_TURNS = 3


def surrogate(family: Family) -> Family:
    """Return the family to estimate the drift under, which must be a likelihood."""
    if family.likelihood:
        return family
    return family_of(*resolve_pair("logistic" if family.classifies else "squared", None))


def fit_drift(at: Estimate, family: Family, design: Design, threads: Threads) -> Drift | None:
    """Return the groups' drift, or None if they show none. `at` is a `surrogate`'s fit without."""
    design = design.in_time_order()
    gaps = np.diff(design.times)[np.diff(design.owners) == 0]
    if not (gaps > 0).any():
        return None
    shortest, span = float(np.median(gaps[gaps > 0])), float(np.ptp(design.times))
    # In logarithms: the variance, the timescale, the roughness, and a multiple of the covariance.
    most = MOST if at.family.dispersed else 25.0
    bounds = np.log([(1e-4, most), (shortest / 2, 10 * span), (1e-3, 1.0), (1e-4, 1e4)])
    middle, passes = np.sqrt(shortest * span), Local(chunks(design), threads)
    # A rough drift and a smooth one are often two modes, so the first turn starts from each.
    sizes = (0.3, 3, 30), (0.3 * middle, 3 * middle)
    starts = [np.log(list(itertools.product(*sizes, [rough], [1]))) for rough in (1, 0.01)]
    # A family's own noise at first takes up the drift's roughness, and gives it back slowly.
    for turn in range(turns := _TURNS + 2 * family.needs_loop * (not family.classifies)):
        cost = _Deviance(at, design)
        firsts = (min(own.clip(*bounds.T), key=cost) for own in starts)
        x = min((_minimum(cost, first, bounds) for first in firsts), key=cost)
        if not turn and cost(x) > cost(np.array([-30.0, 0, 0, 0])) - _SIGNIFICANT:
            return None
        drift, prior, starts = _drift(x), at.prior, [np.array([[*x[:3], 0.0]])]
        prior = Prior(prior.representation, prior.strength / np.exp(x[3]))
        at = attrs.evolve(at, family=attrs.evolve(at.family, drift=drift), prior=prior)
        for form in (COMMON, DIAGONAL) if turn < turns - 1 else ():
            at = loop.maximize(passes, at, form, at.prior.covariance, rounds=3)
            at = loop.with_own_parameters(passes, at, form) if form is DIAGONAL else at
    drift = attrs.evolve(drift, unit=at.shared.noise)
    return drift if family.likelihood else _converted(drift, family)


def _converted(drift: Drift, family: Family) -> Drift:
    """Return a surrogate's drift with its variance in the units of this family's loss."""
    if family.classifies:
        # Margins are about half as large as logits, and a loss on them half as large too.
        return attrs.evolve(drift, variance=drift.variance / 2, unit=0.5)
    # The mean of slope × residual generalises the squared loss's noise variance to any loss.
    residuals = np.sqrt(drift.unit) * ndtri((np.arange(64) + 0.5) / 64)
    dispersion = np.mean(family.expansion(residuals, 0 * residuals)[0] * residuals)
    unit = max(float(dispersion), 1e-3 * drift.unit)
    return attrs.evolve(drift, variance=drift.variance * drift.unit / unit, unit=unit)


def _drift(x: Array) -> Drift:
    variance, timescale, roughness = np.exp(x[:3]).tolist()
    return Drift(variance, timescale, 1 - roughness)


def _minimum(cost: "_Deviance", start: Array, bounds: Array) -> Array:
    steps = np.where(start + 1 < bounds[:, 1], 1.0, -1.0)
    simplex = np.vstack([start, start + np.diag(steps)])
    options: Any = {"initial_simplex": simplex, "xatol": 0.1, "fatol": 0.5, "maxfev": 150}
    return minimize(cost, start, method="Nelder-Mead", bounds=Bounds(*bounds.T), options=options).x


class _Deviance:
    """That of the rows' sites, with the shared part held fixed."""

    def __init__(self, at: Estimate, design: Design) -> None:
        self.system, self.dispersed = loop.row_system(at, design), at.family.dispersed
        self.times = np.tile(design.times, design.n_responses)
        self.observations = design.n_responses * int(design.copies.sum())

    def __call__(self, x: Array) -> float:
        system = self.system
        W = Filtering.of(_drift(x), system.W.information, self.times, system.starts)
        system = attrs.evolve(system, W=W, L=np.exp(x[3] / 2) * system.L)
        misfit = system.misfit
        noise = max(misfit / self.observations, LEAST_NOISE) if self.dispersed else 1.0
        return deviance(misfit, system.log_determinant, self.observations, noise)
