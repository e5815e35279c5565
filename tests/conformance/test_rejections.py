"""Each check rejects a component that has the fault it looks for."""

import math

import attrs
import numpy as np
import pytest
from hypothesis import Phase

import lrl
from lrl.learners.ogd import OGD
from lrl.losses.hinge import Hinge
from lrl.losses.logistic import Logistic
from lrl.losses.squared import Squared
from lrl.oracles.dense import Dense
from lrl.solvers.sdca import SDCA
from lrl.testing import checks

pytestmark = pytest.mark.slow
WRONG = []


def rejected_by(kind, name, error=AssertionError):
    def register(cls):
        WRONG.append(pytest.param(kind, name, cls(), error, id=f"{name}-{cls.__name__}"))
        return cls

    return register


@rejected_by("loss", "rebuilds_from_its_parameters")
@attrs.frozen
class ConvertsTwice(Hinge):
    percent: float = attrs.field(default=50, converter=lambda percent: percent / 100)


@rejected_by("loss", "labels_are_signs")
class ZeroOneLabels(Hinge):
    labels = (0.0, 1.0)


@rejected_by("loss", "capabilities_are_whole")
class NoCurvature(Hinge):
    def derivative(self, a, y):
        return -y * (y * a < 1)


@rejected_by("loss", "value_is_convex")
class Ramp(Hinge):
    def value(self, a, y):
        return min(max(1 - y * a, 0.0), 2.0)


@rejected_by("loss", "lipschitz_bounds_the_slope")
class Steep(Squared):
    lipschitz = 10.0


@rejected_by("loss", "fenchel_young_holds")
class WideDomain(Hinge):
    def domain(self, y):
        return -1.0, 1.0


@rejected_by("loss", "conjugate_is_tight")
class NarrowDomain(Squared):
    def domain(self, y):
        return -1.0, 1.0


@rejected_by("loss", "step_is_optimal")
class ForgetsTheLastSlope(Squared):
    def step(self, b, a, q, y):
        return (a - y) / (1 + q)


@rejected_by("loss", "compiles_faithfully", lrl.ComponentError)
class CallsItself(Squared):
    def value(self, a, y):
        return self.derivative(a, y) ** 2 / 2


@rejected_by("loss", "compiles_faithfully")
class Overflows(Squared):
    def curvature(self, a, y):
        return int(a * a + 4) * 2**62 / 2**62


@rejected_by("loss", "derivative_matches_value")
class Kinked(NoCurvature):
    def curvature(self, a, y):
        return 0.0


@rejected_by("loss", "curvature_matches_derivative")
class BoundForCurvature(Logistic):
    def curvature(self, a, y):
        return 0.25


@rejected_by("loss", "likelihood_is_normalized")
class DispersedLogistic(Logistic):
    dispersed = True


@rejected_by("loss", "expression_matches_value")
class ForgetsTheHalf(Squared):
    def expression(self, a, y):
        return (a - y) ** 2


@rejected_by("loss", "expression_matches_value")
class NotDisciplined(Squared):
    def expression(self, a, y):
        return (a - y) ** 2 - (a - y) ** 2 / 2


@rejected_by("solver", "duals_are_feasible")
class Overshoots(SDCA):
    def solve(self, *problem):
        duals = super().solve(*problem)
        return attrs.evolve(duals, alpha=1.01 * duals.alpha)


@rejected_by("solver", "values_are_true")
class HidesTheGap(SDCA):
    def solve(self, *problem):
        duals = super().solve(*problem)
        return attrs.evolve(duals, dual=duals.primal)


@rejected_by("solver", "status_is_true")
class HasItsOwnTolerance(SDCA):
    def solve(self, batch, representation, loss, tol):
        return super().solve(batch, representation, loss, 1e-2)


@rejected_by("solver", "closes_the_gap")
class IgnoresOffsets(SDCA):
    def solve(self, batch, *rest):
        return super().solve(attrs.evolve(batch, offsets=0 * batch.offsets), *rest)


@rejected_by("solver", "closes_the_gap")
class IgnoresSmoothing(SDCA):
    def solve(self, batch, *rest):
        return super().solve(attrs.evolve(batch, smoothing=0), *rest)


@rejected_by("solver", "closes_the_gap")
class IgnoresRowWeights(SDCA):
    def solve(self, batch, *rest):
        shares = batch.per_row(1 / np.diff(batch.starts))
        return super().solve(attrs.evolve(batch, shares=shares), *rest)


@rejected_by("solver", "takes_sparse_rows", TypeError)
class DenseOnly(SDCA):
    def solve(self, batch, *rest):
        assert len(batch.X) == len(batch.y)
        return super().solve(batch, *rest)


@rejected_by("solver", "leaves_the_batch_unchanged")
class WorksInPlace(SDCA):
    def solve(self, batch, *rest):
        duals = super().solve(batch, *rest)
        batch.warm[:] = duals.alpha
        return duals


@rejected_by("learner", "plays_representations")
class PlaysAMatrix(OGD):
    def iterate(self, state):
        return state.B.matrix()


@rejected_by("learner", "is_pure")
class ScalesInPlace(OGD):
    def step(self, state, G, setup):
        G *= 2
        return super().step(state, G, setup)


@rejected_by("learner", "is_pure")
class Unseeded(OGD):
    def step(self, state, G, setup):
        return super().step(state, G + np.random.default_rng().random(), setup)


@attrs.frozen
class Sum:
    S: object


class Leader(OGD):
    """Plays the normalised sum of the gradients, which it keeps as a d×d array."""

    def start(self, setup):
        return Sum(np.eye(setup.d))

    def step(self, state, G, setup):
        return Sum(state.S + G @ G.T)

    def iterate(self, state):
        return lrl.Representation.from_factor(np.linalg.cholesky(state.S))


rejected_by("learner", "honors_rank")(Leader)
rejected_by("learner", "state_is_thin")(Leader)


@rejected_by("learner", "is_pure")
class AddsInPlace(Leader):
    def step(self, state, G, setup):
        state.S[:] += G @ G.T
        return state


@rejected_by("learner", "state_survives_storage", lrl.ComponentError)
class KeepsAList(Leader):
    def start(self, setup):
        return Sum(np.eye(setup.d).tolist())


@attrs.frozen
class SumAndCount(Sum):
    count: list = attrs.field(init=False, factory=list)


@rejected_by("learner", "state_survives_storage")
class HidesAField(Leader):
    def start(self, setup):
        return SumAndCount(np.eye(setup.d))

    def step(self, state, G, setup):
        stepped = SumAndCount(state.S + G @ G.T / (1 + len(state.count)))
        stepped.count.extend([*state.count, None])
        return stepped


@rejected_by("learner", "weights_are_positive")
class CountsFromZero(OGD):
    def weight(self, t):
        return math.log(t)


@rejected_by("learner", "follows_the_gradients")
class NeverMoves(OGD):
    def step(self, state, G, setup):
        return state


@rejected_by("learner", "follows_every_column")
class ReadsOneColumn(OGD):
    def step(self, state, G, setup):
        return super().step(state, G[:, :1], setup)


@rejected_by("oracle", "values_are_the_largest")
class LargestMagnitude(Dense):
    def top(self, operator, k, seed):
        every = super().top(operator, operator.shape[0], seed)
        chosen = np.sort(np.argsort(-np.abs(every.values))[:k])
        return lrl.Eigenpairs(every.values[chosen], every.vectors[:, chosen])


@rejected_by("oracle", "vectors_are_orthonormal")
class Unnormalized(Dense):
    def top(self, *problem):
        top = super().top(*problem)
        return lrl.Eigenpairs(top.values, top.vectors / np.abs(top.vectors).max(axis=0))


@rejected_by("oracle", "vectors_match_values")
class SortsOnlyTheValues(Dense):
    def top(self, *problem):
        top = super().top(*problem)
        return lrl.Eigenpairs(top.values, top.vectors[:, ::-1])


@rejected_by("oracle", "repeats_from_its_seed")
class Noisy(Dense):
    def top(self, *problem):
        top = super().top(*problem)
        return lrl.Eigenpairs(top.values, top.vectors + 1e-9 * np.random.default_rng().random())


@pytest.mark.parametrize(("kind", "name", "component", "error"), WRONG)
def test_check_rejects(kind, name, component, error):
    (check,) = [check for check in checks(kind, component) if check.name == name]
    with pytest.raises(error):
        check(phases=[Phase.generate])


def test_every_check_has_a_wrong_component():
    capable = {"loss": "logistic", "solver": "sdca", "learner": "mmw", "oracle": "dense"}
    every = {check.name for kind, name in capable.items() for check in checks(kind, name)}
    assert every == {case.values[1] for case in WRONG}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("losses", "hinge"), "The kinds are: loss, solver"),
        (("loss",), "There is no loss to check"),
        (("loss", "hinj"), "one of: binomial, hinge"),
        (("oracle", Hinge()), "it has no top"),
    ],
)
def test_a_mistaken_call_is_never_an_empty_list(arguments, message):
    with pytest.raises(lrl.ComponentError, match=message):
        checks(*arguments)
