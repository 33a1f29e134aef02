import mpmath
import pytest

from gpcert.model.formula.graph import EXP, POWER
from gpcert.proof.arithmetic.elementary import interval_product, ranges


@pytest.mark.parametrize(
    ("interval", "truth"),
    [
        (ranges(POWER, 400.0, 0.1, 0.1)[0], mpmath.mpf(0.1) ** 400),
        (ranges(POWER, 401.0, -0.1, 0.1)[0], mpmath.mpf(-0.1) ** 401),
        (ranges(POWER, 401.0, -0.1, 0.1)[0], mpmath.mpf(0.1) ** 401),
        (ranges(EXP, 0.0, -744.9, -744.9)[0], mpmath.exp(-744.9)),
        (interval_product((-1e-200, 0.0), (1e-200, 1e-200)), -(mpmath.mpf(1e-200) ** 2)),
    ],
)
def test_ranges_hold_values_that_underflow(interval, truth):
    """A root or a logarithm would turn the smallest miss into a large one."""
    assert mpmath.mpf(interval[0]) <= truth <= mpmath.mpf(interval[1])


def test_ranges_keep_their_sign_for_a_later_root():
    assert ranges(POWER, 2.0, -1.0, 1.0)[0][0] == 0
    assert ranges(POWER, 3.0, 0.0, 1.0)[0][0] == 0
    assert interval_product((0.0, 1.0), (0.0, 2.0))[0] == 0
