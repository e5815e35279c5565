"""The protocol of a loss, and the optional capabilities that a loss may add to it."""

from typing import Any, Protocol, runtime_checkable

from lrl.core.arrays import Array


@runtime_checkable
class Loss(Protocol):
    """A convex function ℓ(a, y) of a prediction a, as scalar mathematics.

    The methods are plain Python on floats, and lrl compiles them. They may use `math`, the
    numbers and tuples of numbers in `self` and plain functions, but not each other.
    """

    @property
    def labels(self) -> tuple[float, ...] | None:
        """The targets that the loss accepts: (-1.0, 1.0) to classify, or None for any number."""

    @property
    def lipschitz(self) -> float | None:
        """The largest |ℓ′|, or None if there is no bound."""

    def value(self, a: float, y: float) -> float:
        """Return ℓ(a, y)."""

    def conjugate(self, b: float, y: float) -> float:
        """Return ℓ*(b, y) = max over a of ab − ℓ(a, y). Only b in the domain is asked for."""

    def domain(self, y: float) -> tuple[float, float]:
        """Return the ends, possibly infinite, of the closed interval on which ℓ* is finite."""

    def step(self, b: float, a: float, q: float, y: float) -> float:
        """Return the β that maximises aβ − ℓ*(β, y) − q(β − b)²/2, where q > 0.

        The caller clips β to the domain.
        """


@runtime_checkable
class SmoothLoss(Loss, Protocol):
    """A loss with two derivatives. It works with `newton`, and gives estimators uncertainty."""

    def derivative(self, a: float, y: float) -> float:
        """Return ℓ′(a, y)."""

    def curvature(self, a: float, y: float) -> float:
        """Return ℓ″(a, y)."""


@runtime_checkable
class LikelihoodLoss(SmoothLoss, Protocol):
    """A smooth loss that is a negative log-likelihood, so marginal likelihood can choose B."""

    @property
    def dispersed(self) -> bool:
        """Whether the likelihood is exp(−ℓ/φ) with a noise variance φ to estimate, or φ = 1."""


@runtime_checkable
class LinkedLoss(SmoothLoss, Protocol):
    """The loss of a generalised linear model, whose score is not in the target's units.

    Its value is half the deviance, and so is 0 where the mean equals the target. The estimators
    never rescale its targets. These three methods take NumPy arrays, and are not compiled.
    """

    def accepts(self, y: Array) -> Any:
        """Return whether each target is possible. Any loss may have this method on its own."""

    def inverse_link(self, a: Array) -> Array:
        """Return the mean of the target at each score. It must rise with the score."""

    def variance(self, mean: Array) -> Array:
        """Return the variance of a target with each mean, up to a common factor."""


@runtime_checkable
class CvxpyLoss(Loss, Protocol):
    """A loss that CVXPY can state. It works with the `cvxpy` solver."""

    def expression(self, a: Any, y: Array) -> Any:
        """Return the vector ℓ(a, y) as a convex expression of the CVXPY variable a."""
