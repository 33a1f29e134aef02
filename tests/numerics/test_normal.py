import math

import mpmath
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gpcert.proof.arithmetic.rounding import TINY
from gpcert.proof.arithmetic.tails import density, tail, tail_upper, tails_upper


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.floats(-45, 45))
def test_tails_and_density_are_as_accurate_as_assumed(z):
    with mpmath.workdps(40):
        exact = mpmath.ncdf(-z)
        assert exact <= tail_upper(z)
        assert abs(tail(z) - exact) <= 2.0**-39 * exact + TINY
        assert abs(density(z) - mpmath.npdf(z)) <= 2.0**-39 * mpmath.npdf(z) + TINY


def test_nan_is_kept_and_infinities_are_bounded():
    upper = tails_upper([math.nan, math.inf, -math.inf])
    assert np.isnan(upper[0])
    assert 0 < upper[1] <= TINY
    assert upper[2] >= 1
