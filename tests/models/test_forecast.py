"""`forecast` makes the rows that a user would, and predicts them."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import lrl
from lrl.fitted import forecasting
from tests.released.format2.make import FOLDER

N, AHEAD = 16, 5


def panel(times, groups=(2, 10, 33)):
    """Rows sorted by group and time, their targets, and which are in the past."""
    steps = np.tile(np.arange(len(times)), len(groups))
    X = pd.DataFrame({"g": np.repeat(groups, len(times)), "t": times[steps]})
    y = 50 + X["g"].to_numpy() + np.random.default_rng(0).normal(size=len(X))
    return X, y, steps < len(times) - AHEAD


def regressor(task="g", time="t", **more):
    return lrl.MetaRegressor(task, time=time, strength=1.0, refine=False, **more)


def dates(start, frequency, **more):
    return pd.date_range(start, periods=N + AHEAD, freq=frequency, **more).as_unit("us")


TIMES = {
    "integers": 3 * np.arange(N + AHEAD),
    "tenths": np.arange(N + AHEAD) / 10,
    "durations": pd.to_timedelta(np.arange(N + AHEAD), "h").as_unit("us"),
    "month ends": dates("2022-09-30", "ME"),
    "nanoseconds": dates("2024-01-01", "10min").as_unit("ns"),
    "business days": dates("2024-01-01", "B"),
    "plain dates": dates("2024-01-01", "W").date,
    "spring": dates("2024-03-30 09:00", "h", tz="Europe/Berlin"),
    "autumn": dates("2024-10-26 09:00", "h", tz="Europe/Berlin"),
    "autumn by halves": dates("2024-10-26 18:00", "30min", tz="Europe/Berlin"),
    "midnights": dates("2024-03-13", "D", tz="Europe/Berlin"),
    "firsts": dates("2022-10-01", "MS", tz="Australia/Sydney"),
    "fixed": dates("2024-01-01", "D", tz="+05:30"),
    **{
        f"periods of {frequency}": pd.period_range("2020-01-01", periods=N + AHEAD, freq=frequency)
        for frequency in ("M", "Q", "Q-MAR", "Y", "W", "D", "h")
    },
}


@pytest.mark.parametrize("name", TIMES)
def test_the_rows_are_the_tables_next_ones(name, tmp_path):
    X, y, past = panel(TIMES[name])
    lrl.save(regressor().fit(X[past][::-1], y[past][::-1]), tmp_path / "m")
    found = (model := lrl.load(tmp_path / "m")).forecast(AHEAD, interval=0.8)
    expected = X[~past].reset_index(drop=True)
    lower, upper = model.predict_interval(expected, 0.8)
    expected = expected.assign(prediction=model.predict(expected), lower=lower, upper=upper)
    assert_frame_equal(found, expected, check_exact=True)


@pytest.mark.parametrize("name", ["integers", "plain dates", "autumn", "durations", "nanoseconds"])
def test_polars_gets_polars(name):
    X, y, past = panel(TIMES[name])
    X = pl.from_pandas(X)
    found = (model := regressor().fit(X.filter(past), y[past])).forecast(AHEAD)
    assert found.schema == {**X.schema, "prediction": pl.Float64}
    assert found.equals(X.filter(~past).with_columns(prediction=model.predict(X.filter(~past))))


def test_a_skipped_midnight_keeps_its_day():
    days = pd.date_range("2024-08-21", periods=N + AHEAD)
    X, y, past = panel(days.tz_localize("America/Santiago", nonexistent="shift_forward"))
    assert regressor().fit(X[past], y[past]).forecast(AHEAD)["t"].tolist() == X["t"][~past].tolist()


def test_each_group_goes_on_from_its_own_end(monkeypatch):
    X, y, _ = panel(np.arange(12))
    X, kept = X.assign(h=np.where(X["g"] == 2, "b", "a")), X["t"] <= X["g"] + 3
    model = regressor(["h", "g"]).fit(X[kept], y[kept]).update({"h": "a", "g": 5, "t": 15}, 55.0)
    monkeypatch.setattr(forecasting, "_CHUNK_ROWS", 5)
    found = model.forecast(2)
    ends = [("a", 5, 15), ("a", 10, 11), ("a", 33, 11), ("b", 2, 5)]
    expected = [[h, g, t + k] for h, g, t in ends for k in (1, 2)]
    assert found[["h", "g", "t"]].to_numpy().tolist() == expected
    assert_allclose(found["prediction"], model.predict(found))


def test_arrays_and_a_lone_series():
    X, y, past = panel(np.arange(N + AHEAD))
    found = (model := regressor(0, 1).fit(X[past].to_numpy(), y[past])).forecast(AHEAD)
    assert list(found) == ["x0", "x1", "prediction"]
    assert_allclose(found["prediction"], model.predict(X[~past].to_numpy()))
    found = regressor(None).fit(X[["t"]][:N], y[:N]).forecast(2)
    assert (list(found), found["t"].tolist()) == (["t", "prediction"], [N, N + 1])


def test_classes_come_with_probabilities_and_choices_have_no_forecast():
    X, y, past = panel(np.arange(N + AHEAD))
    labels = np.where(y - X["g"] > 50, "up", "down")
    found = (model := lrl.MetaClassifier("g", time="t").fit(X[past], labels[past])).forecast(AHEAD)
    assert found["prediction"].tolist() == model.predict(X[~past]).tolist()
    assert_allclose(found[["probability_down", "probability_up"]], model.predict_proba(X[~past]))
    assert not hasattr(lrl.MetaChoice(), "forecast")


@pytest.fixture(scope="module")
def described():
    X, y, past = panel(np.arange(N + AHEAD), np.arange(12))
    g = X["g"]
    X = X.assign(
        size=(g**2 / 7).where(g != 3),
        region=np.array(["north", "south", "=east"])[g % 3],
        opened=pd.Timestamp("2001-01-01 08:00") + pd.to_timedelta(g % 5, "D"),
        chain=(g // 3).where(g != 4),
    )
    return X, y + 5 * (g % 3), past


def halves(first, second, by, cut):
    def learn(model, X, y):
        early = X[by] < cut
        return getattr(getattr(model, first)(X[early], y[early]), second)(X[~early], y[~early])

    return learn


@pytest.mark.parametrize(
    "learn",
    [
        lambda model, X, y: model.fit(X, y),
        halves("fit", "adapt", "g", 8),
        halves("fit", "update", "g", 8),
        halves("fit", "update", "t", 10),
        halves("partial_fit", "partial_fit", "g", 5),
    ],
    ids=["fit", "adapt", "new", "update", "stream"],
)
def test_what_describes_a_group_is_kept(learn, described, tmp_path):
    X, y, past = described
    lrl.save(learn(regressor(factors=["chain"]), X[past], y[past]), tmp_path / "m")
    found = (model := lrl.load(tmp_path / "m")).forecast(AHEAD)
    assert list(found) == ["g", "t", "prediction"]
    assert_allclose(found["prediction"], model.predict(X[~past]), rtol=1e-12)


@pytest.mark.slow
def test_a_cluster_keeps_what_describes_its_groups(client, described):
    (X, y, past), model = described, regressor(factors=["chain"])
    parts = [
        partial(tuple, (X[own & past], y[own & past], None)) for own in (X["g"] < 8, X["g"] >= 8)
    ]
    found = model.fit_partitions(*parts[0](), partitions=parts, client=client).forecast(AHEAD)
    assert_allclose(found["prediction"], model.predict(X[~past]), rtol=1e-12)


def test_a_description_that_changes_is_needed_until_adapt_replaces_it(described):
    X, y, past = described
    model, row = regressor().fit(X[past], y[past]), X[~past][:1]
    assert len(model.update(row.assign(size=np.nan), [50.0]).forecast(1)) == 12
    changed = model.update(row.assign(size=9.0), [50.0])
    with pytest.raises(lrl.InputError, match=r"'size' has changed within the task '0'.*predict"):
        changed.forecast(1)
    assert len(model.forecast(1)) == 12
    X, own = X.assign(size=X["size"].mask(X["g"] == 0, 9.0)), past & (X["g"] == 0)
    with pytest.warns(lrl.LrlWarning, match="replaces"):
        mended = changed.adapt(X[own], y[own])
    assert_allclose(mended.forecast(AHEAD)["prediction"], mended.predict(X[~past]))


def test_covariates_and_exposures_are_named():
    X, y, _ = panel(np.arange(N))
    X = X.assign(price=y % 1, size=X["g"], feast=np.where(X["t"] % 4, None, "yes"), days=7)
    model = regressor(factors=["feast"], loss="poisson", exposure="days").fit(X, y.round())
    with pytest.raises(lrl.InputError, match=r"values of 'price', 'feast', 'days'\..*predict"):
        model.forecast(3)


def test_what_cannot_be_forecast_is_refused():
    X, y, _ = panel(dates("2000-01-01", "YS"))
    model = regressor().fit(X, y)
    for periods in (0, -1, 2.5, "3", True, None):
        with pytest.raises(lrl.InputError, match="periods is"):
            model.forecast(periods)
    for arguments, message in [((10**12,), "limits"), ((9000,), "9999"), ((1, 90), "interval")]:
        with pytest.raises(lrl.InputError, match=message):
            model.forecast(*arguments)
    with pytest.raises(lrl.InputError, match="time="):
        regressor(time=None).fit(X, y).forecast(1)
    with pytest.raises(lrl.InputError, match="Fit it again"):
        lrl.load(FOLDER / "time.lrl").forecast(1)


@pytest.mark.parametrize(
    ("season", "lengths"), [(8, [4]), (np.array([12, 8]), [4, 6]), ([], []), (None, [])]
)
def test_a_season_reaches_the_calendar_and_the_file(season, lengths, tmp_path):
    X, y, _ = panel(2 * np.arange(N))
    lrl.save(regressor(season=season).fit(X, y), tmp_path / "m")
    model = lrl.load(tmp_path / "m")
    assert [length for _, length in model._fitted.model.calendar.cycles] == lengths
    assert np.array_equal(model.season, season)


@pytest.mark.parametrize("season", [0, -1, np.nan, np.inf, "12", True, [2, 3, 4, 5], [[4]]])
def test_a_bad_season_is_refused(season):
    X, y, _ = panel(np.arange(N))
    with pytest.raises(lrl.InputError, match="season is"):
        regressor(season=season).fit(X, y)
    with pytest.raises(lrl.InputError, match="time="):
        regressor(time=None, season=4).fit(X, y)
