"""Files of format 1 keep opening, and keep their meaning."""

import json

import numpy as np
import pytest

import lrl
from tests.models.format1.make import FOLDER, TABLES, answers

STORED = json.loads((FOLDER / "answers.json").read_text())


@pytest.mark.parametrize("name", TABLES)
def test_it_gives_the_numbers_that_it_gave(name):
    found = answers(name, lrl.load(FOLDER / f"{name}.lrl"))
    np.testing.assert_allclose(found, STORED[name], atol=1e-3)


@pytest.mark.parametrize("name", ["regressor", "classifier", "wide"])
def test_it_learns_on(name):
    model, (X, y) = lrl.load(FOLDER / f"{name}.lrl"), TABLES[name](8, 3)
    before = model.score(X, y)
    assert model.partial_fit(X, y).n_tasks_ == 11
    assert model.score(X, y) > before
