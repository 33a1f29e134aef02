import numpy as np
import pytest

from gpcert._jit import lapack

ROOT = np.random.default_rng(0).normal(size=(7, 7))
MATRIX = ROOT @ ROOT.T + np.eye(7)


def test_the_routines_agree_with_numpy():
    factor = np.asfortranarray(MATRIX)
    assert lapack.factorise_in_place(factor)
    assert np.allclose(np.tril(factor), np.linalg.cholesky(MATRIX))
    for columns in (ROOT[0], ROOT[:, :3], ROOT[:, :0]):
        assert np.allclose(lapack.solve(factor, columns), np.linalg.solve(MATRIX, columns))
    lapack.invert_in_place(factor)
    assert np.allclose(np.tril(factor), np.tril(np.linalg.inv(MATRIX)))


def test_a_matrix_that_is_not_positive_is_reported():
    assert not lapack.factorise_in_place(np.asfortranarray(-MATRIX))


def test_arrays_that_lapack_would_misread_are_refused():
    with pytest.raises(ValueError, match="by columns"):
        lapack.factorise_in_place(MATRIX.copy())
    with pytest.raises(ValueError, match="expected 5 × 5"):
        lapack.solve(MATRIX, np.ones(5))
