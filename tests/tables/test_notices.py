"""A frame gets a notice of what a file would be stopped for, or told of."""

import numpy as np
import pandas as pd
import pytest

import lrl

STORES = pd.DataFrame(lrl.datasets.stores(8, 6))[["store", "price", "sales"]]


def fit(table, **arguments):
    model = lrl.MetaRegressor("store", strength=0.01, refine=False, **arguments)
    return model.fit(table.drop(columns="sales"), table["sales"])


@pytest.mark.parametrize("factors", [None, ["maker"], [["store", "maker"]]])
def test_levels_that_look_alike(factors):
    table = STORES.assign(maker=np.resize(["Acme Inc", "ACME Inc.", "Other"], 48))
    with pytest.warns(lrl.LrlWarning, match=r"column 'maker', 'ACME Inc\.' and 'Acme Inc' differ"):
        fit(table, factors=factors)


def test_rows_of_totals():
    totals = STORES.groupby("store", as_index=False)["sales"].sum()
    table = pd.concat([STORES, totals]).sort_values("store", kind="stable")
    with pytest.warns(lrl.LrlWarning, match=r"row 6 \(counting from 0\).*looks like a total"):
        fit(table)


def test_dates_in_text_forecast_as_typed_dates_do():
    days = pd.Timestamp("2024-01-03") + pd.to_timedelta(np.arange(48) % 6 * 7, "D")
    typed, text = STORES.assign(day=days), STORES.assign(day=days.strftime("%m/%d/%Y"))
    later = {"store": STORES["store"][0], "price": 5.0}
    expected = fit(typed, time="day").predict(later | {"day": pd.Timestamp("2024-03-04")})
    assert fit(text, time="day").predict(later | {"day": "03/04/2024"}) == pytest.approx(expected)
