"""`adapt` and `partial_fit`."""

import copy

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import lrl
from lrl.learners.ogd import OGD
from tests.models.mixed import FACTOR, MEAN, draw, posterior, prior, regret, rmse

pytestmark = pytest.mark.slow


def stream(model, data, groups, y=None, **options):
    """Feed `data` to `model`, so many groups a call."""
    y = data.y if y is None else y
    for rows in data.X.groupby(data.X["group"] // groups).indices.values():
        model.partial_fit(data.X.iloc[rows], y[rows], **options)
    return model


def test_adapt_adds_and_replaces_groups_and_leaves_the_original(regressor, data):
    before, new = regressor.predict(data.X), draw(20, 3, first=140)
    with pytest.warns(lrl.LrlWarning, match="'140' now has 3 where it had 4.* 9 other.*use update"):
        adapted = regressor.adapt(new.X, new.y)
    kept, asked = (data.X["group"] < 140).to_numpy(), draw(170, 2, seed=1).X
    X, y = pd.concat([data.X[kept], new.X]), np.r_[data.y[kept], new.y]
    expected = posterior(X, y, asked, *prior(regressor))
    np.testing.assert_allclose(adapted.predict(asked, return_std=True), expected, atol=1e-4)
    assert sorted(adapted.coefficients()["group"]) == list(range(160))
    assert (regressor.n_tasks_, adapted.n_tasks_) == (150, 160)
    assert np.array_equal(regressor.predict(data.X), before)
    assert adapted.representation_ is regressor.representation_


def test_adapting_piecemeal_is_adapting_once_to_the_latest_rows(regressor):
    rng, model, latest = np.random.default_rng(0), regressor, {}
    for seed, first in enumerate(rng.integers(1000, 1030, 40)):
        new = draw(rng.integers(1, 6), 2, first=first, seed=seed)
        model = model.adapt(new.X, new.y)
        latest |= dict(iter(new.X.assign(y=new.y).groupby("group")))
    X = pd.concat(latest.values())
    once = regressor.adapt(X, X.pop("y"))
    np.testing.assert_allclose(model.predict(X, True), once.predict(X, True), atol=1e-4)
    assert model.n_tasks_ == len(model.coefficients()) == 150 + len(latest)


def test_a_weight_in_adapt_is_a_count_of_rows(regressor):
    new = draw(1, 3, first=1000)
    rows = [0, 0, 2]
    weighted, repeated = (
        regressor.adapt(new.X, new.y, [2, 0, 1]),
        regressor.adapt(new.X.iloc[rows], new.y[rows]),
    )
    np.testing.assert_allclose(
        weighted.predict(new.X, True), repeated.predict(new.X, True), atol=1e-4
    )


@pytest.mark.parametrize("learner", ["mmw", "ofw", "ogd"])
def test_a_fresh_stream_comes_close_to_the_true_model(learner):
    model = stream(lrl.MetaRegressor("group", learner=learner), draw(600, 10), 100)
    assert regret(model) < 1.1
    assert (model.n_tasks_, model.n_rows_, model.certificate_) == (600, 6000, None)


class Idle(OGD):
    def step(self, state, G, setup):
        return state


@pytest.mark.parametrize("learner", ["mmw", "ofw", "ogd", Idle()], ids=str)
def test_only_a_learner_that_updates_finds_a_direction_that_comes_late(learner):
    kind = {"factor": np.array([[1.0], [0.0], [0.0], [2.0]])}
    model = stream(lrl.MetaRegressor("group", learner=learner), draw(130, 10), 130)
    stream(model, draw(1500, 10, first=1000, **kind), 300)
    assert (regret(model, **kind) < 1.15) == (not isinstance(learner, Idle))


def test_a_stream_of_one_task_a_call():
    data = draw(200, 10)
    model = stream(lrl.MetaRegressor("group"), data, 1)
    assert regret(model) < 1.05
    assert (model.n_tasks_, model.n_rows_) == (200, 2000)
    assert rmse(model.predict(data.X[:10]), data.truth[:10]) < 0.4
    new, asked = draw(300, 3, first=1000), draw(300, 10, first=1000, seed=1)
    centre, spread = model.adapt(new.X, new.y).predict(asked.X, return_std=True)
    assert 0.84 < np.mean(abs(centre - asked.y) < 1.645 * spread) < 0.96


def test_after_fit_a_stream_goes_on_from_the_fitted_model(regressor):
    model = stream(copy.copy(regressor), draw(3, 10, first=1000), 1)
    assert regret(model) < 1.01 * regret(regressor)
    assert model.n_tasks_ == 153
    assert not np.array_equal(model.representation_.matrix(), regressor.representation_.matrix())
    assert regressor.certificate_ is not None


def test_after_fit_a_stream_learns_what_the_fit_never_saw(regressor):
    kind = {"mean": MEAN + 1, "factor": FACTOR[::-1]}
    model = stream(copy.copy(regressor), draw(1500, 10, first=1000, **kind), 300)
    assert regret(model, **kind) < 1.2 < 1.5 < regret(regressor, **kind)


def test_a_feature_that_was_constant_in_the_first_call_is_learned_later():
    data = draw(400, 10)
    late = np.where(data.X["group"] < 20, 0.0, np.resize([0.0, 1.0], 4000))
    data.X["late"], data.y = late, data.y + 2 * late
    model = stream(lrl.MetaRegressor("group", strength=0.1, refine=False), data, 20)
    assert model.mean_coefficients()["late"][0] == pytest.approx(2, abs=0.4)


def test_a_refit_of_a_young_stream_keeps_the_rows_that_count_for_each_group():
    model = stream(lrl.MetaRegressor("group", strength=0.01, refine=False), draw(4, 10), 4)
    adapted, resent = draw(1, 30, seed=1), draw(1, 30, first=1, seed=1)
    model = model.adapt(adapted.X, adapted.y + 20).partial_fit(resent.X, resent.y - 20)
    stream(model, draw(12, 10, first=4), 4)
    assert model.n_tasks_ == len(model.coefficients()) == 16
    assert rmse(model.predict(adapted.X), adapted.truth + 20) < 2
    # The rows that were added are three quarters of that group's.
    assert np.mean(model.predict(resent.X) - resent.truth) == pytest.approx(-15, abs=2)


def test_adapting_every_group_of_a_young_stream_leaves_it_usable(tmp_path):
    first, later = draw(1, 5), draw(2, 5, first=1)
    model = lrl.MetaRegressor("group").partial_fit(first.X, first.y).adapt(first.X, first.y)
    lrl.save(model, tmp_path / "model")
    assert lrl.load(tmp_path / "model").partial_fit(later.X, later.y).n_tasks_ == 3


def test_fit_forgets_what_came_before(regressor, data):
    model = stream(lrl.MetaRegressor("group"), draw(1, 5, first=1000), 1).fit(data.X, data.y)
    assert model.n_tasks_ == 150
    assert rmse(model.predict(data.X), regressor.predict(data.X)) == 0


def test_a_classifier_streams_from_a_first_group_of_one_class(classifier):
    data = draw(150, 12)
    data.label[:12] = True
    model = stream(lrl.MetaClassifier("group"), data, 1, data.label, classes=[False, True])
    new, asked = draw(150, 10, first=1000), draw(150, 20, first=1000, seed=1)
    pooled = log_loss(asked.label, classifier.predict_proba(asked.X))
    streamed, fitted = (
        log_loss(asked.label, m.adapt(new.X, new.label).predict_proba(asked.X))
        for m in (model, classifier)
    )
    assert streamed < (pooled + fitted) / 2
    with pytest.raises(lrl.InputError, match="not the same as on the first call"):
        model.partial_fit(new.X, new.label, classes=[0, 1, 2])


def test_a_stream_keeps_a_mean_for_each_of_three_classes():
    data = draw(200, 10)
    y = data.X[["a", "b", "c"]].to_numpy().argmax(axis=1)
    model = stream(lrl.MetaClassifier("group", strength=1, refine=False), data, 10, y)
    assert model.score(data.X.assign(group=-1), y) > 0.95


def test_a_task_streamed_past_the_budget_has_no_interval_until_adapted(regressor, monkeypatch):
    monkeypatch.setattr("lrl.fitted.learning.STATISTICS_BUDGET", 0)
    new = draw(2, 5, first=1000)
    model = copy.copy(regressor).partial_fit(new.X, new.y)
    with pytest.raises(lrl.InputError, match=r"row 0 .*has no interval"):
        model.predict(new.X, return_std=True)
    assert model.adapt(new.X, new.y).predict(new.X, True)[0] == pytest.approx(model.predict(new.X))


def test_an_adapted_model_has_its_own_output_setting(regressor):
    model, new = copy.copy(regressor).set_output(transform="default"), draw(2, 3, first=1000)
    adapted = model.adapt(new.X, new.y).set_output(transform="pandas")
    assert isinstance(adapted.transform(new.X), pd.DataFrame)
    assert isinstance(model.transform(new.X), np.ndarray)
