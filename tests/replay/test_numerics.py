"""The bounds on rounding that all other proof steps use."""

import numpy as np
import pytest
from replay.rigorous import (
    SIZES,
    at_most,
    between,
    exact,
    float_below,
    gamma,
    inverse,
    length,
    norm,
    normal_tail,
    rotation,
    scattered,
    slanted,
    trials,
    within,
)

from gpcert.proof.arithmetic import rounding
from gpcert.proof.arithmetic.tails import tail_upper


def test_gamma_is_above_the_classical_constant():
    for count in (1, 7, 10**12):
        assert at_most(gamma(count), rounding.gamma(count))


def test_a_middle_and_radius_cover_their_interval():
    for random in trials(50):
        ends = np.sort(scattered(random, -3, 3, 2))
        assert within(ends, *rounding.midpoint_radius(*ends))


@pytest.mark.parametrize("size", SIZES)
def test_products_and_lengths(size):
    for random in trials(10):
        left, right = size * random.standard_normal((2, 2, 2))
        assert within(exact(left) @ exact(right), *rounding.product_bounds(left, right))
        assert between(rounding.length_lower(left), length(left), rounding.length_upper(left))


def test_a_barely_indefinite_matrix_is_not_definite():
    for random in trials(100):
        a, b = random.uniform(1, 2, 2)
        matrix = np.array([[a, b], [b, float_below(exact(b) ** 2 / a)]])
        assert not rounding.is_positive_definite(matrix)


@pytest.mark.parametrize("size", SIZES)
def test_spectral_norms(size):
    for random in trials(60):
        matrix = size * random.uniform(1, 2) * slanted(random, random.choice([0, 3]))
        truth = norm(matrix)
        assert not rounding.norm_below(matrix, float_below(truth))
        assert between(truth, rounding.norm_upper(matrix), truth * 1.000001 + 1e-70)
    # With one column, only the rounding of the Gram matrix stands in the way.
    for random in trials(300):
        column = random.standard_normal((8, 1))
        assert not rounding.norm_below(column, float_below(length(column.T)[0]))


@pytest.mark.parametrize("shrinkage", [1.0, 0.7])
def test_an_inverse_is_enclosed_however_poor_the_candidate(shrinkage, monkeypatch):
    monkeypatch.setattr(np.linalg, "pinv", lambda matrix, **_: shrinkage * np.linalg.inv(matrix))
    for random in trials(20):
        for matrix in (slanted(random, 12), rotation(random), random.uniform(1, 2, (1, 1))):
            assert within(inverse(matrix), *rounding.inverse_bounds(matrix))


def test_the_normal_tail():
    for z in (*np.linspace(-3, 9, 12), 40.0):
        assert at_most(normal_tail(z), tail_upper(z))
