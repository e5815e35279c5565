"""The loop that maximises the marginal likelihood over the shared effects and the variances."""

import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.results import Certificate
from lrl.mixed.design.chunks import Chunk
from lrl.mixed.design.layout import LEVELS, Layout
from lrl.mixed.design.rows import Design, indicators
from lrl.mixed.families import Family
from lrl.mixed.gaussian.equations import NormalEquations
from lrl.mixed.gaussian.priors import COMMON, LEAST, MOST, Covariance, Prior, Structure
from lrl.mixed.gaussian.shared import ExactBlock, Shared
from lrl.mixed.gaussian.step import Step, damped, task_sums
from lrl.mixed.gaussian.system import Columns, System, deviance, normal_equations
from lrl.mixed.working import Working
from lrl.training.passes import Passes, Sums

# A prior variance under which an intercept is all but free.
FLAT = 100.0
# Past this variance of their intercepts, groups have one label each. The likelihood then rises
# without end, and further rounds would only scale all up until the sites no longer settle.
_SEPARATED = 500.0
# A family's own parameters are fitted on at most so many rows.
_LEFT_OUT = 2**15


@attrs.frozen(eq=False)
class Estimate:
    """All parameters but the groups' own coefficients.

    Attributes:
        certificates: That of C in each round so far.
    """

    family: Family
    layout: Layout
    shared: Shared
    prior: Prior
    certificates: tuple[Certificate, ...] = ()
    version: uuid.UUID = attrs.field(init=False, factory=uuid.uuid4)

    @classmethod
    def blank(
        cls, family: Family, layout: Layout, design: Design, variance: float = 1.0
    ) -> "Estimate":
        """Return an estimate that has seen no rows, with this total variance between groups."""
        plain = Prior.plain(layout.zero_mean(design.n_responses))
        root = np.diag(np.sqrt(variance * np.diag(plain.covariance)))
        return cls(family, layout, Shared.blank(layout, design), Prior.from_root(root, plain.mean))

    @property
    def coef(self) -> Array:
        """The shared coefficients with the prior's mean among them: responses × columns of A."""
        coef = self.shared.coef.copy()
        coef[:, self.layout.varying] = self.prior.mean
        return coef

    def split(self, coef: Array, layout: Layout) -> tuple[Shared, Array]:
        """Return `coef` as the shared part of `layout`, and the mean of its varying features."""
        mean, rest = coef[:, layout.varying], coef.copy()
        rest[:, layout.varying] = 0.0
        return attrs.evolve(self.shared, coef=rest), mean if len(mean) > 1 else mean[0]

    def with_coef(self, coef: Array) -> "Estimate":
        shared, mean = self.split(coef, self.layout)
        return attrs.evolve(self, shared=shared, prior=self.prior.with_mean(mean))


def maximize(
    passes: Passes,
    at: Estimate,
    form: Covariance,
    target: Array,
    rounds: int,
    tol: float = 3e-3,
    *,
    gap: float | None = None,
    stride: int = 1,
) -> Estimate:
    """Improve the estimate `at`. The groups' covariance has this `form`, shrunk to `target`.

    It stops once the variances move by about the root of `tol`. Where sites follow them, they
    move slowly and drag the effects along, so they get Nesterov's momentum.

    Args:
        gap: If it is given, each round's certificate is kept, and the last must be within it.
        stride: The sites are matched once in so many rounds.
    """
    before, run = _logarithms(at) if at.family.propagates else np.zeros(0), 0
    ahead, found = before, at
    for done in range(rounds):
        last = Round.of(passes, at, matches=done % stride == 0)
        (found, moved), is_near = last.with_variances(form, target), True
        if gap is not None and form.structure is not Structure.FIXED:
            found = attrs.evolve(
                found, certificates=(*at.certificates, last.certificate(form, target))
            )
            is_near = found.certificates[-1].gap <= gap
        if is_near and moved < tol * max(np.trace(last.P) + last.step.dof.sum(), 1.0):
            break
        if not at.family.propagates:
            at = found
            continue
        is_learned = at.family.classifies and form.structure is not Structure.FIXED
        if is_learned and found.prior.covariance[-1, -1] > _SEPARATED:
            break
        now = _logarithms(found)
        run = run + 1 if np.vdot(now - ahead, now - before) > 0 else 1
        ahead, before = now + np.clip((run - 1) / (run + 2) * (now - before), -1, 1), now
        at = _from_logarithms(found, ahead, form) if run > 1 else found
    return found


def _logarithms(at: Estimate) -> Array:
    """Return the matrix logarithm of C, flattened, and those of the shared blocks' variances."""
    values, vectors = np.linalg.eigh(at.prior.covariance)
    logarithm = vectors * np.log(np.maximum(values, LEAST)) @ vectors.T
    return np.append(logarithm, np.log(at.shared.variances))


def _from_logarithms(at: Estimate, logarithms: Array, form: Covariance) -> Estimate:
    q = len(at.layout.varying)
    of_C, variances = logarithms[: q * q].reshape(q, q), np.exp(logarithms[q * q :])
    values, vectors = (
        np.linalg.eigh(of_C) if form.structure is Structure.FULL else (np.diag(of_C), np.eye(q))
    )
    root = vectors * np.sqrt(np.exp(values).clip(LEAST, MOST)) @ vectors.T
    prior = at.prior if form.structure is Structure.FIXED else Prior.from_root(root, at.prior.mean)
    return attrs.evolve(at, shared=attrs.evolve(at.shared, variances=variances), prior=prior)


@attrs.frozen(eq=False)
class Round:
    """One step of the shared coefficients and of the sites, and the sums that the variances need.

    Attributes:
        at: The estimate after the step, with its variances as they were.
        P: As in `Covariance.step`.
        W: Likewise.
        noise: The next noise variance. It is 1 unless the family is dispersed.
        objective: The paper's, on the sites: ½rᵀSr.
        deviance: −2 log likelihood, less that of rows whose losses are 0.
        moved: About how far the coefficients and the sites are from settling.
    """

    at: Estimate
    equations: NormalEquations
    step: Step
    P: Array
    W: Array
    noise: float
    objective: float
    observations: int
    deviance: float
    moved: float

    @classmethod
    def of(
        cls,
        passes: Passes,
        at: Estimate,
        tol: float = 0.05,
        *,
        moves: bool = True,
        matches: bool = True,
    ) -> "Round":
        """Take the step, solved to `tol`, if it `moves`. Then renew the sites, if it `matches`."""
        family, shared, varying = at.family, at.shared, at.layout.varying
        equations, gradient = equations_at(passes, at)
        step = Step.of(equations, gradient, shared, varying, tol)
        change = moves * (step.change if family.quadratic else damped(step.change, equations.exact))
        sums = passes.sum(_after_step, at, change, step.probes, equations.precision, matches)
        W, probed, freedom, whitened, squares, misfit, moved, errors, log_det, rows, weight = sums
        P = freedom[0] / freedom[1] * step.expected(equations, at.prior.root, varying, probed)

        noise = 1.0
        if family.dispersed:
            dof = max(rows - np.trace(P) - step.dof.sum(), 1e-3 * rows)
            # A weak prior keeps the noise above 0. It is one row of pure noise, whose weight falls
            # quickly as real rows are added.
            least = 1e-6 if family.time else 1e-12
            noise = float(max((squares + np.exp(-dof)) / (dof + np.exp(-dof)), least))
        if not family.quadratic:
            moved += float(np.vdot(change, gradient))
        coef, is_level = at.coef + change, shared.blocks >= LEVELS
        misfit += np.sum(is_level * equations.penalty * coef**2)
        log_det += equations.free_share * np.sum(
            is_level * np.log(equations.precision / shared.penalty)
        )
        shared = attrs.evolve(
            shared,
            precision=equations.precision,
            # A kink is smoothed over about the size of the residuals.
            smoothing=float(np.clip(np.sqrt(errors / weight), 1e-3, 1.0)) if errors else 1.0,
            covariance=ExactBlock(equations.exact, equations.inverse),
        )
        after, objective = attrs.evolve(at, shared=shared).with_coef(coef), whitened + np.trace(W)
        fit = objective / noise / 2, rows, deviance(misfit, log_det, rows, noise), moved / noise
        return cls(after, equations, step, P, W / noise, noise, *fit)

    def certificate(self, form: Covariance, target: Array) -> Certificate:
        """Return the bounds, for one observation, on the paper's problem that C solves."""
        shrinkage, gap = form.bounds(self.at.prior.root, self.P, self.W, target)
        upper = (self.objective + shrinkage / 2) / self.observations
        return Certificate(upper, upper - gap / 2 / self.observations)

    def with_variances(self, form: Covariance, target: Array) -> tuple[Estimate, float]:
        """Return the estimate after MacKay's update, and about how far all is from settling."""
        at, most = self.at, 1e9 if self.at.family.dispersed else 1e3
        root, moved = form.step(at.prior.root, self.P, self.W, target)
        # A standardised target's intercept is near 0, but any other may be far from it.
        limits = most, 1.0 if at.family.quadratic else FLAT
        variances, more = self.step.variances(
            at.coef, at.shared, self.equations, self.noise, *limits
        )
        shared = attrs.evolve(at.shared, variances=variances, noise=self.noise)
        after = attrs.evolve(at, shared=shared, prior=Prior.from_root(root, at.prior.mean))
        return after, moved + more + self.moved


def first_fit(passes: Passes, at: Estimate, rounds: int, damped: int = 30) -> Estimate:
    """Return the fit with one variance for all slopes."""
    # Damped steps take long to reach large coefficients.
    rounds = rounds if at.family.quadratic else damped
    return maximize(passes, at, COMMON, Prior.plain(at.prior.mean).covariance, rounds)


def with_own_parameters(
    passes: Passes, at: Estimate, form: Covariance, target: Array | None = None
) -> Estimate:
    """Alternate between the family's own parameters, such as an overdispersion, and all others."""

    def left_out() -> Array:
        rows = np.hstack(passes.sum(_left_out, at)[0])
        if rows.shape[1] <= _LEFT_OUT:
            return rows
        # A row's place in its group goes with its target, so every kth would be no fair sample.
        return rows[:, np.random.default_rng(0).permutation(rows.shape[1])[:_LEFT_OUT]]

    for _ in range(8):
        if (family := at.family.refitted(left_out)) == at.family:
            return attrs.evolve(at, family=family)
        shrunk_to = Prior.plain(at.prior.mean).covariance if target is None else target
        # The sites go first, or the loop would find that nothing has moved.
        at = Round.of(passes, attrs.evolve(at, family=family), moves=False).at
        at = maximize(passes, at, form, shrunk_to, rounds=8)
    return at


def equations_at(passes: Passes, at: Estimate) -> tuple[NormalEquations, Array]:
    """Return the equations for a change of the shared coefficients, and their right-hand side."""
    total, penalty = partial(passes.sum, _on_system, at), at.shared.penalty
    equations, gradient = normal_equations(total, at.layout.exact, penalty, at.family.is_tied)
    return equations, gradient - penalty * at.coef


def working(chunk: Chunk, at: Estimate) -> tuple[Working, System]:
    """Return the chunk's rows with their sites, and their system at this estimate."""
    family, layout, shared = at.family, at.layout, at.shared

    def arrange() -> Working:
        design = layout.with_means(chunk.design)
        design = design.condensed() if family.quadratic else design
        if design is not chunk.design or design.Z.shape[1] != len(layout.varying):
            design = attrs.evolve(design, Z=layout.Z(design.X))
        return attrs.evolve(_arranged(design, layout), sites=chunk.sites if family.time else None)

    rows = chunk.kept("rows", (len(layout.varying), layout.width), arrange)
    build = partial(rows.system, family, shared.coef, at.prior, shared.noise, shared.smoothing)
    return rows, chunk.kept("system", at.version, build)


def row_system(at: Estimate, design: Design) -> System:
    """Return the system that has each of the design's rows, in their order."""
    rows, shared = _arranged(at.layout.with_means(design), at.layout), at.shared
    return rows.system(at.family, shared.coef, at.prior, shared.noise, shared.smoothing)


def _arranged(design: Design, layout: Layout) -> Working:
    levels = indicators(design.codes, len(design.factors))
    return Working(design, Columns(design.X, levels, layout.exact, layout.levels))


def _on_system(chunk: Chunk, at: Estimate, method: Callable[..., Sums], *arguments: Any) -> Sums:
    return method(working(chunk, at)[1], *arguments)


def _left_out(chunk: Chunk, at: Estimate) -> tuple[list[Array]]:
    rows, system = working(chunk, at)
    design, found = rows.design, system.marginals(at.shared.precision, at.shared.penalty)
    # One observation is left out, which for a share is all of its trials.
    powers = np.maximum(design.weights / np.maximum(design.copies, 1), 1.0)
    own = at.family.cavities(design, found, rows.sites, powers)
    variances = at.shared.noise * own.variances
    return ([np.vstack([design.Y.T, design.weights, own.means, variances, own.units])],)


def _after_step(
    chunk: Chunk, at: Estimate, change: Array, probes: Array, precision: Array, matches: bool
) -> tuple[Any, ...]:
    """Refresh the chunk's sites after this change of β, and return its sums."""
    (rows, system), shared, design = working(chunk, at), at.shared, chunk.design
    system = system.moved(change)
    W, probed, whitened = task_sums(system, probes)
    if matches or at.family.dispersed:
        fit = rows.refresh(at.family, system, shared.noise, precision, shared.penalty)
    else:
        fit = rows.kept(system)
    chunk.sites = rows.sites if at.family.propagates else None
    squares = whitened if fit.squares is None else fit.squares
    sizes = design.n_responses * int(design.copies.sum()), design.n_responses * design.weights.sum()
    return (
        W,
        probed,
        system.freedom() + 1e-300,
        whitened,
        squares,
        fit.misfit,
        fit.moved,
        fit.errors,
        system.log_determinant,
        *sizes,
    )
