"""Bounded errors are a worst case in every claim, delays count, and gain margins are exact."""

from dataclasses import replace

import numpy as np
import pytest

import gpcert
from gpcert.estimate.simulation.simulator import Simulator


def scalar(noise=0.0, sections=None, **controller):
    """x⁺ = x + u/2 with u = −x. Errors s and d hold the state at most s + d from zero."""
    model = {"states": ["x"], "inputs": ["u"], "prior_mean": ["x + u/2"], "noise_std": [noise]}
    controller = {"type": "linear", "gain": [[-1]]} | controller
    common = {"model": model, "controller": controller, "domain": {"box": [[-2, 2]]}}
    return gpcert.make_problem(common | (sections or {"stability": {}}))


ERRORS = [
    {"sensor_error": [0.1]},
    {"input_error": [0.1]},
    {"sensor_error": [0.04], "input_error": [0.06]},
]


@pytest.mark.parametrize("errors", ERRORS)
def test_stability_ends_in_a_set_that_holds_the_worst_bias(errors):
    result = gpcert.stability(scalar(**errors))
    gpcert.check(result)
    assert result.end.contains(np.array([[-0.1], [0.1]])).all()
    assert not result.end.contains(np.array([[0.2]])).any()
    assert result.gain_margins is None


@pytest.mark.parametrize("method", ["grid", "tubes"])
@pytest.mark.parametrize("errors", ERRORS)
def test_reach_allows_for_the_worst_bias(errors, method):
    def lower(half_width):
        target = {"box": [[-half_width, half_width]]}
        reach = {"target": target, "horizon": 30, "probability": 0.9, "method": method}
        return gpcert.reach(scalar(0.02, {"reach": reach}, **errors)).bounds([[0.0]])[0][0]

    # A constant bias centres the state on the target's edge.
    assert lower(0.1) <= 0.5
    if method == "tubes":
        assert lower(0.18) > 0.9


@pytest.mark.parametrize("horizon", [{}, {"horizon": 20}])
@pytest.mark.parametrize("errors", ERRORS)
def test_an_invariant_set_holds_the_worst_bias(errors, horizon):
    result = gpcert.invariant(scalar(0.01, {"invariant": {"probability": 0.9} | horizon}, **errors))
    gpcert.check(result)
    assert 0.1 + 1.28 * 0.01 / np.sqrt(0.75) < result.half_widths[0] < 0.25


@pytest.mark.parametrize("errors", ERRORS)
def test_simulation_has_the_errors_and_keeps_within_them(errors):
    problem = scalar(**errors)
    ends = Simulator(problem.loop, problem.domain).trajectories(np.zeros((2000, 1)), 20)[-1]
    assert 0.08 < np.abs(ends).max() <= 0.1


def test_a_delay_can_destabilise_the_loop():
    assert gpcert.stability(scalar(gain=[[-2.4]])).verdict == "proved"
    late = scalar(gain=[[-2.4]], delay=1)
    assert gpcert.stability(late).verdict != "proved"
    start = late.as_points([[0.01]])
    assert np.isnan(Simulator(late.loop, late.domain).trajectories(start, 200)[-1]).all()


@pytest.mark.parametrize(("controller", "exact"), [({}, (0, 4)), ({"delay": 1}, (0, 2))])
def test_gain_margins_are_just_inside_the_linear_ones(controller, exact):
    result = gpcert.stability(scalar(**controller))
    ((low, high),) = result.summary()["gain_margins"].values()
    assert exact[0] < low < exact[0] + 0.01
    assert 0.99 * exact[1] < high < exact[1]
    assert "Gain margins" in result.describe()
    gpcert.check(result)
    for edited in ([exact[0], high], [low, exact[1]], [50.0, 0.01]):
        with pytest.raises(gpcert.ProofError, match="gain"):
            gpcert.check(replace(result, gain_margins=[edited]))


def test_gain_margins_are_about_the_deviation_from_trim():
    """x⁺ = 2x + u − 1 rests at x = 0 with u = 1, and its pole is 2 − 1.5k."""
    model = {"states": ["x"], "inputs": ["u"], "prior_mean": ["2*x + u - 1"], "noise_std": [0]}
    controller = {"type": "linear", "gain": [[-1.5]], "feedforward": [1], "limits": [[0, 2]]}
    sections = {"model": model, "controller": controller, "domain": {"box": [[-2, 2]]}}
    result = gpcert.stability(gpcert.make_problem(sections | {"stability": {}}))
    assert result.gain_margins[0] == pytest.approx([2 / 3, 2], rel=0.01)
