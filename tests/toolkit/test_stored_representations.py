"""A representation from a matrix, and to and from a file."""

import zipfile

import numpy as np
import pytest
from hypothesis import given
from scipy import sparse

import lrl
from lrl.core import archive
from lrl.testing import strategies
from tests.reference import assert_identical

B = lrl.Representation(0.1, np.sqrt(0.7) * np.eye(3, 1))


@given(strategies.representations(4))
def test_from_matrix_undoes_matrix_at_any_scale(given):
    for scale in (1e-200, 1.0, 1e200):
        found = lrl.Representation.from_matrix(scale * given.matrix())
        np.testing.assert_allclose(found.matrix(), given.matrix(), atol=1e-12)


def test_from_matrix_keeps_a_thin_matrix_thin_and_forgives_rounding():
    found = lrl.Representation.from_matrix(sparse.diags_array([0.0, 2.0, -1e-9]))
    assert (found.c, abs(found.F).tolist()) == (0, [[0], [1], [0]])


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.ones((3, 2)), "square"),
        (np.ones(3), "2-D"),
        (np.zeros((2, 2)), "zero"),
        ([[1, 1], [0, 1]], "not symmetric"),
        ([[1, 2], [2, 1]], "negative eigenvalue"),
        (-np.eye(2), "negative eigenvalue"),
        ([[1, 0], [0, np.nan]], "nan"),
    ],
)
def test_from_matrix_names_what_is_wrong(matrix, message):
    with pytest.raises(lrl.InputError, match=message):
        lrl.Representation.from_matrix(matrix)


@pytest.mark.parametrize(
    "saved", [B, B.with_mean([1, 2, 3]), B.with_mean(np.eye(3)), lrl.Representation.identity(1)]
)
def test_a_saved_one_comes_back_exactly(saved, tmp_path):
    lrl.save(saved, tmp_path / "B.lrl")
    assert_identical(lrl.load(tmp_path / "B.lrl"), saved)


def test_the_first_format_is_these_members(tmp_path):
    with zipfile.ZipFile(tmp_path / "B.lrl", "w") as file:
        file.writestr("header.json", '{"format": 1, "kind": "representation", "mean": true}')
        for name, array in {"c": 0.1, "F": B.F, "mean": [1.0, 2.0, 3.0]}.items():
            with file.open(f"B.{name}.npy", "w") as member:
                np.save(member, array)
    assert_identical(lrl.load(tmp_path / "B.lrl"), B.with_mean([1, 2, 3]))


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"format": 2}, {}, "format 2.* Upgrade"),
        ({"mean": True}, {}, "damaged"),
        ({}, {"B.c": 0.5}, "damaged"),
    ],
)
def test_a_newer_or_damaged_file_is_refused(header, arrays, message, tmp_path):
    arrays = {"B.c": B.c, "B.F": B.F} | arrays
    archive.write(tmp_path / "B.lrl", "representation", {"mean": False} | header, arrays)
    with pytest.raises(lrl.InputError, match=message):
        lrl.load(tmp_path / "B.lrl")


def test_notes_and_whole_results_are_refused(tmp_path):
    with pytest.raises(lrl.InputError, match="no place for notes"):
        lrl.save(B, tmp_path / "B.lrl", {"lam": 0.1})
    learned = lrl.learn([([[1.0]], [1.0])], loss="squared", lam=1)
    with pytest.raises(lrl.InputError, match=r"result's \.representation"):
        lrl.save(learned, tmp_path / "B.lrl")
