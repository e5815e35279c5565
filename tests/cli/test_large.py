"""`fit --stream` and `fit --scheduler`."""

import json
import socket
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import lrl

FIT = "fit --task store --target sales --strength 0.01 -o out.lrl"
STREAM = f"{FIT} stores.csv --stream --chunk-rows 80 --checkpoint-every 0"


def test_a_stream_that_fits_in_the_sample_is_the_batch_fit(run, stores, model):
    run(f"{FIT} stores.csv --stream")
    assert_allclose(lrl.load("out.lrl").predict(stores), model.predict(stores))


@pytest.mark.slow
def test_a_stream_learns_every_task_nearly_as_well_as_the_batch_fit(run, model):
    assert json.loads(run(f"{STREAM} --json").stdout)["tasks"] == 40
    later = pl.DataFrame(lrl.datasets.stores(40, 8, seed=1))
    batch, stream = (
        np.std(m.predict(later) - later["sales"].to_numpy()) for m in (model, lrl.load("out.lrl"))
    )
    assert stream < 1.15 * batch


@pytest.mark.slow
def test_a_stream_of_weighted_classes_keeps_a_class_of_one_row(run, stores):
    label = pl.when(pl.int_range(pl.len()) == 300).then(2).otherwise(pl.col("sales") > 210)
    weight = pl.col("store").str.tail(1).cast(int) % 3
    stores.with_columns(sales=label, w=pl.when(label == 2).then(1).otherwise(weight)).write_csv(
        "stores.csv"
    )
    summary = json.loads(run(f"{STREAM} --classify --weight w --weights relative --json").stdout)
    assert summary["classes"] == ["0", "1", "2"]
    assert summary["rows_used"] == (pl.read_csv("stores.csv")["w"] > 0).sum()


@pytest.mark.slow
def test_an_interrupted_stream_resumes_to_the_same_model(run, stores, monkeypatch):
    run(STREAM)
    expected, earlier = lrl.load("out.lrl").predict(stores), Path("out.lrl").read_bytes()
    partial_fit, calls = lrl.MetaRegressor.partial_fit, []

    def interrupted_once(self, X, y, sample_weight):
        calls.append(X.height)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return partial_fit(self, X, y, sample_weight)

    monkeypatch.setattr(lrl.MetaRegressor, "partial_fit", interrupted_once)
    run(STREAM, code=130)
    assert Path("out.lrl").read_bytes() == earlier
    for change in ("--drop price", "--learner ogd", "--seed 1"):
        assert "Delete it" in run(f"{STREAM} {change}", code=1).stderr
    assert "Resuming" in run(STREAM).stderr
    assert len(calls) == 4  # three parts after the sample, and one of them twice
    assert_allclose(lrl.load("out.lrl").predict(stores), expected, rtol=1e-10)
    assert not Path("out.lrl.checkpoint").exists()


@pytest.mark.slow
def test_a_cluster_reaches_the_optimum_of_one_machine(run, stores):
    distributed = pytest.importorskip("distributed")
    Path("parts").mkdir()
    for i, part in enumerate(stores.iter_slices(200)):
        part.write_parquet(f"parts/{i}.parquet")
    run(f"{FIT} parts --no-refine --tol 1e-5")
    alone = lrl.load("out.lrl")
    options = {"n_workers": 2, "processes": False, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(protocol="tcp", **options) as cluster:
        run(
            f"{FIT} parts --no-refine --tol 1e-5 --chunk-rows 200 --scheduler",
            cluster.scheduler_address,
        )
    shared = lrl.load("out.lrl")
    assert shared.n_tasks_ == 40
    # The features are scaled by the sample, so the two objectives differ a little.
    assert_allclose(shared.predict(stores), alone.predict(stores), rtol=0.01)
    assert {path.name for path in Path().iterdir()} == {"parts", "out.lrl", "stores.csv"}


def test_a_scheduler_that_does_not_answer_gets_a_message(run, stores):
    dask = pytest.importorskip("dask")
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.1s"}):
        deaf.bind(("127.0.0.1", 0))
        result = run(
            f"{FIT} stores.csv --scheduler tcp://127.0.0.1:{deaf.getsockname()[1]}", code=1
        )
    assert "No Dask scheduler answers" in result.stderr
