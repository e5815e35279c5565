"""The loop over the model's parts, which maximises the marginal likelihood.

Every variance moves by MacKay's rule: the sum of its squared coefficients, over the degrees of
freedom that they use. For the levels those come from random probes, so no trace of an inverse is
taken. The probes also show how much of the groups' freedom the shared part has taken, which makes
the estimates close to REML's.
"""

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.core.arrays import Array
from lrl.mixed.chunks import Chunk
from lrl.mixed.design import Design
from lrl.mixed.equations import NormalEquations
from lrl.mixed.expansion import Estimate, expansions, normal_equations
from lrl.mixed.family import Family
from lrl.mixed.layout import Layout
from lrl.mixed.priors import COMMON, Covariance, Prior, square_root
from lrl.mixed.shared import Shared
from lrl.training.passes import Passes


def maximize(
    passes: Passes, at: Estimate, form: Covariance, target: Array, rounds: int, tol: float = 3e-3
) -> Estimate:
    """Climb from `at`, with the groups' covariance of this form and drawn towards `target`."""
    for _ in range(rounds):
        # Solve the tasks, and expand the loss about their solutions: expansion.py.
        equations, gradient = normal_equations(passes, at, at.shared.penalty)
        # Move the shared coefficients, those of the levels among them: equations.py.
        step = Step.of(equations, gradient - equations.penalty * at.coef, at)
        # See what that leaves to the groups and to the noise.
        left = Remainder.of(passes, at, equations, step)
        noise = left.noise(step.freedom.sum()) if at.family.dispersed else 1.0
        # Move the variances: the shared blocks', and the groups' in priors.py.
        shared, mean, shared_change = step.taken(at, equations, noise, left.smoothing)
        root, change = form.step(at.prior.root, left.P, left.W / noise, target)
        prior, freedom = Prior.from_root(root, mean), float(step.freedom.sum())
        at = Estimate(at.family, at.layout, shared, prior, noise, freedom, left.deviance)
        if change + shared_change < tol * max(np.trace(left.P) + freedom, 1.0):
            break
    return at


def start(family: Family, layout: Layout, design: Design, variance: float = 1.0) -> Estimate:
    """Return an estimate that has seen no rows, with this total variance between groups."""
    q, heads = len(layout.varying), design.heads
    plain = Prior.plain(np.zeros(q if heads == 1 else (heads, q)))
    root = np.diag(np.sqrt(variance * np.diag(plain.covariance)))
    return Estimate(family, layout, Shared.blank(layout, design), Prior.from_root(root, plain.mean))


def first_fit(
    passes: Passes, family: Family, layout: Layout, design: Design, rounds: int
) -> Estimate:
    """Return the fit with one variance for all slopes.

    Where a feature's effect within groups differs from its effect between them, the likelihood has
    a mode for each. A loose start finds the first, and a tight one the second.
    """
    tight = start(family, layout, design)
    target = tight.prior.covariance
    loose = start(family, layout, design, 30.0 if family.classifies else 1e3)
    tight = maximize(passes, tight, COMMON, target, rounds if family.likelihood else 30)
    if family.likelihood:
        loose = maximize(passes, loose, COMMON, target, min(rounds, 3))
    # Short tasks leave the likelihood flat all the way to no noise, so a tie goes to the tight one.
    return (
        maximize(passes, loose, COMMON, target, rounds)
        if loose.deviance < tight.deviance - 8
        else tight
    )


def settled(passes: Passes, at: Estimate) -> Estimate:
    """Return the estimate with its coefficients solved finely, under its present variances."""
    equations, gradient = normal_equations(passes, at, at.shared.penalty)
    pull = gradient - at.shared.penalty * at.coef
    change = _damped(equations.solve(pull[:, :, None], 1e-4)[:, :, 0], at)
    shared, mean = at.split(at.coef + change, at.layout)
    shared = attrs.evolve(shared, precision=equations.diagonal + equations.penalty)
    return attrs.evolve(at, shared=shared, prior=at.prior.with_mean(mean))


def filtered(passes: Passes, at: Estimate, free: NDArray[np.bool_]) -> Shared:
    """Return the shared part after further rows, with its old posterior as the prior.

    Only the columns that are `free` move. The variances stay as they are.
    """
    before = at.shared
    penalty = np.where(free, before.precision, 1e30)
    for _ in range(1 if at.family.quadratic else 10):
        equations, gradient = normal_equations(passes, at, penalty)
        pull = gradient - penalty * (at.shared.coef - before.coef)
        change = free * _damped(equations.solve(pull[:, :, None], 1e-6)[:, :, 0], at)
        at = attrs.evolve(at, shared=attrs.evolve(before, coef=at.shared.coef + change))
        if np.abs(change).max() < 1e-3:
            break
    return attrs.evolve(at.shared, precision=before.precision + free * equations.diagonal)


@attrs.frozen(eq=False)
class Step:
    """Newton's step for the coefficients of A, and what it shows of their posterior covariance V.

    Attributes:
        change: heads × columns.
        gain: Twice what the step saves of the objective.
        freedom: The degrees of freedom that each block uses.
        left: heads × columns × probes.
        right: Likewise. The mean of left·rightᵀ estimates V, on the columns that are not Z's.
    """

    change: Array
    gain: float
    freedom: Array
    left: Array
    right: Array

    @classmethod
    def of(cls, equations: NormalEquations, gradient: Array, at: Estimate) -> "Step":
        penalty, exact = equations.penalty, equations.exact
        probed = np.ones(penalty.shape[1], bool)
        probed[at.layout.varying] = False
        # Many columns average out a probe's luck by themselves.
        count = (0, 4, 2, 1)[np.searchsorted([0, 128, 20_000], probed.sum())]
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(probed), count)) * probed[:, None]
        roots = np.sqrt(penalty)[:, :, None]
        solved = equations.solve(np.dstack([gradient, roots * signs]), 0.05)
        change, left = _damped(solved[:, :, 0], at), solved[:, :, 1:]
        used = 1 - (signs * roots * left).sum(axis=2) / max(count, 1)
        used[:, exact] = 1 - penalty[:, exact] * np.einsum("hjj->hj", equations.inverse)
        freedom = np.bincount(at.shared.blocks, used.sum(axis=0), len(at.shared.variances))
        gain = float(np.vdot(change, gradient))
        return cls(change, gain, np.maximum(freedom, 0.0), left, signs / roots)

    def taken(
        self, at: Estimate, equations: NormalEquations, noise: float, smoothing: float
    ) -> tuple[Shared, Array, float]:
        """Return the next shared part, the next mean of Z, and about how much is still changing."""
        coef, blocks, old = at.coef + self.change, at.shared.blocks, at.shared.variances
        squares = np.bincount(blocks, (coef**2).sum(axis=0), len(old))
        sizes = np.bincount(blocks, equations.diagonal.any(axis=0), len(old))
        # One imagined coefficient, of a block that explains all of y, keeps a variance above 0.
        variances = (squares + 1 / np.maximum(sizes, 1)) / (self.freedom + 1) / noise
        variances = np.minimum(variances, 1e9 if at.family.dispersed else 1e3)
        shared, mean = at.split(coef, at.layout)
        precision = equations.diagonal + equations.penalty
        shared = Shared(shared.coef, precision, blocks, variances, smoothing)
        # A variance far above the data's own precision changes no coefficient as it moves.
        shrunk = self.freedom * np.maximum(1 - self.freedom / np.maximum(len(coef) * sizes, 1), 0)
        change = float(np.sqrt(shrunk * self.freedom) @ np.log(variances / old) ** 2)
        return shared, mean, change + (0.0 if at.family.quadratic else self.gain / noise)


def _damped(change: Array, at: Estimate) -> Array:
    """Shorten a step of a loss that flattens out, since a whole one from there overshoots."""
    if at.family.quadratic:
        return change
    exact = at.layout.exact
    return np.clip(change / max(float(np.linalg.norm(change[:, exact])) / 2, 1.0), -2, 2)


@attrs.frozen(eq=False)
class Remainder:
    """Sums over the tasks after a step. P and W are those of `Covariance.step`, but for φ."""

    P: Array
    W: Array
    squares: float
    count: int
    tasks: int
    deviance: float
    smoothing: float

    @classmethod
    def of(
        cls, passes: Passes, at: Estimate, equations: NormalEquations, step: Step
    ) -> "Remainder":
        V = np.dstack([step.change, step.left, step.right])
        W, taken, squares, count, tasks, volume, primal, misses, weight = passes.sum(_sums, at, V)
        L, z = at.prior.root, np.searchsorted(equations.exact, at.layout.varying)
        P, W = L.T @ equations.block.sum(axis=0)[np.ix_(z, z)] @ L, L.T @ W @ L
        if step.left.size:
            P = _less(P, L.T @ (taken + taken.T) @ L / (2 * step.left.shape[2]))
        penalty = float(np.vdot(equations.penalty, (at.coef + step.change) ** 2))
        misfit = max(squares + float(np.trace(W)) + penalty, 1e-300)
        deviance = volume + (count * np.log(misfit) if at.family.dispersed else 2 * primal)
        # A kink is smoothed over about the width of the residuals.
        smoothing = float(np.clip(np.sqrt(misses / weight), 1e-3, 1.0)) if misses else 1.0
        return cls(P, W, squares, count, tasks, float(deviance), smoothing)

    def noise(self, shared_freedom: float) -> float:
        spare = max(self.count - np.trace(self.P) - shared_freedom, 1e-3 * self.count)
        # One imagined row of pure noise, weighted down as real ones come, keeps this above 0.
        imagined = np.exp(-spare)
        return float(max((self.squares + imagined) / (spare + imagined), 1e-12))


def _less(P: Array, taken: Array) -> Array:
    """Return P − taken. The latter is an estimate, so it is kept between 0 and 95% of P."""
    R = square_root(P, 1e-12, np.inf)
    inverse = np.linalg.inv(R)
    kept = R @ square_root(np.eye(len(P)) - inverse @ taken @ inverse, 0.05, 1.0)
    return kept @ kept.T


def _sums(
    chunk: Chunk, at: Estimate, V: Array
) -> tuple[Array, Array, float, int, int, float, float, float, float]:
    q, probes, design = len(at.layout.varying), V.shape[2] // 2, chunk.design
    W, taken, squares = np.zeros((q, q)), np.zeros((q, q)), 0.0
    found = expansions(chunk, at)
    for each, v in zip(found, V, strict=True):
        U = each.times(v)
        U[:, 0] = each.residuals - U[:, 0]
        own, *probed = (each.S @ U).T
        modes = each.by_task(own)
        W, squares = W + modes.T @ modes, squares + float(own @ own)
        for left, right in zip(probed[:probes], probed[probes:], strict=True):
            taken += each.by_task(left).T @ each.by_task(right)
    volume, primal, misses = np.sum([(e.S.log_determinant, e.primal, e.misses) for e in found], 0)
    count, weight = design.heads * int(design.copies.sum()), design.heads * design.weights.sum()
    return W, taken, squares, count, design.heads * len(design), volume, primal, misses, weight
