"""Files of format 1 keep opening, and keep their meaning."""

import hashlib
import json
import shutil

import numpy as np
import polars as pl
import pytest

import lrl
from tests.released.format1 import make
from tests.released.format1.make import FOLDER, TABLES, answers

STORED = json.loads((FOLDER / "answers.json").read_text())


@pytest.mark.parametrize("name", TABLES)
def test_it_gives_the_numbers_that_it_gave_also_once_saved_again(name, tmp_path):
    model = lrl.load(FOLDER / f"{name}.lrl")
    lrl.save(model, tmp_path / "again.lrl")
    for each in (model, lrl.load(tmp_path / "again.lrl")):
        found, stored = answers(name, each), STORED[name]
        if name != "embedding":
            # Adapting solves to a gap of 1e-8, so to about its root. Within that, the release's
            # own answers move with the order of the rows and with the processor.
            np.testing.assert_allclose(found[1], stored[1], rtol=0, atol=1e-4)
            found, stored = found[0], stored[0]
        np.testing.assert_allclose(found, stored, rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "known"), [("regressor", 8), ("classifier", 8), ("wide", 8), ("levels", 26)]
)
def test_it_learns_on(name, known):
    model, (X, y) = lrl.load(FOLDER / f"{name}.lrl"), TABLES[name](8, 9)
    before = model.score(X, y)
    assert model.partial_fit(X, y).n_tasks_ == known + 9
    assert model.score(X, y) > before


@pytest.mark.parametrize("learner", make.LEARNERS)
def test_a_checkpoint_of_learn_resumes_to_the_same_result(learner, tmp_path, monkeypatch):
    path, solver = shutil.copy(FOLDER / f"{learner}.checkpoint", tmp_path), "lrl.Batch._run"
    solved, run = [], lrl.Batch._run
    monkeypatch.setattr(solver, lambda batch, *rest: solved.append(len(batch)) or run(batch, *rest))
    found = make.learned(learner, make.tasks(60), path)
    np.testing.assert_allclose(found, STORED[learner], rtol=0, atol=1e-7)
    assert sum(solved) <= 35


def fingerprint(shift=0.0):
    """What format 1 notes of the streamed table, under the Polars that is installed.

    It is a digest of the options, and of Polars' hash of each row's number and typed cells.
    """
    X, y = make.table(0, 30)
    typed = X.cast({"region": pl.String, "day": pl.Datetime("us")}).with_columns(y=y + shift)
    hashes = typed.with_row_index(offset=2).cast({"index": pl.Int64}).hash_rows()
    return hashlib.sha256(
        repr((0, 60, X.columns)).encode() + hashes.to_numpy().tobytes()
    ).hexdigest()


@pytest.mark.parametrize("note", ["as released", "of this Polars", "of another table"])
def test_a_checkpoint_of_the_command_line_resumes_if_it_is_of_the_table(tmp_path, note):
    stored = lrl.load(path := shutil.copy(FOLDER / "stream.lrl.checkpoint", tmp_path))
    noted, _, method = stored.notes_["run"].partition(" ")
    if note != "as released":
        noted = fingerprint(1e-9 * (note == "of another table"))
        lrl.save(stored, path, stored.notes_ | {"run": f"{noted} {method}"})
    result = make.streamed(tmp_path)
    # The released note is this Polars' too, unless its hash has changed since.
    if noted == fingerprint():
        assert (result.exit_code, "Resuming" in result.stderr) == (0, True)
        assert lrl.load(tmp_path / "stream.lrl").n_tasks_ == 30 > stored.n_tasks_
    else:
        assert (result.exit_code, "version of Polars" in result.stderr) == (1, True)
        assert lrl.load(path).n_tasks_ == stored.n_tasks_


@pytest.mark.parametrize("name", ["regressor", "classifier", "wide", "levels"])
def test_it_is_updated_as_if_it_had_all_the_rows(name):
    model, (X, y) = (
        lrl.load(FOLDER / f"{name}.lrl"),
        TABLES[name](*((0, 8) if name == "wide" else (7, 1))),
    )
    predict = "predict_proba" if name == "classifier" else "predict"
    # These very rows are in the file, so with them again each counts twice.
    weights = np.resize([2.0, 5.0], 6) if name == "levels" else np.ones(len(y))
    found, expected = model.update(X, y, weights), model.adapt(X, y, 2 * weights)
    before, found, expected = (getattr(m, predict)(X) for m in (model, found, expected))
    assert (
        np.abs(found - expected).max()
        < (0.2 if name == "classifier" else 0.01) * np.abs(before - expected).max()
    )
