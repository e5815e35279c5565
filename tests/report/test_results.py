"""The plots draw the toolkit's results too."""

import io

import attrs
import numpy as np
import pytest

import lrl
from lrl import report
from tests.reference import planted

MODEL = {"loss": "squared", "lam": 0.01}
TASKS, HELD_OUT = planted("squared", 40, d=18), planted("squared", 9, rows=30, d=18, seed=1)


@pytest.fixture(scope="module")
def results():
    learned = lrl.learn(TASKS, **MODEL)
    return {
        "learned": learned,
        "bare": learned.representation,
        "optimum": lrl.optimize(TASKS, **MODEL),
        "regret": lrl.regret(TASKS, learned, **MODEL),
        "choice": lrl.choose_lam(TASKS, HELD_OUT, loss="squared", lams=[10, 0.01]),
    }


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.mark.parametrize("name", ["bare", "learned", "optimum", "choice"])
def test_spectrum_and_directions_draw_the_eigenpairs(results, name):
    result = results[name]
    values, vectors = np.linalg.eigh(getattr(result, "representation", result).matrix())
    bars = report.spectrum(result).axes[0].patches
    assert [bar.get_height() for bar in bars] == pytest.approx(values[::-1], abs=1e-9)
    axes = report.directions(result).axes[0]
    shown = [int(label.get_text().removeprefix("x")) for label in axes.get_yticklabels()]
    assert len(shown) == 15
    assert abs(vectors[:, -1]).argmax() in shown
    assert [abs(bar.get_width()) for bar in axes.patches] == pytest.approx(abs(vectors[shown, -1]))


@pytest.mark.parametrize("name", ["learned", "regret"])
def test_convergence_draws_an_online_runs_history(results, name):
    (line,) = report.convergence(results[name]).axes[0].lines
    np.testing.assert_array_equal(line.get_xydata(), results[name].history)


def test_convergence_ends_at_an_optimums_certificate(results):
    bounds, gap = report.convergence(results["optimum"]).axes
    ends = [line.get_ydata()[-1] for line in (*bounds.lines, *gap.lines)]
    certificate = results["optimum"].certificate
    assert ends == pytest.approx([certificate.upper, certificate.lower, certificate.gap])


def test_few_shot_draws_each_of_the_scores_at_its_own_shots(results):
    named = {
        "_a": lrl.score(HELD_OUT, results["bare"], shots=(0, 2), **MODEL),
        "$b^$": lrl.score(HELD_OUT, lrl.Representation.identity(18), shots=(1, 8), **MODEL),
    }
    figure = report.few_shot(named)
    assert legend(figure) == list(named)
    for scores, (line, _, _) in zip(named.values(), figure.axes[0].containers, strict=True):
        assert line.get_xydata().T.tolist() == [list(scores.shots), scores.error.tolist()]
    figure.savefig(io.BytesIO(), format="png")
    assert len(report.few_shot(named["_a"]).axes[0].containers) == 1
    assert legend(report.few_shot(results["choice"])) == ["λ = 10", "λ = 0.01 (chosen)"]


def test_what_a_plot_cannot_draw_is_refused(results):
    scores = results["choice"].scores[10]
    for plot, given, message in (
        (report.few_shot, results["learned"], r"lrl\.score"),
        (report.few_shot, {}, r"lrl\.score"),
        (report.few_shot, {"a": scores, "b": attrs.evolve(scores, metric="error rate")}, "metrics"),
        (report.convergence, results["bare"], "what optimize, learn or regret returns"),
        (report.spectrum, np.eye(2), "a Representation"),
    ):
        with pytest.raises(lrl.InputError, match=message):
            plot(given)
