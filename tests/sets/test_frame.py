from fractions import Fraction

import numpy as np
import pytest

from gpcert.proof.arithmetic.frame import Frame

exact = np.vectorize(Fraction, otypes=[object])


@pytest.mark.parametrize("slant", [1, 1e4, 1e6, 1e7, 1e9])
def test_a_slanted_ellipsoid_is_rounded_inward(slant):
    frame = Frame([0, 0], [[slant, 0.7 * slant + 1], [0.3 * slant, 0.21 * slant]])
    ellipsoid = frame.ellipsoid(1.0)
    for point in exact(frame.points(np.random.default_rng(0).standard_normal((20, 2)))):
        level, written = ((exact(frame.metric) @ point) ** 2).sum(), point @ exact(ellipsoid.shape)
        assert level <= written @ point <= level * frame.ellipsoid_slack**2
    (a, b), (c, d) = exact(frame.metric)
    assert ellipsoid.volume <= np.pi / abs(a * d - b * c)
    assert slant > 1 or frame.ellipsoid_slack < 1 + 1e-9
