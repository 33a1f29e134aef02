"""The steps that place an equilibrium, rule one out, or find its gain margins."""

import numpy as np
import pytest
from replay import truth
from replay.rigorous import (
    at_most,
    between,
    determinant,
    exact,
    float_above,
    inverse,
    slanted,
    trials,
    within,
)
from replay.truth import Plane

from gpcert._base.errors import ProofError
from gpcert.model.control.controller import Controller
from gpcert.model.control.laws import LinearLaw
from gpcert.model.questions.stability import StabilityQuestion
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.ergodicity import _powers_vanish
from gpcert.proof.claims.stability import certificate as proof
from gpcert.proof.claims.stability import gains, margins, refutation
from gpcert.search.stability.refutation import find_refutation

LINE = Frame([0], [[1]])


def test_an_equilibrium_just_beyond_the_tolerance_is_not_on_target():
    problem, question = truth.problem_of("x/2"), StabilityQuestion([-1e-20], tolerance=[0.5])
    assert not proof.is_on_target(problem, question, Core(Frame([0.5], [[1]]), 1, 0.5, 0, 0))
    assert not proof.is_on_target(problem, question, Core(Frame([0.4], [[1]]), 1, 0.5, 0.06, 1))


def test_runs_that_end_just_beyond_the_tolerance_are_not_within_it():
    question = StabilityQuestion([-1e-20], tolerance=[0.5])
    for center, offset in ((0.5, 0), (0.4, 0.06)):
        core = Core(Frame([center], [[1]]), 1, 0.5, offset, 0)
        assert not margins.ends_within_tolerance(core, question)


def test_a_refutation_covers_all_of_the_tolerance():
    for target in (-1e-20, 1e-20):
        question = StabilityQuestion([target], tolerance=[0.5])
        box = proof.tolerance_box(truth.problem_of("x/2"), question)
        assert between(box.low, exact([-0.5, 0.5]) + target, box.high)


@pytest.mark.parametrize("ends", [(0.0, 0.0), (-1.0, 1 + 2.0**-52)])
def test_a_cell_is_tested_with_a_neighbourhood(ends):
    center, radius = refutation.neighbourhoods(*np.array(ends))
    assert at_most(abs(exact(ends) - center) + 1e-300, radius)


@pytest.mark.parametrize(
    ("slopes", "error", "growth", "form", "repels"),
    [
        ([1.5], 0.01, 1.4, 1, True),
        ([1.05], 0.1, 1.03, 1, False),
        ([0.9, 2], 0, 1.01, 1, False),
        ([0.9], 0, 0.5, 1, False),
        ([0.9], 0, 1.4, -1, False),
    ],
)
def test_repulsion_needs_every_slope_to_be_clear_of_one(slopes, error, growth, form, repels):
    middles = np.reshape(slopes, (-1, 1, 1))
    assert refutation.repels(middles, 0 * middles + error, growth, form * np.eye(1)) == repels


def test_a_refutation_does_not_carry_over_to_a_stable_loop_or_a_wider_box():
    problem = truth.problem_of("1.5*x", stability=StabilityQuestion([0], tolerance=[0.5]))
    unstable, box = truth.enclosure_of("1.5*x"), Box([-0.5], [0.5])
    found = find_refutation(unstable, problem)
    refutation.verify_refutation(unstable, box, found)
    bare = refutation.Refutation(found.tree, found.repelling[:0], [], found.forms[:0])
    for arguments in [
        (truth.enclosure_of("0.9*x"), box, found),
        (unstable, Box([-0.5], [0.6]), found),
        (unstable, box, bare),
    ]:
        with pytest.raises(ProofError):
            refutation.verify_refutation(*arguments)


def test_a_fixed_point_in_a_cells_corner_is_not_ruled_out():
    origin = np.zeros((1, 2))
    for random in trials(20):
        plane = Plane.with_only("slope", slanted(random, 12), origin[0])
        plane.value = (plane.slope - np.eye(2)) @ random.standard_normal(2)
        corner = inverse(exact(plane.slope) - np.eye(2)) @ plane.value
        radii = np.array([[float_above(abs(side)) for side in corner]])
        assert not refutation.has_no_fixed_point(plane, origin, radii).any()
    for part in ("error", "spread"):
        plane = Plane.with_only(part, np.ones((2, 2)), origin[0])
        plane.value = np.full(2, 0.9)
        assert not refutation.has_no_fixed_point(plane, origin, origin + 0.1).any()


@pytest.mark.parametrize(("formula", "high"), [("x*x", 9), ("x*u", 9), ("u", 0)])
def test_the_jacobians_of_gain_margins_hold_wherever_the_equilibrium_is(formula, high):
    law = Controller(LinearLaw([[3.0]]), [0], [0], [[-9, high]])
    core = Core(LINE, 1.0, 0.5, 0.01, 1.0)
    found = gains.gain_jacobians(truth.enclosure_of(formula, controller=law), core, 0)
    for x in (-0.02, 0.02):
        slopes = {"x*x": [2 * x, 2 * x], "x*u": [3 * x, 6 * x], "u": [0, 3 * (x < 0)]}[formula]
        assert within(slopes, found.middles.ravel(), found.errors.ravel())


def test_a_jacobian_between_two_factors():
    for random in trials(10):
        middles, factor = random.standard_normal(2), random.uniform(0, 9)
        found = gains.GainJacobians(middles.reshape(2, 1, 1), np.zeros((2, 1, 1))).at(
            np.array([factor])
        )
        assert within((1 - exact(factor)) * middles[0] + exact(factor) * middles[1], *found)


@pytest.mark.parametrize(
    ("slope", "error", "contracts"),
    [(0.9, 0.01, True), (0.9, 0.1, False), (1 - 2.0**-50, 0, False)],
)
def test_contraction_needs_every_slope_to_be_clear_of_one(slope, error, contracts):
    jacobians = gains.GainJacobians(np.full((2, 1, 1), slope), np.full((2, 1, 1), error))
    assert jacobians.contract(np.ones(1), np.ones(1), np.ones((1, 1, 1)))[0] == contracts


def test_powers_vanish_only_if_they_do_for_every_matrix_within_the_error():
    assert _powers_vanish(np.array([[0.5, 9], [0, 0.5]]), np.zeros((2, 2)))
    assert not _powers_vanish(np.array([[0.9]]), np.array([[0.11]]))
    # Each row sums to over 1, but not as computed.
    rows = np.tile([1 - 2.0**-53, *[2.0**-55] * 5], (6, 1))
    assert not _powers_vanish(rows, 0 * rows)
    assert not _powers_vanish(0 * rows, rows)
    for random in trials(30):
        # Rounding moves a double eigenvalue by far more than itself.
        turn = slanted(random, 2)
        matrix = turn @ [[1 - 1e-9, 1], [0, 1 - 1e-9]] @ np.linalg.inv(turn)
        if at_most(determinant(exact(matrix) - np.eye(2)), 0):
            assert not _powers_vanish(matrix, np.zeros((2, 2)))
