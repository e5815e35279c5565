"""The page says what is so, keeps names as text, and renders in a browser."""

import base64
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import attrs
import matplotlib
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.pipeline import make_pipeline

import lrl

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
MEASURE = """<script>onload = () => { document.body.textContent = "seen " + JSON.stringify({
    ran: "ran" in window,
    drawn: [...document.images].filter(image => image.naturalWidth && image.height > 100).length,
    overflow: document.documentElement.scrollWidth > innerWidth,
    heading: escape(document.querySelector("h1").textContent),
})}</script>"""


@pytest.fixture(scope="module")
def page(model, evaluation):
    return lrl.report.html(model, evaluation)


@pytest.fixture(scope="module")
def awkward_page(awkward, evaluation):
    return lrl.report.html(awkward, evaluation)


def test_the_verdict_and_its_table_come_first(page, evaluation):
    sections = re.findall(r'<section id="(\w+)"', page)
    assert sections == ["sharing", "effects", "spectrum", "directions", "tasks", "convergence"]
    assert 'class="notice good">Sharing helps' in page
    cells = [float(cell) for cell in re.findall(r"<td[^>]*>([\d.]+)", page.split("</section>")[0])]
    for k, errors in enumerate(evaluation.error.values()):
        assert cells[k::5] == pytest.approx(errors, rel=1e-3)
    assert cells[4::5] == pytest.approx(100 * evaluation.coverage, abs=0.5)


def test_the_effects_have_their_intervals_and_their_spread(page, model):
    cells = re.search(
        r"price</th><td>(.*)</td>\s*<td>.*</td>\s*<td>(.*) to (.*)</td>\s*<td>(.*)</td>", page
    )
    expected = model.mean_coefficients(0.9).filter(like="price").to_numpy()[0]
    spread = (model.directions(99)["price"] ** 2).sum() ** 0.5
    *found, found_spread = map(float, cells.groups())
    assert found == pytest.approx(expected, rel=1e-3)
    assert 0.7 < found_spread / spread < 1.4


def test_convergence_is_drawn_only_where_it_took_some_passes(stores, evaluation):
    for tol, is_drawn in ((0.5, False), (1e-6, True)):
        model = lrl.MetaRegressor("store", strength=0.1, refine=False, tol=tol).fit(*stores)
        assert ("at each pass" in lrl.report.html(model, evaluation)) == is_drawn


@pytest.mark.slow
def test_forecasts_advice_and_own_names_are_shown_as_text(stores):
    X, y = stores[0].assign(week=stores[0].index % 12), stores[1]
    model = lrl.MetaRegressor("store", time="week", strength=0.1, refine=False)
    found = lrl.evaluate(model, X, y, shots=[0, 4], baselines={"<b>$_$": DummyRegressor()})
    page = lrl.report.html(make_pipeline(model).fit(X, y), attrs.evolve(found, advice=("<i>",)))
    assert "of forecasts for 60 known tasks" in page
    assert page.count("<th>&lt;b&gt;$_$</th>") == 3
    assert '<p class="notice">&lt;i&gt;</p>' in page


def test_a_no_does_not_look_like_a_yes(model, evaluation):
    no = attrs.evolve(evaluation, helps=False, verdict="No.")
    assert 'class="notice">No.' in lrl.report.html(model, no)


def test_nothing_is_loaded_from_elsewhere(page):
    assert set(re.findall(r'(?:src|href)="(\w*)', page)) == {"data"}
    assert not re.search(r"<script|url\(|@import", page)


def test_the_page_neither_heeds_nor_changes_the_users_settings(page, model, evaluation):
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        before = matplotlib.rcParams.copy()
        assert lrl.report.html(model, evaluation) == page
        assert matplotlib.rcParams.copy() == before


def test_only_the_b_in_use_is_called_certified(page, model, stores, evaluation):
    assert "below that of the one in use" in page
    streamed = lrl.report.html(model.adapt(*stores).partial_fit(*stores), evaluation)
    assert "The B in use has no certificate" in streamed
    assert "training objective" not in streamed


def test_names_stay_text(awkward_page):
    assert not re.search(r"<(script|i|b|u)>", awkward_page)
    images = [base64.b64decode(data) for data in re.findall(r'base64,([^"]+)', awkward_page)]
    texts = {
        node.text for svg in images for node in ElementTree.fromstring(svg).iterfind(".//{*}text")
    }
    assert texts >= {"$x^$", "<script>ran=1</script>", "_hidden", "平均気温", "درجة", "a b c"}
    assert texts >= {"firstWWWWWWWW…WWWWWWWWWlast", "$a_$", "<b>", "_c"}
    assert any(re.fullmatch(r"\$_\d+\^\$<u>", text) for text in texts)


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")
@pytest.mark.parametrize("width", [500, 1200])
def test_a_browser_draws_every_plot_and_runs_no_name(awkward_page, width, tmp_path):
    file = tmp_path / "report.html"
    file.write_text(awkward_page + MEASURE, encoding="utf-8")
    options = [
        f"--user-data-dir={tmp_path / 'profile'}",
        f"--window-size={width},900",
        "--dump-dom",
    ]
    command = [CHROMIUM, *FLAGS, *options, file.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert json.loads(re.search(r"seen (\{.*\})", dom)[1]) == {
        "ran": False,
        "drawn": awkward_page.count("<img"),
        "overflow": False,
        "heading": "%3C/title%3E%3Cscript%3Eran%3D1%3C/script%3E%20by%20%3Ci%3E",
    }
