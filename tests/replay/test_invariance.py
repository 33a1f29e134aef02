"""The steps that prove or refute an invariant ellipsoid."""

import numpy as np
import pytest
from mpmath import iv
from replay import truth
from replay.rigorous import (
    at_most,
    between,
    chi_square_above,
    exact,
    exp,
    float_below,
    length,
    normal_tail,
    rotation,
    sqrt,
    trials,
    within,
)
from replay.truth import Plane
from scipy.stats import norm

from gpcert.model.control.controller import Controller
from gpcert.model.control.laws import LinearLaw
from gpcert.model.gp.posterior import condition
from gpcert.model.questions.invariant import InvariantQuestion
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic import tails
from gpcert.proof.claims.contraction import Cover
from gpcert.proof.claims.drift import Drift
from gpcert.proof.claims.invariance.global_proof import GlobalSet, generators
from gpcert.proof.claims.invariance.level_sets import level_sets
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.claims.invariance.nest import Level, Nest
from gpcert.proof.claims.invariance.theorems import disturbance
from gpcert.proof.claims.invariance.witness import staying_upper
from gpcert.proof.enclosure.closed_loop import Linearisation
from gpcert.proof.enclosure.global_bounds import GlobalBound
from gpcert.proof.enclosure.uncertainty import UncertaintyPlan
from gpcert.search.covers import CubeTree
from gpcert.search.uncertainty import planned_step

ZERO, ZEROS = np.zeros(2), np.zeros((2, 2))
NOTHING = GlobalBound(ZEROS, ZEROS, ZERO, np.zeros((2, 0)), ZERO, ZERO, ZERO)


def test_tails_of_chi():
    for t in np.linspace(0.5, 6, 8):
        assert at_most(chi_square_above(3, exact(t) ** 2), tails.chi_tail_upper(3, t))
        # The mean of χ, given only whether χ > t, is this radius with this probability.
        risk = exp(-(exact(t) ** 2) / 2)
        radius = float_below(sqrt(2 * iv.pi) * normal_tail(t) / risk + t)
        assert at_most(risk, tails.accumulated_risk_upper(2, radius))
        assert at_most(1 - (1 - exact(t / 99)) ** 7, tails.whole_run_risk_upper(t / 99, 7))
        assert at_most(InvariantQuestion(t / 99).risk, 1 - exact(t / 99))
    assert min(tails.chi_tail_upper(2, 50.0), tails.accumulated_risk_upper(2, 50.0)) > 0


def test_the_global_bounds_generators():
    for random in trials(20):
        center, doubt = random.standard_normal(2), random.choice([0, 1e-3])
        bound = NOTHING._replace(matrix=rotation(random), matrix_error=ZEROS + doubt)
        bound = bound._replace(radius=random.choice([0, 1e9]) * random.uniform(1, 2, 2))
        found = generators(bound, center)
        move = (exact(bound.matrix) + doubt * np.sign(center)) @ center - center
        assert at_most(abs(move - found[:, 0]) + bound.radius, found[:, 1:].diagonal())


@pytest.mark.parametrize("part", ["matrix", "matrix_error", "spread"])
def test_a_global_bound_stands_in_for_an_enclosure(part):
    for random in trials(10):
        local, point = (
            LocalBounds(truth.problem_of("x", "y"), UncertaintyPlan()),
            random.uniform(1, 2, 2),
        )
        radius = random.uniform(1, 2, 2) * (part == "spread")
        bound = NOTHING._replace(radius=radius, **{part: random.uniform(1, 2, (2, 2))})
        local.__dict__["_global_bound"] = bound
        none = Plane(2).over(point[None])._replace(error=ZEROS[:1] + np.inf)
        found = local._capped(none, point[None], ZEROS[None])
        mean = (exact(bound.matrix) + bound.matrix_error) @ point + exact(bound.spread).sum(axis=1)
        assert within(mean + radius, found.value, found.error)


def test_a_cells_noise_and_the_level_sets():
    for random in trials(10):
        signal_std, noise_std = 1e-5, random.uniform(1, 2)
        gp = condition(truth.kernel_of("matern52", [1.0], signal_std), [[0.0]], [1], 1.0)
        problem = truth.problem_of("0", gp=gp, noise_std=noise_std)
        local, point = LocalBounds(problem, UncertaintyPlan()).step, np.zeros((1, 1))
        lower, upper = local.std_bounds(Linearisation(point, None, None, None, point, point))
        assert between(lower, length([truth.latent_stds(gp, point)[0], noise_std]), upper)
    sets = level_sets(problem, 0.9)
    for (side,) in (sets.chi_square, sets.chebyshev):
        assert at_most(chi_square_above(1, (exact(side) / signal_std) ** 2), 1 - exact(0.9))
    assert at_most(truth.mean(problem.loop, [0.0]), sets.mean)


def test_one_steps_risk_at_the_very_edge():
    for random in trials(10):
        rate, std = random.uniform(0.5, 0.9), 3e-13
        start = (1 - 1e-12) / rate
        risk = Drift(rate, 0.0, std**2, std**2, 1).step_risk(start)
        assert at_most(2 * normal_tail((1 - exact(rate) * start) / sqrt(exact(std**2))), risk)


def test_a_nest_pays_for_its_outer_set():
    local = LocalBounds(truth.problem_of("0", noise_std=0.1), UncertaintyPlan())
    ball = Cover(np.ones(1), CubeTree(1).cell_tree())
    outer = GlobalSet(Ellipsoid([0], [[1]]), 3.0, [0.01, 0.01, 0.01, 0.9])
    level = Level(Ellipsoid([0], [[1.1]]), 0.0, 0.0, 1, ball, ball)
    assert between(2 * normal_tail(3), Nest(outer, (level,)).risk_upper(local, None), 0.01)


@pytest.mark.parametrize("part", ["matrix", "matrix_error", "radius", "noise_std", "latent_std"])
def test_a_global_set_is_stretched_by_each_part_of_a_step(part):
    bound = NOTHING._replace(**{part: 0.3 * (np.eye(2) if "matrix" in part else np.ones(2))})
    found = GlobalSet(Ellipsoid(ZERO, np.eye(2)), 1.0, np.full(5, 0.2))
    assert at_most(0.3, found.stretch_upper(bound))


@pytest.mark.parametrize("horizon", [None, 50])
@pytest.mark.parametrize("radius", [3.0, 4.0])
def test_a_global_sets_risk_is_above_that_of_independent_steps(horizon, radius):
    # The set reaches 3.1 standard deviations, so it cannot withstand noise of 4.
    bound = NOTHING._replace(noise_std=np.full(2, 1 / 3.1))
    found = GlobalSet(Ellipsoid(ZERO, np.eye(2)), radius, [1e-3] * 4 + [0.99])
    staying = (1 - chi_square_above(2, exact(3.1) ** 2)) ** (horizon or 1)
    assert at_most(1 - staying, found.risk_upper(bound, horizon))


@pytest.mark.parametrize(("formula", "gp_std"), [("0.5", 0), ("0.6*x", 0), ("0", 0.4)])
def test_a_levels_risk_is_above_that_of_one_step_from_its_edge(formula, gp_std):
    gp = truth.far_gp("matern52", 1.0, gp_std) if gp_std else None
    problem = truth.problem_of(formula, gp=gp, noise_std=0.1)
    ball = Cover(np.ones(1), CubeTree(1).cell_tree())
    nest = Nest(None, (Level(Ellipsoid([0], [[1]]), 0.3, 0.0, 1, ball, ball),))
    (mean,), (std,) = problem.loop.predict(np.ones((1, 1)))
    assert norm.sf(1, mean, std) <= nest.risk_upper(LocalBounds(problem, UncertaintyPlan()), 1) < 1


@pytest.mark.parametrize("method", ["theorem1", "theorem2"])
@pytest.mark.parametrize("part", ["radius", "noise_std", "latent_std"])
def test_a_theorems_set_holds_one_step_of_a_loop_with_no_memory(method, part):
    sides = np.sqrt(disturbance(method, NOTHING._replace(**{part: np.ones(2)}), ZERO, 0.1))
    needed = sqrt(2) if part == "radius" else sqrt(-2 * iv.log(0.1))
    assert at_most(needed, sides)


@pytest.mark.parametrize(
    ("formula", "mean"), [("0", 0), ("1.5", 1.5), ("1.5 + u", 1.3), ("1.5 + u*u*u*25", 1.3)]
)
def test_a_witness_stays_no_more_often_than_stated(formula, mean):
    law = Controller(LinearLaw([[0.0]]), [0], [0], [[-1, 1]], input_error=[0.2])
    for std in (0.1, 0.5, 3.0):
        step = planned_step(truth.problem_of(formula, noise_std=std, controller=law))
        found = staying_upper(step, Ellipsoid([0], [[1]]), np.zeros((1, 1)))
        near, far = (exact([-1, 1]) + mean) / std
        assert at_most(normal_tail(near) - normal_tail(far), found)
