"""The hooks that a plugin may implement. Each returns a mapping from names to classes."""

from collections.abc import Callable, Mapping
from typing import Any

import pluggy

from lrl.core.protocols import DualSolver, EigenOracle, Loss, OnlineLearner

GROUP = "lrl"
hookimpl = pluggy.HookimplMarker(GROUP)
_hookspec = pluggy.HookspecMarker(GROUP)


@_hookspec
def lrl_losses() -> Mapping[str, Callable[..., Loss]]:  # type: ignore[empty-body]
    """Offer losses."""


@_hookspec
def lrl_solvers() -> Mapping[str, Callable[..., DualSolver]]:  # type: ignore[empty-body]
    """Offer dual solvers."""


@_hookspec
def lrl_learners() -> Mapping[str, Callable[..., OnlineLearner[Any]]]:  # type: ignore[empty-body]
    """Offer online learners."""


@_hookspec
def lrl_oracles() -> Mapping[str, Callable[..., EigenOracle]]:  # type: ignore[empty-body]
    """Offer eigen-oracles."""


# Each kind of component, with its hook and its protocol.
KINDS: dict[str, tuple[str, type]] = {
    "loss": ("lrl_losses", Loss),
    "solver": ("lrl_solvers", DualSolver),
    "learner": ("lrl_learners", OnlineLearner),
    "oracle": ("lrl_oracles", EigenOracle),
}
