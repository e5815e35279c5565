"""`lrl plugins`."""

import warnings

from lrl.cli.options import AsJson
from lrl.cli.terminal import emit, emit_json, show
from lrl.core.errors import PluginWarning


def plugins(as_json: AsJson = False) -> None:
    """List the losses, solvers, learners and oracles, and any plugin that failed."""
    import attrs

    from lrl.registry import discovery, hooks

    # The failures are this command's result, so it need not warn of them too.
    with warnings.catch_warnings(action="ignore", category=PluginWarning):
        found = discovery.plugins()
    entries = sorted(found.entries, key=lambda e: (list(hooks.KINDS).index(e.kind), e.name))
    fields = ("kind", "name", "distribution")
    components = [{field: getattr(entry, field) for field in fields} for entry in entries]
    if as_json:
        emit_json({"components": components, "failures": list(map(attrs.asdict, found.failures))})
        return
    show(fields, (list(component.values()) for component in components))
    if found.failures:
        emit(["\n"])
        show(("failed plugin", "distribution", "reason"), map(attrs.astuple, found.failures))
