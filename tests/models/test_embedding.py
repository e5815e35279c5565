import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

import lrl
from lrl.embedding.separation import FewShotTrials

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


def test_a_clear_gain_is_shown(model):
    choice = model.choice_
    assert (choice.learned, choice.n_classes) == (True, 48)
    assert choice.plain_error - choice.error > choice.margin > 0
    assert f"is used. On 48 held-out classes the error is {choice.error:.1%}" in str(choice)


@pytest.mark.parametrize("seed", range(4))
def test_seven_digits_leave_the_pixels_alone(seed):
    images, digits = lrl.datasets.digits()
    model = lrl.FewShotEmbedding(n_tasks=300, random_state=seed)
    model.fit(images[digits < 7], digits[digits < 7])
    assert "is not used" in str(model.choice_)
    np.testing.assert_array_equal(model.transform(images), images)


def test_labels_that_mean_nothing_score_as_chance_and_leave_the_features_alone():
    sets = [np.random.default_rng(seed).standard_normal((120, 30)) for seed in range(4)]
    choices = [lrl.FewShotEmbedding().fit(X, np.arange(120) % 20).choice_ for X in sets]
    # One fit's error has a standard deviation of 0.05.
    assert np.mean([choice.error for choice in choices]) == pytest.approx(0.5, abs=0.075)
    assert not any(choice.learned for choice in choices)


def test_fewer_columns_with_nothing_learned_are_principal_components():
    X, y = classes(5, 1)
    model = lrl.FewShotEmbedding(4).fit(X, y)
    assert "six classes" in str(model.choice_)
    left, sizes, _ = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    np.testing.assert_allclose(abs(model.transform(X)), abs(left * sizes)[:, :4], atol=1e-8)


def test_very_wide_rows_get_no_square_matrix():
    X = sparse.random_array((20, 50_000), density=1e-3, rng=np.random.default_rng(0))
    assert lrl.FewShotEmbedding().fit(X, np.arange(20) % 2).components_.shape == (19, 50_000)


def test_only_one_class_may_differ_from_the_rest():
    y = np.arange(24) % 6
    for seed in range(4):
        model = lrl.FewShotEmbedding(random_state=seed).fit(np.outer(y == 0, [1.0, 2.0]), y)
        np.testing.assert_array_equal(model.components_, np.eye(2))


def test_a_map_that_merges_all_classes_scores_as_chance():
    codes = np.arange(18) % 3
    episodes = FewShotTrials.draw(codes, np.arange(3), np.random.default_rng(0))
    assert episodes.errors(np.ones((18, 1))).tolist() == [0.5] * 3
    assert episodes.errors(np.eye(3)[codes[episodes.rows]]).tolist() == [0.0] * 3


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_scikit_learn_may_be_set_to_return_frames(library, model):
    X, y = classes(60, 1)
    frame = pd.DataFrame(X).add_prefix("pixel")
    with sklearn.config_context(transform_output=library):
        found = lrl.FewShotEmbedding(3).fit_transform(frame, y)
    assert list(found.columns) == [f"fewshotembedding{k}" for k in range(3)]
    np.testing.assert_allclose(found.to_numpy(), model.transform(X), atol=1e-8)


def test_a_saved_one_gives_the_same_numbers(model, tmp_path):
    lrl.save(model, tmp_path / "embedding.lrl")
    X, _ = classes(5, 2)
    loaded = lrl.load(tmp_path / "embedding.lrl")
    np.testing.assert_array_equal(loaded.transform(X), model.transform(X))
    assert loaded.choice_ == model.choice_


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
