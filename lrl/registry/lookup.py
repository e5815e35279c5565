"""Builds a component from its registered name, and describes one for messages and files."""

import json
from typing import Any

import attrs

from lrl.core.errors import ComponentError
from lrl.core.protocols import ADDED_FIELD, DualSolver, Loss
from lrl.registry.discovery import find, plugins
from lrl.registry.hooks import KINDS


def component(kind: str, name: str, /, **parameters: Any) -> Any:
    """Build a registered "loss", "solver", "learner" or "oracle".

    >>> component("learner", "ogd", rate=0.1)
    OGD(rate=0.1)
    """
    if kind not in KINDS:
        raise ComponentError(f"There is no kind {kind!r}. The kinds are: {', '.join(KINDS)}.")
    if entry := find(kind, name):
        try:
            built = entry.factory(**parameters)
        except (TypeError, ValueError) as error:
            raise ComponentError(f"The {kind} {name!r} cannot be built: {error}") from error
        return _conforming(kind, built)
    found = plugins()
    failed = sorted({failure.distribution for failure in found.failures})
    raise ComponentError(
        f"There is no {kind} {name!r}. Install the plugin that offers it, or use one of: "
        f"{', '.join(found.names(kind))}."
        + (f" `lrl plugins` says what went wrong in {', '.join(failed)}." if failed else "")
    )


def resolve(kind: str, given: Any) -> Any:
    """Return the component that `given` names or is. The first call warns of broken plugins."""
    plugins()
    return component(kind, given) if isinstance(given, str) else _conforming(kind, given)


def resolve_pair(loss: Any, solver: Any) -> tuple[Loss, DualSolver]:
    """Return a loss and a solver that fit each other. None picks newton if it fits, else sdca."""
    loss = resolve("loss", loss)
    if solver is None:
        solver = "sdca" if _lacking(loss, component("solver", "newton")) else "newton"
    solver = resolve("solver", solver)
    if lacking := _lacking(loss, solver):
        raise ComponentError(
            f"The solver {title('solver', solver)} cannot be used with the loss "
            f"{title('loss', loss)}, which has no {' or '.join(lacking)}. "
            "Use the solver 'sdca', which takes any loss."
        )
    return loss, solver


def _lacking(loss: Loss, solver: DualSolver) -> list[str]:
    return [method for method in solver.needs if not hasattr(loss, method)]


def _conforming(kind: str, given: Any) -> Any:
    if isinstance(given, type):
        raise ComponentError(f"The {kind} is a class. Pass an instance: {given.__name__}().")
    members = [name for name in vars(KINDS[kind][1]) if not name.startswith("_")]
    if missing := [name for name in members if not hasattr(given, name)]:
        raise ComponentError(
            f"{given!r} is not a {kind}: it has no {', '.join(missing)}. Pass one that has, "
            f"or one of the names: {', '.join(plugins().names(kind))}."
        )
    return given


def _name(kind: str, instance: Any) -> str | None:
    entries = plugins().entries
    return next((e.name for e in entries if e.kind == kind and e.factory is type(instance)), None)


def title(kind: str, instance: Any) -> str:
    """Return a component's name for a message, or its repr if it is not registered."""
    return repr(_name(kind, instance) or instance)


def describe(kind: str, instance: Any) -> list[Any]:
    """Return JSON values that tell a component from others, registered or not."""
    return [_name(kind, instance) or type(instance).__qualname__, parameters(instance)]


def recipe(kind: str, instance: Any) -> dict[str, Any]:
    """Return the name and the JSON parameters from which `component` rebuilds `instance`."""
    name = _name(kind, instance)
    if name is None:
        raise ComponentError(
            f"The {kind} {instance!r} is not registered, so a file could not name it. "
            "Offer its class through a plugin's entry point."
        )
    return {"name": name, "parameters": parameters(instance)}


def parameters(instance: Any) -> dict[str, Any]:
    """Return the arguments that `instance` was built from, as JSON values."""
    if attrs.has(type(instance)):
        fields = [field for field in attrs.fields(type(instance)) if field.init]
        given = {
            field.alias: getattr(instance, field.name)
            for field in fields
            if field.metadata != ADDED_FIELD or getattr(instance, field.name) != field.default
        }
    else:
        given = getattr(instance, "__dict__", {})
    try:
        return dict(json.loads(json.dumps(given, default=lambda value: value.tolist())))
    except AttributeError:
        raise ComponentError(f"The fields of {instance!r} must be JSON values.") from None
