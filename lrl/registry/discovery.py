"""Finds the installed plugins. A broken plugin is left out, and the others still load."""

import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import attrs
import pluggy

from lrl.core.errors import PluginWarning
from lrl.registry import hooks

_OWN_DISTRIBUTION = "lrl-toolkit"


@attrs.frozen
class Entry:
    """A registered component: `factory(**parameters)` builds it."""

    kind: str
    name: str
    factory: Callable[..., Any]
    distribution: str


@attrs.frozen
class Failure:
    """A plugin, or a part of one, that was left out, and why."""

    plugin: str
    distribution: str
    reason: str


@attrs.frozen
class Plugins:
    """What was found under the entry-point group `lrl`."""

    entries: tuple[Entry, ...]
    failures: tuple[Failure, ...]

    def names(self, kind: str) -> list[str]:
        """Return the names of one kind: "loss", "solver", "learner" or "oracle"."""
        return sorted(entry.name for entry in self.entries if entry.kind == kind)


@functools.cache
def plugins() -> Plugins:
    """Return every registered component and every failure. The first call warns of the failures."""
    found = _discover(entry_points(group=hooks.GROUP))
    for failure in found.failures:
        message = f"Plugin {failure.plugin!r} of {failure.distribution}: {failure.reason}"
        warnings.warn(message, PluginWarning, stacklevel=2)
    return found


def find(kind: str, name: str) -> Entry | None:
    """Return the component of this kind and name, if there is one.

    A built-in is found without importing any plugin, so a plugin may use one as it is imported.
    """
    entries = (entry for source in (_built_in, plugins) for entry in source().entries)
    return next((entry for entry in entries if (entry.kind, entry.name) == (kind, name)), None)


@functools.cache
def _built_in() -> Plugins:
    points = entry_points(group=hooks.GROUP)
    return _discover(point for point in points if _distribution(point) == _OWN_DISTRIBUTION)


def _discover(points: Iterable[EntryPoint]) -> Plugins:
    entries: dict[tuple[str, str], Entry] = {}
    failures = []
    # The built-ins come first, so that installing a plugin never changes what a name means.
    for point in sorted(points, key=_precedence):
        reasons = []
        try:
            offered = list(_offered(point))
        except (Exception, SystemExit) as error:
            offered, reasons = [], [f"{type(error).__name__}: {error}"]
        for entry in offered:
            holder = entries.setdefault((entry.kind, entry.name), entry)
            if holder is not entry:
                reasons.append(
                    f"the {entry.kind} name {entry.name!r} is taken by {holder.distribution}; "
                    "choose another"
                )
        failures += [Failure(point.name, _distribution(point), reason) for reason in reasons]
    return Plugins(tuple(entries.values()), tuple(failures))


def _distribution(point: EntryPoint) -> str:
    return point.dist.name if point.dist else "an unknown distribution"


def _precedence(point: EntryPoint) -> tuple[bool, str, str]:
    return _distribution(point) != _OWN_DISTRIBUTION, _distribution(point), point.name


def _offered(point: EntryPoint) -> Iterator[Entry]:
    # Each plugin gets its own manager, since pluggy leaves a rejected plugin half registered.
    manager = pluggy.PluginManager(hooks.GROUP)
    manager.add_hookspecs(hooks)
    plugin = point.load()
    manager.register(plugin, point.name)
    known = [hook for hook, _ in hooks.KINDS.values()]
    found = [caller.name for caller in manager.get_hookcallers(plugin) or []]
    advice = f"The hooks are {', '.join(known)}, each marked with @lrl.hookimpl"
    for name in found:
        # An optional hook may belong to a later version of lrl.
        if name not in known and not getattr(manager.hook, name).get_hookimpls()[0].optionalhook:
            raise LookupError(f"there is no hook {name!r}. {advice}")
    if not found:
        raise LookupError(f"it implements no hook. {advice}")
    for kind, (hook, _) in hooks.KINDS.items():
        # pluggy drops a result of None, which here is a forgotten `return`.
        for offer in getattr(manager.hook, hook)() or [None] * (hook in found):
            if not isinstance(offer, Mapping) or not all(
                isinstance(name, str) and callable(factory) for name, factory in offer.items()
            ):
                raise TypeError(f"{hook} returned {offer!r}, not a dict from names to classes")
            yield from (Entry(kind, *item, _distribution(point)) for item in offer.items())
