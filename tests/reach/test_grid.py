"""The grid's proof step, on grids that no search would choose: coarse, uneven and misaligned."""

import math
from dataclasses import replace

import mpmath
import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from loops import random_loop
from reach_truth import true_probability
from scipy.special import ndtr
from support import formula_model, linear_problem, scalar_gp_problem

from gpcert._jit.short_rows import MIX_WIDTH, mix_rows
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.problem import Problem
from gpcert.model.questions.reach import ReachQuestion
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import bounding_box
from gpcert.proof.claims.grid.blur import MAX_BLUR, MAX_CELL, blur_weights, cutoff, spacing
from gpcert.proof.claims.grid.mesh import Mesh
from gpcert.proof.claims.grid.moments import GridLoop
from gpcert.proof.claims.reach.events import placement
from gpcert.search.reach.grid_sweeps import GridSweeper

WHENS = ("end", "within", "always", "each")
seeds = st.integers(0, 2**32 - 1)


def swept(problem, *edges, sweeps=None):
    sweeper = GridSweeper(GridLoop(problem), Mesh(edges), lambda _: None)
    if sweeps is None:
        return sweeper.bounds(sweeper.lower(), sweeper.upper(), sweeper.estimate())
    sides = sweeper.recursion.lower, sweeper.recursion.upper
    return sweeper.bounds(*(side(sweeps, lambda _: False) for side in sides), sweeper.estimate())


def formula_problem(formulas, noise_std, question):
    count = len(formulas)
    model = formula_model(formulas, noise_std)
    return Problem(model, None, Box([-1] * count, [1] * count), reach=question)


def random_question(random, count, when):
    def box(size):
        low = random.uniform(-0.9, 0.9 - size / 2, count) - size / 2
        return Box(low, low + size * random.uniform(0.5, 1.5, count))

    target = box(1.2 if when in ("always", "each") else random.choice([0.003, 0.3, 1.0]))
    avoid = (box(0.2),) if random.random() < 0.5 else ()
    return ReachQuestion(int(random.choice([0, 1, 2, 3, 9])), 0.9, when, target, avoid)


def random_edges(random, question, axis, tiles):
    edges = np.linspace(-1, 1, tiles + 1)
    edges[1:-1] += random.uniform(-0.3, 0.3, tiles - 1) / tiles
    sides = [question.target.low[axis], question.target.high[axis]] * random.integers(2)
    return np.unique(np.clip([*edges, *sides], -1, 1))


def one_step_probability(problem, points):
    (mean, std), target = problem.predict(points), problem.reach.target
    return (ndtr((target.high - mean) / std) - ndtr((target.low - mean) / std)).prod(axis=1)


def assert_encloses(problem, grid, points, truth, slack=1e-8):
    lower, _, upper = grid.at(problem, points)
    assert (lower <= truth + slack).all()
    assert (truth <= upper + slack).all()
    return np.mean(upper - lower)


@settings(max_examples=40)
@given(seeds, st.sampled_from(WHENS))
def test_bounds_hold_on_random_lines(seed, when):
    random = np.random.default_rng(seed)
    slope, bend, wave = random.uniform([-1.6, -0.3, 1], [1.6, 0.3, 6])
    question = random_question(random, 1, when)
    formula = f"{slope}*x + {bend}*sin({wave}*x)"
    problem = formula_problem((formula,), [random.uniform(0.03, 0.2)], question)
    grid = swept(problem, random_edges(random, question, 0, random.integers(1, 9)))
    points = random.uniform(-1.05, 1.05, (400, 1))
    truth = true_probability(problem, points, panels=50)
    assert_encloses(problem, grid, points, truth)
    # As in a search, tiles end at the boxes' sides. A side within a cell would cost that cell.
    sides = [(box.low, box.high) for box in (question.target, *question.avoid)]
    fine = swept(problem, np.union1d(np.linspace(-1, 1, 30), np.clip(sides, -1, 1)))
    assert assert_encloses(problem, fine, points, truth) < 0.02


@settings(max_examples=10)
@given(seeds, st.sampled_from(WHENS))
def test_bounds_hold_on_random_planes(seed, when):
    random = np.random.default_rng(seed)
    question = random_question(random, 2, when)
    formulas = tuple(
        "{}*x + {}*y + {}*x*y".format(*random.uniform(-1, 1, 3) * [1, 1, 0.4]) for _ in range(2)
    )
    problem = formula_problem(formulas, random.uniform(0.17, 0.3, 2), question)
    grid = swept(
        problem, *(random_edges(random, question, k, random.integers(1, 3)) for k in (0, 1))
    )
    points = random.uniform(-1, 1, (600, 2))
    truth = true_probability(problem, points, panels=4, order=7)
    assert_encloses(problem, grid, points, truth, slack=1e-5)


@settings(max_examples=25)
@given(seeds)
def test_one_step_of_a_kinked_map_is_enclosed_to_rounding(seed):
    random = np.random.default_rng(seed)
    sizes = [1.5, 1.5, random.choice([0, 0.6]), 1, random.choice([0, 0.1])]
    formula = "{}*x + {}*y + {}*abs(x - {}*y) + {}*sin(5*x*y)"
    formulas = tuple(formula.format(*random.uniform(-1, 1, 5) * sizes) for _ in range(2))
    low = random.uniform(-0.8, 0, 2)
    question = ReachQuestion(1, 0.9, target=Box(low, low + random.uniform(0.01, 1, 2)))
    problem = formula_problem(formulas, random.uniform(0.02, 0.2, 2), question)
    grid = swept(
        problem, *(random_edges(random, question, k, random.integers(2, 6)) for k in (0, 1))
    )
    points = random.uniform(-1, 1, (20_000, 2))
    assert_encloses(problem, grid, points, one_step_probability(problem, points))


@pytest.mark.parametrize("kernel", ["squared_exponential", "matern32", "sum"])
def test_one_step_of_a_learned_clipped_loop_is_enclosed_closely(kernel):
    random = np.random.default_rng(1)
    loop, target = random_loop(random, kernel), Box([-0.11, -0.2], [0.15, 0.07])
    question = ReachQuestion(1, 0.9, target=target)
    problem = Problem(loop.model, loop.controller, Box([-0.3] * 2, [0.3] * 2), reach=question)
    sides = zip(target.low, target.high, strict=True)
    grid = swept(problem, *(np.union1d(np.linspace(-0.3, 0.3, 14), side) for side in sides))
    points = problem.domain.sample(20_000, random)
    truth = one_step_probability(problem, points)
    assert assert_encloses(problem, grid, points, truth) < 0.01


@pytest.mark.parametrize("when", WHENS)
def test_a_variance_that_grows_away_from_the_data_is_enclosed(when):
    question = ReachQuestion(4, 0.9, when, Box([-0.03], [3.9]))
    problem = replace(scalar_gp_problem(reach=question), domain=Box([-5], [5]))
    grid = swept(problem, np.union1d(np.linspace(-5, 5, 60), [-0.03, 3.9]))
    points = np.linspace(-5, 5, 700)[:, None]
    truth = true_probability(problem, points, panels=200)
    assert assert_encloses(problem, grid, points, truth) < 0.01


def test_the_gap_falls_as_the_square_of_the_cells_despite_the_targets_jump():
    question = ReachQuestion(6, 0.5, "within", Box([0.5], [1]))
    problem = formula_problem(("0.8*x",), [0.2], question)
    points = np.linspace(-1, 0.4, 200)[:, None]
    truth = true_probability(problem, points, panels=10)
    coarse, fine = (
        assert_encloses(problem, swept(problem, np.linspace(-1, 1, count)), points, truth)
        for count in (5, 9)
    )
    assert 3.3 < coarse / fine < 5


@pytest.mark.parametrize("when", WHENS)
@pytest.mark.parametrize("sweeps", [0, 1, 2, 7, 40])
def test_stopping_after_any_number_of_sweeps_is_sound(when, sweeps):
    target = Box([0.5], [0.8]) if when == "within" else Box([-0.7], [0.6])
    problem = formula_problem(("0.7*x",), [0.15], ReachQuestion(120, 0.5, when, target))
    grid = swept(
        problem, np.union1d(np.linspace(-1, 1, 7), [*target.low, *target.high]), sweeps=sweeps
    )
    points = np.linspace(-1, 1, 101)[:, None]
    gap = assert_encloses(problem, grid, points, true_probability(problem, points, panels=10))
    assert sweeps < 40 or gap < 0.4


def test_undefined_dynamics_prove_nothing_where_they_are_undefined():
    problem = formula_problem(("0.1*log(x) + 0.3",), [0.02], ReachQuestion(1, 0.9))
    lower, _, upper = swept(problem, np.linspace(-1, 1, 21)).at(problem, np.array([[-0.5], [0.5]]))
    assert (lower[0], upper[0]) == (0, 1)
    assert lower[1] > 0.999


def test_bounded_errors_count_against_both_bounds():
    loop, target = random_loop(np.random.default_rng(2)), Box([-0.3, 0], [0.3, 0.3])
    controller = replace(loop.controller, input_error=[0.005])
    question = ReachQuestion(1, 0.9, target=target)
    problem = Problem(loop.model, controller, Box([-0.3] * 2, [0.3] * 2), reach=question)
    grid = swept(problem, *[np.linspace(-0.3, 0.3, 15)] * 2)
    points = np.random.default_rng(0).uniform(-0.1, 0.1, (4000, 2))
    for error in (-0.005, 0.005):
        mean, std = loop.model.predict(loop.rows(points) + [0, 0, error])
        truth = ndtr(mean[:, 1] / std[:, 1])
        assert assert_encloses(problem, grid, points, truth, slack=1e-6) < 0.1


@pytest.mark.parametrize("when", WHENS)
def test_ellipsoids_agree_with_simulation(when):
    target = Ellipsoid([0.05, 0], [[5, 2], [2, 8]])
    avoid = (Ellipsoid([0.6, 0], [[100, 0], [0, 0]]), Ellipsoid([0, 0.3], 150 * np.eye(2)))
    question = ReachQuestion(3, 0.5, when, target, avoid)
    problem = linear_problem([[0.7, 0.3], [-0.3, 0.7]], 0.1, reach=question)
    grid = swept(problem, *[np.linspace(-1, 1, 15)] * 2)
    points = np.random.default_rng(0).uniform(-0.6, 0.6, (60, 2))
    truth = Simulator(problem.loop, problem.domain).success(points, 3, when, target, avoid, 10_000)
    assert assert_encloses(problem, grid, points, truth, slack=0.015) < 0.08
    assert np.abs(grid.at(problem, points)[1] - truth).max() < 0.025


@given(seeds)
def test_boxes_are_placed_against_ellipsoids_soundly(seed):
    random = np.random.default_rng(seed)
    root = random.standard_normal((3, 3)) + 2 * np.eye(3)
    units = 10.0 ** random.integers(-6, 6, 3)
    region = Ellipsoid(random.standard_normal(3) * units, root @ root.T / np.outer(units, units))
    outer = bounding_box(region)
    reach = np.sqrt(np.diag(np.linalg.inv(root @ root.T))) * units
    assert np.allclose(outer.widths, 2 * reach, rtol=1e-6, atol=0)
    low = outer.sample(300, random)
    high = low + 0.1 * reach * random.random((300, 3))
    inside, meets = placement(region, low, high)
    found = region.contains(low + (high - low) * random.integers(0, 3, (40, 300, 3)) / 2)
    assert found[:, inside].all()
    assert not found[:, ~meets].any()
    assert not meets.all()


@pytest.mark.parametrize("precision", [1e-9, 1e-7])
def test_blur_weights_are_as_accurate_as_the_proof_assumes(precision):
    nodes = np.cumsum([0, MAX_CELL, 1e-9, 0, *[MAX_CELL] * 3, 0.3, 0, *[MAX_CELL] * 3])
    center, reach = 9.1, cutoff(precision)
    table = blur_weights(nodes, 1.0, np.array([center]), reach)
    computed = np.zeros((3, len(nodes)))
    computed[:, table.first[0] :][:, : table.length[0]] = table.weights
    factors = [lambda z: 1, lambda z: z, lambda z: z * z - 1]
    for order, factor in enumerate(factors):
        exact = np.zeros(len(nodes))
        for cell in np.flatnonzero(np.diff(nodes)):
            for up in (0, 1):
                begin, width = nodes[cell] - center, nodes[cell + 1] - nodes[cell]

                def integrand(t, begin=begin, width=width, up=up, factor=factor):
                    z = begin + t * width
                    return (t if up else 1 - t) * factor(z) * mpmath.npdf(z) * width

                exact[cell + up] += float(mpmath.quad(integrand, [0, 1]))
        assert np.abs(computed[order] - exact).sum() <= (reach**order + 0.3) * precision


@pytest.mark.parametrize("precision", [1e-9, 1e-7])
@pytest.mark.parametrize("ratio", [1 / MAX_BLUR, 1.7, 4])
def test_a_lattice_sum_of_two_gaussians_is_their_convolution(precision, ratio):
    rest, step = math.sqrt(ratio**2 - 1), spacing(precision)
    lattice, gaps = step * np.arange(-80, 81)[:, None], np.linspace(-2, 2, 81)

    def density(x, std):
        return np.exp(-0.5 * (x / std) ** 2) / (std * math.sqrt(2 * math.pi))

    summed = step * (density(lattice - gaps, 1) * density(lattice, rest)).sum(axis=0)
    assert np.abs(summed / density(gaps, ratio) - 1).max() <= 1.01 * precision


def test_the_vector_loop_agrees_with_its_plain_version():
    random = np.random.default_rng(0)
    weights, rows, (plain, compiled) = (
        random.random(9),
        random.random(200),
        np.zeros((2, MIX_WIDTH + 3)),
    )
    mix_rows(plain, 2, weights, 1, 7, rows, 5, 19)
    numba.njit(lambda out, w, r: mix_rows(out, 2, w, 1, 7, r, 5, 19))(compiled, weights, rows)
    assert np.allclose(plain, compiled, rtol=1e-14, atol=0)
    assert plain[2] == pytest.approx(weights[1:8] @ rows[5::19][:7])
