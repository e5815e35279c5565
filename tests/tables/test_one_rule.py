"""Frames, records and files get the right reading, or a refusal, in every call."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import lrl
from lrl.fitted import cleaning
from lrl.tables.encoder import Encoder
from lrl.tables.frames import as_table
from lrl.tables.lookalikes import Spellings, respellings

STORES = pd.DataFrame(lrl.datasets.stores(8, 6))[["store", "price", "promotion", "sales"]]
X, y = STORES.drop(columns="sales"), STORES["sales"]
FORMS = {
    "pandas": lambda table: table,
    "categorical": lambda table: table.astype({"store": "category", "promotion": "category"}),
    "polars": lambda table: pl.DataFrame(records(table), infer_schema_length=None),
    "records": lambda table: records(table),
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def records(table):
    return table.astype(object).where(table.notna(), None).to_dict("records")


def quick(**arguments):
    return lrl.MetaRegressor("store", **{"strength": 0.01, "refine": False} | arguments)


def fit(table, form=FORMS["pandas"], **arguments):
    return quick(**arguments).fit(form(table.drop(columns="sales")), table["sales"].to_numpy())


@cache
def clean():
    return fit(STORES)


def below(*rows):
    return pd.concat([STORES, pd.DataFrame(rows)], ignore_index=True)


@every_form
@pytest.mark.parametrize("label", ["Total", "GRAND TOTAL:", "Average"])
def test_a_labelled_total_is_refused_in_every_call(form, label):
    table = below({"store": label, "price": 5.0, "sales": 99.0}, {"store": "Source: the tills"})
    given, target = form(table.drop(columns="sales")), table["sales"].to_numpy()
    teaching = quick().fit, quick().partial_fit, clean().adapt, clean().update
    for call in (
        *teaching,
        lambda X, y: clean().predict(X),
        lambda X, y: lrl.evaluate(quick(), X, y),
    ):
        with pytest.raises(lrl.InputError, match=r"'store', row 48 .*totals.*keep_totals=True"):
            call(given, target)
    assert fit(table, form, keep_totals=True).n_tasks_ == 9


@every_form
def test_subtotals_are_refused_by_their_sums(form):
    sums = STORES.groupby("store", as_index=False)["sales"].sum()
    table = pd.concat([STORES, sums]).sort_values("store", kind="stable")
    for call in (quick().fit, clean().adapt, clean().update):
        with pytest.raises(lrl.InputError, match=r"row 6 \(counting from 0\).*looks like a total"):
            call(form(table.drop(columns="sales")), table["sales"].to_numpy())


def test_a_known_task_may_be_called_total():
    table = STORES.replace({"store": {STORES["store"][47]: "Total"}})
    assert_allclose(fit(table).predict(table[:43]), clean().predict(X[:43]), rtol=1e-3)


@pytest.mark.parametrize("form", [FORMS["pandas"], FORMS["records"]])
def test_rows_with_no_target_may_hold_anything(form):
    notes = below({}, {"store": "Checked twice"}, {"price": "measured at noon"})
    table = notes.iloc[np.r_[48, :20, 49, 20:48, 50]]
    assert_allclose(fit(table, form).predict(X), clean().predict(X))
    taught = clean().adapt(form(table.drop(columns="sales")), table["sales"].to_numpy())
    assert (taught.n_tasks_, taught.n_skipped_) == (8, 3)


@every_form
def test_a_known_id_or_level_may_be_typed_in_another_case(form):
    typed = X.assign(store=X["store"].str.lower().str.replace("s", "s "))
    typed = typed.assign(promotion=X["promotion"].str.upper() + ".")
    model = clean()
    assert_allclose(model.predict(form(typed)), model.predict(X))
    assert_allclose(model.predict(records(typed)[0]), model.predict(X[:1]))
    assert model.knows(form(typed)).all()
    taught = model.update(form(typed), y.to_numpy())
    assert taught.coefficients().equals(model.update(X, y).coefficients())
    totals = [
        np.array(model.predict_totals(own, "store")["prediction"]) for own in (X, form(typed))
    ]
    assert_allclose(*totals)


@every_form
@pytest.mark.parametrize("factors", [None, ["promotion"], [["store", "promotion"]]])
def test_slips_of_case_in_the_fit_give_the_clean_model(form, factors):
    slips = STORES.copy()
    slips.loc[[3, 20], "store"] = slips["store"].str.lower()
    slips.loc[::5, "promotion"] = slips["promotion"].str.title()
    with pytest.warns(lrl.LrlWarning, match="is read as .* differ only in letter case"):
        model = fit(slips, form, factors=factors)
    assert_allclose(model.predict(slips), fit(STORES, form, factors=factors).predict(X))


def test_an_id_that_was_learned_later_is_found_in_another_case():
    model = fit(STORES, factors=["promotion"]).update(
        X[:6].assign(store="Oslo", promotion="tv"), y[:6]
    )
    rows = X[:2].assign(store=["Oslo", "OSLO"], promotion=["tv", "TV"], price=5.0)
    first, second = model.predict(rows)
    assert first == second != model.predict(rows.assign(promotion="radio"))[0]


@pytest.mark.parametrize(
    ("counts", "known", "expected"),
    [
        ({"North": 9, "NORTH": 9, "north ": 1}, [], {"North": "NORTH", "north ": "NORTH"}),
        ({"s7": 6, "S7": 2, "s8": 8}, [], {"S7": "s7"}),
        ({"m": 90, "M": 8, "f": 80, "F": 9}, [], {"M": "m", "F": "f"}),
        ({"SW1A 1AA": 2, "sw1a1aa": 1, "N1": 1, "N2": 1, "N3": 1}, [], {"sw1a1aa": "SW1A 1AA"}),
        ({"1 23": 1, "12 3": 1, "1  23": 2}, [], {"1 23": "1  23"}),
        ({"s7": 8, "S7": 8, "s8": 8, "s9": 8, "s10": 8}, [], {}),
        ({"a": 1, "A": 1, "b": 1, "B": 1}, [], {}),
        ({"AA": 90, "Aa": 9, "aa": 1}, [], {}),
        ({"x7Qz": 20, "x7qZ": 1, "bB20": 3}, [], {}),
        ({"AABB": 5, "AaBb": 5, "aabb": 5, "AAbb": 5}, [], {}),
        ({"AA": 80, "Aa": 15, "aa": 3, "unknown": 2}, [], {}),
        ({"001Dn00000abcaa": 9, "001Dn00000abcaA": 1}, [], {}),
        ({"10²": 1, "102": 9}, [], {}),
        ({"iphone": 1}, ["iPhone", "Android"], {"iphone": "iPhone"}),
        ({"B": 9, "b ": 1, "a": 1}, ["a", "A", "b"], {"b ": "b"}),
        ({"X7QZ": 1}, ["x7Qz", "bB20"], {}),
    ],
)
def test_case_matters_only_where_the_values_show_it(counts, known, expected):
    assert respellings(counts, [Spellings(lambda: known)] if known else []) == expected


def test_classes_in_another_case_are_the_same_class():
    labels = np.where(y > y.median(), "high", "low").astype(object)
    model, slips = lrl.MetaClassifier("store", strength=1, refine=False), labels.copy()
    slips[::7] = [label.upper() for label in labels[::7]]
    expected = model.fit(X, labels).predict_proba(X), model.score(X, labels)
    with pytest.warns(lrl.LrlWarning, match="'HIGH' is read as 'high'"):
        assert_allclose(model.fit(X, slips).predict_proba(X), expected[0])
    assert model.adapt(X, slips).n_tasks_ == 8
    assert model.score(X, slips) == expected[1]


def test_dates_in_text_forecast_as_typed_dates_do():
    days = pd.Timestamp("2024-01-03") + pd.to_timedelta(np.arange(48) % 6 * 7, "D")
    typed, text = STORES.assign(day=days), STORES.assign(day=days.strftime("%m/%d/%Y"))
    later = {"store": STORES["store"][0], "price": 5.0, "promotion": "none"}
    expected = fit(typed, time="day").predict(later | {"day": pd.Timestamp("2024-03-04")})
    assert fit(text, time="day").predict(later | {"day": "03/04/2024"}) == pytest.approx(expected)


def read(fitted, later, **options):
    encoder = Encoder.fit(as_table(fitted), **options)
    return encoder.transform(as_table(later))[:, 0] * encoder.scale[0] + encoder.center[0]


def test_a_form_may_be_named_or_be_shown_by_another_column():
    days = {"c": ["01/02/1970", "01/03/1970"]}
    assert_allclose(read(days, days, types={"c": "dmy"}), [31, 59])
    assert_allclose(read(days, days, types={"c": "mdy"}), [1, 2])
    numbers = {"c": ["1.200", "950"], "d": ["2,5", "3"]}
    assert_allclose(read(numbers, {"c": ["1.300"], "d": [None]}), [1300])


def test_later_text_in_another_form_is_read_unless_it_would_flip_a_cell():
    days, numbers = {"c": ["13/01/1970", "01/02/1970"]}, {"c": ["2,5", "3"]}
    assert_allclose(read(days, {"c": ["01/13/1970", "1970-01-02"]}), [12, 1])
    assert_allclose(read(numbers, {"c": ["2.5", "3.25"]}), [2.5, 3.25])
    with pytest.raises(lrl.InputError, match=r"row 1 .*'02/13/1970'.*fitted on the day first"):
        read(days, {"c": ["02/12/1970", "02/13/1970"]})
    with pytest.raises(lrl.InputError, match=r"row 1 .*'2\.5'.*a decimal comma.*'1\.200'"):
        read(numbers, {"c": ["1.200", "2.5"]})


@pytest.mark.parametrize(
    ("years", "heights", "kind"),
    [
        (["95", "96", "97"] * 10, np.arange(30.0), "category"),
        (["95", "96", "97"] * 10, list(map(str, range(30))), "number"),
        (list(map(str, range(30))), np.arange(30.0), "number"),
        (["9.5", "9.6", "9.7"] * 10, np.arange(30.0), "number"),
        (["5 mg", "10 mg", "20 mg"] * 10, np.arange(30.0), "category"),
    ],
)
def test_a_few_whole_numbers_in_text_beside_typed_ones_are_levels(years, heights, kind):
    for frame in (pd.DataFrame, pl.DataFrame):
        table = as_table(frame({"year": years, "height": heights}))
        assert Encoder.fit(table).columns[0].kind == kind


def flagged(effect, column, kind):
    rng, (groups, times) = np.random.default_rng(0), np.divmod(np.arange(1200), 40)
    x, is_on = rng.normal(size=1200), (times >= 20) & (times % 2 == 0)
    score = rng.normal(0, 0.5, 30)[groups] + x / 2 + effect * is_on
    target = {
        "number": score + rng.normal(size=1200),
        "count": rng.poisson(np.exp(score)),
        "class": rng.uniform(size=1200) < expit(score),
    }[kind]
    table = pd.DataFrame({"g": groups, "x": x, "holiday": np.where(is_on, *column)})
    estimator = lrl.MetaClassifier if kind == "class" else lrl.MetaRegressor
    model = estimator(
        "g", strength=1, refine=False, **{"loss": "poisson"} if kind == "count" else {}
    )
    return model.fit(table[times < 20], target[times < 20]), table[times >= 20], target[times >= 20]


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        ((1, 0), "number"),
        ((1, 0), "count"),
        ((1, 0), "class"),
        (("easter", "no"), "number"),
        ((1.0, np.nan), "number"),
    ],
)
def test_a_value_that_the_fit_never_saw_is_refused_only_if_it_moves_the_target(column, kind):
    model, table, target = flagged(2, column, kind)
    for call in (model.update, model.adapt, model.partial_fit):
        with pytest.raises(lrl.InputError, match="'holiday' clearly moves the target"):
            call(table, target)
    assert model.n_rows_ == 600
    model, table, target = flagged(0, column, kind)
    assert model.update(table, target).n_rows_ == 1200


@pytest.mark.parametrize("code", [-9999, -99, 99999.9])
def test_a_code_for_no_value_in_a_feature_is_a_missing_value(code, tmp_path):
    holes = STORES.assign(price=STORES["price"].where(np.arange(48) % 9 > 0))
    with pytest.warns(lrl.LrlWarning, match=f"'price', {code} .* code for no value"):
        lrl.save(fit(holes.fillna(code)), tmp_path / "model")
    model, expected = lrl.load(tmp_path / "model"), fit(holes).predict(holes)
    assert_allclose(model.predict(holes.fillna(code)), expected)
    assert_allclose(model.predict(records(holes.fillna(code))[0]), expected[0])


def test_nines_at_the_end_of_a_long_tail_are_numbers():
    prices = np.r_[np.geomspace(1, 300, 47), 999]
    assert fit(STORES.assign(price=prices)).encoder_.center[0] == pytest.approx(prices.mean())


def test_a_code_in_many_targets_is_refused():
    table = STORES.assign(sales=np.where(np.arange(48) % 3, y, -9999))
    with pytest.raises(lrl.InputError, match=r"row 0 .*-9999 .*code for no value.*keep_outliers"):
        fit(table)
    assert fit(table, keep_outliers=True).n_rows_ == 48


@pytest.mark.parametrize(("step", "digits"), [("MS", "%Y%m"), ("D", "%Y%m%d")])
def test_dates_whose_digits_are_run_together_forecast_as_dates_do(step, digits):
    days = pd.date_range(end="2025-01-02", periods=6, freq=step)[np.arange(48) % 6]
    table = STORES[["store", "sales"]].assign(day=days)
    coded = table.assign(day=days.strftime(digits).astype(int))
    expected, model = (fit(own, time="day") for own in (table, coded))
    assert_allclose(model.forecast(3)["prediction"], expected.forecast(3)["prediction"])
    assert list(model.forecast(3)["day"]) == list(expected.forecast(3)["day"])
    assert_allclose(model.predict(coded), expected.predict(table))


@pytest.mark.parametrize(
    "times",
    [[202450, 202451, 202452, 202501, 202502, 202503], [20241, 20242, 20243, 20244, 20251, 20252]],
)
def test_weeks_and_quarters_in_digits_are_refused(times):
    table = STORES.assign(t=np.resize(times, 48))
    with pytest.raises(lrl.InputError, match=r"'t', row 0 .*2024-W01.*'number'"):
        fit(table, time="t")
    assert fit(table, time="t", types={"t": "number"}).n_tasks_ == 8


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_wide_sparse_column_may_have_any_unit(unit):
    rng = np.random.default_rng(0)
    plain = 1.0 * (rng.uniform(size=(50, 200)) < 0.1)
    units = np.r_[unit, np.ones(199)]
    tables = [as_table(sparse.csr_array(own)) for own in (plain, plain * units)]
    assert_allclose(*(Encoder.fit(own).transform(own).toarray() for own in tables))


@pytest.mark.parametrize("written", ["%d.%m.%Y", "%m/%d/%Y", "%m/%d/%y"])
def test_the_firsts_of_months_settle_their_order(written):
    months = pd.date_range("1970-07-01", periods=12, freq="MS")
    table = {"c": list(months.strftime(written))}
    assert_allclose(read(table, table), (months - pd.Timestamp("1970")).days)


def test_a_period_has_every_current_series_in_its_total():
    groups, times = np.divmod(np.arange(6 * 12), 12)
    noise = np.random.default_rng(0).normal(0, 0.1, 72)
    table = pd.DataFrame({"store": groups, "t": times, "sales": 10 + groups + noise})
    model = fit(table[times < np.array([12, 12, 12, 12, 10, 5])[groups]], time="t")
    with pytest.warns(lrl.LrlWarning, match="leave out the task '5'"):
        found = model.forecast(2, total_by="t")
    assert list(found["t"]) == [12, 13]
    assert_allclose(found["prediction"], 10 + 11 + 12 + 13 + 14, atol=0.5)


def test_the_type_exact_keeps_spellings_apart():
    table = STORES.assign(promotion=np.resize(["Polish", "polish", "none"], 48))
    model = fit(table, types={"promotion": "exact"})
    assert model.encoder_.columns[1].levels == ("Polish", "none", "polish")


def test_an_enum_may_hold_slips():
    levels = ["flyer", "Flyer ", "none "]
    table = pl.DataFrame(records(X)).with_columns(
        promotion=pl.Series(levels * 16, dtype=pl.Enum(levels))
    )
    with pytest.warns(lrl.LrlWarning, match="is read as"):
        assert quick().fit(table, y.to_numpy()).encoder_.columns[1].width == 2


def test_a_code_that_the_fit_never_saw_is_missing_too():
    coded, holes = (X.assign(price=X["price"].where(X.index != 3, own)) for own in (-9999, np.nan))
    assert_allclose(clean().predict(coded), clean().predict(holes))
    assert_allclose(clean().predict(records(coded)[3]), clean().predict(holes)[3])
    assert_allclose(*(clean().update(own, y).predict(X) for own in (coded, holes)))
    assert_allclose(read(np.arange(9.0)[:, None], np.array([[-999.0], [3.0]])), [4, 3])


@pytest.mark.parametrize("values", [[0, 1, -9999], np.float32([0, 1, -999.9]), [0, 1, 999]])
def test_a_code_is_found_beside_two_values_and_in_single_precision(values):
    table = pd.DataFrame({"c": values})
    with pytest.warns(lrl.LrlWarning, match="code for no value"):
        assert_allclose(read(table, table), [0, 1, 0.5])
    assert_allclose(read(table, table, types={"c": "number"}), values, atol=1e-3)


def test_a_price_among_prices_is_no_code():
    table = {"c": [4.99, 9.99, 19.99, 29.99, 49.99, 999.99]}
    assert_allclose(read(table, table), table["c"])


def test_the_target_and_the_features_share_their_decimal_mark(tmp_path):
    commas = X.assign(price=X["price"].astype(str).str.replace(".", ","))
    large = (5 * y).round()
    dotted = large.map("{:,.0f}".format).str.replace(",", ".")
    expected = quick().fit(X, large)
    lrl.save(quick().fit(commas, dotted), tmp_path / "model")
    model = lrl.load(tmp_path / "model")
    assert_allclose(model.predict(X), expected.predict(X))
    assert model.score(commas, dotted) == pytest.approx(expected.score(X, large))
    row = records(X)[0]
    assert_allclose(model.update(row, "1.200").predict(X), expected.update(row, 1200).predict(X))


@pytest.mark.parametrize("doses", [[10, 20, 30], [0, 50, 100, 150]])
def test_doses_and_ratings_are_no_totals(doses):
    table = STORES.assign(price=np.resize(doses, 48), store=np.arange(48) // len(doses))
    table.loc[47, "promotion"] = "Average"
    noise = np.random.default_rng(0).normal(1, 0.002, 48)
    assert fit(table.assign(sales=table["price"] * noise), keep_outliers=True).n_rows_ == 48


def test_a_new_level_in_all_rows_of_known_tasks_is_refused_if_it_moves_them():
    for call in (clean().adapt, clean().update):
        with pytest.raises(lrl.InputError, match="never saw its level 'radio'"):
            call(X.assign(promotion="radio"), y + 2 * y.std())


def test_repeated_labels_beside_a_fresh_index_are_in_step():
    stacked = pd.concat([X[:24], X[24:].reset_index(drop=True)])
    assert_allclose(quick().fit(stacked, y).predict(X), clean().predict(X))


def test_a_pipeline_is_evaluated_on_one_spelling_of_each_id():
    slips = X.assign(store=X["store"].where(X.index % 6 > 0, X["store"].str.lower()))
    pipeline = make_pipeline(FunctionTransformer(), quick())
    assert str(lrl.evaluate(pipeline, slips, y)) == str(lrl.evaluate(pipeline, X, y))


def test_a_partition_is_cleaned_as_its_sample_was():
    reader, typed = clean()._fitted.reader, X.assign(promotion=X["promotion"].str.upper())
    table, *_ = cleaning.for_partition(reader, lambda: (typed, y, None), keep_totals=False)
    assert list(table["promotion"]) == list(X["promotion"])


def test_many_series_that_have_ended_do_not_hold_back_the_totals():
    groups, times = np.divmod(np.arange(7 * 14), 14)
    noise = np.random.default_rng(0).normal(0, 0.1, 98)
    table = pd.DataFrame({"store": groups, "t": times, "sales": 10 + noise})
    model = fit(table[times < np.array([6, 6, 6, 13, 13, 14, 14])[groups]], time="t")
    with pytest.warns(lrl.LrlWarning, match="leave out the task '0' and 2 more"):
        assert list(model.forecast(2, total_by="t")["t"]) == [14, 15]


@pytest.mark.parametrize(("first", "dtype"), [(31 * 10**16, np.float64), (10**8, np.float32)])
def test_ids_that_floats_have_rounded_together_are_refused(first, dtype):
    ids = first + 20 * (np.arange(48) // 6)
    assert fit(STORES.assign(store=ids)).n_tasks_ == 8
    with pytest.raises(lrl.InputError, match=r"'store'.*more digits than a float holds"):
        fit(STORES.assign(store=ids.astype(dtype)))


def test_a_harmless_new_level_is_not_blamed_for_a_move_of_all_rows():
    table = X.assign(promotion=X["promotion"].where(X.index % 6 > 0, "radio"))
    moved = clean().predict(table) + y.std()
    assert clean().adapt(table, moved + np.sin(X.index)).n_tasks_ == 8
