"""Certificates about one fixed plant hold for the physical plant, and for the worst in the band."""

from dataclasses import replace

import numpy as np
import pytest
from support import scalar_gp_problem

import gpcert
from gpcert.model.control.controller import Controller
from gpcert.model.control.laws import LinearLaw
from gpcert.model.dynamics import Model
from gpcert.model.gp.kernels import simple_kernel
from gpcert.model.gp.posterior import condition
from gpcert.model.priors import LinearPrior
from gpcert.model.problem import Problem
from gpcert.model.questions.stability import StabilityQuestion
from gpcert.model.sets.box import Box


def starts_in(result, count=400):
    points = result.problem.domain.sample(40 * count, np.random.default_rng(0))
    return points[result.contains(points)][:count]


def paths(problem, starts, steps, step):
    visited = [starts]
    for _ in range(steps):
        visited.append(step(visited[-1], problem.loop.rows(visited[-1])))
    return np.array(visited)


def test_the_rig_obeys_its_reach_certificate(rig, fixed, reached):
    assert reached.verdict == "proved"
    assert "one fixed" in reached.describe().splitlines()[1]
    assert reached.volume > 0.09 * fixed.domain.volume
    random = np.random.default_rng(1)
    runs = paths(fixed, starts_in(reached), 100, lambda x, rows: rig.step(x, rows[:, 2:], random))
    won = fixed.domain.contains(runs).all(axis=0) & fixed.reach.target.contains(runs[-1])
    assert won.mean() > 0.99
    gpcert.check(reached)


def test_the_rig_enters_the_reported_ellipsoid_and_stays(rig, fixed, basin):
    assert basin.verdict == "proved"
    assert "Process noise is left out" in basin.describe().splitlines()[1]
    assert basin.volume > 0.09 * fixed.domain.volume
    assert basin.end.volume < 0.005 * fixed.domain.volume
    runs = paths(fixed, starts_in(basin), 400, lambda x, rows: rig.dynamics(x, rows[:, 2:]))
    assert fixed.domain.contains(runs).all()
    assert basin.end.contains(runs[300:].reshape(-1, 2)).all()


@pytest.mark.parametrize("sign", [-1, 1])
def test_so_does_a_plant_near_the_edge_of_the_band(fixed, basin, sign):
    factor = min(zone.band.factor for zone in basin.basin.uncertainty.zones)

    def step(states, rows):
        stds = [np.sqrt(posterior.predict(rows)[1]) for posterior in fixed.model.posteriors]
        return fixed.loop.mean(states) + sign * factor * np.transpose(stds) / np.sqrt(2)

    runs = paths(fixed, starts_in(basin), 300, step)
    assert fixed.domain.contains(runs).all()
    assert basin.end.contains(runs[-1]).all()
    assert not replace(basin.end, shape=100 * basin.end.shape).contains(runs[-1]).any()


def test_check_proves_a_saved_basin_and_no_stronger_one(fixed, basin, tmp_path):
    basin.save(tmp_path / "basin.gpcert")
    gpcert.check(gpcert.load(tmp_path / "basin.gpcert"), fixed)
    with pytest.raises(gpcert.ProofError):
        gpcert.check(replace(basin, problem=replace(fixed, confidence=1 - 1e-15)))
    core = replace(basin.basin.core, floor=basin.basin.core.low / 2, low=basin.basin.core.low / 2)
    with pytest.raises(gpcert.ProofError):
        gpcert.check(replace(basin, basin=replace(basin.basin, core=core)))


def test_a_proof_about_the_mean_does_not_pass_for_one_about_the_plant():
    problem = scalar_gp_problem(stability=StabilityQuestion([0.0]))
    with pytest.raises(gpcert.ProofError):
        gpcert.check(
            replace(gpcert.stability(problem), problem=replace(problem, uncertainty="fixed"))
        )


def test_what_the_mean_lacks_does_not_refute_the_plant():
    problem = scalar_gp_problem(stability=StabilityQuestion([1.0]))
    assert gpcert.stability(problem).verdict == "refuted"
    assert gpcert.stability(replace(problem, uncertainty="fixed")).verdict == "unknown"


def test_an_input_that_is_always_zero_changes_nothing():
    kernel = simple_kernel("squared_exponential", [1.0, 1.0], 0.01)
    posterior = condition(kernel, [[0, 0], [0.5, 0]], [0, 0], 1e-6)
    model = Model(("x",), ("u",), LinearPrior([[0.5, 1]], [0]), [posterior], [0.0])
    idle = Controller(LinearLaw([[0]]), [0], [0], [[-1, 1]])
    problem = Problem(model, idle, Box([-1], [1]), StabilityQuestion([0]), uncertainty="fixed")
    assert gpcert.stability(problem).volume > 1.9
