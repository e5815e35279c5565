"""A loss's Python means the same once it is compiled."""

import math
import os
import subprocess
import sys
from types import ModuleType, SimpleNamespace

import attrs
import numpy as np
import pytest
from numba.extending import overload, register_jitable

import lrl
from lrl.core.conjugacy import check_conjugate
from lrl.core.functions import dependencies
from lrl.losses.squared import Squared

SCALE = 1.0
WEIGHTS = np.array([1.0, 2.0])
settings = ModuleType("settings")
settings.shift = 0.0


@attrs.frozen
class Gaussian(Squared):
    sigma: float = 1.0
    repeats: int = 1

    def value(self, a, y):
        total = 0.0
        for _ in range(self.repeats):
            total += SCALE * (a - y) ** 2 * self.sigma**-2
        return total


def test_a_float_typed_as_a_whole_number_is_still_a_float():
    assert lrl.vectorized(Gaussian(2, 3), "value", [4.0], [0.0]) == [12.0]


def test_a_constant_that_is_bound_anew_is_read_anew(monkeypatch):
    assert lrl.vectorized(Gaussian(), "value", [2.0], [0.0]) == [4.0]
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert lrl.vectorized(Gaussian(), "value", [2.0], [0.0]) == [20.0]


def _scaled(a):
    return SCALE * WEIGHTS[1] * a + settings.shift


def test_what_a_helper_reads_is_read_anew(monkeypatch):
    class Helped(Squared):
        def value(self, a, y):
            return _scaled(a)

    monkeypatch.setitem(globals(), "WEIGHTS", WEIGHTS.copy())
    for change, expected in [
        (lambda: None, 2.0),
        (lambda: monkeypatch.setitem(globals(), "SCALE", 5.0), 10.0),
        (lambda: WEIGHTS.fill(3.0), 15.0),
        (lambda: monkeypatch.setattr(settings, "shift", 1.0), 16.0),
        (lambda: monkeypatch.setitem(globals(), "_scaled", lambda a: -a), -1.0),
    ]:
        change()
        assert lrl.vectorized(Helped(), "value", [1.0], [0.0]) == [expected]


def test_losses_from_one_factory_keep_their_own_values():
    def scaled(factor):
        class Scaled(Squared):
            def value(self, a, y):
                return factor * a

        return Scaled()

    assert [lrl.vectorized(scaled(k), "value", [1.0], [0.0])[0] for k in (2, 3, 2)] == [2, 3, 2]


def with_value(value):
    members = {"value": value, "delta": 0.5, "knots": [1.0], "_r": lambda self, a, y: a - y}
    return type("Custom", (Squared,), members)()


def _residual(self, a, y):
    return self.delta * (a - y)


def _total(a, y):
    return math.fsum([a, y])  # numba has no fsum.


overload(_total)(lambda a, y: lambda a, y: a + y)


@register_jitable
def _registered(self, a, y):
    return _total(a, y) * _residual(self, a, y)


def test_code_from_an_overload_is_never_that_of_another_process(monkeypatch):
    here = dependencies(_total).fingerprint
    monkeypatch.setattr("lrl.core.functions._CACHE", {})
    monkeypatch.setattr("lrl.core.functions._PROCESS_TOKEN", "another")
    assert dependencies(_total).fingerprint != here


@pytest.mark.parametrize(
    "value",
    [
        lambda self, a, y: np.clip(a - y, -self.delta, self.delta),
        lambda self, a, y: np.clip(a, 0, None) + np.clip(a, None, y),
        lambda self, a, y: np.logaddexp(0.0, a) + np.maximum(a, y) + np.sign(a),
        lambda self, a, y: _residual(self, a, y) ** 2,
        lambda self, a, y: _total(a, y) + _registered(self, a, y),
    ],
)
def test_what_the_manual_allows_means_what_it_does_in_python(value):
    loss, scores = with_value(value), [-2.0, 0.25, 3.0]
    expected = [loss.value(a, 0.5) for a in scores]
    np.testing.assert_allclose(lrl.vectorized(loss, "value", scores, [0.5] * 3), expected)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (lambda self, a, y: self._r(a, y), r"calls self._r, .* plain function outside the class"),
        (lambda self, a, y: self.knots[0], "reads self.knots, a list"),
        (lambda self, a, y: self.typo, "self.typo, which the loss does not have"),
        (lambda self, a, y: np.where(a > 0, a, y), "Return a float.*if condition else"),
        (lambda self, a, y: (a, y), "Return a float"),
        (lambda self, a, y: math.log(a, y), r"numba has no log\(float64, float64\)"),
        (lambda self, a, y: math.fsum((a, y)), "fsum"),
        (lambda self, a, y: Squared.value(self, a, y), "'Squared'"),
    ],
)
def test_what_cannot_be_compiled_is_named_in_one_line(value, message):
    with pytest.raises(lrl.ComponentError, match=message) as caught:
        lrl.vectorized(with_value(value), "value", [1.0], [1.0])
    assert "\n" not in str(caught.value)
    assert caught.value.__suppress_context__


@pytest.mark.slow
def test_a_disabled_compiler_is_named():
    program = "import lrl; lrl.optimize([([[1.0]], [1.0])], loss='squared', lam=1)"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    run = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert b"ComponentError: NUMBA_DISABLE_JIT is set" in run.stderr.splitlines()[-1]


@pytest.mark.slow
def test_a_constant_is_never_that_of_an_earlier_process(tmp_path):
    script = tmp_path / "sweep.py"
    script.write_text(
        "import sys, lrl\n"
        "from lrl.losses.squared import Squared\n"
        "TAU = float(sys.argv[1])\n"
        "class Scaled(Squared):\n"
        "    def value(self, a, y):\n"
        "        return TAU * a\n"
        "print(lrl.vectorized(Scaled(), 'value', [1.0], [0.0])[0])\n"
    )
    for tau in ("0.1", "0.9"):
        assert subprocess.check_output([sys.executable, script, tau], text=True).strip() == tau


def test_methods_borrowed_from_another_object_are_refused():
    names = "labels", "lipschitz", "value", "conjugate", "domain", "step"
    borrowed = SimpleNamespace(**{name: getattr(Squared(), name) for name in names})
    task = lrl.Task([[1.0]], [1.0])
    with pytest.raises(lrl.ComponentError, match="Define it in the class"):
        lrl.solve(task, lrl.Representation.identity(1), loss=borrowed, lam=1)


def test_a_conjugate_that_breaks_duality_is_refused_rather_than_certified():
    class Wrong(Squared):
        def conjugate(self, b, y):
            return b * (y + 0.25 * b)

    with pytest.raises(lrl.ComponentError, match="dual value exceeds"):
        lrl.optimize(lrl.datasets.Planted(5).tasks(10), loss=Wrong(), lam=0.1)


@pytest.mark.parametrize("factor", [0.25, 1.0], ids=["too low", "too high"])
@pytest.mark.parametrize("solver", ["newton", "sdca"])
@pytest.mark.parametrize("verb", ["solve", "solve_many", "learn", "optimize", "certify"])
def test_every_verb_sends_a_wrong_conjugate_to_the_checks(verb, solver, factor):
    class Wrong(Squared):
        half = factor

        def conjugate(self, b, y):
            return b * (y + self.half * b)

    tasks, B = list(lrl.datasets.Planted(5).tasks(10)), lrl.Representation.identity(5)
    given = {"solve": (tasks[0], B), "learn": (tasks,), "optimize": (tasks,)}.get(verb, (tasks, B))
    with pytest.raises(lrl.ComponentError, match=r"conjugate .*lrl\.testing"):
        getattr(lrl, verb)(*given, loss=Wrong(), lam=0.1, solver=solver)


class Absolute(Squared):
    def value(self, a, y):
        return 0.3 * abs(a - y)

    def conjugate(self, b, y):
        return b * y

    def domain(self, y):
        return -0.3, 0.3


class Poisson(Squared):
    def value(self, a, y):
        return math.exp(a) - y * a

    def conjugate(self, b, y):
        return (b + y) * (math.log(b + y) - 1) if b + y > 0 else 0.0

    def domain(self, y):
        return -y, math.inf


@pytest.mark.parametrize("loss", [Squared(), Absolute(), Poisson()], ids=lambda k: type(k).__name__)
def test_only_a_false_conjugate_is_blamed_at_any_scale_or_kink(loss):
    for y in [0.0, 0.3, 0.3004, 1.7, *np.geomspace(1e-9, 1e18, 200)]:
        check_conjugate(loss, np.array([y]))

    class Raised(type(loss)):
        def conjugate(self, b, y):
            return 1e3

    with pytest.raises(lrl.ComponentError, match="does not match its value"):
        check_conjugate(Raised(), np.ones(3))


def test_a_loss_may_be_negative():
    class Lowered(Squared):
        def value(self, a, y):
            return 0.5 * (a - y) ** 2 - 1

        def conjugate(self, b, y):
            return b * (y + 0.5 * b) + 1

    tasks, options = list(lrl.datasets.Planted(5).tasks(30)), {"lam": 0.01, "mean": True}
    plain, lowered = (
        lrl.optimize(tasks, loss=k(), tol=1e-6, **options) for k in (Squared, Lowered)
    )
    np.testing.assert_allclose(lowered.certificate.upper, plain.certificate.upper - 1, atol=1e-5)
