"""`fit`, `adapt`, `evaluate` and `report` give what the Python estimators give."""

import json
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose

import lrl

FIT = "fit --task store --target sales --strength 0.01 -o out.lrl"


@pytest.mark.parametrize("name", ["stores.csv", "german.csv", "stores.parquet", "-"])
def test_fit_gives_the_python_model_from_any_format(run, stores, model, name):
    stores.write_csv("german.csv", separator=";", decimal_comma=True)
    stores.write_parquet("stores.parquet")
    result = run(FIT, name, stdin=Path("stores.parquet").read_bytes())
    assert result.stdout == ""
    assert "regression on 320 rows in 40 tasks" in result.stderr
    assert_allclose(lrl.load("out.lrl").predict(stores), model.predict(stores))


def test_options_choose_columns_weights_and_components(run, stores):
    index = pl.int_range(pl.len())
    frame = stores.with_columns(pl.when(index > 2).then("sales"), n=index % 3, zone=index % 2)
    frame.write_csv("t.csv")
    options = "--drop PRICE --weight n --weights counts --type zone=category --no-refine"
    options += " --learner ogd:rate=0.1"
    summary = json.loads(run(f"{FIT} t.csv {options} --json").stdout)
    roles = [column["role"] for column in summary["columns"]]
    assert roles == ["task", "ignored", "feature", "feature", "target", "weight", "feature"]
    assert (summary["rows"], summary["rows_skipped"], summary["tasks"]) == (320, 3, 40)
    assert 0 <= summary["certificate"]["gap"] <= 1e-3
    expected = lrl.MetaRegressor("store", strength=0.01, refine=False, types={"zone": "category"})
    expected.set_params(weights="counts").fit(
        frame.drop("price", "sales", "n"), frame["sales"], frame["n"]
    )
    fitted = lrl.load("out.lrl")
    assert fitted.learner == lrl.component("learner", "ogd", rate=0.1)
    assert_allclose(fitted.predict(frame), expected.predict(frame))


@pytest.mark.parametrize(
    ("values", "option", "classes"),
    [
        (["no", "yes"], "", ["no", "yes"]),
        (["0", "1.0"], "", ["0", "1"]),
        (["False", "TRUE"], "", ["false", "true"]),
        (["0", "1"], "--regress", None),
        (["0", "1"], "--loss squared", None),
        (["1", "2", "10"], "", None),
        (["1", "2", "10"], "--classify", ["1", "2", "10"]),
        (["1", "2", "10"], "--loss logistic", ["1", "2", "10"]),
    ],
)
def test_the_target_decides_between_regression_and_classes(run, stores, values, option, classes):
    labels = [values[int(rank * len(values) / 321)] for rank in stores["sales"].rank()]
    stores.with_columns(sales=pl.Series(labels)).write_csv("t.csv")
    assert json.loads(run(f"{FIT} t.csv --no-refine --json {option}").stdout)["classes"] == classes
    run("adapt out.lrl t.csv -o again.lrl")
    predicted = {line.split(",")[-1] for line in run("predict again.lrl t.csv").stdout.split()[1:]}
    assert predicted <= set(classes) if classes else len(predicted) > 100


@pytest.mark.filterwarnings("default:adapt replaces")
def test_adapt_gives_the_python_model_and_counts_tasks(run, model):
    new = pl.DataFrame(lrl.datasets.stores(3, 4, first=40, seed=1))
    new.select(reversed(new.columns)).rename(str.upper).write_csv("new.csv")
    summary = json.loads(run("adapt model.lrl new.csv -o out.lrl --json").stdout)
    assert (summary["tasks_new"], summary["tasks_replaced"], summary["tasks"]) == (2, 1, 42)
    with pytest.warns(lrl.LrlWarning, match="use update"):
        expected = model.adapt(new, new["sales"]).predict(new)
    assert_allclose(lrl.load("out.lrl").predict(new), expected)


def test_adapt_counts_missing_cells_and_new_levels(run, model):
    rows = "store,price,promotion,temperature,sales\nN,5,radio,9,200\nN,,,9,210\nN,5,none,9,190\n"
    result = run("adapt model.lrl - -o out.lrl --json", stdin=rows)
    assert [c.get("missing") for c in json.loads(result.stdout)["columns"]] == [None, 1, 1, 0, 0]
    assert "In 1 row, 'promotion' has a new value" in result.stderr


@pytest.mark.parametrize(("n_classes", "message"), [(1, "only one class"), (1001, "1,000 classes")])
def test_too_few_or_too_many_classes_are_refused(run, n_classes, message):
    rows = "store,sales\n" + "".join(f"a,{i}\n" for i in range(n_classes))
    assert message in run(f"{FIT} - --classify", stdin=rows, code=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    ["model.lrl stores.csv", "stores.csv --task store --target sales --strength 0.01 --no-refine"],
)
def test_evaluate_and_report_give_the_python_evaluation(run, stores, source):
    X, y = stores.drop("sales"), stores["sales"]
    model = lrl.MetaRegressor("store", strength=0.01, refine=False).fit(X, y)
    lrl.save(model, "model.lrl")
    expected = lrl.evaluate(model, X, y, shots=[2])
    assert expected.verdict in run(f"evaluate {source} --shots 2").stdout
    found = json.loads(run(f"report {source} --shots 2 -o page.html --json").stdout)
    for name, errors in expected.error.items():
        assert_allclose(found["error"][name], errors)
    assert "<html" in Path("page.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        (f"{FIT} absent.csv", 1, "no file absent.csv"),
        (f"{FIT} stores.csv --drop prize", 1, "Did you mean 'price'"),
        (f"{FIT} stores.csv --loss hing", 1, "hinge"),
        (f"{FIT} stores.csv --learner ogd:speed=1", 1, "speed"),
        (f"{FIT} stores.csv --loss hinge", 1, "fractions"),
        (f"{FIT} stores.csv --encoding klingon", 1, "not an encoding"),
        (f"{FIT} stores.csv --type price=text", 2, "COLUMN=TYPE"),
        (f"{FIT} stores.csv -o stores.csv", 1, "would be lost"),
        (f"{FIT} stores.csv -o absent/out.lrl", 1, "folder"),
        ("fit stores.csv -o out.lrl", 2, "--task"),
        ("adapt stores.csv stores.csv -o out.lrl", 1, "stores.csv"),
        ("evaluate out.lrl stores.csv --rank 2", 2, "settles"),
        ("evaluate out.lrl stores.csv --task store --target sales", 2, "settles"),
        ("evaluate out.lrl", 2, "give the table"),
        ("predict out.lrl stores.csv -o out.json", 2, ".csv or .tsv"),
        (f"{FIT} stores.csv --stream --checkpoint out.lrl", 2, "replace the model"),
    ],
)
def test_a_mistake_gets_a_message_and_keeps_the_earlier_output(run, stores, line, code, message):
    Path("out.lrl").write_text("earlier")
    result = run(line, code=code)
    assert message in result.stderr
    assert result.stdout == ""
    assert Path("out.lrl").read_text() == "earlier"


def test_names_reach_the_terminal_as_text(run, stores):
    stores.rename({"price": "[red]:smile:\x1b]0;title\x07[/x]"}).write_csv("t.csv")
    assert r"[red]:smile:\x1b]0;title\x07[/x]" in run(FIT, "t.csv").stderr


@pytest.mark.filterwarnings("always::lrl.LrlWarning")
@pytest.mark.parametrize("options", ["", "--stream"])
def test_a_notice_names_the_row_as_the_file_does(run, stores, options):
    table = stores.with_columns(stores["sales"].scatter(7, 99_999))
    Path("t.csv").write_text("A title\n\n" + table.write_csv())
    assert "The target 99999 in t.csv, row 11 lies so far" in run(f"{FIT} t.csv {options}").stderr


def test_totals_that_are_kept_get_no_notice(run, stores):
    totals = stores.group_by("store").agg(pl.col("sales").sum())
    table = pl.concat([stores, totals], how="diagonal").sort("store", maintain_order=True)
    table.write_csv("totals.csv")
    line = "fit totals.csv --task store --target sales --strength 0.01 -o kept.lrl"
    assert "looks like a total" in run(line, code=1).stderr
    assert "looks like a total" not in run(line, "--keep-totals").stderr
