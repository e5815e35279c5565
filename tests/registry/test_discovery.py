"""Plugins, found through real entry points in a temporary folder."""

import sys
from importlib.metadata import entry_points

import numpy as np
import pytest

import lrl
from lrl.registry.lookup import recipe
from tests.reference import LEARNERS, LOSSES, ORACLES, SOLVERS, assert_close, planted

GOOD = """
import attrs
import numpy as np

import lrl


@attrs.frozen
class Exact:
    shift: float = 0.0

    def top(self, operator, k, seed):
        values, vectors = np.linalg.eigh(operator @ np.eye(operator.shape[0]))
        return lrl.Eigenpairs(values[::-1][:k], vectors[:, ::-1][:, :k])


@lrl.hookimpl
def lrl_oracles():
    return {"exact": Exact}
"""
HOOK = "import lrl\n\n@lrl.hookimpl\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Return a function that installs `source` as the distribution `name`."""

    def install(name, source):
        info = tmp_path / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[lrl]\n{name}_point = {name}_module\n")
        (tmp_path / f"{name}_module.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        lrl.plugins.cache_clear()

    yield install
    for module in tmp_path.glob("*.py"):
        sys.modules.pop(module.stem, None)
    lrl.plugins.cache_clear()


def assert_the_good_plugin_works():
    tasks, model = planted("squared", 5), {"loss": "squared", "lam": 0.1}
    ours, theirs = (lrl.learn(tasks, oracle=name, **model) for name in ("dense", "exact"))
    assert_close(ours.representation, theirs.representation)


def test_the_built_ins_come_through_an_entry_point():
    assert "lrl-toolkit" in {point.dist.name for point in entry_points(group="lrl")}
    own = {(e.kind, e.name) for e in lrl.plugins().entries if e.distribution == "lrl-toolkit"}
    names = {"loss": LOSSES, "solver": SOLVERS, "learner": LEARNERS, "oracle": ORACLES}
    assert own == {(kind, name) for kind in names for name in names[kind]}


def test_a_plugin_is_used_by_name_and_rebuilt_from_its_parameters(install):
    install("good", GOOD)
    assert_the_good_plugin_works()
    assert [e.distribution for e in lrl.plugins().entries if e.name == "exact"] == ["good"]
    oracle = lrl.component("oracle", "exact", shift=np.float32(2))
    assert recipe("oracle", oracle) == {"name": "exact", "parameters": {"shift": 2.0}}


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import no_such_module", "ModuleNotFoundError.*no_such_module"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit('no licence')", "no licence"),
        (HOOK + "def lrl_loses(): return {}", "no hook 'lrl_loses'.*lrl_losses"),
        ("def lrl_losses(): return {}", "implements no hook.*@lrl.hookimpl"),
        (HOOK + "def lrl_losses(register): return {}", "register"),
        (HOOK + "def lrl_losses(): return 1 / 0", "ZeroDivisionError"),
        (HOOK + "def lrl_losses(): return [dict]", "not a dict from names to classes"),
        (HOOK + "def lrl_losses(): {'new': dict}", "lrl_losses returned None"),
        (HOOK + "def lrl_losses(): return {'squared': dict}", "'squared' is taken by lrl-toolkit"),
    ],
)
def test_a_faulty_plugin_is_named_once_and_all_else_works(install, source, reason):
    # Its name comes before those of the others, so it could shadow or stop them.
    install("faulty", source)
    install("good", GOOD)
    with pytest.warns(lrl.PluginWarning, match=f"(?s)'faulty_point' of faulty: .*{reason}") as seen:
        assert_the_good_plugin_works()
    assert len(seen) == 1
    assert [failure.distribution for failure in lrl.plugins().failures] == ["faulty"]
    with pytest.raises(lrl.ComponentError, match="what went wrong in faulty"):
        lrl.component("loss", "new")


def test_a_name_that_another_plugin_took_costs_only_that_component(install):
    install("good", GOOD)
    install("later", GOOD.replace('{"exact": Exact}', '{"exact": dict, "spare": Exact}'))
    with pytest.warns(lrl.PluginWarning, match="of later.*'exact' is taken by good"):
        assert_the_good_plugin_works()
    assert type(lrl.component("oracle", "spare")).__module__ == "later_module"


def test_an_optional_hook_of_a_later_version_is_ignored(install):
    install("good", GOOD + "\n@lrl.hookimpl(optionalhook=True)\ndef lrl_future(): pass")
    assert_the_good_plugin_works()


def test_a_plugin_may_use_a_built_in_while_it_is_imported(install):
    install("good", "import lrl\nBASE = lrl.component('oracle', 'dense')\n" + GOOD)
    assert_the_good_plugin_works()


def test_a_plugin_that_uses_a_built_in_may_be_imported_first(install):
    install("good", "import lrl\nBASE = lrl.component('oracle', 'dense')\n" + GOOD)
    __import__("good_module")
    assert_the_good_plugin_works()


@pytest.mark.parametrize(
    ("kind", "known"),
    [("loss", LOSSES), ("solver", SOLVERS), ("learner", LEARNERS), ("oracle", ORACLES)],
)
def test_an_unknown_name_lists_the_known_ones(kind, known):
    with pytest.raises(lrl.ComponentError, match=f"no {kind} 'typo'") as error:
        lrl.learn(planted("hinge", 1), **{"loss": "hinge", "lam": 1, kind: "typo"})
    assert all(name in str(error.value) for name in known)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: lrl.component("losses", "hinge"), "The kinds are: loss, solver"),
        (lambda: lrl.component("learner", "ogd", speed=1), "'ogd' cannot be built.*speed"),
        (lambda: lrl.component("learner", "ogd", rate=-1), "'ogd' cannot be built.*rate"),
        (lambda: lrl.learn([], loss=type(lrl.component("loss", "hinge")), lam=1), r"Hinge\(\)"),
        (lambda: lrl.learn([], loss=lrl.component("oracle", "dense"), lam=1), "not a loss.*value"),
    ],
)
def test_what_is_not_a_component_is_refused(build, message):
    with pytest.raises(lrl.ComponentError, match=message):
        build()
