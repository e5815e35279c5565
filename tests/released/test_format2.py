"""Files of format 2 keep opening, and keep their meaning."""

import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

import lrl
from tests.released.format2 import make
from tests.released.format2.make import FOLDER, MODELS, answers

STORED = json.loads((FOLDER / "answers.json").read_text())


@pytest.mark.parametrize("name", MODELS)
def test_it_gives_the_numbers_that_it_gave_also_once_saved_again(name, tmp_path):
    model = lrl.load(FOLDER / f"{name}.lrl")
    lrl.save(model, tmp_path / "again.lrl")
    for each in (model, lrl.load(tmp_path / "again.lrl")):
        found, stored = answers(name, each), STORED[name]
        if isinstance(model, lrl.MetaRegressor):
            # The groups' noises had a distribution on a grid, for which an inverse gamma stands.
            assert_allclose(found[1], stored[1], rtol=0.3 if name in ("factors", "young") else 1e-6)
            found, stored = found[0], stored[0]
        assert_allclose(found, stored, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_it_takes_update_adapt_and_partial_fit(name):
    model, (X, y) = lrl.load(FOLDER / f"{name}.lrl"), MODELS[name][0](40, 6)

    def fit(each):
        if not hasattr(each, "predict_proba"):
            return each.score(X, y)
        return -log_loss(y, each.predict_proba(X), labels=each.classes_)

    halves = X.index % 6 < 3 if "week" not in X else X["week"] < 8
    updated = model.update(X[halves], y[halves]).update(X[~halves], y[~halves])
    before, known = fit(model), model.n_tasks_
    for taught in (updated, model.adapt(X, y), model.partial_fit(X, y)):
        assert taught.n_tasks_ == known + 6
        assert fit(taught) > before


@pytest.mark.parametrize("name", ["factors", "time"])
def test_a_known_groups_rows_go_on_counting(name):
    model, (X, y) = lrl.load(FOLDER / f"{name}.lrl"), MODELS[name][0](3, 1)
    more = X[-1:].assign(x=0.3)
    whole = model.adapt(pd.concat([X, more]), np.append(y, 9.0))
    assert_allclose(model.update(more, [9.0]).predict(X), whole.predict(X), atol=1e-4)


def test_a_late_row_is_refused_by_name_where_levels_drift():
    X, y = MODELS["time"][0](3, 1)
    with pytest.raises(lrl.InputError, match=r"'3' is late.*adapt"):
        lrl.load(FOLDER / "time.lrl").update(X[:1], y[:1])


def test_its_certificate_is_dropped_unless_it_was_of_the_b_in_use():
    assert lrl.load(FOLDER / "factors.lrl").certificate_ is None


@pytest.mark.parametrize("member", ["exact.columns.npy", "block0.absorbed.data.npy"])
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_file_that_lacks_a_member_is_refused(member, saved_again, tmp_path):
    path = shutil.copy(FOLDER / "factors.lrl", tmp_path)
    if saved_again:
        lrl.save(lrl.load(path), path)
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(tmp_path / "cut", "w") as cut:
        for name in set(whole.namelist()) - {member}:
            cut.writestr(name, whole.read(name))
    with pytest.raises(lrl.InputError, match=f"damaged.*lacks {member}"):
        lrl.load(tmp_path / "cut")


def test_a_checkpoint_of_the_command_line_resumes(tmp_path):
    stored = lrl.load(shutil.copy(FOLDER / "stream.lrl.checkpoint", tmp_path))
    result = make.streamed(tmp_path)
    assert (result.exit_code, "Resuming" in result.stderr) == (0, True)
    assert lrl.load(tmp_path / "stream.lrl").n_tasks_ == 45 > stored.n_tasks_
