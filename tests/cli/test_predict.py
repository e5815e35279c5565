import io
import json
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose

import lrl
from lrl.files import sources


def table(result):
    return pl.read_csv(io.StringIO(result.stdout))


def test_rows_keep_their_order_and_cells_over_many_chunks(run, stores, model, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_CELLS", 1)
    frame = pl.concat([stores] * 4).with_columns(note=pl.lit("a, b")).rename({"price": "Price"})
    out = table(run("predict model.lrl - --interval 0.9", stdin=frame.write_csv()))
    assert out[:, :6].equals(frame)
    mean, deviation = model.predict(pl.concat([stores] * 4), return_std=True)
    assert_allclose(out["prediction"], mean)
    assert_allclose(out["prediction_lower"], mean - 1.6448536 * deviation)
    assert_allclose(out["prediction_upper"], mean + 1.6448536 * deviation)


@pytest.mark.slow
def test_probabilities_are_named_by_class(run, stores):
    X = stores.drop("sales")
    y = ["low" if sales < 190 else "mid" if sales < 220 else "=top" for sales in stores["sales"]]
    model = lrl.MetaClassifier("store", strength=0.01).fit(X, y)
    lrl.save(model, "model.lrl")
    rows = pl.DataFrame(
        json.loads(run("predict model.lrl stores.csv --probabilities --json").stdout)
    )
    assert rows["prediction"].to_list() == list(model.predict(X))
    assert_allclose(rows.select(f"probability_{c}" for c in model.classes_), model.predict_proba(X))
    assert set(table(run("predict model.lrl stores.csv"))["prediction"]) == {"low", "mid", "'=top"}
    assert "--probabilities" in run("predict model.lrl stores.csv --interval 0.9", code=1).stderr


@pytest.mark.parametrize("ids", [["007", "7", "NA"], [7, 8, 2**60 + 1], [7.0, 7.5, 1e20]])
def test_a_model_from_python_knows_its_ids_and_levels_in_a_csv(run, ids):
    X = pl.DataFrame({"id": ids * 4, "on": [True, False] * 6, "land": ["NA"] * 5 + ["DE"] * 7})
    y = [1, 5, 9, 1.5, 5.2, 9.9, 1.1, 5.7, 9.3, 1.2, 5.1, 9.6]
    model = lrl.MetaRegressor("id", strength=0.01, refine=False).fit(X, y)
    lrl.save(model, "model.lrl")
    result = run("predict model.lrl -", stdin=X.write_csv())
    assert result.stderr == ""
    assert_allclose(table(result)["prediction"], model.predict(X))


def test_unknown_tasks_and_levels_are_counted(run, model):
    rows = "store,price,promotion,temperature,prediction\nS0001,5,radio,9,1\nnew,5,none,,1\n"
    result = run("predict model.lrl - -o out.tsv --json", stdin=rows)
    counts = json.loads(result.stdout)
    assert (counts["rows_of_unknown_tasks"], counts["unseen_levels"]) == (1, {"promotion": 1})
    assert "lrl adapt" in result.stderr
    assert "1 missing cell from the training rows, in 'temperature'" in result.stderr
    assert pl.read_csv("out.tsv", separator="\t").columns[-2:] == ["prediction", "prediction_2"]


def test_the_model_remembers_what_is_missing(run, stores):
    run("fit stores.csv --task store --target sales --strength 0.01 --missing -999 -o model.lrl")
    rows = "store,price,promotion,temperature\nS0001,5,none,-999\nS0001,5,none,\n"
    assert table(run("predict model.lrl -", stdin=rows))["prediction"].n_unique() == 1


def test_a_failure_in_a_late_chunk_leaves_the_earlier_output(run, stores, model, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_CELLS", 1)
    Path("out.csv").write_text("earlier")
    # Only the model can tell that this is too large to be standardised.
    tiny = stores.with_columns(pl.col("price") * 1e-9)
    lrl.save(model.fit(tiny.drop("sales"), tiny["sales"]), "model.lrl")
    rows = pl.concat([tiny] * 2).write_csv() + "S0001,1e308,none,9,1\n"
    assert "row 642" in run("predict model.lrl - -o out.csv", stdin=rows, code=1).stderr
    assert Path("out.csv").read_text() == "earlier"
    assert {path.name for path in Path().iterdir()} == {"out.csv", "model.lrl", "stores.csv"}
