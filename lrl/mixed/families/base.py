"""The base family, and expectation propagation (Minka, 2001).

A row's site is the Gaussian observation of its score that stands for its loss. To find it, take the
site out of the score's posterior, which leaves the cavity. The new site is the one that gives the
cavity the same mean and variance as the true likelihood does. With no variance, that is the loss's
expansion at the mode, so the mode is the same rule.

Sites and `Marginals` are responses × rows, and predictions are rows × responses.
"""

from collections.abc import Callable
from typing import ClassVar, Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix
from lrl.core.compiled import address, vectorized
from lrl.core.protocols import DualSolver, Loss
from lrl.mixed.design.rows import Design
from lrl.mixed.families import quadrature
from lrl.mixed.gaussian.system import Marginals
from lrl.mixed.gaussian.whitening import Whitening
from lrl.mixed.time.drift import Drift
from lrl.mixed.time.dynamics import Dynamics
from lrl.mixed.time.filtering import Filtering
from lrl.training.shard import Objective

# Without a solver, a kink is rounded off over this distance on either side.
_KINK = 0.1
STEP = 0.8
# The value to pass as `sets` where rows are not options.
NO_SETS: Indices = np.zeros(0, np.int64)


@attrs.frozen(eq=False)
class Sites:
    """For a unit of each row's weight, the quadratic curvature/2·(score − target)².

    Attributes:
        scores: Where they were made to match the loss.
        misfit: Twice the sum of the rows' losses, as the marginal likelihood counts them.
        ties: As in `System`, for a unit of weight.
    """

    curvature: Array
    targets: Array
    scores: Array
    misfit: float = 0.0
    ties: Array | None = None

    @classmethod
    def at(cls, scores: Array, slopes: Array, curvature: Array, misfit: float = 0.0) -> Self:
        """Return the sites that have these slopes. A floor keeps a flat loss's target in reach."""
        curvature = np.maximum(curvature, 1e-10 + np.abs(slopes) / 100)
        return cls(curvature, scores - slopes / curvature, scores, misfit)


@attrs.frozen(eq=False)
class Cavities:
    """Each score's posterior without one observation of its row, which has the weight `units`."""

    means: Array
    variances: Array
    units: Array


@attrs.frozen
class Family:
    """A loss on the target itself, and the properties of any loss.

    Attributes:
        smooth: It has a curvature, so a task has a Gaussian posterior.
        likelihood: It is a negative log-likelihood, so priors can maximise the marginal one.
        dispersed: It has a noise variance to estimate.
        constant_curvature: The curvature of a multiple of (a − y)², and otherwise 0.
        time: How each group moves in time, if the rows have one.
        drift: Likewise, in a model that came from a file of format 2.
        at_mode: Whether groups are fitted at their modes, as in the paper.
        softmax_over: What a softmax normalises over: "classes", "options", or None without one.
        learned: The attributes that `refitted` changes.
    """

    loss: Loss
    solver: DualSolver
    smooth: bool
    likelihood: bool
    dispersed: bool
    constant_curvature: float
    time: Dynamics | None = None
    drift: Drift | None = None
    at_mode: bool = False
    classifies: ClassVar[bool] = False
    softmax_over: ClassVar[str | None] = None
    learned: ClassVar[tuple[str, ...]] = ()

    @property
    def quadratic(self) -> bool:
        """Whether the loss is its own site."""
        return self.constant_curvature > 0

    @property
    def propagates(self) -> bool:
        """Whether its sites depend on the scores' variances."""
        return self.likelihood and not (self.quadratic or self.at_mode)

    @property
    def moves(self) -> bool:
        """Whether groups move in time, so that their rows must be taken in its order."""
        return bool(self.time or self.drift)

    @property
    def uses_solver(self) -> bool:
        """Whether the `DualSolver` fits a group that has no earlier rows.

        It never adds rows to a known group, and knows nothing of time or of choice sets.
        """
        return (self.at_mode or not self.likelihood) and not (self.moves or self.has_sets)

    @property
    def needs_loop(self) -> bool:
        """Whether the paper's problem cannot fit all of it, as with a parameter of its own."""
        return self.softmax_over is not None

    @property
    def averages(self) -> bool:
        """Whether `decisions` depends on the scores' variances."""
        return False

    @property
    def allows_rescaling(self) -> bool:
        """Whether a regression's targets may be standardised."""
        return not callable(getattr(self.loss, "accepts", None))

    @property
    def has_sets(self) -> bool:
        return self.softmax_over == "options"

    @property
    def is_tied(self) -> bool:
        """Whether its sites have `ties`."""
        return self.softmax_over == "classes"

    @property
    def working_loss(self) -> Loss:
        """The loss that rows are fitted under. Held-out rows are always judged by `loss`."""
        return self.loss

    def objective(self, strength: float, mean_ridge: float = 1e-6) -> Objective:
        return Objective(self.working_loss, self.solver, strength, mean_ridge)

    def whitening(self, rows: Design, sites: Sites) -> Whitening:
        information = (rows.weights * sites.curvature).ravel()
        if not rows.dynamics.size:
            return Whitening(information)
        return Filtering.of(rows.dynamics, information, rows.task_starts)

    def own_sites(self, rows: Design) -> Sites:
        """Return those of a quadratic loss."""
        return Sites(np.full(rows.Y.T.shape, self.constant_curvature), rows.Y.T, rows.Y.T)

    def cavities(
        self, rows: Design, found: Marginals, old: Sites | None, powers: Array | float = 1.0
    ) -> Cavities:
        """Take so many copies of the old sites out. A row that counts 30 times has 30 of them."""
        units = np.minimum(rows.weights, 1.0) * powers
        variances = found.variances * self.propagates
        if old:
            variances /= np.maximum(1 - units * old.curvature * variances, 1e-10)
        return Cavities(
            found.means - variances * found.pulls * units / rows.weights, variances, units
        )

    def sites(
        self,
        rows: Design,
        found: Marginals,
        old: Sites | None,
        noise: float,
        powers: Array | float = 1.0,
        step: float = STEP,
    ) -> Sites:
        """Return the next sites, given the posterior under the old ones or, without, the prior.

        `powers` is as in `cavities`. All rows move at once, so each goes only a `step` of the way.
        """
        cavities, scores = self.cavities(rows, found, old, powers), found.means
        if old and self.likelihood:
            # A site is a local model, so a score that overshoots is followed only part of the way.
            reach = 1 + np.sqrt(noise * found.variances)
            scores = np.clip(scores, old.scores - reach, old.scores + reach)
            cavities = attrs.evolve(cavities, means=cavities.means + scores - found.means)
        centres, slopes, curvature, costs, ties = self._matched(rows, cavities, scores, noise)
        # What the Gaussian rows' own likelihood has already counted of a site.
        counted = (cavities.means - scores) ** 2 / np.maximum(cavities.variances, 1e-300)
        spread = np.log1p(cavities.units * curvature * cavities.variances)
        counted += noise * self._free_share(rows, curvature) * spread
        misfit = float(np.sum(rows.weights / cavities.units * (2 * noise * costs - counted)))
        if old and (self.propagates or self.is_tied):
            before = old.curvature * (centres - found.means) - found.pulls / rows.weights
            slopes = before + step * (slopes - before)
            curvature = old.curvature + step * (curvature - old.curvature)
        return attrs.evolve(Sites.at(centres, slopes, curvature, misfit), ties=ties)

    def _matched(
        self, rows: Design, cavities: Cavities, guesses: Array, noise: float
    ) -> tuple[Array, Array, Array, Array, Array | None]:
        """Return the four rows of `quadrature.tilted`, and any ties."""
        means, y = cavities.means, rows.Y.T
        powers = np.broadcast_to(cavities.units / noise, y.shape)
        if self.likelihood:
            return *self.tilted(means, noise * cavities.variances, y, powers, guesses), None  # type: ignore[return-value]
        costs = powers * applied(self.loss, "value", means, y)
        return means, *self.expansion(means, y), costs, None

    def _free_share(self, rows: Design, curvature: Array) -> Array | float:
        """Return the share of each score that counts, which in a softmax is not all of it."""
        return 1.0

    def tilted(
        self, means: Array, variances: Array, y: Array, powers: Array | float, guesses: Array
    ) -> Array:
        """Apply `quadrature.tilted` to arrays of any one shape."""
        flat = np.empty((5, *means.shape))
        flat[0], flat[1], flat[2], flat[3], flat[4] = means, variances, y, powers, guesses
        found = quadrature.tilted(address(self.working_loss), *flat.reshape(5, -1))
        return found.reshape(4, *means.shape)

    def typical(self, scores: Array) -> Array:
        """Return the likeliest target at each score."""
        return scores

    def bends(self, scores: Array, variances: Array, typical: Array) -> tuple[Array, Array]:
        """Return the loss's slope and curvature, averaged over normal scores."""
        _, slopes, curvature, _ = self.tilted(scores, variances, typical, 0.0, scores)
        return slopes, curvature

    def expansion(self, scores: Array, y: Array) -> tuple[Array, Array]:
        """Return each row's slope, and a curvature with which Newton's method converges.

        Where the loss is no likelihood they are those of reweighted least squares: the secant of
        the slope, from the score to its mirror image in the target.
        """
        slopes = self._slopes(scores, y)
        if self.likelihood:
            return slopes, np.maximum(applied(self.working_loss, "curvature", scores, y), 1e-10)
        distance = np.maximum(np.abs(scores - y), 1e-3)
        secants = (self._slopes(y + distance, y) - self._slopes(y - distance, y)) / (2 * distance)
        return slopes, np.maximum(secants, 1e-2)

    def _slopes(self, scores: Array, y: Array) -> Array:
        if self.smooth:
            return applied(self.working_loss, "derivative", scores, y)
        above, below = (applied(self.loss, "value", scores + h, y) for h in (_KINK, -_KINK))
        return (above - below) / (2 * _KINK)

    def refitted(self, left_out: Callable[[], Array]) -> Self:
        """Return the family whose own parameters, if it has any, predict left-out rows best.

        `left_out` returns five rows: the targets, their weights, and the three parts of `Cavities`,
        with the variances in the score's units.
        """
        return self

    def like(self, other: "Family") -> Self:
        """Return the family with the parameters that another has learned."""
        return attrs.evolve(self, **{name: getattr(other, name) for name in self.learned})

    def squares(self, rows: Design, scores: Array) -> float | None:
        """Return what estimates the noise, or None if the sites' squared residuals do."""
        return None

    def saturated(self, rows: Design) -> float:
        """Return the log-likelihood of rows whose losses are 0, for a noise variance of 1."""
        if not self.dispersed:
            return 0.0
        precision = (self.constant_curvature or 1.0) * rows.weights / np.maximum(rows.copies, 1)
        return float(rows.copies @ np.log(precision / (2 * np.pi))) / 2

    def logits(self, scores: Array, sets: Indices) -> Array:
        """Return the scores that the loss is applied to. In a softmax they are log odds."""
        return scores

    def independent(self, tasks: Design, mean: Array) -> Design:
        """Return the tasks as the paper poses them, with a loss that is a sum over rows.

        In a softmax the other classes or options are held at the scores that `mean` gives them.
        """
        return tasks

    def compared(self, Z: Matrix, scores: Array, sets: Indices) -> Matrix:
        """Return the rows whose variances `decisions` takes, given their scores."""
        return Z

    def decisions(
        self,
        scores: Array,
        variances: Array,
        sets: Indices,
        noise: float,
        ceilings: Array | float = -np.inf,
    ) -> Array:
        """Return the scores whose predictions are those averaged over a normal posterior.

        The variances are in units of the noise's. Only a link has a use for `ceilings`.
        """
        return scores

    def losses(self, decisions: Array, Y: Array, sets: Indices) -> Array:
        """Return each row's loss, over all responses."""
        return applied(self.loss, "value", decisions, Y).sum(axis=1)  # type: ignore[no-any-return]


def applied(loss: Loss, method: str, scores: Array, y: Array) -> Array:
    return vectorized(loss, method, scores.ravel(), y.ravel()).reshape(scores.shape)
