"""The estimators keep scikit-learn's contract, and work inside its tools."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import lrl
from tests.models.mixed import NAMES, draw, posterior, rmse

QUICK = lrl.MetaRegressor("group", strength=0.1, refine=False)
FOLDS = KFold(3, shuffle=True, random_state=0)


@parametrize_with_checks([lrl.MetaRegressor(), lrl.MetaClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_in_a_pipeline_the_task_column_passes_through(data):
    scale = make_column_transformer(
        (StandardScaler(), NAMES), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(scale.set_output(transform="pandas"), clone(QUICK)).fit(data.X, data.y)
    expected = clone(QUICK).fit(data.X, data.y).predict(data.X)
    assert pipeline.predict(data.X) == pytest.approx(expected, abs=1e-4)


def test_a_grid_search_finds_the_strength_that_fits(data):
    search = GridSearchCV(QUICK, {"strength": [0.1, 1e4]}, cv=FOLDS, error_score="raise")
    assert search.fit(data.X, data.y).best_params_ == {"strength": 0.1}


def test_cross_validation_uses_each_groups_own_training_rows():
    data, best = draw(60, 12), np.empty(720)
    for train, test in FOLDS.split(data.X):
        best[test] = posterior(data.X.iloc[train], data.y[train], data.X.iloc[test])[0]
    found = cross_val_predict(QUICK, data.X, data.y, cv=FOLDS)
    assert 0.95 < rmse(found, data.y) / rmse(best, data.y) < 1.15


def test_cross_validated_probabilities_are_those_of_each_fold():
    data, model = draw(20, 9), lrl.MetaClassifier("group", strength=1, refine=False)
    found = cross_val_predict(model, data.X, data.label, cv=FOLDS, method="predict_proba")
    train, test = next(FOLDS.split(data.X))
    model.fit(data.X.iloc[train], data.label[train])
    assert found[test] == pytest.approx(model.predict_proba(data.X.iloc[test]))


def test_a_model_survives_the_pickling_that_parallel_tools_do(regressor, data):
    twin = pickle.loads(pickle.dumps(regressor))
    assert np.array_equal(twin.predict(data.X, True), regressor.predict(data.X, True))


@pytest.mark.parametrize(
    "kind", [lrl.MetaRegressor, lrl.MetaClassifier, lrl.MetaChoice, lrl.FewShotEmbedding]
)
def test_help_describes_every_argument_once(kind):
    assert {kind.__doc__.count(f" {name}: ") for name in kind().get_params()} == {1}
