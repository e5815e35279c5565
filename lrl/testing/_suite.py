"""Pairs a component with the checks that apply to it, and runs one under Hypothesis."""

from collections.abc import Callable
from typing import Any

import attrs
import hypothesis
from hypothesis import strategies as st

from lrl.core.errors import ComponentError
from lrl.registry.lookup import parameters, resolve
from lrl.testing import _learners, _losses, _oracles, _solvers
from lrl.testing._require import require

_SUITES = {"loss": _losses, "solver": _solvers, "learner": _learners, "oracle": _oracles}
_SETTINGS: dict[str, Any] = {
    "max_examples": 30,
    "derandomize": True,
    "database": None,
    "report_multiple_bugs": False,
    # The first example pays for compilation.
    "deadline": None,
    "suppress_health_check": [hypothesis.HealthCheck.too_slow],
}


@attrs.frozen
class Check:
    """One promise of a protocol, for one component. Call it to test the promise.

    Attributes:
        component: What is checked.
        name: The promise, such as "step_is_optimal".
    """

    component: Any
    name: str
    _promise: Callable[[Any, st.DrawFn], None] = attrs.field(repr=False)

    def __str__(self) -> str:
        return f"{self.component!r}-{self.name}"

    def __call__(self, **settings: Any) -> None:
        """Raise, with the smallest failing example, unless the promise holds on 30 fixed ones.

        Args:
            settings: Overrides for `hypothesis.settings`, such as `max_examples=1000`.
        """

        @hypothesis.settings(**_SETTINGS | settings)
        @hypothesis.given(st.data())
        def holds(data: Any) -> None:
            self._promise(self.component, data.draw)

        holds()


def checks(kind: str, *components: Any) -> list[Check]:
    """Return every check that applies to each of the components.

    Args:
        kind: "loss", "solver", "learner" or "oracle".
        components: Registered names or instances.

    >>> checks("oracle", "dense")[0]
    Check(component=Dense(), name='rebuilds_from_its_parameters')
    """
    if kind not in _SUITES:
        raise ComponentError(f"The kinds are: {', '.join(_SUITES)}. Pass one first, not {kind!r}.")
    if not components:
        raise ComponentError(f"There is no {kind} to check. Pass a registered name or an instance.")
    return [
        Check(component, promise.__name__, promise)
        for component in (resolve(kind, given) for given in components)
        for promise in [rebuilds_from_its_parameters, *_SUITES[kind].promises(component)]
    ]


def rebuilds_from_its_parameters(component: Any, draw: st.DrawFn) -> None:
    """A model file holds only a component's name and JSON parameters."""
    rebuilt = type(component)(**parameters(component))
    require(rebuilt == component, f"Rebuilt from JSON it is {rebuilt!r}, which is not equal to it.")
