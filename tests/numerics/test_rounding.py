import math

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpcert._jit.compiled import entry_point
from gpcert.proof.arithmetic.rounding import (
    LIBRARY_ERROR,
    inverse_bounds,
    is_positive_definite,
    norm_upper,
)

seeds = st.integers(0, 2**32)


@pytest.fixture(autouse=True)
def precise():
    with mpmath.workdps(60):
        yield


def library(x, out):
    for i in range(len(x)):
        out[0, i], out[1, i], out[2, i] = np.exp(-x[i]), np.log(x[i]), np.log1p(x[i])
        out[3, i], out[4, i], out[5, i] = np.sin(x[i]), np.cos(x[i]), np.tanh(x[i])
        out[6, i] = np.power(x[i], 1.7)


@pytest.mark.parametrize("evaluate", [library, entry_point(library)], ids=["numpy", "compiled"])
def test_library_functions_are_as_accurate_as_assumed(evaluate):
    x = np.append(
        np.exp(np.random.default_rng(0).uniform(-20, 6, 300)), np.arange(1, 20) * math.pi / 2
    )
    out = np.empty((7, len(x)))
    evaluate(x, out)
    exact = [
        lambda t: mpmath.exp(-t),
        mpmath.log,
        mpmath.log1p,
        mpmath.sin,
        mpmath.cos,
        mpmath.tanh,
        lambda t: t**1.7,
    ]
    for values, function in zip(out, exact, strict=True):
        errors = [
            abs(value / function(mpmath.mpf(t)) - 1) for value, t in zip(values, x, strict=True)
        ]
        assert max(errors) <= LIBRARY_ERROR / 4


@given(seeds, st.integers(2, 6), st.sampled_from([-1e-15, -1e-17, 0, 1e-17, 1e-16, 1e-11]))
def test_positive_definite_only_if_it_is(seed, size, smallest):
    random = np.random.default_rng(seed)
    rotation = np.linalg.qr(random.standard_normal((size, size)))[0]
    matrix = rotation * np.append(np.ones(size - 1), smallest) @ rotation.T
    matrix = matrix + matrix.T
    found = is_positive_definite(matrix)
    assert not found or mpmath.eigsy(mpmath.matrix(matrix.tolist()), eigvals_only=True)[0] > 0
    assert found or smallest < 1e-12


@given(seeds, st.integers(1, 5))
def test_norm_is_a_tight_upper_bound(seed, size):
    matrix = np.random.default_rng(seed).standard_normal((size, size))
    exact = max(mpmath.svd_r(mpmath.matrix(matrix.tolist()), compute_uv=False))
    assert exact <= float(norm_upper(matrix)) <= exact * (1 + 1e-8)


def test_nan_proves_nothing():
    matrix = np.array([[1, np.nan], [np.nan, 1]])
    assert not is_positive_definite(matrix)
    assert norm_upper(matrix) == np.inf
    assert np.isinf(inverse_bounds(np.ones((2, 2)))[1]).all()


@given(seeds, st.integers(1, 5))
def test_inverse_is_enclosed_whatever_the_units(seed, size):
    random = np.random.default_rng(seed)
    matrix = random.standard_normal((size, size)) * 10.0 ** random.integers(-9, 9, (size, 1))
    inverse, error = inverse_bounds(matrix)
    gaps = mpmath.matrix(matrix.tolist()) ** -1 - mpmath.matrix(inverse.tolist())
    assert (np.abs(np.array(gaps.tolist(), float)) <= error).all()
    assert (error <= 1e-7 * np.abs(inverse).max(axis=0)).all()
