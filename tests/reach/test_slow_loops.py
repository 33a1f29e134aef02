"""Pieces and slanted cells, which make tubes of slow loops and of many states tight enough."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from loops import random_loop
from support import linear_problem

import gpcert
from gpcert._base.budget import Budget
from gpcert.model.problem import Problem
from gpcert.model.questions.reach import ReachQuestion
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.cross_section import new_cross_section
from gpcert.proof.claims.reach.region import unsheared
from gpcert.proof.claims.tube import shear_start, start_in_box, start_in_ellipsoid
from gpcert.proof.enclosure.band.tight_step import enclose_finely
from gpcert.search.reach.growth import grow_region
from gpcert.search.reach.prover import TubeProver
from gpcert.search.uncertainty import planned_step


@pytest.mark.parametrize(("law", "sensor_std"), [("linear", 0), ("tanh", 0), ("linear", 0.002)])
def test_pieces_hold_the_step_and_are_tighter(law, sensor_std):
    random = np.random.default_rng(0)
    loop = random_loop(random, law=law)
    loop = loop.without_limits() if law == "linear" else loop
    model = replace(loop.model, sensor_std=[sensor_std] * 2)
    step = planned_step(Problem(model, loop.controller, Box([-1, -1], [1, 1])), sensor_risk=1e-3)
    work, gains = step.workspace(0), []
    for center in ([0.0, 0.0], [0.15, 0.05], [0.95, -0.9]):
        generators, errors = 0.1 * random.standard_normal((2, 2)), []
        for pieces in (1, 3):
            tube = new_cross_section(step.columns, np.eye(2), 1, pieces=pieces)
            start_in_ellipsoid(tube, np.array(center), generators)
            with np.errstate(over="ignore"):  # the cache hashes its keys
                assert enclose_finely(step.mean.confined, work, tube, 1e-6)
            errors.append(work.mean.error + np.abs(work.mean.slope[:, 2]))
        directions = random.standard_normal((2000, 2))
        offsets = (
            directions / np.maximum(np.linalg.norm(directions, axis=1), 1)[:, None] @ generators
        )
        offsets = offsets[step.domain.contains(center + offsets)]
        for signs in ([1, 1], [-1, 1], [-1, -1]):
            shares = np.array(signs[: len(step.sensors.bounds)], float)
            parts = step.mean.loop._known_part(center + offsets, None, shares * step.sensors.bounds)
            plane = work.mean.value + offsets @ work.mean.slope[:, :2].T
            plane += work.mean.slope[:, 3:] @ shares
            assert (np.abs(model.add_gp_means(*parts) - plane) <= errors[1]).all()
        gains.append(errors[1] / errors[0])
    assert np.max(gains) <= 1 and np.min(gains) < 0.6


def test_a_slanted_start_holds_its_points():
    random = np.random.default_rng(0)
    for _ in range(20):
        shear = np.triu(30 * random.standard_normal((3, 3)), 1) + np.eye(3)
        point = 1e5 * random.standard_normal(3)
        (y,), tube = unsheared(shear, point[None]), new_cross_section((0,) * 3, np.eye(3), 1)
        start_in_box(tube, y, y)
        shear_start(tube, shear)
        gaps = [abs(Fraction(x) - Fraction(c)) for x, c in zip(point, tube.center, strict=True)]
        assert (np.array(gaps) <= tube.errors).all() and tube.errors.max() < 1e-3


def test_a_region_of_slanted_cells_is_right():
    # All three states feed one slow mode, and overshoot on the way.
    matrix = 0.93 * np.outer([1, 0.7, 0.7], [0.4, 0.43, 0.43])
    target = Box([-0.1] * 3, [0.1] * 3)
    problem = linear_problem(matrix, 1e-3, reach=ReachQuestion(60, 0.9, target=target))
    region = grow_region(TubeProver(problem), Budget())
    assert region.shear is not None
    region.verify(problem)

    starts = np.random.default_rng(0).uniform(-1.2, 1.2, (40_000, 3))
    runs = np.array([starts @ np.linalg.matrix_power(matrix, step).T for step in range(61)])
    good, inside = (np.abs(runs) <= 1).all(axis=(0, 2)), region.contains(starts)
    assert not (inside & ~good).any() and inside.sum() > 0.9 * good.sum()
    assert region.volume == pytest.approx(2.4**3 * inside.mean(), rel=0.03)
    assert not region.contains(np.array([[np.nan, 0, 0], [0, 0, np.inf]])).any()

    with pytest.raises(gpcert.ProofError):
        replace(region, shear=np.eye(3)).verify(problem)
    with pytest.raises(gpcert.InputError, match="upper triangular"):
        replace(region, shear=2 * region.shear)
