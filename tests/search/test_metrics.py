import numpy as np
import pytest

from gpcert.search.metrics import contraction, largest_contracting

# Each is nilpotent, but their product is diag(0.64, 0), so no common rate is below 0.8.
SWITCHED = np.array([[[0, 1.6], [0, 0]], [[0, 0], [0.4, 0]]])


def test_with_no_limit_from_the_rate_the_ellipsoid_is_the_largest_in_the_box():
    basis, rate = largest_contracting(0.5 * np.eye(3)[None], 0.9, np.diag([1.0, 0.1, 50.0]))
    assert rate == 0.9
    assert abs(np.linalg.det(basis)) == pytest.approx(0.2, rel=0.05)


@pytest.mark.parametrize("gap", [0.2, 1e-3, 1e-5])
def test_a_slow_loop_contracts_at_the_rate_asked_for(gap):
    jacobians = np.array([[[1 - gap, 0.1, 0], [0, 1 - 2 * gap, 0.1], [0, 0, 0.3]]])
    basis, rate = largest_contracting(jacobians, 1 - gap / 2, np.eye(3))
    assert rate == 1 - gap / 2
    assert contraction(jacobians, basis) <= rate + gap / 100
    assert np.linalg.norm(basis, axis=1).max() == pytest.approx(1)


@pytest.mark.parametrize(("wanted", "expected"), [(0.9, 0.9), (0.5, 0.8)])
def test_matrices_share_the_rate_or_nearly_the_best_one(wanted, expected):
    basis, rate = largest_contracting(SWITCHED, wanted, np.eye(2))
    assert rate == pytest.approx(expected, abs=0.01)
    assert contraction(SWITCHED, basis) <= rate + 1e-6
