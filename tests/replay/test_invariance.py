"""The steps that prove or refute an invariant ellipsoid."""

from types import SimpleNamespace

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

from gpcert.model.gp.posterior import condition
from gpcert.model.questions.invariant import InvariantQuestion
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic import tails
from gpcert.proof.claims.contraction import Cover
from gpcert.proof.claims.drift import Drift
from gpcert.proof.claims.invariance import witness
from gpcert.proof.claims.invariance.global_proof import GlobalSet, generators
from gpcert.proof.claims.invariance.level_sets import level_sets
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.claims.invariance.nest import Level, Nest
from gpcert.proof.enclosure.closed_loop import Linearisation
from gpcert.proof.enclosure.global_bounds import GlobalBound
from gpcert.proof.enclosure.uncertainty import UncertaintyPlan
from gpcert.search.covers import CubeTree

ZERO, ZEROS = np.zeros(2), np.zeros((2, 2))
NOTHING = GlobalBound(ZEROS, ZEROS, ZERO, np.zeros((2, 0)), ZERO, ZERO, ZERO)


def test_tails_of_chi():
    for t in np.linspace(0.5, 6, 8):
        assert at_most(chi_square_above(3, exact(t) ** 2), tails.chi_tail_upper(3, t))
        # With two degrees of freedom, t is the best knee for this radius.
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
        gp = condition(truth.kernel_of("matern52", [1.0], signal_std), [[0.0]], [0], 1.0)
        problem = truth.problem_of("0", gp=gp, noise_std=noise_std)
        local, point = LocalBounds(problem, UncertaintyPlan()).step, np.zeros((1, 1))
        lower, upper = local.std_bounds(Linearisation(point, None, None, None, point, point))
        assert between(lower, length([truth.latent_stds(gp, point)[0], noise_std]), upper)
    sets = level_sets(problem, 0.9)
    assert at_most(
        chi_square_above(1, (exact(sets.chi_square[0]) / signal_std) ** 2), 1 - exact(0.9)
    )
    assert at_most(signal_std / sqrt(1 - exact(0.9)), sets.chebyshev)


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


@pytest.mark.parametrize("part", ["value", "error", "spread"])
def test_a_face_bounds_the_chance_of_staying(part):
    for random in trials(15):
        plane, turn, std = Plane.with_only(part, 0.1 * np.eye(2), ZERO), rotation(random), ZERO + 1
        # The next mean lies across the set's long axis, whose product with it cancels.
        plane.value, hull = 1.5 * turn[:, 0], turn * [1, 1e10] @ rotation(random)
        frame = SimpleNamespace(center=ZERO, hull=hull, metric=np.eye(2))
        normal = exact(plane.value)
        room = length(normal @ hull) - normal @ normal
        room += abs(normal) @ (np.abs(plane.spread).sum(axis=1) + plane.error)
        found = witness._by_a_face(frame, plane.over(ZEROS[:1]), std[None], std[None])
        assert at_most(normal_tail(-room / length(normal)), found)


@pytest.mark.parametrize("size", [2, 16])
def test_the_noise_bounds_the_chance_of_staying(size):
    frame = SimpleNamespace(hull=np.eye(size))
    for std in np.geomspace(0.14, 20, 60):
        found = witness._by_the_noise(frame, np.full((1, size), std))
        assert at_most(1 - chi_square_above(size, 1 / exact(std) ** 2), found)
