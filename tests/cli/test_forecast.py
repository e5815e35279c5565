"""`lrl forecast`, times in their own zone, `--season` and `--loss lognormal`."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lrl
from lrl.cli import inputs
from lrl.cli.options import FileOptions, Method, Roles
from lrl.cli.terminal import metered
from lrl.mixed.groups.block import LATEST

FIT = "fit --task shop --target y --time at --strength 1 --no-refine -o m.lrl"
HOURS = pd.date_range("2024-03-30 12:00", periods=30, freq="h", tz="Europe/Berlin")


def table(times, shops=("=a", "b", "c")):
    rows = pd.DataFrame({"shop": np.repeat(shops, len(times))})
    rows["at"] = times[np.tile(np.arange(len(times)), len(shops))]
    return rows.assign(y=np.random.default_rng(0).normal(10, 1, len(rows)))


def written(rows, name):
    rows.to_parquet(name) if name.endswith("parquet") else rows.to_csv(name, index=False)
    return name


def output(result):
    return pd.read_csv(io.StringIO(result.stdout), dtype={"at": str})


def latest():
    blocks = lrl.load("m.lrl")._fitted.model.effects.current()
    days = np.concatenate([block.totals[:, LATEST] for block in blocks])
    return set(pd.to_datetime(days, unit="D").round("s"))


@pytest.mark.parametrize("zone", ["Europe/Berlin", "+05:30", "-03:00"])
@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_every_command_reads_the_wall_clock(run, name, zone):
    times = HOURS.tz_convert(zone)
    walls = times.tz_localize(None)
    for flags in ("--stream --chunk-rows 30", ""):
        run(f"{FIT} {written(table(times[:20]), name)} {flags}")
        assert latest() == {walls[19]}
    run(f"update m.lrl {written(table(times[20:25]), name)} -o m.lrl")
    assert latest() == {walls[24]}
    run(f"adapt m.lrl {written(rows := table(times), name)} -o m.lrl")
    assert latest() == {walls[29]}
    found = output(run(f"predict m.lrl {name}"))
    assert_allclose(found["prediction"], lrl.load("m.lrl").predict(rows))


def test_a_sample_has_every_offset(run):
    far = table(HOURS[:8].tz_localize(None).tz_localize("Asia/Tokyo"), ["far"])
    run(
        FIT,
        written(pd.concat([table(HOURS[:8], list("abcdefgh")), far]), "t.csv"),
        "--stream",
        "--chunk-rows",
        8,
    )
    assert latest() == {HOURS[7].tz_localize(None)}


def test_parquet_keeps_its_zone_and_forecasts_across_the_change(run):
    run(FIT, written(table(HOURS[:12]), "t.parquet"))
    found = output(run("forecast m.lrl 18 --interval 0.9"))
    assert list(found) == ["shop", "at", "prediction", "lower", "upper"]
    assert found["at"].tolist() == [moment.isoformat() for moment in HOURS[12:]] * 3
    assert found["shop"][0] == "'=a"
    in_utc = written(table(HOURS[12:].tz_convert("UTC")), "utc.csv")
    expected = output(run(f"predict m.lrl {in_utc} --interval 0.9"))
    assert_allclose(found.iloc[:, 2:], expected.iloc[:, 3:])


def test_a_row_that_cannot_be_placed_is_named(run):
    run(FIT, written(table(HOURS), "t.csv"))
    said = run("predict m.lrl -", stdin="shop,at\nb,2024-05-01T08:00Z\n", code=1).stderr
    assert "row 2" in said
    assert "cannot be placed" in said


@pytest.mark.parametrize("frequency", ["M", "Q", "Q-MAR", "Y", "Y-JUN", "W", "W-TUE", "D", "h"])
def test_periods_in_parquet_are_dates(run, frequency):
    periods = pd.period_range("2020-01-01", periods=12, freq=frequency)
    run(FIT, written(table(periods[:10]), "t.parquet"))
    found = output(run("forecast m.lrl 2"))
    assert pd.to_datetime(found["at"]).tolist() == periods[10:].start_time.tolist() * 3


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (np.arange(10), ["10", "11"]),
        (pd.date_range("2023-04-30", periods=10, freq="ME"), ["2024-02-29", "2024-03-31"]),
        (
            np.array([f"{2020 + k // 4} Q{k % 4 + 1}" for k in range(8)]),
            ["2022-01-01", "2022-04-01"],
        ),
    ],
)
def test_a_forecast_can_be_given_to_predict(run, times, expected):
    rows = table(times, ["a", "b"])
    run(FIT, written(rows, "t.csv"))
    summary = json.loads(run("forecast m.lrl 2 -o next.tsv --json").stdout)
    assert summary == {"rows": 4, "tasks": 2, "output": "next.tsv"}
    found = output(run("predict m.lrl next.tsv"))
    assert found["at"].tolist() == expected * 2
    assert_allclose(found["prediction"], found["prediction_2"])
    rows = json.loads(run("forecast m.lrl 2 --json").stdout)
    assert [str(row["at"]) for row in rows] == expected * 2


def test_classes_and_refusals(run):
    rows = table(np.arange(12))
    run(FIT, written(rows.assign(y=np.where(rows["y"] > 10, "hi", "lo")), "t.csv"))
    assert list(output(run("forecast m.lrl 1")))[2:] == [
        "prediction",
        "probability_hi",
        "probability_lo",
    ]
    assert "classes" in run("forecast m.lrl 1 --interval 0.9", code=1).stderr
    assert "input too" in run("forecast m.lrl 1 -o m.lrl", code=1).stderr
    run("forecast m.lrl 0", code=2)
    run(FIT, written(rows.assign(price=np.arange(36) % 5), "t.csv"))
    assert "'price'" in run("forecast m.lrl 1", code=1).stderr


def test_a_file_of_format_2_reads_utc_and_has_no_forecast(run):
    path = Path(__file__).parents[1] / "released" / "format2" / "time.lrl"
    lrl.save(lrl.load(path), "m.lrl")
    assert not lrl.load("m.lrl")._fitted.reader.clock.is_local
    assert "Fit it again" in run("forecast", path, 3, code=1).stderr


def test_season(run):
    written(table(np.arange(16)), "t.csv")
    for flags, season in [("--season 4 --season 6.5", [4, 6.5]), ("--season none", [])]:
        run(f"{FIT} t.csv {flags}")
        assert lrl.load("m.lrl").season == season
    for flags in ("--season 0", "--season year", "--season nan", "--season 2 " * 4):
        assert "--season" in run(f"{FIT} t.csv {flags}", code=2).stderr
    assert "--time" in run(FIT.replace("--time at", "--season 4"), "t.csv", code=2).stderr


def test_lognormal_is_passed_as_a_word_and_takes_no_negative_target(run):
    rows = table(np.arange(8))
    roles = Roles(task=["shop"], target="y")
    arguments = [written(rows, "t.csv")], roles, Method(loss="lognormal"), FileOptions()
    with metered() as meter, inputs.for_new_model(*arguments, meter) as (model, _):
        assert (type(model), model.loss) == (lrl.MetaRegressor, "lognormal")
    assert "loss" not in Method().parameters()
    rows.loc[3, "y"] = -1
    said = run(f"{FIT} --loss lognormal", written(rows, "t.csv"), code=1).stderr
    assert "row 5" in said
    assert "cannot be negative" in said
