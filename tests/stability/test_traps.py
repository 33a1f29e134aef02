"""Traps, and the starts that settle or withstand a disturbance, against exact answers."""

from dataclasses import replace

import numpy as np
import pytest

import gpcert
from gpcert.proof.claims.stability.trap import verify_trap
from gpcert.search.equilibrium import find_equilibrium
from gpcert.search.stability.traps import find_trap
from gpcert.search.uncertainty import planned_step

TURNING = np.array([[0.6, 0.7], [-0.5, 0.8]]) * 0.95


def known(formulas, **question):
    names = ["x", "y"][: len(formulas)]
    model = {"states": names, "prior_mean": formulas, "noise_std": [0] * len(names)}
    domain, question = {"box": [[-1, 1]] * len(names)}, {"target": [0] * len(names)} | question
    return gpcert.make_problem({"model": model, "domain": domain, "stability": question})


@pytest.fixture(scope="module")
def turning():
    step = planned_step(known([f"{a}*x + {b}*y" for a, b in TURNING]))
    return step, find_trap(step, find_equilibrium(step.mean, np.zeros(2)), np.array([0.0, 0.02]))


def test_a_trap_holds_the_worst_runs_and_little_more(turning):
    step, trap = turning
    verify_trap(step, trap)
    responses = np.array(
        [np.linalg.matrix_power(TURNING, k) @ trap.disturbance for k in range(300)]
    )
    worst = np.abs(responses).sum(axis=0)
    stated = trap.floor * trap.frame.half_widths_upper
    assert (worst <= stated).all()
    assert (stated < 1.7 * worst).all()
    assert trap.radius > 0.9


@pytest.mark.parametrize("edit", ["low", "floor", "disturbance", "radius"])
def test_a_stronger_trap_is_refused(turning, edit):
    step, trap = turning
    edits = {
        "low": {"low": 0.6 * trap.low},
        "floor": {"floor": trap.low},
        "disturbance": {"disturbance": 1.6 * trap.disturbance},
        "radius": {"frame": replace(trap.frame, metric=trap.frame.metric / 1.2), "radius": 1.0},
    }
    with pytest.raises(gpcert.ProofError):
        verify_trap(step, replace(trap, **edits[edit]))


def test_settling_is_exact_over_the_whole_region():
    """x⁺ = x/2 + 0.4x³ is odd and rising, so the starts that settle are an interval."""
    result = gpcert.stability(known(["x/2 + 0.4*x**3"], settle={"within": [0.05], "steps": 4}))
    starts = after = np.linspace(-1, 1, 4001)[:, None]
    for _ in range(4):
        after = result.problem.loop.mean(after)
    settles, proved = np.abs(after[:, 0]) <= 0.05, result.settling.contains(starts)
    assert settles[proved].all()
    assert proved.sum() > 0.97 * settles.sum()
    gpcert.check(result)
    sooner = replace(result.question, settle=replace(result.question.settle, steps=3))
    with pytest.raises(gpcert.ProofError):
        gpcert.check(replace(result, problem=replace(result.problem, stability=sooner)))


def test_a_late_push_is_withstood_by_just_the_right_starts():
    """Under x⁺ = 0.8x, a push of 0.6 at the second step leaves [−1, 1] from beyond ±0.625."""
    result = gpcert.stability(known(["0.8*x"], disturbance=[[0], [0.6], [0]]))
    starts, end = result.disturbed
    assert starts.contains([[-0.61], [0.61], [0.626], [-0.626]]).tolist() == [1, 1, 0, 0]
    assert end.volume < 1e-6
    gpcert.check(result)
    harder = replace(result.question, disturbance=[[0], [0.65], [0]])
    with pytest.raises(gpcert.ProofError):
        gpcert.check(replace(result, problem=replace(result.problem, stability=harder)))


def test_a_lasting_disturbance_is_withstood_up_to_the_unstable_point():
    """x⁺ = x/2 + x³ + 0.1 rests at 0.2218, and runs away from beyond 0.5696."""
    result = gpcert.stability(known(["x/2 + x**3"], disturbance=[0.1]))
    assert 2 * 0.55 < result.disturbed[0].volume <= 2 * 0.5696
    assert 0.2218 <= result.disturbed_half_widths[0] < 0.3
    gpcert.check(result)
    harder = replace(result.question, disturbance=[[0.101]])
    with pytest.raises(gpcert.ProofError):
        gpcert.check(replace(result, problem=replace(result.problem, stability=harder)))
