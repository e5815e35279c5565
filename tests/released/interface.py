"""The public interface as JSON values: python -m tests.released.interface > interface.json

The stored file is that of the latest release, and has only the names that its docs show. Write it
again only at a release.
"""

import enum
import inspect
import json
import re
from pathlib import Path

import attrs
import typer

import lrl
import lrl.testing
from lrl.cli import app
from lrl.models.base import MetaEstimator
from lrl.registry import discovery, hooks


def parameters(function):
    """Return each parameter's name, kind and default. A default that is no plain value is "…"."""
    found = []
    for each in inspect.signature(function).parameters.values():
        plain = isinstance(each.default, str | int | float | tuple | None)
        default = None if each.default is each.empty else repr(each.default) if plain else "…"
        found.append([each.name, each.kind.name, default])
    return found


def is_shown(value, member, manual):
    """Whether a class's member has a docstring, or is named in the class's or in the manual."""
    found = getattr(value, member, None)
    has_own = (isinstance(found, property) or inspect.isroutine(found)) and found.__doc__
    return has_own or re.search(rf"\b{member}\b", value.__doc__ or "") or member in manual


def members(name, value, manual):
    """Yield the dotted name of a value and of its own public members, with their parameters.

    Given the words of the `manual`, it leaves out the members that no doc shows.
    """
    if not inspect.isclass(value):
        yield name, parameters(value) if inspect.isfunction(value) else None
        return
    built = not (issubclass(value, Exception | enum.Enum) or getattr(value, "_is_protocol", False))
    yield name, parameters(value) if built else None
    ours = [base for base in value.__mro__ if base.__module__.startswith("lrl")]
    fields = [field.name for field in attrs.fields(value)] if attrs.has(value) else []
    for member in {*fields, *(member for base in ours for member in vars(base))}:
        # scikit-learn generates the set_*_request methods.
        is_public = not member.startswith("_") and not member.endswith("_request")
        if is_public and (manual is None or is_shown(value, member, manual)):
            found = getattr(value, member, None)
            yield f"{name}.{member}", parameters(found) if inspect.isroutine(found) else None


def python(manual=None):
    modules = (lrl, lrl.datasets, lrl.report, lrl.testing)
    names = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    names |= {
        f"strategies.{name}": value
        for name, value in vars(lrl.testing.strategies).items()
        if getattr(value, "__module__", "") == "lrl.testing.strategies" and name[0] != "_"
    }
    fitted = lrl.MetaRegressor().fit([[0.0], [1.0]], [0.0, 1.0])
    reached = (MetaEstimator, type(fitted.choice_), discovery.Plugins, discovery.Entry)
    names |= {kind.__name__: kind for kind in (*reached, discovery.Failure)}
    names |= {f"hook.{hook}": getattr(hooks, hook) for hook, _ in hooks.KINDS.values()}
    names |= {f"{entry.kind}.{entry.name}": entry.factory for entry in lrl.plugins().entries}
    return dict(pair for name, value in names.items() for pair in members(name, value, manual))


def flags():
    return {
        f"{name} {flag}": [str(option.default), bool(option.multiple), bool(option.required)]
        for name, command in typer.main.get_command(app).commands.items()
        for option in command.params
        for flag in (*option.opts, *option.secondary_opts)
    }


if __name__ == "__main__":
    root = Path(lrl.__file__).parents[1]
    pages = "".join(path.read_text() for path in [root / "README.md", *root.glob("docs/*.md")])
    words = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`.*?`", pages, re.DOTALL))))
    parts = (
        ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(part.items()))
        for part in (python(words), flags())
    )
    print('{{"python": {{\n{}\n}}, "flags": {{\n{}\n}}}}'.format(*parts))
