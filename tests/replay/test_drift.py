"""The risks that follow from a drift, against loops whose distributions are known exactly."""

import numpy as np
import pytest
from replay.rigorous import at_most, exact, norm, slanted, trials
from scipy.stats import chi, ncx2

from gpcert.proof.arithmetic.tails import confinement_risk
from gpcert.proof.claims.drift import Drift, noise_in_metric


def outside(level, mean, std, size=1):
    """P(‖m + w‖ > level), where ‖m‖ = mean and w has `size` independent normal entries."""
    return ncx2.sf((level / std) ** 2, size, (mean / std) ** 2 + 1e-12)


def drift_of(rate, offset, std, size=1, tilt=0.0):
    """Of x⁺ = rate·x + b + w, where ‖b‖ = offset. A tilt stretches every direction alike."""
    stretch = (1 - tilt) ** -0.5
    return Drift(stretch * rate, stretch * offset, std**2, size * std**2, size, tilt)


def test_the_noises_largest_and_total_variance():
    for random in trials(5):
        metric, std = slanted(random, 1), random.uniform(0.001, 0.01, 2)
        largest, total = noise_in_metric(metric, std)
        assert at_most(norm(exact(metric) * std) ** 2, largest)
        assert at_most(((exact(metric) * std) ** 2).sum(), total)


@pytest.mark.parametrize("is_tilted", [False, True])
@pytest.mark.parametrize("size", [1, 12])
@pytest.mark.parametrize(
    ("rate", "offset", "start"), [(0, 0, 0), (0.1, 0.5, 0), (0.9, 0, 0), (0.9, 0, 0.8)]
)
def test_a_linear_loop_passes_a_level_no_more_often_than_stated(
    rate, offset, start, size, is_tilted
):
    # The stretched rate must not exceed 1.
    tilt = 0.9 * (1 - rate**2) * is_tilted
    powers, drift = rate ** np.arange(21.0), drift_of(rate, offset, 0.05, size, tilt)
    means = powers[1:] * start + offset * np.cumsum(powers[:-1])
    stds = 0.05 * np.sqrt(np.cumsum(powers[:-1] ** 2))
    for level in (0.5, 1.0):
        truth = outside(level, means, stds, size) * (1 - 1e-9)
        assert (truth <= drift.exceedance(start, level, 20)[1:]).all()
        assert (truth <= drift.enlarged(level).exceedance(start / level, 1.0, 20)[1:]).all()


@pytest.mark.parametrize("size", [1, 16])
@pytest.mark.parametrize(("rate", "offset"), [(0.5, 0), (0, 0.5), (0.99, 0)])
def test_one_step_of_a_linear_loop_leaves_no_more_often_than_stated(rate, offset, size):
    for std in (1 - rate - offset) / np.array([1.5, 3, 6]):
        truth = outside(1, rate + offset, std, size)
        assert truth <= drift_of(rate, offset, std, size).step_risk(1.0)


def test_the_risks_of_independent_steps_add_up():
    drift, truth = drift_of(0, 0, 0.2), 1 - (1 - outside(1, 0, 0.2)) ** 1000
    assert truth <= drift.exit_risk(0.0, 1000)[-1]
    assert truth <= drift.run_risk(1.0, 1000) <= 1.001 * truth


def test_nested_risks_hold_at_the_first_step_and_in_the_long_run():
    risks = drift_of(0.8, 0, 0.1).nested_risks(1.0, 9.0, 0.0, 60)
    assert (outside(1, 0.8, 0.1) <= risks).all()
    assert risks[-1] < 0.05
    risks = drift_of(0.8, 0, 0.2).nested_risks(0.0, 9.0, 0.0, 60)
    assert (outside(1, 0, 0.2 / np.sqrt(1 - 0.8**2)) <= risks).all()


def test_nested_risks_count_the_runs_that_leave_the_region():
    # The next mean is 0 in the region |x| ≤ 1.2, and 1.1 beyond it.
    beyond = outside(1.2, 0, 0.5)
    truth = (1 - beyond) * outside(1, 0, 0.5) + beyond * outside(1, 1.1, 0.5)
    region_risk = beyond / (1 - outside(1.2, 1.1, 0.5) + beyond)
    assert (truth <= drift_of(0, 0, 0.5).nested_risks(1.0, 1.2, region_risk, 3)).all()


@pytest.mark.parametrize("size", [1, 2, 5])
def test_noise_can_be_as_seldom_confined_as_stated(size):
    """Let R² be the mean of χ², given only whether χ > t. Jensen's inequality makes that valid."""
    for t in (3.0, 8.0):
        radius = np.sqrt(size * chi.sf(t, size + 2) / chi.sf(t, size)) * (1 - 1e-9)
        assert chi.sf(t, size) <= confinement_risk(radius, size) <= 1.1 * chi.sf(t, size)
