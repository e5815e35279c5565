"""A loss's Python means the same once it is compiled."""

import subprocess
import sys
from types import SimpleNamespace

import attrs
import numpy as np
import pytest

import lrl
from lrl.losses.squared import Squared

SCALE = 1.0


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
