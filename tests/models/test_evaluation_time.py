"""With `time`, `evaluate` scores forecasts as a forecaster would, and says yes only if they win."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.metrics import mean_poisson_deviance

import lrl
from lrl.evaluation import verdict
from lrl.evaluation.scoring import MetricValues
from tests.models.panels import features, panel

pytestmark = pytest.mark.slow

QUICK = {"strength": 0.1, "refine": False}
MODEL = lrl.MetaRegressor("id", time="date", **QUICK)
COLUMNS = ["id", "date"]


def quarters(count=24, length=26, seed=0):
    """Return seasonal series of sizes from 1 to a million. `truth` is `y` without its noise."""
    rng = np.random.default_rng(seed)
    ids, t = np.divmod(np.arange(count * length), length)
    season = 1 + rng.normal(0, 0.2, (count, 4))[ids, t % 4]
    truth = np.logspace(0, 6, count)[ids] * season * 1.01**t
    dates = pd.date_range("2001-01-01", periods=length, freq="QS")[t]
    y = truth * (1 + rng.normal(0, 0.03, len(t)))
    return pd.DataFrame({"id": ids, "date": dates, "t": t, "y": y, "truth": truth})


class Oracle(BaseEstimator):
    """Knows the noiseless values, and keeps the rows that it was fitted on."""

    fits = []  # noqa: RUF012

    def fit(self, X, y):
        self.fits.append(X)
        return self

    def predict(self, X):
        return TABLE.set_index(COLUMNS)["truth"].loc[pd.MultiIndex.from_frame(X[COLUMNS])]


TABLE = quarters()


def scaled(past, future, forecast, lag, power=1):
    """Return each series' error over that of the naive forecast on its past."""
    naive = past.groupby("id")["y"].diff(lag).abs() ** power
    own = ((future["y"] - forecast).abs() ** power).groupby(future["id"]).mean()
    return (own / naive.groupby(past["id"]).mean()) ** (1 / power)


def around(table, back, horizon=4):
    steps = table["t"] - table.groupby("id")["t"].transform("max") + back
    return table[steps <= 0], table[(steps > 0) & (steps <= horizon)]


@pytest.fixture(scope="module")
def found():
    shuffled = TABLE.sample(frac=1, random_state=0)
    arguments = {"shots": [1, 4], "baselines": {"oracle": Oracle()}}
    return lrl.evaluate(MODEL, shuffled[COLUMNS], shuffled["y"], **arguments)


def test_each_cut_has_the_mase_of_a_fit_on_its_past(found):
    ahead = found.forecasts
    assert (found.metric, ahead.horizons, ahead.unit) == ("MASE", (1, 2, 3, 4), "quarters")
    assert (ahead.cuts, ahead.is_staggered) == (("2004-04-01", "2005-04-01", "2006-04-01"), False)
    for k, back in enumerate((12, 8, 4)):
        past, future = around(TABLE, back)
        model = lrl.MetaRegressor(**MODEL.get_params()).fit(past[COLUMNS], past["y"])
        for name, forecast in {
            "shared": model.predict(future[COLUMNS]),
            "seasonal": TABLE.groupby("id")["y"].shift(4)[future.index],
            "latest": future["id"].map(past.groupby("id")["y"].last()),
        }.items():
            expected = scaled(past, future, forecast, 4).mean()
            assert ahead.by_cut[name][k] == pytest.approx(expected, rel=1e-3)
    assert ahead.overall["seasonal"] == pytest.approx(ahead.by_cut["seasonal"].mean())
    assert ahead.overall["seasonal"] == pytest.approx(ahead.error["seasonal"].mean())


def test_a_new_series_is_scored_in_its_own_size_on_the_next_horizon(found):
    for k, shots in enumerate(found.shots):
        future = TABLE[TABLE["t"].between(shots, shots + 3)]
        latest = future["id"].map(TABLE[TABLE["t"] == shots - 1].set_index("id")["y"])
        own = scaled(TABLE, future, latest, 4)
        assert found.error["latest"][k] == pytest.approx(own.mean())
        assert found.standard_error["latest"][k] == pytest.approx(own.sem())


def test_boosted_trees_beat_both_naive_forecasts_at_any_size(found):
    errors = found.forecasts.overall
    assert errors["oracle"] < errors["boosted"] < errors["seasonal"] < errors["latest"]
    assert found.error["boosted"][1] < 1.2 * found.error["seasonal"][1]


def test_a_baseline_that_forecasts_better_denies_a_yes(found):
    assert not found.helps
    assert found.verdict.startswith("lrl does not forecast best here. Up to 4 quarters ahead")
    assert "'oracle'" in found.verdict
    assert str(found).splitlines()[-2:] == [found.on_new_tasks, found.verdict]


def test_it_says_yes_where_only_lrl_knows_each_series_slope_and_level():
    table = panel(60, 30)
    model = lrl.MetaRegressor("g", time="week")
    found = lrl.evaluate(model, features(table), table["y"], shots=[0, 8])
    assert found.helps
    assert found.verdict.startswith("lrl forecasts better than every baseline.")
    assert "seasonal" not in found.error
    assert found.forecasts.coverage.mean() == pytest.approx(0.9, abs=0.07)
    # One or two weeks on, the latest value is off by two noises, the drift and the slopes'
    # differences. The naive forecast, a week on, is also off by the shared slope.
    expected = np.sqrt((0.18 + 0.28 + 0.5) / (0.18 + 0.19 + 0.5 + 2))
    assert found.forecasts.error["latest"][0] == pytest.approx(expected, rel=0.2)


def test_a_few_wild_forecasts_are_a_loss_and_narrow_intervals_are_named():
    def jackknife(errors):
        return np.append(errors.mean(), (errors.sum() - errors) / (len(errors) - 1))

    errors = {"shared": jackknife(np.r_[[1.0] * 9, 991]), "latest": jackknife(np.ones(10))}
    wins, words = verdict.on_forecasts("MASE", "1 year", MetricValues(errors, 0.5, False, 0), [])
    assert not wins
    assert words.startswith("lrl does not forecast best")
    assert "is 100 times that of" in words
    assert "too narrow" in words


def test_series_that_end_at_different_dates_are_each_cut_from_their_own_end():
    table = TABLE.assign(date=TABLE["date"] + pd.to_timedelta(1461 * TABLE["id"], "D"))
    found = lrl.evaluate(MODEL, table[COLUMNS], table["y"])
    ahead, (past, future) = found.forecasts, around(table, 4)
    assert (found.shots[0], ahead.n_tasks, ahead.is_staggered) == (1, 24, True)
    assert ahead.cuts[-1] == "4 quarters before each series' end"
    naive = table.groupby("id")["y"].shift(4)[future.index]
    assert ahead.by_cut["seasonal"][-1] == pytest.approx(scaled(past, future, naive, 4).mean())
    assert "end at different times" in found.verdict


def test_gaps_early_ends_and_flat_series_move_no_cut_and_leak_no_future():
    table = TABLE[(TABLE["id"] > 1) | (TABLE["t"] < 16)].sample(frac=0.9, random_state=0)
    y = table["y"].mask(table["id"] == 5, 0.0).mask(table["id"] == 6, 7.0)
    Oracle.fits.clear()
    found = lrl.evaluate(MODEL, table[COLUMNS], y, shots=[2], baselines={"oracle": Oracle()})
    cuts = ["2006-04-01", "2005-04-01", "2004-04-01"]
    assert [str(X["date"].max().date()) for X in Oracle.fits[-3:]] == cuts
    assert found.forecasts.n_tasks == 24
    assert np.isfinite([*found.forecasts.overall.values()]).all()
    # Looking four rows back, and not four quarters, would be as poor as the latest value.
    assert found.forecasts.overall["seasonal"] < 0.4 * found.forecasts.overall["latest"]


def test_a_mistyped_date_moves_no_cut_and_a_season_may_be_named():
    t = TABLE["t"].mask(TABLE.index == 3, 2000)
    model = lrl.MetaRegressor("id", time="t", season=4, **QUICK)
    found = lrl.evaluate(model, TABLE[["id"]].assign(t=t), TABLE["y"], shots=[2])
    assert found.forecasts.cuts == ("13", "17", "21")
    assert "seasonal" in found.error


def test_counts_with_many_zeros_have_squared_errors_and_carry_their_rate_on():
    rng, table = np.random.default_rng(0), quarters(12, 20)
    table["days"] = rng.integers(1, 4, len(table))
    table["y"] = rng.poisson(0.5 * table["days"])
    model = lrl.MetaRegressor("id", time="t", loss="poisson", exposure="days", **QUICK)
    X = table[["id", "t", "days"]]
    found, (past, future) = lrl.evaluate(model, X, table["y"], shots=[0]), around(table, 3, 3)
    rates = (past["y"] / past["days"]).groupby(past["id"]).last()
    expected = scaled(past, future, future["id"].map(rates) * future["days"], 1, 2).mean()
    assert found.metric == "RMSSE"
    assert found.forecasts.by_cut["latest"][-1] == pytest.approx(expected, rel=1e-4)
    own = lrl.evaluate(model, X, table["y"], shots=[2], metric=mean_poisson_deviance)
    assert np.isfinite(own.forecasts.overall["latest"])


def test_classes_that_follow_the_season_are_forecast_by_it():
    rng, table = np.random.default_rng(0), quarters(20, 20)
    usual = rng.integers(3, size=(20, 4))[table["id"], table["t"] % 4]
    model = lrl.MetaClassifier("id", time="date", **QUICK)
    found = lrl.evaluate(model, table[COLUMNS], np.array(list("abc"))[usual], shots=[0, 4])
    errors = found.forecasts.overall
    assert found.metric == "log loss"
    assert errors["seasonal"] == pytest.approx(-np.log(0.99 + 0.01 / 3), abs=0.002)
    assert errors["latest"] == pytest.approx(np.log(3), abs=0.1)
    assert errors["boosted"] < 0.1


def test_several_rows_at_one_time_do_not_inflate_the_effects_that_move_the_latest_value():
    table = panel(12, 12).assign(week=lambda own: own["week"] // 3)
    model = lrl.MetaRegressor("g", time="week", **QUICK)
    found = lrl.evaluate(model, features(table), table["y"], shots=[2])
    # The naive forecast, which has about 1, does not even know x.
    assert found.forecasts.overall["latest"] < 1.2


def test_with_no_cut_to_score_there_is_no_yes():
    table = panel(20, 6).assign(week=lambda own: own["g"])
    model = lrl.MetaRegressor("g", time="week", **QUICK)
    found = lrl.evaluate(model, features(table), table["y"], shots=[2])
    assert (found.helps, found.forecasts, found.verdict) == (False, None, verdict.NO_FORECASTS)
