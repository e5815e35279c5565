"""A dict, or a list of them, is read as the frame of the same rows is."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lrl

TABLE = pd.DataFrame(lrl.datasets.stores(30)).assign(
    day=lambda t: pd.Timestamp("2024-01-01") + pd.to_timedelta(t.index % 12, "D"),
    aisle=lambda t: t.index // 12 % 2,
)
X, y = TABLE.drop(columns="sales"), TABLE["sales"]
RECORD = {
    "store": "S0003",
    "aisle": 0,
    "price": 5.0,
    "promotion": "flyer",
    "temperature": 11,
    "day": "2024-01-20",
}


@pytest.fixture(scope="module")
def model():
    return lrl.MetaRegressor(["store", "aisle"], time="day", strength=0.1, refine=False).fit(X, y)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"store": " S0003", "aisle": np.int64(0), "price": np.float64(5), "note": [1, 2]},
        {"aisle": 0.0, "price": "5.0", "temperature": Decimal(11)},
        {"day": datetime.date(2024, 1, 20)},
        {"day": datetime.datetime(2024, 1, 20, 9, 30)},
        {"store": "new", "price": None, "promotion": "radio"},
        {"price": float("nan"), "temperature": True},
    ],
    ids=str,
)
def test_one_record_is_a_frame_of_one_row(model, changes):
    record = RECORD | changes
    frame = pd.DataFrame([record])
    assert_allclose(model.predict(record, True), model.predict(frame, True), rtol=1e-12)
    found, expected = model.update(record, 200), model.update(frame, [200])
    assert_allclose(found.predict(X), expected.predict(X), rtol=1e-12)
    assert model.knows(record) == model.knows(frame)


def test_lists_of_records_and_dicts_of_columns(model):
    records, columns = X.to_dict("records"), X.to_dict("list")
    for table in (records, tuple(records), columns):
        assert_allclose(model.predict(table), model.predict(X))
        assert_allclose(model.adapt(table, y.tolist()).predict(X), model.predict(X), atol=1e-4)
    refitted = lrl.MetaRegressor(**model.get_params()).fit(records, y)
    assert_allclose(refitted.predict(X), model.predict(X))


def test_a_key_that_only_some_records_lack_is_a_missing_cell(model):
    lacking = {key: value for key, value in RECORD.items() if key != "price"}
    assert model.predict([RECORD, lacking])[1] == pytest.approx(
        model.predict(RECORD | {"price": None})[0]
    )
    with pytest.raises(lrl.InputError, match="'price' is missing"):
        model.predict(lacking | {"Price": 5.0})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (RECORD | {"price": "cheap"}, "'price', row 0 .*'cheap' is not a number"),
        (RECORD | {"price": float("inf")}, "infinite"),
        (RECORD | {"price": 10**400}, "infinite"),
        (RECORD | {"price": [4, 5]}, "not one value"),
        (RECORD | {"store": ""}, "missing task id"),
        (RECORD | {"day": "2024-02-30"}, "not a date"),
        ([RECORD, [1, 2]], "Row 1 .* is a list"),
        ({"price": [1, 2], "store": ["a"]}, "differ in length"),
        ({}, "empty"),
    ],
)
def test_a_bad_record_is_refused_by_name(model, given, message):
    with pytest.raises(lrl.InputError, match=message):
        model.predict(given)


@pytest.mark.parametrize(("target", "message"), [(np.nan, "No row has"), ([1, 2], "has 1 rows")])
def test_a_record_needs_one_target(model, target, message):
    with pytest.raises(lrl.InputError, match=message):
        model.update(RECORD, target)
