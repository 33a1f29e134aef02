"""The estimates and the advice that a stability result prints are right, or are not given."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support import shared

import gpcert
from gpcert.model.sets.ellipsoid import sample_ball
from gpcert.results.stability import Coverage


def problem_of(formulas, box, controller=None, **stability):
    model = {"states": ["x", "y"], "inputs": ["u"], "prior_mean": formulas, "noise_std": [0, 0]}
    controller = {"type": "linear", "gain": [[0, 0]]} | (controller or {})
    return gpcert.make_problem(
        {"model": model, "controller": controller, "domain": {"box": box}, "stability": stability}
    )


def pendulum_at_its_limit(damping, limit=2.8695):
    return problem_of(
        ["x + 0.025*y", f"y + 0.025*(-100*sin(x) - {damping}*y + 25*u)"],
        [[-1.5, 1.5], [-15, 15]],
        {
            "setpoint": [0.8, 0],
            "gain": [[0.5, -0.3]],
            "feedforward": [2.8694],
            "limits": [[-limit, limit]],
        },
    )


def converges(result, points):
    stayed = np.ones(len(points), bool)
    for _ in range(1500):
        stayed &= result.problem.domain.contains(points)
        points = result.problem.loop.mean(points * stayed[:, None])
    return stayed & (np.abs(points - result.equilibrium) < 1e-6).all(axis=1)


@pytest.mark.parametrize("damping", [4, 1.9])
def test_an_input_at_its_limit_leaves_most_of_the_basin_proved(damping):
    result = gpcert.stability(pendulum_at_its_limit(damping))
    points = result.problem.domain.sample(2000, np.random.default_rng(3))
    truth, inside = converges(result, points), result.contains(points)
    assert truth[inside].all()
    assert inside.sum() > 0.95 * truth.sum()
    assert result.coverage.share_of_basin == pytest.approx(inside.sum() / truth.sum(), abs=0.01)
    assert "u rests at its limit of 2.8695" in " ".join(result.details())
    gpcert.check(result)


def test_a_core_across_a_kink_contracts_on_both_sides():
    result = gpcert.stability(pendulum_at_its_limit(4))
    core, loop = result.basin.core, result.problem.loop
    scales = core.radius * np.geomspace(1e-7, 1, 5000)[:, None]
    points = core.frame.points(scales * sample_ball(5000, 2, np.random.default_rng(0)))
    assert 0.2 < np.mean(loop.rows(points)[:, 2] == 2.8695) < 0.8
    levels = core.frame.level_upper(points)
    assert (core.frame.level_upper(loop.mean(points)) <= core.rate * levels + core.offset).all()
    too_brisk = replace(core, rate=0.5 * (1 + result.spectral_radius))
    with pytest.raises(gpcert.ProofError):
        gpcert.check(replace(result, basin=replace(result.basin, core=too_brisk)))


def test_an_input_with_room_is_not_said_to_rest_at_its_limit():
    assert "limit" not in " ".join(gpcert.stability(pendulum_at_its_limit(4, 3.5)).details())


@pytest.mark.parametrize("seconds", [1e-9, None])
@pytest.mark.parametrize(
    ("formulas", "box", "area"),
    [
        (["0.5*x + 0.5*x**3", "0.5*y + 0.5*y**3"], [[-1.5, 2], [-3, 1.2]], 4),
        # Beyond |x| = 1, runs settle at other rests.
        (["x - 0.05*x*(1 - x**2)*(4 - x**2)", "0.5*y"], [[-2.2, 2.3], [-1, 1]], 4),
        # Runs creep in for up to 250 steps, though the equilibrium is brisk.
        (["x - min(max(0.5*x, -0.004), 0.004)", "0.5*y"], [[-1, 1], [-1, 1]], 4),
    ],
)
def test_the_share_is_within_its_error_wherever_the_search_stops(formulas, box, area, seconds):
    result = gpcert.stability(problem_of(formulas, box, target=[0, 0]), seconds=seconds)
    coverage = result.coverage
    assert abs(coverage.share_of_basin - result.volume / area) <= coverage.share_error + 1e-4


def test_a_wide_domain_gets_its_region_and_no_false_share():
    formulas = ["0.5*x + 0.5*x**3", "0.5*y + 0.5*y**3"]
    problem = problem_of(formulas, [[-1e3, 1.1e3], [-1e3, 1.2e3]], target=[0, 0], tolerance=[1, 1])
    assert gpcert.stability(problem).volume > 3.9
    stopped = gpcert.stability(problem, seconds=1e-9)
    assert stopped.summary()["estimated_share_of_basin"] is None
    assert "Samples cannot tell" in " ".join(stopped.details())


@pytest.mark.parametrize(("error", "words"), [(0.0021, "36.4% ± 0.3%"), (0.021, "36% ± 3%")])
def test_a_share_has_only_the_digits_that_its_error_supports(error, words):
    assert words in Coverage(0.36412, 0.0, "work", error).sentence("true basin")


def follow_advice(problem):
    printed = re.search(r"feedforward = \[(.*?)\]", gpcert.stability(problem).reason)[1]
    controller = replace(problem.controller, feedforward=[float(printed)])
    return gpcert.stability(replace(problem, controller=controller), seconds=1e-9)


def test_advice_holds_a_target_that_is_not_itself_at_rest():
    """At rest y = −0.1. The input that moves the target least would leave x at 5."""
    formulas = ["x + 0.1*y + 0.01", "-0.01*x + 0.5*y + 0.1*u + 0.03"]
    controller = {"gain": [[0, 0]], "limits": [[-2, 2]]}
    problem = problem_of(formulas, [[-1, 1], [-4, 4]], controller, target=[0, 0])
    advised = gpcert.stability(problem).feedforward
    assert advised == pytest.approx([-0.8])
    assert follow_advice(problem).verdict == "proved"


def test_advice_shares_the_miss_between_states():
    """At rest y = 3x + 0.38, so only x from −0.1 to −0.0933 is within tolerance."""
    formulas = ["0.5*x + 0.1*u", "0.5*y + 1.5*x + 0.19"]
    box, controller = [[-1, 1], [-1, 1]], {"gain": [[0, 0]]}
    assert follow_advice(problem_of(formulas, box, controller, target=[0, 0])).verdict == "proved"


@pytest.mark.parametrize(
    ("formula", "limit", "words"),
    [
        ("0.5*x + 0.1*u + 0.3", 1, "No input within the limits"),
        ("x - 0.8*(x - 0.6)*(x - 0.2)*(x + 0.9) + 0.1*u", 2, "not stable there"),
    ],
)
def test_no_feedforward_is_advised_that_would_not_work(formula, limit, words):
    controller = {"gain": [[0, 0]], "limits": [[-limit, limit]], "feedforward": [-limit]}
    target = [0.0 if limit == 1 else -0.2, 0]
    result = gpcert.stability(
        problem_of([formula, "0.5*y"], [[-1, 1], [-1, 1]], controller, target=target)
    )
    assert result.feedforward is None
    assert words in result.reason


@pytest.mark.parametrize(("gain", "words"), [(0, "gives no feedback"), (1, "no minus sign")])
def test_the_sign_of_a_gain_is_doubted_only_if_there_is_one(gain, words):
    problem = problem_of(["1.5*x + u", "0.5*y"], [[-1, 1], [-1, 1]], {"gain": [[gain, 0]]})
    assert words in gpcert.stability(problem).reason


def test_advice_for_a_learned_pendulum():
    problem = gpcert.load_problem(shared("cases/claims/needs-feedforward.toml")).best_fit
    assert follow_advice(problem).verdict == "proved"
