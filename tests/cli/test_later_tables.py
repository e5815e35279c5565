"""Later tables are read as the one that a model was fitted on, or are refused."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import lrl

FIT = "fit t.csv --task shop --target y --strength 0.01 --no-refine -o m.lrl"


def predictions(result):
    return pl.read_csv(io.StringIO(result.stdout))["prediction"].to_numpy()


@pytest.fixture
def european(run):
    """A model of y = days + price / 1000, from a file with day-first dates and decimal commas."""
    days, prices = np.arange(48) * 7, 1000.5 + 37 * (np.arange(48) * 5 % 11)
    dates = (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime("%d/%m/%Y")
    y = days + prices / 1000 + np.sin(days) / 100
    table = pd.DataFrame({"shop": np.resize(["a", "b", "c"], 48), "day": dates, "price": prices})
    table.assign(y=y).to_csv("t.csv", sep=";", decimal=",", index=False)
    run(FIT)


def test_a_model_remembers_how_dates_and_decimals_were_written(run, european):
    found = run("predict m.lrl -", stdin="shop,day,price\nA,02/12/2024,1.200\n,,A note here\n")
    assert_allclose(predictions(found), [337.2], atol=0.05)
    record = {"shop": "a", "day": "02/12/2024", "price": "1.200"}
    assert_allclose(lrl.load("m.lrl").predict(record), predictions(found))

    flipping = "shop,day,price\na,02/12/2024,1200\na,02/13/2024,1200\n"
    said = run("predict m.lrl -", stdin=flipping, code=1).stderr
    assert all(words in " ".join(said.split()) for words in ("row 3", "--date-order mdy"))
    found = run("predict m.lrl - --date-order mdy", stdin=flipping)
    assert_allclose(predictions(found), [43.2, 44.2], atol=0.05)


def test_a_row_of_totals_is_refused_in_update_until_it_is_kept(run, european):
    rows = "shop;day;price;y\na;01/01/2024;1000;1\nb;01/01/2024;1000;1\nTotal;01/01/2024;1000;1\n"
    assert "--keep-totals" in run("update m.lrl - -o n.lrl", stdin=rows, code=1).stderr
    run("update m.lrl - -o n.lrl --keep-totals", stdin=rows)
    assert lrl.load("n.lrl").n_tasks_ == 4


@pytest.mark.filterwarnings("default::lrl.LrlWarning")
def test_totals_and_months_of_a_raw_table(run):
    months = np.tile([202409, 202410, 202411, 202412, 202501, 202502], 4)
    shops, regions = np.repeat(list("abcd"), 6), np.repeat(["North", "South"], 12).astype(object)
    regions[3] = "NORTH"
    table = {"shop": shops, "region": regions, "month": months, "y": 9 + np.sin(np.arange(24))}
    pd.DataFrame(table).to_csv("t.csv", index=False)
    run(f"{FIT} --time month")
    lines = run("forecast m.lrl 1 --total-by region --total-by month").stdout.split()
    assert [line[:16] for line in lines[1:]] == ["North,2025-03-01", "South,2025-03-01"]
    assert len(predictions(run("predict m.lrl t.csv --total-by region"))) == 2


def test_predict_leaves_a_hidden_column_hidden(run, stores, model):
    table = stores.with_columns(salary=1234567)
    table.write_excel("book.xlsx", hidden_columns=["salary"])
    assert run("predict model.lrl book.xlsx").stdout.split()[0] == ",".join(
        [*stores.columns, "prediction"]
    )


@pytest.mark.parametrize("how", ["", "--stream --chunk-rows 100"])
def test_types_keep_spellings_and_nines(run, stores, how):
    rows = pl.int_range(pl.len())
    shops = pl.when(rows < 2).then(pl.col("store").str.to_lowercase()).otherwise("store")
    prices = pl.when(rows % 20 == 0).then(-999).otherwise("price")
    stores.select(shop=shops, price=prices, y="sales").write_csv("t.csv")
    run(f"{FIT} --type shop=exact --type price=number {how}")
    model = lrl.load("m.lrl")
    assert model.encoder_.center[0] < 0
    assert not model.keep_totals
    assert model.n_tasks_ == 42
