"""`--trees`."""

import json

import polars as pl
import pytest
from numpy.testing import assert_allclose

import lrl
from tests.models.curved import curved, rmse

pytestmark = pytest.mark.slow

TRAIN, SUPPORT, QUERY = curved(200).split(160, 8)
FIT = "fit train.csv --task g --target y -o model.lrl --trees"


@pytest.fixture(autouse=True)
def tables(run):
    for name, part in {"train": TRAIN, "support": SUPPORT, "query": QUERY}.items():
        part.X.assign(y=part.y).to_csv(f"{name}.csv", index=False)


def predictions(run):
    run("adapt model.lrl support.csv -o adapted.lrl")
    return pl.read_csv(run("predict adapted.lrl query.csv").stdout_bytes)["prediction"].to_numpy()


def test_the_shell_gives_the_model_that_python_gives_and_says_what_it_kept(run):
    result, model = run(f"{FIT} --json"), lrl.MetaRegressor("g", trees=True).fit(TRAIN.X, TRAIN.y)
    curve, stored = model.choice_.trees[0], json.loads(result.stdout)["trees"][0]
    assert stored == {"name": "curve", "rounds": curve.rounds, "gain": pytest.approx(curve.gain)}
    assert (
        f"curve: {curve.rounds} rounds, which cut the held-out loss by {curve.gain:.1%}"
        in result.stderr
    )
    assert "with the trees held fixed" in result.stderr
    assert_allclose(predictions(run), model.adapt(SUPPORT.X, SUPPORT.y).predict(QUERY.X), atol=1e-4)
    listed = run("coefficients model.lrl")
    assert "(tree curve)" in listed.stdout
    assert "carry most of their effects" in listed.stderr


def test_a_stream_grows_the_trees_on_its_first_part_and_says_so(run):
    assert "trees were given a sample of about" in run(f"{FIT} --stream --chunk-rows 1400").stderr
    assert lrl.load("model.lrl").n_tasks_ == 160
    assert rmse(predictions(run), QUERY.score) < 0.35


def test_a_fit_says_when_it_kept_no_trees(run):
    assert (
        run(f"{FIT} --feature x0").stderr.count("left out, as no held-out rows showed a gain") == 2
    )
