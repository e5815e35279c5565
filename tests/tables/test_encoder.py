import io
import json
from datetime import date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from lrl.core.errors import InputError
from lrl.tables.encoder import Encoder
from lrl.tables.frames import as_table

SHOP = {
    "store": ["a", "b", "a", "b"],
    "price": [1.0, 3.0, None, 2.0],
    "colour": ["red", "blue", "red", None],
    "sale": [True, None, False, None],
    "day": [date(1970, 1, 2), date(1970, 1, 6), None, None],
    "units": [None, 4, 8, None],
}
SHOP_ENCODED = [
    [-(1.5**0.5), -1 / 3, 1 / 3, 1, -1, 0, 1],
    [1.5**0.5, 2 / 3, -2 / 3, 0, 1, -1, 1],
    [0, -1 / 3, 1 / 3, -1, 0, 1, 1],
    [0, 0, 0, 0, 0, 0, 1],
]
SHOPS = {
    "pandas": pd.DataFrame(SHOP),
    "nullable": pd.DataFrame(SHOP).convert_dtypes(),
    "arrow": pl.DataFrame(SHOP).to_pandas(use_pyarrow_extension_array=True),
    "categorical": pd.DataFrame(SHOP).astype({"colour": "category", "day": "datetime64[s]"}),
    "polars": pl.DataFrame(SHOP),
    "text": pl.read_csv(io.StringIO(pd.DataFrame(SHOP).to_csv(index=False)), infer_schema=False),
    "objects": pd.DataFrame(SHOP).to_numpy(),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit(X, **options):
    return Encoder.fit(as_table(X), **options)


def encode(encoder, X):
    out = encoder.transform(as_table(X))
    return out.toarray() if sparse.issparse(out) else out


def column(values):
    return pd.DataFrame({"c": values})


def wide(rng):
    return sparse.csr_array(rng.uniform(size=(30, 200)) * (rng.uniform(size=(30, 200)) < 0.1))


def many_levels(rng):
    return pd.DataFrame({"x": rng.normal(size=400), "c": [f"k{i % 200:03}" for i in range(400)]})


@pytest.mark.parametrize("source", SHOPS)
def test_every_form_of_one_table_encodes_alike(source):
    encoder = fit(SHOPS[source], exclude=[0])
    assert [c.kind for c in encoder.columns] == ["number", "category", "number", "date", "number"]
    assert_allclose(encoder.center, [2, 1 / 3, 2 / 3, 0.5, 3, 6])
    assert_allclose(encoder.scale, [(2 / 3) ** 0.5, 1, 1, 0.5, 2, 2])
    for table in SHOPS.values():
        out = encoder.transform(as_table(table))
        assert out.flags.c_contiguous
        assert_allclose(out, SHOP_ENCODED, atol=1e-15)


def test_names():
    names = ["price", "colour=blue", "colour=red", "sale", "day", "units"]
    assert fit(SHOPS["polars"], exclude=["store"]).names == names
    assert fit(np.array([["a", "1.5", "x"]]), exclude=[0]).names == ["x1", "x2=x"]


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, pd.DataFrame, pl.DataFrame])
def test_numbers_agree_with_scikit_learn(rng, convert):
    X, weights = rng.normal(5, 3, size=(20_000, 4)), rng.uniform(size=20_000)
    X[rng.uniform(size=X.shape) < 0.1] = np.nan
    before = X.copy()
    expected = np.nan_to_num(StandardScaler().fit_transform(X, sample_weight=weights))
    out = encode(fit(convert(X), weights=weights), convert(X))
    assert_allclose(out[:, :-1], expected, atol=1e-10)
    assert_array_equal(X, before)


@pytest.mark.parametrize("kind", ["frame", "many levels", "wide"])
def test_a_weight_is_a_count_of_rows(rng, kind):
    X = {"frame": SHOPS["pandas"], "many levels": many_levels(rng), "wide": wide(rng)}[kind]
    counts = np.resize([2, 0, 1, 3, 1, 0, 4], X.shape[0])
    rows = np.repeat(np.arange(X.shape[0]), counts)
    weighted, repeated = fit(X, weights=counts), fit(X[rows] if kind == "wide" else X.iloc[rows])
    assert weighted.columns == repeated.columns
    assert_allclose(encode(weighted, X), encode(repeated, X), atol=1e-12)


@pytest.mark.parametrize(
    "values", [[0.1] * 7, [0.3, 0.1 + 0.2], [0, 0], [1e200] * 3, [None, None], [np.nan, 2]]
)
def test_a_column_that_did_not_vary_is_always_zero(values):
    encoder = fit(column(values))
    assert encode(encoder, column([0.1, -1e250, np.nan])).tolist() == [[0, 1]] * 3


def test_a_column_that_was_empty_may_later_hold_anything():
    assert encode(fit(column([np.nan])), column(["red"])).tolist() == [[0, 1]]


@pytest.mark.parametrize("unit", [1e-300, 1e200, 1e307])
def test_extreme_units(rng, unit):
    X = np.array([[1.0], [3.0]]) * unit
    assert_allclose(encode(fit(X), X), [[-1, 1], [1, 1]])
    W = wide(rng)
    assert_allclose(encode(fit(W * unit), W * unit), encode(fit(W), W))


def test_a_small_spread_about_a_large_value_is_kept():
    X = np.array([[10**12], [10**12 + 2]])
    assert encode(fit(X), X)[:, 0].tolist() == [-1, 1]


@pytest.mark.parametrize("Frame", [pd.DataFrame, pl.DataFrame])
def test_times_become_days(Frame):
    frame = Frame(
        {
            "zoned": [datetime(1970, 1, 2, 15, tzinfo=ZoneInfo("Asia/Tokyo")), None],
            "far": [datetime(9999, 12, 31), None],
            "wait": [timedelta(hours=-36), None],
            "money": [Decimal("1.50"), None],
        }
    )
    days = (date(9999, 12, 31) - date(1970, 1, 1)).days
    assert_allclose(fit(frame).center, [1.25, days, -1.5, 1.5])
    objects = np.array([[frame[name].to_list()[0] for name in frame.columns]], dtype=object)
    assert_allclose(fit(objects).center, [1.25, days, -1.5, 1.5])


def test_frames_match_by_name():
    frame = SHOPS["pandas"]
    encoder = fit(frame, exclude=["store"])
    shuffled = frame[["units", "day", "sale", "colour", "price"]].assign(extra=[{}] * 4)
    assert_allclose(encode(encoder, shuffled), SHOP_ENCODED, atol=1e-15)
    with pytest.raises(InputError, match="Column 'day' is missing"):
        encode(encoder, frame.drop(columns="day"))


def test_integer_names_are_names(rng):
    frame = pd.DataFrame(rng.normal(size=(5, 2)))
    expected = encode(fit(frame), frame)
    assert_array_equal(encode(fit(frame), frame[[1, 0]]), expected)
    assert_array_equal(encode(fit(frame.to_numpy()), frame[[1, 0]]), expected)
    assert_array_equal(encode(fit(frame), frame.rename(columns=str)), expected)


def test_arrays_match_by_width():
    with pytest.raises(InputError, match="X has 1 features, but Model is expecting 4 features as"):
        fit(np.eye(4), exclude=[0]).transform(np.ones((2, 1)), "Model")


def test_categories_match_by_text():
    encoder = fit(column([1, 2]), types={"c": "category"})
    expected = [[-0.5, 0.5, 1], [0, 0, 1], [0, 0, 1]]
    for values in ([2.0, 3.0, np.nan], ["2", "new", None]):
        assert encode(encoder, column(values)).tolist() == expected


@pytest.mark.parametrize("source", ["pandas", "polars"])
def test_any_column_may_become_all_null(source):
    nulls = type(SHOPS[source])({name: [None] for name in SHOP})
    assert encode(fit(SHOPS[source], exclude=["store"]), nulls).tolist() == [SHOP_ENCODED[-1]]


@pytest.mark.parametrize(
    ("fitted", "later", "message"),
    [
        ([1, 2], ["1", "two"], "row 1 .*'two' is not a number"),
        ([1, 2], pd.to_datetime(["2020-01-02"]), "row 0 .*2020-01-02.* is not a number"),
        ([1, 2], [timedelta(1)], "row 0 .* is not a number"),
        (SHOP["day"], [np.nan, 5], "row 1 .*5.0 is not a date"),
        (SHOP["day"], ["02/01/2020"], "row 0 .*'02/01/2020' could be more than one date"),
        (["007", "123"], [123, 7], "row 1 .*7 is a number.*'007'"),
        (["red", "blue"], [0, 1], "row 0 .*0 is a number.*'blue'"),
        ([1, 2], [1, -np.inf], "row 1 .*infinite"),
        ([1, 1], [1, np.inf], "row 1 .*infinite"),
        ([0, 1e-200], [0, 1e200], "row 1 .*too far"),
    ],
)
def test_later_cells_that_do_not_fit(fitted, later, message):
    encoder = fit(column(fitted))
    with pytest.raises(InputError, match=f"column 'c', {message}"):
        encode(encoder, column(later))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1", "2.5", "n/a"], "row 2 .*'n/a' is not a number"),
        ([1, "x", 2.5], "row 1 .*'x' is not a number"),
        (["1", "NA", "NA", "NA"], "row 1 .*'NA' is not a number"),
        (["$5", "$6", "$5"], "row 0 .*'\\$5' is not a number"),
        (["2020-01-01", "2020-01-02", "soon"], "row 2 .*'soon' is not a date"),
        ([f"note {i}" for i in range(50)], "differs in nearly every row"),
    ],
)
def test_doubtful_text_is_refused_unless_named(values, message):
    with pytest.raises(InputError, match=f"column 'c'.* {message}.*types="):
        fit(column(values))
    assert fit(column(values), types={"c": "category"}).width == len(set(values)) + 1


@pytest.mark.parametrize(
    ("fitted", "later", "typed"),
    [
        (["01/31/2024", "01/01/2024"], "02/03/2024", date(2024, 2, 3)),
        (["31/01/2024", "01/01/2024"], "02/03/2024", date(2024, 3, 2)),
        (["2,5", "0,5"], "1.234", 1234),
        (["2,5", "0,5"], Decimal("1.234"), 1.234),
    ],
)
def test_later_text_is_read_in_the_stored_form(fitted, later, typed):
    encoder = Encoder.from_json(fit(column(fitted)).to_json())
    assert_allclose(encode(encoder, {"c": later}), encode(encoder, column([typed])))


def test_a_typed_number_among_text_has_no_locale():
    assert_allclose(fit(column([1.659, "2,341"] * 2 + ["0,5", 3.5])).center, [2])


def test_a_stored_category_of_dates_stays_one():
    days = column(["01/31/2024", "02/29/2024"])
    stored = fit(days, types={"c": "category"}).to_json()
    stored["columns"] = [own[:3] for own in stored["columns"]]  # as format 1 has them
    assert encode(Encoder.from_json(stored), days).tolist() == [[0.5, -0.5, 1], [-0.5, 0.5, 1]]


def test_codes_are_categories():
    assert fit(column(["02134", "10001"])).names == ["c=02134", "c=10001"]
    assert fit(column(pd.Categorical([1, 2], categories=[1, 2, 3]))).names == ["c=1", "c=2"]
    assert fit(column(["02", "10"]), types={"c": "number"}).center.tolist() == [6]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("width", [5, 200])
def test_infinity_names_the_column_and_row(convert, width):
    X = np.eye(400, width)
    encoder = fit(convert(X), exclude=[0])
    X[399, 3] = np.inf
    with pytest.raises(InputError, match=r"column 3, row 399 .*infinite"):
        fit(convert(X), exclude=[0])
    with pytest.raises(InputError, match=r"column 3, row 399 .*infinite"):
        encode(encoder, convert(X))


def test_cells_that_are_not_values():
    with pytest.raises(TypeError, match=r"row 1 .*argument must be .* string.* number"):
        fit(column([1.5, {"a": 1}]))
    with pytest.raises(InputError, match="not one value"):
        fit(pl.DataFrame({"c": [[1], [2]]}))
    for values in ([1j, 2], [1j, "a"]):
        with pytest.raises(InputError, match="Complex data not supported"):
            fit(column(values))


def test_bad_options():
    with pytest.raises(InputError, match="'text'"):
        fit(column([1]), types={"c": "text"})
    with pytest.raises(InputError, match="'d' is missing"):
        fit(column([1]), types={"d": "number"})
    with pytest.raises(InputError, match="zero weight"):
        fit(column([1]), weights=np.zeros(1))
    with pytest.raises(InputError, match="only numbers"):
        fit(sparse.csr_array((2, 200)), types={0: "category"})


def test_limits():
    with pytest.raises(InputError, match=r"column 'c'.*over 10,000 different values"):
        fit(column(np.arange(10_001)), types={"c": "category"})
    with pytest.raises(InputError, match="20,001 columns"):
        fit(pd.DataFrame(np.ones((1, 20_001))))


@pytest.mark.parametrize("Frame", [pd.DataFrame, pl.DataFrame])
def test_long_text_columns(Frame):
    digits = [None, *map(str, range(20_001))]
    assert_allclose(fit(Frame({"c": digits})).center, [10_000])
    with pytest.raises(InputError, match="over 10,000 different values"):
        fit(Frame({"c": [text and f"note {text}" for text in digits]}))


def test_an_array_stands_for_a_frame_by_position(rng):
    frame = pd.DataFrame(rng.normal(5, 2, size=(5, 2)), columns=[1, 0])
    assert_array_equal(encode(fit(frame), frame.to_numpy()), encode(fit(frame), frame))


@pytest.mark.parametrize("X", [np.array([[1], [2]]), column(["a", "b"])])
def test_no_features_leaves_the_constant(X):
    assert encode(fit(X, exclude=[0]), X).tolist() == [[1], [1]]


def test_narrow_sparse_is_dense(rng):
    X = wide(rng)[:, :128]
    assert fit(X) == fit(X.toarray())
    assert_array_equal(fit(X).transform(X), fit(X).transform(X.toarray()), strict=True)


def test_wide_sparse_has_one_scale_and_no_centre(rng):
    X = wide(rng)
    X.data[::7] = np.nan
    before = X.toarray()
    raw = np.where(np.isnan(before), np.nanmean(before, axis=0), before)[:, 1:]
    expected = np.column_stack([raw / np.sqrt((raw**2).sum(axis=1).mean()), np.ones(30)])
    encoder = fit(X, exclude=[0])
    assert isinstance(encoder.transform(X), sparse.csr_array)
    assert_allclose(encode(encoder, X), expected)
    assert_allclose(encode(encoder, before), expected)
    assert_array_equal(X.toarray(), before)


def test_many_levels_are_sparse_and_not_centred(rng):
    frame = many_levels(rng)
    encoder = fit(frame)
    x = (frame["x"] - frame["x"].mean()) / frame["x"].std(ddof=0)
    out = encoder.transform(as_table(frame))
    assert out.nnz == 3 * 400
    assert_allclose(out.toarray(), np.column_stack([x, pd.get_dummies(frame["c"]), np.ones(400)]))
    assert not encoder.center[1:].any()
    unknown = pd.DataFrame({"x": [np.nan], "c": ["new"]})
    assert encode(encoder, unknown).tolist() == [[0] * 201 + [1]]


def test_json_round_trip(rng):
    for X in (SHOPS["pandas"].assign(same=0.1), SHOPS["objects"], wide(rng), many_levels(rng)):
        encoder = fit(X)
        stored = json.loads(json.dumps(encoder.to_json(), allow_nan=False))
        assert Encoder.from_json(stored) == encoder
        assert_array_equal(encode(Encoder.from_json(stored), X), encode(encoder, X))
        with pytest.raises(InputError, match="damaged"):
            Encoder.from_json(stored | {"center": stored["center"][1:]})
