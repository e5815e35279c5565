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
    assert sections == ["sharing", "spectrum", "directions", "tasks", "convergence"]
    assert 'class="notice good">Sharing helps' in page
    cells = [float(cell) for cell in re.findall(r"<td[^>]*>([\d.]+)", page)]
    for k, errors in enumerate(evaluation.error.values()):
        assert cells[k::3] == pytest.approx(errors, rel=1e-3)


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


def test_a_refined_or_streamed_b_is_not_called_certified(page, model, stores, evaluation):
    assert "The B in use is the certified one" in page
    streamed = model.adapt(*stores).partial_fit(*stores)
    refined = lrl.MetaRegressor("store").fit(*(part[:12] for part in stores))
    for other, cause in ((streamed, "stream"), (refined, refined.choice_.refinement)):
        other_page = lrl.report.html(other, evaluation)
        assert cause in other_page.split("The B in use is not the certified one")[1]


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
        "drawn": 5,
        "overflow": False,
        "heading": "%3C/title%3E%3Cscript%3Eran%3D1%3C/script%3E%20by%20%3Ci%3E",
    }
