"""Each demo is proved for the rig, and what is proved holds on the physical plant."""

import functools
from dataclasses import replace

import numpy as np
import pytest

import gpcert
from gpcert.app.demos.plants import DEMOS


@functools.cache
def problem_of(name):
    problem = DEMOS[name].problem()
    assert problem.is_about_fixed_plant
    return problem


def physical_runs(plant, problem, states, steps):
    """Where each run ends, and whether it kept to the domain."""
    random, alive = np.random.default_rng(0), np.ones(len(states), bool)
    for _ in range(steps):
        after = plant.step(states, problem.loop.rows(states)[:, states.shape[1] :], random)
        alive &= problem.domain.contains(after)
        states = np.where(alive[:, None], after, states)
    return states, alive


@pytest.mark.parametrize(
    ("name", "least_share"),
    [("pendulum", 0.6), ("mountain-car", 0.4), ("bistable", 0.4), ("water-tanks", 0.6)],
)
def test_the_region_of_attraction_holds_on_the_plant(name, least_share):
    problem = problem_of(name)
    result = gpcert.stability(problem)
    assert result.verdict == "proved"
    quiet = replace(DEMOS[name], noise_std=(0.0,) * len(problem.states))
    starts = problem.domain.sample(3000, np.random.default_rng(1))
    ends, alive = physical_runs(quiet, problem, starts, 200)
    good, proved = alive & result.end.contains(ends), result.contains(starts)
    assert good[proved].all()
    assert proved.sum() >= least_share * good.sum()
