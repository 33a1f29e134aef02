"""A grid's bounds hold for every plant in the band, every noise in its range, and noisy sensors."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from bands import banded_problem, semi_axes
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates
from scipy.special import ndtr
from support import scalar_gp_problem

import gpcert
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.questions.reach import ReachQuestion
from gpcert.model.sets.box import Box
from gpcert.proof.claims.grid.mesh import Mesh
from gpcert.proof.claims.grid.moments import _DISC_BOXES
from gpcert.proof.claims.grid.tiles import _fill_troughs, _take_worst_move
from gpcert.search.reach.grid import planned_loop
from gpcert.search.reach.grid_sweeps import GridSweeper

seeds = st.integers(0, 2**32 - 1)
LINE = np.linspace(-0.99, 0.99, 67)[:, None]


def swept(problem, tiles):
    target = problem.reach.target
    sides = np.transpose([target.low, target.high])
    mesh = Mesh(tuple(np.union1d(np.linspace(-1, 1, tiles + 1), side) for side in sides))
    sweeper = GridSweeper(planned_loop(problem), mesh, lambda _: None)
    lower = sweeper.lower()
    return sweeper.bounds(lower, sweeper.upper(), lower)


def one_step_gap(problem, tiles, points):
    """Asserts that the bounds enclose the extremes over the band and the noise's range."""
    grid, target, size = swept(problem, tiles), problem.reach.target, points.shape[1]
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])[:, :size]
    moves = np.vstack([share * circle for share in (0, 0.5, 1)]) * semi_axes(problem, grid.plan)
    means = problem.loop.mean(points)[:, None] + moves
    chances = [
        (ndtr((target.high - means) / stds) - ndtr((target.low - means) / stds)).prod(axis=2)
        for stds in itertools.product(*np.linspace(problem.noise_lower, problem.noise_upper, 3).T)
    ]
    worst, best = np.min(chances, axis=(0, 2)), np.max(chances, axis=(0, 2))
    lower, _, upper = grid.at(problem, points)
    assert (lower <= worst + 1e-9).all() and (best <= upper + 1e-9).all()
    return np.mean(worst - lower), np.mean(upper - best)


@settings(max_examples=20)
@given(seeds)
def test_the_worst_move_is_the_least_of_the_interpolant(seed):
    random = np.random.default_rng(seed)
    boxes, field = random.uniform(0, random.choice([1, 7]), (2, 2)), random.normal(size=(19, 24))
    fields = np.append(field, random.normal(size=5 * field.size))
    _take_worst_move(boxes, fields, 24, 19)
    least = np.inf
    for radii in boxes:
        across, down = (np.clip(np.arange(-8, 9), -radius, radius) for radius in radii)
        places = np.meshgrid(9 + down, 12 + across)
        least = min(least, map_coordinates(field, places, order=1).min())
    found = fields[9 * 24 + 12]
    assert field.min() <= found <= least + 1e-12
    # On a plane it loses nothing.
    fields[: field.size] = np.add.outer(2.0 * np.arange(19), -np.arange(24)).ravel()
    _take_worst_move(boxes, fields, 24, 19)
    assert fields[9 * 24 + 12] == pytest.approx(6 - (boxes @ [1, 2]).max())


def test_the_boxes_hold_the_disc_closely():
    angles = np.linspace(0, np.pi / 2, 6001)
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    assert (points[:, None] <= _DISC_BOXES).all(axis=2).any(axis=1).all()
    assert np.linalg.norm(_DISC_BOXES, axis=1).max() < 1.09


def test_a_trough_is_filled_only_where_no_cell_rises_above_the_floor():
    nodes = np.full((16, 16), -0.2)
    nodes[5, 5] = 0.3
    expected = np.zeros((16, 16))
    expected[4:7, 4:7] = nodes[4:7, 4:7]
    _fill_troughs(nodes.ravel(), 0.0)
    assert np.array_equal(nodes, expected)


@settings(max_examples=15)
@given(seeds, st.sampled_from([1, 2]))
def test_one_step_holds_for_the_whole_band(seed, size):
    random = np.random.default_rng(seed)
    half = random.choice([0.02, 0.2, 0.5]) * random.uniform(0.7, 1.3, size)
    question = ReachQuestion(1, 0.9, target=Box(0.1 - half, 0.1 + half))
    noise, latent = random.uniform([[0.08], [0.001]], [[0.15], [0.04]], (2, size))
    matrix, doubt = random.uniform(-0.8, 0.8, (size, size)), random.choice([1, 1.25])
    problem = banded_problem(matrix, noise, latent, doubt=doubt, reach=question)
    one_step_gap(problem, random.integers(2, 6), random.uniform(-1, 1, (300, size)))


@pytest.mark.parametrize(("latent", "doubt"), [(0.004, 1), (0.03, 1), (1e-5, 1.2)])
def test_one_step_is_close_to_the_worst_plants(latent, doubt):
    question = ReachQuestion(1, 0.9, target=Box([-0.4], [0.4]))
    problem = banded_problem([[0.8]], 0.1, latent, doubt=doubt, reach=question)
    assert max(one_step_gap(problem, 59, LINE)) < (0.02 if doubt == 1 else 0.04)


def test_many_steps_are_close_to_those_of_a_plant_on_the_bands_edge():
    question = ReachQuestion(30, 0.9, target=Box([-0.3], [1.0]))
    result = gpcert.reach(banded_problem([[0.8]], 0.04, 0.01, reach=question))
    assert result.methods == ["grid"] and result.limit == "band"
    offset = semi_axes(result.problem, result.grid.plan)[0] / 0.2
    truth = ndtr((0.3 - offset) / (0.04 / 0.6))
    assert truth - 0.04 < result.stored_bounds([[0.0]])[0][0] < truth < 0.97


def test_drawn_plants_lie_between_the_bounds_and_queries_simulate_them():
    question = ReachQuestion(2, 0.9, target=Box([-0.15], [0.15]), method="grid")
    problem = replace(scalar_gp_problem(reach=question), uncertainty="fixed")
    result, simulator = gpcert.reach(problem), Simulator(problem.loop, problem.domain, "fixed")
    gpcert.check(result)
    drawn = simulator.success(2 * LINE, 2, "end", question.target, runs=1000)
    lower, estimate, upper = result.bounds(2 * LINE)
    assert result.volume > 0.3 and np.isnan(result.stored_bounds([[0.7]])[1])
    assert (lower - 0.02 < drawn).all() and (drawn < upper + 0.02).all()
    assert np.abs(estimate - drawn).mean() < 0.04


def test_beyond_the_log_anything_may_follow():
    question = ReachQuestion(1, 0.9, target=Box([-0.9], [0.9]), method="grid")
    held = banded_problem([[0.1]], 0.02, 0.002, support=0.5, reach=question)
    lower, _, upper = gpcert.reach(held).stored_bounds([[0.499], [0.501]])
    assert lower[0] > 0.999 and lower[1] == 0
    missed = replace(held, reach=replace(question, target=Box([0.5], [0.9])))
    lower, _, upper = gpcert.reach(missed).stored_bounds([[0.499], [0.501]])
    assert upper[0] < 0.001 and upper[1] == 1


def test_a_claim_is_refuted_only_if_no_plant_in_the_band_meets_it():
    question = ReachQuestion(3, 0.9, target=Box([0.2], [0.6]), start=(Box([0], [0.1]),))
    refuted = gpcert.reach(banded_problem([[0.5]], 0.02, 0.002, reach=question))
    assert refuted.verdict == "refuted"
    gpcert.check(refuted)
    unsure = gpcert.reach(banded_problem([[0.5]], 0.02, 0.04, reach=question))
    assert (unsure.verdict, unsure.nominal.verdict) == ("unknown", "refuted")


def test_a_grid_and_tubes_must_rest_on_one_band():
    question = ReachQuestion(3, 0.9, target=Box([-0.4], [0.4]))
    problem = banded_problem([[0.5]], 0.02, 0.002, reach=question)
    result = gpcert.reach(problem)
    tubes = gpcert.reach(replace(problem, reach=replace(question, method="tubes"))).tubes
    replace(result, tubes=tubes).verify()
    plan = replace(result.grid.plan, zones=result.grid.plan.zones[-1:] * 2)
    with pytest.raises(gpcert.ProofError, match="different bands"):
        replace(result, tubes=tubes, grid=replace(result.grid, plan=plan)).verify()
    with pytest.raises(gpcert.ProofError, match="higher"):
        replace(
            result, problem=banded_problem([[0.5]], 0.02, 0.002, doubt=9, reach=question)
        ).verify()


def test_a_grid_pays_for_the_sensors_noise():
    model = {"states": ["x"], "inputs": ["u"], "prior_mean": {"A": [[0.9]], "B": [[1]]}}
    sections = {
        "model": model | {"noise_std": [0.02], "sensor_std": [0.02]},
        "controller": {"type": "linear", "gain": [[-0.6]]},
        "domain": {"box": [[-1, 1]]},
        "reach": {"target": {"box": [[-0.2, 0.2]]}, "horizon": 1, "probability": 0.9},
    }
    sections["reach"]["method"] = "grid"
    result = gpcert.reach(gpcert.make_problem(sections))
    gpcert.check(result)
    std, means = np.hypot(0.02, 0.012), 0.3 * LINE[:, 0]
    truth = ndtr((0.2 - means) / std) - ndtr((-0.2 - means) / std)
    lower, _, upper = result.stored_bounds(LINE)
    assert (lower <= truth).all() and (truth <= upper).all() and result.volume > 0.8
    # Beyond its bounds, a sensor's noise may do anything.
    assert lower.max() <= 1 - planned_loop(result.problem).sensor_risk <= 1 - upper.min() + 0.01
