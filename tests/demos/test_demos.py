"""Each demo is proved for the rig, and what is proved holds on the physical plant.

The cart-pole takes minutes, so it is left to `fixed_plant/test_series.py`. The invariant sets are
in `invariance/test_rigs.py`. Calling the analyses directly saves the search for `nominal`.
"""

import functools
from dataclasses import replace

import numpy as np
import pytest

from gpcert.analyses.reach import reach
from gpcert.analyses.stability import stability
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
    result = stability(problem)
    assert result.verdict == "proved"
    quiet = replace(DEMOS[name], noise_std=(0.0,) * len(problem.states))
    starts = problem.domain.sample(3000, np.random.default_rng(1))
    ends, alive = physical_runs(quiet, problem, starts, 200)
    good, proved = alive & result.end.contains(ends), result.contains(starts)
    assert good[proved].all()
    assert proved.sum() >= least_share * good.sum()


@pytest.mark.parametrize("name", ["pendulum", "mountain-car"])
def test_the_probability_of_success_holds_on_the_plant(name):
    problem = problem_of(name)
    result, question = reach(problem), problem.reach
    assert result.verdict == "proved"
    starts = problem.domain.sample(2000, np.random.default_rng(1))
    starts = starts[result.contains(starts)]
    assert len(starts) > 100
    ends, alive = physical_runs(DEMOS[name], problem, np.repeat(starts, 50, axis=0), 100)
    successes = (alive & question.target.contains(ends)).reshape(-1, 50)
    assert successes.mean(axis=1).min() >= question.probability
