"""Representations and thin symmetric matrices, against their dense forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import lrl
from lrl.testing import strategies

widths = st.integers(1, 6)
representations = widths.flatmap(strategies.representations)


@given(M=widths.flatmap(strategies.factors), scale=st.sampled_from([1e-200, 3.0, 1e200]))
def test_from_factor_rescales_to_trace_one(M, scale):
    B = lrl.Representation.from_factor(scale * M)
    np.testing.assert_allclose(B.matrix(), M @ M.T, atol=1e-14)


@given(B=representations)
def test_the_factor_and_the_transform_agree_with_the_matrix(B):
    M, X = B.factor(), np.random.default_rng(0).standard_normal((3, B.d))
    np.testing.assert_allclose(M @ M.T, B.c * np.eye(B.d) + B.F @ B.F.T, atol=1e-14)
    np.testing.assert_allclose(B.transform(X), X @ M, atol=1e-14)
    np.testing.assert_allclose(B.transform(sparse.csr_array(X)), X @ M, atol=1e-14)


@given(B=representations, k=st.integers(1, 7))
def test_truncate_keeps_the_top_eigenpairs(B, k):
    top, cut = np.linalg.eigvalsh(B.matrix())[::-1][:k], B.truncate(k)
    assert cut.c == 0
    assert cut.factor().shape[1] <= k
    values = np.linalg.eigvalsh(cut.matrix())[::-1][:k]
    np.testing.assert_allclose(values, top / top.sum(), atol=1e-12)
    assert np.vdot(cut.matrix(), B.matrix()) == pytest.approx(top @ top / top.sum())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lrl.Representation.from_factor(np.zeros((2, 1))), "M is zero"),
        (lambda: lrl.Representation.from_factor([[np.nan]]), r"M\[0, 0\] is nan"),
        (lambda: lrl.Representation(0.5, np.eye(2)), "trace 1"),
        (lambda: lrl.Representation(-0.5, np.eye(2)), "c ≥ 0"),
        (lambda: lrl.Representation.identity(2).with_mean([1, 2, 3]), "2 entries"),
        (lambda: lrl.Representation.identity(2).truncate(0), "k is 0"),
        (lambda: lrl.Representation.identity(2).transform(np.eye(3)), "3 features"),
        (lambda: lrl.Representation.identity(10**6).matrix(), "GiB.*truncate"),
    ],
)
def test_what_cannot_be_done_is_refused(make, message):
    with pytest.raises(lrl.InputError, match=message):
        make()


@given(data=st.data(), d=widths)
def test_symmetric_arithmetic_is_that_of_dense_matrices(data, d):
    B, G = data.draw(strategies.representations(d)), data.draw(strategies.gradients(d, 3))
    thin = np.float64(2) * lrl.Symmetric.of(B) - lrl.Symmetric.gram(G)
    dense = 2 * B.matrix() - G @ G.T
    for form in (thin, thin.compress()):
        np.testing.assert_allclose(form.within(np.eye(d)), dense, atol=1e-10)


@given(data=st.data(), d=widths, rank=st.integers(1, 6))
def test_a_rank_cap_keeps_the_leading_weights_and_levels_the_others(data, d, rank):
    B, G = data.draw(strategies.representations(d)), data.draw(strategies.gradients(d, 3))
    dense = B.matrix() + G @ G.T
    values = np.linalg.eigvalsh(dense / np.trace(dense))[::-1]
    values[rank:] = values[rank:].sum() / max(d - rank, 1)
    capped = (lrl.Symmetric.of(B) + lrl.Symmetric.gram(G)).normalize(rank)
    assert capped.F.shape[1] <= rank
    np.testing.assert_allclose(np.linalg.eigvalsh(capped.matrix())[::-1], values, atol=1e-12)
