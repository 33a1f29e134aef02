import mpmath
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ncx2

from gpcert.proof.arithmetic.tails import chernoff_tail_upper
from gpcert.proof.claims.drift import Drift, noise_in_metric


@given(st.floats(0.1, 300), st.integers(1, 8), st.floats(0.01, 100))
def test_chi_square_tail_is_above_the_truth_and_close(threshold, freedom, shift):
    truth = ncx2.sf(threshold, freedom, shift)
    assert truth <= chernoff_tail_upper(threshold, freedom, shift) <= 10 * (1 + threshold) * truth


def test_chi_square_tail_is_rounded_up():
    with mpmath.workdps(40):
        exact = (mpmath.mpf(50) / 3) ** 1.5 * mpmath.exp(-mpmath.mpf(47) / 2)
        assert exact <= chernoff_tail_upper(50.0, 3.0, 0.0) <= exact * (1 + 1e-7)


def test_noise_in_metric_bounds_the_spectrum_closely():
    random = np.random.default_rng(0)
    inverse, std = random.standard_normal((4, 4)), np.array([0.1, 0.0, 2.0, 0.5])
    spectrum = np.linalg.eigvalsh(inverse @ np.diag(std**2) @ inverse.T)
    largest, total = noise_in_metric(inverse, std)
    assert spectrum[-1] <= largest <= spectrum[-1] * (1 + 1e-6)
    assert spectrum.sum() <= total <= spectrum.sum() * (1 + 1e-6)


def test_bounds_hold_when_the_drift_and_the_noise_depend_on_the_state():
    random = np.random.default_rng(1)
    std = np.array([0.1, 0.05])
    drift = Drift(0.9, 0.01, *noise_in_metric(np.eye(2), std), 2)
    states, stayed = np.tile([0.7, 0.0], (40_000, 1)), np.ones(40_000, bool)
    above, left = drift.exceedance(0.7, 0.8, 30), drift.exit_risk(0.7, 30)
    for step in range(1, 31):
        lengths = np.linalg.norm(states, axis=1, keepdims=True)
        noise = std * random.standard_normal(states.shape) * np.where(lengths > 0.9, 0.3, 1.0)
        states = (0.9 * lengths + 0.01) * [1.0, 0.0] + noise
        lengths = np.linalg.norm(states, axis=1)
        assert np.mean(stayed & (lengths > 0.8)) <= above[step]
        stayed &= lengths <= 1
        assert np.mean(~stayed) <= left[step]
    assert above[-1] < 0.07


def test_a_start_on_the_edge_of_a_slow_loop_is_not_trusted():
    # From its edge, x⁺ = 0.99x + N(0, 1) stays within 19.9 with probability 0.58.
    drift = Drift(0.99, 0.0, 19.9**-2, 19.9**-2, 1)
    assert drift.exceedance(1.0, 1.0, 1)[1] >= 0.42


def test_without_noise_the_mean_decides():
    drift = Drift(0.5, 0.1, *noise_in_metric(np.eye(2), np.zeros(2)), 2)
    assert drift.exit_risk(1.0, 1000)[-1] < 1e-100
    assert drift.exceedance(1.0, 0.19, 1000).min() == 1


def test_nan_proves_nothing():
    assert (Drift(0.5, np.nan, 0.01, 0.01, 1).exceedance(0.1, 1.0, 3)[1:] == 1).all()
    assert (Drift(0.5, 0.0, np.nan, 0.01, 1).exceedance(0.1, 1.0, 3)[1:] == 1).all()
