"""Each figure draws the model's own numbers, and few enough of them to read."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

import lrl
from lrl import report

pytestmark = pytest.mark.slow

OF_MODEL = [report.spectrum, report.directions, report.task_map, report.convergence]


def names(figure):
    return [label.get_text() for label in figure.axes[0].get_yticklabels()]


def test_few_shot_draws_each_method_with_its_standard_error(evaluation):
    drawn = report.few_shot(evaluation).axes[0].containers
    for method, word, bars in zip(
        evaluation.error, ("Shared", "pooled", "alone", "Boosted"), drawn, strict=True
    ):
        line, _, (whiskers,) = bars
        assert word in bars.get_label()
        assert line.get_xydata().T.tolist() == [[1, 2, 4, 8], evaluation.error[method].tolist()]
        lengths = np.ptp(np.array(whiskers.get_segments())[:, :, 1], axis=1)
        assert lengths == pytest.approx(2 * evaluation.standard_error[method])


def test_spectrum_draws_the_eigenvalues_in_use_and_convergence_needs_a_certificate(model, stores):
    moved = model.adapt(*stores).partial_fit(*stores)
    axes, used = report.spectrum(moved).axes[0], np.linalg.eigvalsh(moved.representation_.matrix())
    assert [bar.get_height() for bar in axes.patches] == pytest.approx(used[::-1], abs=1e-9)
    with pytest.raises(lrl.InputError, match="no certificate"):
        report.convergence(moved)


def test_directions_put_each_loading_beside_its_name(model):
    figure, features = report.directions(model), [*model.encoder_.names, "(intercept)"]
    assert sorted(names(figure)) == sorted(features)
    assert names(figure)[-1] == "(intercept)"
    vectors = np.linalg.eigh(model.representation_.matrix())[1][:, ::-1]
    vectors = vectors[[features.index(name) for name in names(figure)]]
    drawn = np.array([[bar.get_width() for bar in axes.patches] for axes in figure.axes])
    assert abs(drawn @ vectors) == pytest.approx(np.eye(3, 6), abs=1e-6)


def test_the_map_places_and_names_tasks_by_their_coefficients(model):
    own, mean = model.coefficients().set_index("store"), model.mean_coefficients()
    slopes = (own - mean.iloc[0]).to_numpy()
    encoder = model.encoder_
    standard = np.c_[slopes[:, 1:] * encoder.scale, slopes[:, 0] + slopes[:, 1:] @ encoder.center]
    expected = standard @ model.representation_.spectrum()[1][:, :2]
    axes = report.task_map(model).axes[0]
    points = np.asarray(axes.collections[0].get_offsets())
    assert points / points.std() == pytest.approx(expected / expected.std())
    assert len(axes.texts) >= 2
    for text in axes.texts:
        assert text.xy == pytest.approx(points[own.index.get_loc(text.get_text())])


def test_convergence_ends_at_the_certificate(model):
    bounds, gap = report.convergence(model).axes
    ends = [line.get_ydata()[-1] for line in (*bounds.lines, *gap.lines)]
    certificate = model.certificate_
    assert ends == pytest.approx([certificate.upper, certificate.lower, certificate.gap, model.tol])


@pytest.mark.filterwarnings("ignore:Glyph", "ignore:Matplotlib currently does not")
@pytest.mark.parametrize("plot", [report.directions, report.task_map])
def test_names_are_not_read_as_mathematics(awkward, plot):
    plot(awkward).savefig(io.BytesIO(), format="png")


def test_the_features_that_matter_are_found_among_18_000(evaluation):
    rng = np.random.default_rng(0)
    X = sparse.random_array((600, 18_001), density=2e-4, rng=rng, format="lil")
    x, tasks = rng.normal(size=600), np.repeat(np.arange(30), 20)
    X[:, [12_345]], X[:, [18_000]] = x[:, None], tasks[:, None]
    model = lrl.MetaRegressor(-1, rank=2, strength=0.1, refine=False)
    model.fit(X, x * rng.normal(size=30)[tasks])
    shown = names(report.directions(model))
    assert (len(shown), shown[0]) == (16, "x12345")
    assert len(report.spectrum(model).axes[0].patches) == 20
    assert len(report.html(model, evaluation)) < 300_000


def test_many_tasks_are_sampled_but_an_outlier_is_kept(stores, evaluation):
    model = lrl.MetaRegressor("store", refine=False, keep_outliers=True).fit(*stores)
    X, y = (part.sample(30_000, replace=True, random_state=0) for part in stores)
    y.iloc[777] = 1e4
    many = model.adapt(X.assign(store=np.arange(30_000)), y)
    axes = report.task_map(many).axes[0]
    assert 2000 <= len(axes.collections[0].get_offsets()) <= 2004
    assert "777" in [text.get_text() for text in axes.texts]
    page = report.html(many, evaluation)
    assert "2,000 from 30,060" in page
    assert len(page) < 500_000


@pytest.mark.parametrize(("features", "rank", "panels"), [(0, None, 1), (1, None, 2), (3, 1, 1)])
def test_as_few_directions_as_there_are(features, rank, panels, evaluation):
    rng = np.random.default_rng(0)
    tasks, x = np.repeat(np.arange(20), 8), rng.normal(size=(160, features))
    y = (np.c_[x, np.ones(160)] * rng.normal(size=(20, features + 1))[tasks]).sum(axis=1)
    model = lrl.MetaRegressor(0, rank=rank, strength=0.1, refine=False).fit(np.c_[tasks, x], y)
    assert len(report.directions(model).axes) == panels
    assert len(report.task_map(model).axes[0].collections[0].get_offsets()) == 20
    assert report.html(model, evaluation).count("<img") == 4 + (len(model.optimum_.history) > 1)


def test_too_many_classes_to_colour_have_no_legend():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"task": np.repeat(np.arange(5), 40), "x": rng.normal(size=200)})
    model = lrl.MetaClassifier("task", strength=1, refine=False).fit(X, np.arange(200) % 12)
    figure = report.task_map(model)
    assert not figure.legends
    assert len(figure.axes[0].collections[0].get_offsets()) == 5 * 12


@pytest.mark.parametrize("plot", OF_MODEL)
def test_what_is_no_fitted_model_is_refused(plot, evaluation):
    with pytest.raises(NotFittedError):
        plot(lrl.MetaRegressor())
    with pytest.raises(lrl.InputError, match="Pass a fitted MetaRegressor"):
        plot(evaluation)


def test_what_is_no_evaluation_is_refused(model):
    with pytest.raises(lrl.InputError, match=r"lrl\.evaluate"):
        report.html(model, model)


def test_pyplot_is_never_imported():
    code = "import sys, lrl; lrl.report.html; assert 'matplotlib.pyplot' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
