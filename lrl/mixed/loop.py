"""The loop that maximises the marginal likelihood over the variances and the shared effects.

Every variance is updated by MacKay's rule: the sum of its squared coefficients, divided by their
effective degrees of freedom. For the factors' levels those are estimated with random probe vectors,
so no large matrix is inverted. The probes also estimate how many of the groups' degrees of freedom
the shared part uses, which makes the estimates close to REML's.
"""

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.core.arrays import Array
from lrl.mixed.design.layout import Layout
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Family, Linked
from lrl.mixed.gaussian.priors import COMMON, Covariance, Prior
from lrl.mixed.gaussian.shared import ExactBlock, Shared
from lrl.mixed.gaussian.step import Step, damped
from lrl.mixed.gaussian.system import Estimate, normal_equations
from lrl.mixed.variance_terms import VarianceTerms
from lrl.training.passes import Passes


def maximize(
    passes: Passes, at: Estimate, form: Covariance, target: Array, rounds: int, tol: float = 3e-3
) -> Estimate:
    """Improve the estimate `at`. The groups' covariance has this `form`, shrunk to `target`."""
    for _ in range(rounds):
        # Solve the tasks, and expand the loss about their solutions: expansion.py.
        equations, gradient = normal_equations(passes, at, at.shared.penalty)
        # Move the shared coefficients, those of the levels among them: step.py.
        step = Step.of(equations, gradient - equations.penalty * at.coef, at)
        shared, mean = at.split(at.coef + step.change, at.layout)
        # Sum the residuals and the random effects after that step: variance_terms.py.
        terms = VarianceTerms.of(passes, at, equations, step)
        # Move the variances of the shared blocks, and the groups' covariance: priors.py.
        variances, shared_moved = step.variances(at, equations, terms.noise)
        root, moved = form.step(at.prior.root, terms.P, terms.W / terms.noise, target)

        shared = Shared(
            shared.coef,
            equations.precision,
            shared.blocks,
            variances,
            terms.noise,
            terms.smoothing,
            ExactBlock(equations.exact, equations.inverse),
        )
        prior, dof = Prior.from_root(root, mean), float(step.dof.sum())
        at = Estimate(at.family, at.layout, shared, prior, dof, terms.deviance)
        if moved + shared_moved < tol * max(np.trace(terms.P) + dof, 1.0):
            break
    return at


def start(family: Family, layout: Layout, design: Design, variance: float = 1.0) -> Estimate:
    """Return an estimate that has seen no rows, with this total variance between groups."""
    plain = Prior.plain(layout.zero_mean(design.n_responses))
    root = np.diag(np.sqrt(variance * np.diag(plain.covariance)))
    return Estimate(family, layout, Shared.blank(layout, design), Prior.from_root(root, plain.mean))


def first_fit(
    passes: Passes, family: Family, layout: Layout, design: Design, rounds: int
) -> Estimate:
    """Return the fit with one variance for all slopes.

    Where a feature's effect within groups differs from its effect between them, the likelihood has
    a mode for each. A start with a large variance between groups (`loose`) finds the first, and one
    with a small variance (`tight`) the second.
    """
    tight, is_linked = start(family, layout, design), isinstance(family, Linked)
    target = tight.prior.covariance
    loose = start(family, layout, design, 30.0 if family.classifies or is_linked else 1e3)
    # Damped steps take long to reach the large coefficients of a softmax or a link.
    is_slow = is_linked or family.softmax_over or not family.likelihood
    tight = maximize(passes, tight, COMMON, target, 30 if is_slow else rounds)
    if family.likelihood:
        loose = maximize(passes, loose, COMMON, target, min(rounds, 3))
    # With few rows a task the likelihood is flat as the noise goes to 0, so `loose` must win
    # clearly.
    return (
        maximize(passes, loose, COMMON, target, rounds)
        if loose.deviance < tight.deviance - 8
        else tight
    )


def solve_shared(passes: Passes, at: Estimate) -> Estimate:
    """Return the estimate with its coefficients solved accurately, and its variances unchanged."""
    equations, gradient = normal_equations(passes, at, at.shared.penalty)
    penalised = gradient - at.shared.penalty * at.coef
    change = damped(equations.solve(penalised[:, :, None], 1e-4)[:, :, 0], at)
    shared, mean = at.split(at.coef + change, at.layout)
    shared = attrs.evolve(shared, precision=equations.precision, covariance=equations.covariance())
    return attrs.evolve(at, shared=shared, prior=at.prior.with_mean(mean))


def update_shared(passes: Passes, at: Estimate, free: NDArray[np.bool_]) -> Shared:
    """Return the shared part after further rows, with its old posterior as the prior.

    Only the columns that are `free` move. The variances stay as they are.
    """
    before = at.shared
    penalty = np.where(free, before.precision, 1e30)
    for _ in range(1 if at.family.quadratic else 10):
        equations, gradient = normal_equations(passes, at, penalty)
        penalised = gradient - penalty * (at.shared.coef - before.coef)
        change = free * damped(equations.solve(penalised[:, :, None], 1e-6)[:, :, 0], at)
        at = attrs.evolve(at, shared=attrs.evolve(before, coef=at.shared.coef + change))
        if np.abs(change).max() < 1e-3:
            break
    return attrs.evolve(at.shared, precision=before.precision + free * equations.diagonal)
