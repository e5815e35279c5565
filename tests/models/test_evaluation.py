"""`evaluate` says yes where sharing helps and no where it does not, with the right numbers."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.metrics import accuracy_score, log_loss, r2_score, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

import lrl
from tests.models.mixed import FACTOR, NAMES, NOISE, draw, posterior, rmse
from tests.models.panels import features, panel

pytestmark = pytest.mark.slow

QUICK = lrl.MetaRegressor("group", strength=0.1, refine=False)


def test_the_errors_are_those_of_theory_and_it_says_yes():
    data, model, reports = draw(200, 12), lrl.MetaRegressor("group"), []
    found = lrl.evaluate(model, data.X, data.y, progress=reports.append)
    assert (found.metric, found.shots, found.n_tasks) == ("RMSE", (1, 2, 4, 8), 200)
    asked = draw(200, 30, seed=1)
    for k, shots in enumerate(found.shots):
        given = draw(200, shots, seed=2)
        best = rmse(posterior(given.X, given.y, asked.X)[0], asked.y)
        assert abs(found.error["shared"][k] - best) < 3.5 * found.standard_error["shared"][k]
    # To a random intercept, the slopes' variation is noise.
    noise, shots = np.sum(FACTOR[1:] ** 2) + NOISE**2, np.array(found.shots)
    assert found.error["pooled"] == pytest.approx(
        np.sqrt(noise + 1 / (1 + shots / noise)), rel=0.12
    )
    assert found.coverage == pytest.approx(0.9, abs=0.04)
    assert (found.forecasts, found.advice) == (None, ())
    assert np.all(found.error["alone"] > found.error["shared"])
    assert found.helps
    assert str(found).splitlines()[-1] == found.verdict
    assert found.verdict.startswith("Sharing helps")
    assert reports[-1].done == reports[-1].total
    assert not hasattr(model, "n_features_in_")


def test_it_says_no_where_groups_do_not_differ():
    data = draw(60, 12, factor=np.zeros((4, 1)))
    found = lrl.evaluate(lrl.MetaRegressor("group", refine=False), data.X, data.y)
    assert not found.helps
    assert "does not help" in found.verdict
    assert found.verdict.endswith("one pooled model with task intercepts.")
    # The RMSE of n normal errors has the standard error σ/√(2n).
    assert found.standard_error["pooled"] == pytest.approx(NOISE / np.sqrt(2 * 60 * 4), rel=0.3)


def test_it_says_no_where_groups_share_nothing():
    data = draw(60, 12, mean=np.zeros(4), factor=np.diag([5**0.5, 1, 1, 1]))
    found = lrl.evaluate(lrl.MetaRegressor("group", refine=False), data.X, data.y)
    assert not found.helps
    assert found.verdict.endswith("learning each task alone.")


def test_a_held_out_row_never_leaks_into_its_own_prediction():
    data = draw(40, 6, mean=np.zeros(11), factor=np.zeros((11, 1)), noise=1)
    found = lrl.evaluate(QUICK, data.X, data.y, shots=[4])
    assert min(errors[0] for errors in found.error.values()) > 0.85


@pytest.mark.parametrize(("loss", "metric"), [("logistic", "log loss"), ("hinge", "error rate")])
def test_a_classifier_is_scored_against_chance(loss, metric):
    data = draw(60, 24, mean=np.zeros(4), factor=4 * FACTOR[:, 1:])
    model = lrl.MetaClassifier("group", loss=loss, strength=0.2, refine=False, tol=0.01)
    found = lrl.evaluate(model, data.X, data.label, shots=[4, 2])
    assert (found.metric, found.shots, found.helps) == (metric, (2, 4), True)
    chance = np.log(2) if loss == "logistic" else 0.5
    assert found.error["pooled"] == pytest.approx(chance, abs=0.06)


def test_the_seed_fixes_the_result_and_rows_that_do_not_count_leave_it():
    data, extra = draw(15, 6), np.arange(105) % 90
    first = lrl.evaluate(QUICK, data.X, data.y)
    y, weights = np.r_[data.y, [np.nan] * 8, [1e6] * 7], np.r_[np.ones(98), np.zeros(7)]
    same = lrl.evaluate(QUICK, data.X.iloc[extra], y, sample_weight=weights)
    assert str(first) == str(same) != str(lrl.evaluate(QUICK, data.X, data.y, seed=1))


def test_what_cannot_be_evaluated_is_refused(data):
    with pytest.raises(lrl.InputError, match="Name the task's column"):
        lrl.evaluate(lrl.MetaRegressor(), data.X[NAMES], data.y)
    for shots, message in (([50], "ask for fewer shots"), ([], "is empty"), ([-1], "at least 0")):
        with pytest.raises(lrl.InputError, match=message):
            lrl.evaluate(QUICK, data.X, data.y, shots=shots)
    with pytest.raises(lrl.InputError, match="Pass a MetaRegressor"):
        lrl.evaluate("model.lrl", data.X, data.y)


def test_groups_that_differ_only_in_level_are_not_told_that_sharing_helps():
    data = draw(80, 12, factor=3 * FACTOR[:, :1])
    found = lrl.evaluate(lrl.MetaRegressor("group"), data.X, data.y, shots=[0, 2, 8])
    assert not found.helps
    assert found.error["pooled"] == pytest.approx(
        [3, NOISE * 1.5**0.5, NOISE * 1.125**0.5], rel=0.15
    )


def test_learning_alone_is_as_good_as_a_line_through_the_same_rows():
    data = draw(60, 12, mean=np.array([0.0, 20.0]), factor=np.diag([50.0, 5.0]), noise=0.01)
    found = lrl.evaluate(QUICK, data.X, data.y, shots=[3])
    assert found.error["alone"][0] < 0.1


def test_boosted_trees_win_on_a_curve_and_trees_are_advised():
    data = draw(80, 16, factor=FACTOR[:, :1])
    found = lrl.evaluate(
        lrl.MetaRegressor("group"), data.X, data.y + 4 * data.X["c"].abs(), shots=[8]
    )
    assert not found.helps
    assert found.verdict.endswith("worse than that of the best baseline, boosted trees.")
    assert [sentence.split()[0] for sentence in found.advice] == ["trees=True"]


def test_time_is_advised_where_levels_drift():
    table = panel(60, 30).sample(frac=1, random_state=0)
    found = lrl.evaluate(lrl.MetaRegressor("g"), features(table), table["y"], shots=[8])
    assert found.advice[-1].startswith("time='week'")


def test_own_baselines_and_metrics():
    data, baselines = draw(40, 8), {"line": LinearRegression(), "twin": QUICK}
    arguments = {"shots": [4], "baselines": baselines}
    found = lrl.evaluate(QUICK, data.X, data.y, **arguments)
    assert found.error["twin"] == pytest.approx(found.error["shared"])
    assert found.error["line"] == pytest.approx(np.hypot(np.linalg.norm(FACTOR), NOISE), rel=0.25)
    assert found.verdict.endswith("the best baseline, 'twin'.")
    own = lrl.evaluate(QUICK, data.X, data.y, metric=root_mean_squared_error, **arguments)
    assert (own.metric, own.higher_is_better) == ("root_mean_squared_error", False)
    assert own.error["line"] == pytest.approx(found.error["line"])
    assert own.standard_error["line"] == pytest.approx(found.standard_error["line"], rel=0.4)
    score = lrl.evaluate(QUICK, data.X, data.y, shots=[4], metric=r2_score)
    assert score.higher_is_better
    assert score.error["shared"] > score.error["pooled"]
    assert "worse" not in score.verdict


def test_a_pipelines_first_steps_see_only_training_rows():
    data, seen = draw(20, 8), []

    class Logarithm(TransformerMixin, BaseEstimator):
        def fit(self, X, y):
            seen.append(X["group"].nunique())
            self.fitted_ = True
            return self

        def transform(self, X):
            return X.assign(a=np.log(X["a"]))

    X = data.X.assign(a=np.exp(data.X["a"]))
    found = lrl.evaluate(make_pipeline(Logarithm(), QUICK), X, data.y, shots=[4])
    assert str(found) == str(lrl.evaluate(QUICK, data.X, data.y, shots=[4]))
    assert seen[1:] == [16] * 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "mae"}, "Pass a function"),
        ({"metric": lambda y: 0}, "must take the targets and the predicted numbers"),
        ({"baselines": [LinearRegression()]}, "Give each a name"),
        ({"baselines": {"pooled": LinearRegression()}}, "Use text other than"),
        ({"baselines": {"mine": print}}, "no scikit-learn estimator"),
    ],
)
def test_a_bad_metric_or_baseline_is_refused(data, arguments, message):
    with pytest.raises(lrl.InputError, match=message):
        lrl.evaluate(QUICK, data.X, data.y, **arguments)


def test_a_classifiers_metric_gets_what_it_takes_even_with_a_rare_class():
    data = draw(30, 8)
    y = np.where(np.arange(240) < 8, "rare", np.where(data.label, "yes", "no"))
    model = lrl.MetaClassifier("group", strength=1, refine=False, tol=0.1)
    found, own, right = (
        lrl.evaluate(model, data.X, y, shots=[2], metric=m)
        for m in (None, log_loss, accuracy_score)
    )
    assert own.error["shared"] == pytest.approx(found.error["shared"])
    assert right.higher_is_better
    assert 0.6 < right.error["shared"][0] < 1


def test_a_target_encoder_is_cross_fitted_as_in_the_pipelines_own_fit():
    data = draw(40, 10, mean=np.zeros(2), factor=np.zeros((2, 1)), noise=1)
    X = data.X.assign(noise=np.random.default_rng(0).integers(200, size=400))
    encoder = make_column_transformer(
        (TargetEncoder(), ["noise"]), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(encoder.set_output(transform="pandas"), QUICK)
    assert lrl.evaluate(pipeline, X, data.y, shots=[0]).error["shared"] < 1.1
