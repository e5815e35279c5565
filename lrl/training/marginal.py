"""Refinement by marginal likelihood: fits wₜ ~ N(μ, φC) to tasks that are weighted by size.

The objective of the paper is in-sample, so its optimum gives weight to noise. The marginal
likelihood charges for each direction. In coordinates where C = I, with posterior modes wₜ and
P = Σ YₜᵀYₜ (see `posterior`), it is stationary where Σ wₜwₜᵀ/φ = P. MacKay's update, which moves C
by the ratio of the two sides, gets there in far fewer passes than EM.

The last feature is taken to be the constant.
"""

from collections.abc import Iterator

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.batch import dots
from lrl.core.representation import Representation
from lrl.training.passes import Passes
from lrl.training.posterior import Evidence
from lrl.training.refinement import Prior
from lrl.training.shard import Objective, Shard

# Variances stay within this range, in units of the noise, for features of unit scale.
_LEAST, _MOST = 1e-7, 1e7
# Each fit starts from the one before, so a fit that stops early is carried on by the next.
_ROUNDS = 8
# Each fit's name, with its form of C and the pull of the simpler fit that it is drawn towards.
_FITS: dict[str, tuple[str, float]] = {
    "marginal likelihood, one variance for all slopes": ("common", 0.25),
    "marginal likelihood, independent slopes": ("diagonal", 2.0),
} | {
    f"marginal likelihood, correlated slopes (shrinkage {pull:g})": ("full", pull)
    for pull in (256, 64, 16, 2, 0.25)
}


def path(passes: Passes, objective: Objective, mean: Array) -> Iterator[tuple[str, Prior]]:
    """Yield ever freer fits, each drawn towards a simpler one, with their names."""
    (name, (form, pull)), *others = _FITS.items()
    plain = Prior.plain(mean)
    # Where a feature's effect within tasks differs from its effect between them, the likelihood
    # has a mode for each. A loose start finds the first, and a tight one the second.
    loose = Prior(plain.representation, 0.03 if objective.loss.labels else 1e-3)
    tight = _fit(passes, objective, plain, form, pull, plain)
    wide = _fit(passes, objective, loose, form, pull, plain, rounds=3)
    # Short tasks leave the likelihood flat all the way to no noise, so a tie goes to the tight one.
    won = _fit(passes, objective, wide[0], form, pull, plain) if wide[1] < tight[1] - 8 else tight
    prior = target = won[0]
    yield name, prior
    for name, (form, pull) in others:
        prior = _fit(passes, objective, prior, form, pull, target)[0]
        target = target if form == "full" else prior
        yield name, prior


def is_nearly_free(name: str) -> bool:
    """Whether a fit is drawn so little that it hardly matters towards what."""
    form, pull = _FITS[name]
    return form == "full" and pull < 1


def carry_over(passes: Passes, objective: Objective, name: str, sampled: Prior) -> Prior:
    """Return the fit of this name, starting from that of a sample rather than along the path."""
    form, pull = _FITS[name]
    if form != "full":
        roots = np.sqrt(np.diag(sampled.representation.matrix()))
        B = Representation.from_factor(np.diag(roots)).with_mean(sampled.mean)
        sampled = Prior(B, sampled.strength)
    return _fit(passes, objective, sampled, form, pull, sampled)[0]


def _fit(
    passes: Passes,
    objective: Objective,
    prior: Prior,
    form: str,
    pull: float,
    target: Prior,
    rounds: int = _ROUNDS,
) -> tuple[Prior, float]:
    """Climb from `prior`, with C drawn to the target's as if by `pull` fully observed tasks.

    Also return −2 log likelihood, up to a constant, before the last step.
    """
    C, aim = (p.representation.matrix() / p.strength for p in (prior, target))
    identity, dispersed = np.eye(len(C)), getattr(objective.loss, "dispersed", False)
    for _ in range(rounds):
        L, mean = _power(C, 0.5), prior.mean
        inverse, posed = np.linalg.inv(L), attrs.evolve(objective, lam=prior.strength)
        Ps, W, pulls, loss, volume, rows, weight = passes.sum(_sums, posed, prior.representation, L)
        P, noise = Ps.sum(axis=0), 1.0
        if dispersed:
            noise = max(2 * loss / max(rows - np.trace(P), 1e-3 * rows), 1e-12 * weight / rows)
        misfit = 2 * loss + np.trace(W)
        deviance = volume + (rows * np.log(max(misfit, 1e-300)) if dispersed else misfit)
        step, gain = _mean_step(inverse @ Ps @ inverse, pulls, mean, noise)
        if objective.loss.lipschitz is not None:
            # Such a loss flattens out, and a whole step from there overshoots.
            step /= max(float(np.linalg.norm(step)) / 2, 1.0)
        C = _update(form, L, P + pull * identity, W / noise + pull * inverse @ aim @ inverse)
        factor = Representation.from_factor(_power(C, 0.5))
        prior = Prior(factor.with_mean(mean + step), 1 / float(np.trace(C)))
        moved = inverse @ C @ inverse - identity
        if np.vdot(moved @ P, moved) + gain / noise < 3e-3 * max(np.trace(P), 1.0):
            break
    return prior, float(deviance)


def _sums(
    shard: Shard, objective: Objective, at: Representation, L: Array
) -> tuple[Array, Array, Array, float, float, int, float]:
    batch, lam = shard.batch, objective.lam
    duals = shard.solve(objective, at, 1e-4)
    predictions = dots(batch.X, batch.starts, shard.coefficients(lam, at))
    pull = shard.mean_pull(at.mean)
    P = np.zeros((len(np.atleast_2d(pull)), *L.shape))
    P[shard.head], volume = Evidence.of(shard, predictions, objective.loss).information(L)
    modes = lam * shard.directions(lam) @ L
    W = modes.T @ modes
    loss = shard.omega @ duals.primal - np.trace(W) / 2
    return P, W, pull, loss, volume, len(batch.y), shard.omega.sum()


def _mean_step(hessians: Array, pulls: Array, mean: Array, noise: float) -> tuple[Array, float]:
    """Return the Newton step for each head's mean, and what it gains.

    The mean's ridge follows MacKay's rule too, and matters where rows are few beside the features.
    """
    values, vectors = np.linalg.eigh(hessians)
    values, now = np.maximum(values, 0.0), np.atleast_2d(mean)
    pulled, held = (np.einsum("kji,kj->ki", vectors, np.atleast_2d(v)) for v in (pulls, now))
    ridge = noise
    for _ in range(10):
        best = (pulled + values * held) / (values + ridge)
        ridge = noise * (np.sum(values / (values + ridge)) + 1) / (np.vdot(best, best) + 1)
    step = np.einsum("kji,ki->kj", vectors, best - held)
    return step.reshape(mean.shape), float(np.sum((best - held) ** 2 * (values + ridge)))


def _update(form: str, L: Array, P: Array, W: Array) -> Array:
    """Return the next C. P and W are in the coordinates of L, the square root of this one."""
    if form == "full":
        root = _power(P, 0.5)
        inverse = np.linalg.inv(root)
        step = L @ inverse @ _power(root @ W @ root, 0.5, clip=False) @ inverse
        return _power(step @ step.T, 1.0)
    seen, explained = np.diag(W).copy(), np.diag(P).copy()
    if form == "common" and len(L) > 1:
        seen[:-1], explained[:-1] = seen[:-1].sum(), explained[:-1].sum()
    return np.diag(np.clip(np.diag(L) ** 2 * seen / explained, _LEAST, _MOST))


def _power(A: Array, power: float, clip: bool = True) -> Array:
    values, vectors = np.linalg.eigh(A)
    values = np.clip(values, _LEAST, _MOST) if clip else np.maximum(values, 0.0)
    return (vectors * values**power) @ vectors.T  # type: ignore[no-any-return]
