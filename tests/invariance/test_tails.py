"""Tails of χ against mpmath, and the bound on accumulated noise."""

import mpmath
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpcert.proof.arithmetic.tails import (
    accumulated_risk_upper,
    chi_radius,
    chi_tail_upper,
    whole_run_risk_upper,
)
from gpcert.proof.claims.invariance.quantiles import accumulated_radius


def exact_tail(freedom, radius):
    with mpmath.workdps(40):
        return mpmath.gammainc(freedom / 2, mpmath.mpf(radius) ** 2 / 2, regularized=True)


@given(st.integers(1, 17), st.floats(1e-6, 100))
def test_the_tail_bound_is_above_the_tail_and_close(freedom, radius):
    exact = exact_tail(freedom, radius)
    assert exact <= chi_tail_upper(freedom, radius) <= exact * (1 + 1e-9) + 2e-150


@given(st.integers(1, 16), st.floats(-30, -0.001))
def test_accumulated_risk_inverts_its_radius_and_exceeds_one_steps(freedom, exponent):
    risk = 10**exponent
    radius = accumulated_radius(freedom, risk)
    assert risk * (1 - 1e-7) <= accumulated_risk_upper(freedom, radius) <= risk * (1 + 5e-7)
    assert float(exact_tail(freedom, chi_radius(freedom, risk))) == pytest.approx(risk, rel=2e-9)
    assert radius > chi_radius(freedom, risk)


@pytest.mark.parametrize(
    ("freedom", "probability", "radius"), [(1, 0.9, 2.06271), (3, 0.9, 2.89065), (3, 0.99, 3.66225)]
)
def test_known_radii(freedom, probability, radius):
    assert accumulated_radius(freedom, 1 - probability) == pytest.approx(radius, abs=1e-5)


def test_a_radius_below_the_mean_proves_nothing():
    assert accumulated_risk_upper(3, 1.5) >= 1


def test_whole_runs_lose_what_each_step_keeps():
    """Each step has 0.9956, but a thousand in a row only 0.0123."""
    risk = chi_tail_upper(1, 2.849)
    assert 1 - risk == pytest.approx(0.9956, abs=1e-4)
    assert 1 - whole_run_risk_upper(risk, 1000) == pytest.approx(0.0123, abs=2e-4)
