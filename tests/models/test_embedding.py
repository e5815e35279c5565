import numpy as np
import pytest
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

import lrl

D = 24
SIGNAL = np.linalg.qr(np.random.default_rng(0).standard_normal((D, 3)))[0]


def classes(count, seed, rows=8):
    """Classes that differ within three directions, under larger noise in all the others."""
    rng = np.random.default_rng(seed)
    centres = np.repeat(rng.standard_normal((count, 3)), rows, axis=0)
    noise = rng.standard_normal((count * rows, D))
    X = (centres + 0.1 * noise[:, :3]) @ SIGNAL.T + 1.5 * (noise - noise @ SIGNAL @ SIGNAL.T)
    return X + 5, np.repeat(np.arange(count), rows)


def one_shot_accuracy(E, y):
    known = E[np.unique(y, return_index=True)[1]]
    return np.mean(np.linalg.norm(E[:, None] - known, axis=2).argmin(axis=1) == y)


@pytest.fixture(scope="module")
def model():
    return lrl.FewShotEmbedding(3).fit(*classes(60, 1))


def test_it_finds_the_planted_directions_and_not_the_loudest(model):
    basis = np.linalg.qr(model.components_.T)[0]
    assert np.linalg.svd(basis.T @ SIGNAL)[1].min() > 0.97


def test_new_classes_need_one_example(model):
    X, y = classes(5, 2, rows=60)
    assert one_shot_accuracy(X, y) < 0.5
    assert one_shot_accuracy(model.transform(X), y) > 0.85


def test_sparse_rows_and_text_labels_give_the_same(model):
    X, y = classes(60, 1)
    other = lrl.FewShotEmbedding(3).fit(sparse.csr_array(X), [f"c{k:02}" for k in y])
    np.testing.assert_allclose(other.transform(sparse.csr_array(X)), model.transform(X), atol=1e-8)


def test_two_classes_leave_room_for_others():
    X, y = classes(2, 3, rows=30)
    assert np.linalg.matrix_rank(lrl.FewShotEmbedding().fit(X, y).transform(X)) == D


def test_a_saved_one_gives_the_same_numbers(model, tmp_path):
    lrl.save(model, tmp_path / "embedding.lrl")
    X, _ = classes(5, 2)
    np.testing.assert_array_equal(
        lrl.load(tmp_path / "embedding.lrl").transform(X), model.transform(X)
    )


@pytest.mark.parametrize(
    ("arguments", "change", "message"),
    [
        ({}, lambda X, y: (X, 0 * y), "one class"),
        ({}, lambda X, y: (0 * X, y), "Every row of X is the same"),
        ({}, lambda X, y: (np.where(X > 7, np.nan, X), y), "NaN"),
        ({"n_components": D + 1}, lambda X, y: (X, y), f"at most {D}"),
        ({"loss": "squared"}, lambda X, y: (X, y), "is for numbers"),
    ],
)
def test_bad_input_is_named(arguments, change, message):
    with pytest.raises(ValueError, match=message):
        lrl.FewShotEmbedding(**arguments).fit(*change(*classes(4, 1)))


@parametrize_with_checks([lrl.FewShotEmbedding(n_tasks=20)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)
