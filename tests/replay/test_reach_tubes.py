"""A tube's cross-section, its step, its walls and its risks, against exact arithmetic."""

import inspect
from dataclasses import replace

import numpy as np
import pytest
from replay import truth
from replay.rigorous import (
    CORNERS,
    at_most,
    between,
    chi_square_above,
    exact,
    inverse,
    is_semidefinite,
    length,
    norm,
    rotation,
    slanted,
    trials,
    within,
)
from replay.truth import bounds_of, far_gp, risk_from

from gpcert.model.control.controller import Controller
from gpcert.model.control.laws import LinearLaw
from gpcert.model.gp.posterior import condition
from gpcert.model.questions.reach import ReachQuestion
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic import cross_section as sections
from gpcert.proof.arithmetic.frame import Frame, ellipsoid_metric
from gpcert.proof.claims import tube as tubes
from gpcert.proof.claims.reach import following, risks, tube_bounds
from gpcert.proof.enclosure.band import tight_step
from gpcert.proof.enclosure.band.local_model import PackedLocal
from gpcert.proof.enclosure.band.series_nodes import SeriesPlan
from gpcert.proof.enclosure.step import Step
from gpcert.search.uncertainty import planned_step

ZERO, SQUARE = np.zeros(2), Box([-1, -1], [1, 1])
NO_PLANES, WALLS = np.zeros((0, 3), np.float32), np.array([SQUARE.low, SQUARE.high])
SWAP = truth.enclosure_of("y", "x")


def tube_of(center=0.0, generator=0.0, error=0.0, noise=0.0, radius=3.0):
    """Each of the three parts is one segment."""
    tube = sections.new_cross_section((0, 1), np.eye(2), 40, radius)
    tube.center[:], tube.generators[0], tube.ellipsoids[0] = center, generator, error
    tube.noise[0], tube.status[sections.GENERATORS] = noise, 2
    sections.measure(tube)
    return tube


def sets_of(target=None, avoid=()):
    return risks.pack_sets(SQUARE, ReachQuestion(1, 0.5, target=target, avoid=avoid))


@pytest.mark.parametrize("part", ["center", "generator", "error", "noise"])
def test_a_cross_section_along_the_axes_and_along_a_direction_that_cancels(part):
    for random in trials(8):
        along, across = rotation(random) * random.uniform(1, 2, (2, 1))
        parts = {"center": ZERO, "generator": 1e-9 * along, "error": ZERO, "noise": ZERO}
        parts[part] = along
        tube, (center, generator, error, noise) = tube_of(**parts), exact([*parts.values()])
        for direction in (along, across):
            middle, reach, std = sections.project(tube, direction, ZERO)
            assert at_most(abs(noise @ direction), std)
            for state in (center + generator + error, center - generator - error):
                assert between(tube.low, state, tube.high)
                assert within(state @ direction, middle, reach)


def test_one_ellipsoid_holds_the_errors_and_the_confined_noise():
    for random in trials(30):
        error, noise = 10 ** random.uniform(-10, 10, 2) * random.integers(2, size=2)
        tube = tube_of(error=error, noise=noise, radius=3.3)
        assert at_most(exact(noise) * 3.3 + error, length(tube.generators[2:4].T))


@pytest.mark.parametrize("memory", [1, 2])
@pytest.mark.parametrize(
    ("formulas", "origin", "width"), [(("x*x + y/2", "x"), 0.1, 0.1), (("y", "x"), 1e6, 1e-6)]
)
def test_a_tube_holds_the_runs_from_its_corners(formulas, origin, width, memory):
    step = planned_step(truth.problem_of(*formulas, domain=Box([-1e7] * 2, [1e7] * 2)))
    tube = sections.new_cross_section(step.columns, np.eye(2), memory)
    for random in trials(5):
        low = origin * random.uniform(1, 2, 2)
        tubes.start_in_box(tube, low, low + width)
        states = exact(CORNERS) @ tube.generators[:2] + tube.center
        for _ in range(5):
            assert tubes.advance(step.noise_free, None, step.workspace(0), tube, 0.0)
            states = np.array([truth.mean(step.loop, state) for state in states])
            assert within(states, exact(CORNERS) @ tube.generators[:2] + tube.center, tube.errors)
            assert between(tube.low, states, tube.high)


def test_a_tube_holds_an_error_in_its_input():
    law = Controller(LinearLaw([[0.0]]), [0], [0], [[-1, 1]], input_error=[0.1])
    step = planned_step(truth.problem_of("u", controller=law))
    tube = sections.new_cross_section(step.columns, np.eye(1), 1)
    tubes.start_in_box(tube, np.zeros(1), np.zeros(1))
    assert tubes.advance(step.noise_free, None, step.workspace(0), tube, 0.0)
    assert between(tube.low, [-0.1, 0.1], tube.high)


@pytest.mark.parametrize(("center", "radius"), [(0.0, 0.2), (0.9, 0.0)])
@pytest.mark.parametrize("shape", ["box", "ellipsoid"])
def test_a_step_by_a_series_with_one_node_holds_the_mean(shape, center, radius):
    gp = condition(truth.kernel_of("squared_exponential", [1.0]), [[0.0]], [1e4], 0.01)
    problem, middle = truth.problem_of("0", gp=gp, uncertainty="fixed"), np.array([center])
    step = Step(problem, replace(planned_step(problem).plan, series=SeriesPlan([[1]], [9.0])))
    tube = sections.new_cross_section(step.columns, np.eye(1), 1, 3.0, has_bands=True)
    for _ in range(2):
        if shape == "box":
            tubes.start_in_box(tube, middle - radius, middle + radius)
        else:
            tubes.start_in_ellipsoid(tube, middle, np.array([[radius]]))
        step.fill()
        assert tubes.advance(step.noisy, step.tight_band(), step.workspace(0), tube, 0.0)
    assert not tube.status[sections.INCOMPLETE]
    for state in (middle - radius, middle, middle + radius):
        assert between(tube.low, truth.mean(problem.loop, state), tube.high)


def test_noise_in_many_states_leaves_a_ball_no_more_often_than_stated():
    size = 12
    tube = sections.new_cross_section(tuple(range(size)), np.eye(size), 1, 30.0)
    tube.noise[:], tube.status[sections.GENERATORS] = np.eye(size) / 6, size
    sections.measure(tube)
    question = ReachQuestion(1, 0.5, target=Ellipsoid(np.zeros(size), np.eye(size)))
    found = risks.missing_risk(tube, risks.pack_sets(Box([-9] * size, [9] * size), question))
    assert between(chi_square_above(size, exact(36.0)), found, 0.01)


def test_a_noise_free_tube_holds_the_bands_of_all_its_steps():
    gp = far_gp("squared_exponential", 9.0, 0.01)
    step = planned_step(truth.problem_of("0.9*x", gp=gp, uncertainty="fixed"))
    tube = sections.new_cross_section(step.columns, np.eye(1), 1)
    while True:
        tubes.start_in_box(tube, np.zeros(1), np.zeros(1))
        for _ in range(3):
            assert tubes.advance(step.noise_free, None, step.workspace(0), tube, 0.0)
        was_incomplete = step.fill()
        assert bool(tube.status[sections.INCOMPLETE]) == was_incomplete
        if not was_incomplete:
            break
    assert tube.high[0] >= 0.01 * step.uncertainty.band.factors.min() * (1 + 0.9 + 0.81)


@pytest.mark.parametrize("face", range(4))
def test_a_cut_leaves_its_clearance(face):
    for random in trials(20):
        center, error, clearance = random.uniform(0, 0.3, 3)
        tube, needed = tube_of(center, 1.0, error), np.zeros(3)
        assert not tubes.keeps_clear(tube, WALLS, face, clearance, NO_PLANES, needed)
        towards = center if face & 1 else -center
        assert at_most(exact(needed[2]) + towards + error + clearance, 1.0)
        assert needed[0] == (1.0 if face & 1 else -1.0)


def test_a_tube_that_crosses_a_wall_by_a_hair_is_not_inside():
    tube = tube_of(0.5, 0.5)
    tube.generators[1] = 1e-17
    sections.measure(tube)
    assert not tubes.is_in_walls(tube, WALLS, NO_PLANES)
    assert tubes.is_in_walls(tube_of(0.5, 0.49), WALLS, NO_PLANES)


# These are the start's generators, a step's errors, and the ellipsoid.
@pytest.mark.parametrize("rows", [[], [0], [2], [4], [4, 5]])
def test_the_level_of_a_tube_in_a_thin_ellipsoid(rows):
    for random in trials(20):
        frame, tube = Frame(random.uniform(1e-9, 1e-8, 2), slanted(random, 12)), tube_of()
        along = frame.basis @ random.uniform(1, 2, 2)
        tube.center[:], tube.generators[rows] = frame.center + along, along
        tube.status[sections.GENERATORS], tube.extent[:] = 4, len(rows) * np.abs(along)
        farthest = exact(tube.center) - frame.center + exact(along) * length([1] * len(rows) + [0])
        level = length(frame.metric @ farthest)
        found = sections.level_upper(tube, frame.center, frame.metric, np.inf)
        assert between(level, found, 1.1 * level)


def test_errors_that_vanish_from_their_sum_still_raise_the_level():
    tube = tube_of()
    tube.generators[:80, 0], tube.status[sections.GENERATORS] = [1 - 2e-15, 0, *[5e-17] * 78], 80
    assert at_most(exact(tube.generators).sum(), sections.level_upper(tube, ZERO, np.eye(2), 9.0))


def test_a_fixed_plants_arguments_are_narrowed_to_the_confined_tube():
    for center in (0.0, 1e9):
        tube, work = tube_of(center, 0.1, noise=0.1), SWAP.workspace(0)
        work.low[:], work.high[:] = -np.inf, np.inf
        tight_step._narrow_arguments(work, tube)
        assert between(work.low, exact([[-4], [4]]) * 0.1 + center, work.high)


def test_a_fixed_plant_takes_the_local_model_at_a_level_that_holds_the_tube():
    for random in trials(10):
        center, slope, radius = random.uniform(1, 2, 2), rotation(random), random.choice([0, 0.1])
        sizes, levels = np.full((3, 2), radius), np.array([0.4, 0.55, 0.7])
        local = PackedLocal(center, slope, np.eye(2), levels, sizes, sizes, None, None)
        tube, work, semi_axes = (
            tube_of(center + 0.1, 0.2, noise=0.1),
            SWAP.workspace(0),
            ZERO.copy(),
        )
        assert tight_step._local_level(local, tube) == 2
        tight_step._take_local_model(local, 2, work, tube, semi_axes)
        mean = slope @ (exact(tube.center) - center) + center
        assert at_most(abs(mean - work.value) + radius, work.error)
        assert at_most(radius, semi_axes)


@pytest.mark.parametrize("kernel", ["matern52", "squared_exponential"])
def test_a_fixed_plants_tube_holds_the_bands_of_all_its_steps(kernel, monkeypatch):
    # Compiling for one more shape would take far longer than these few steps.
    monkeypatch.setattr(tube_bounds, "follow_tubes", inspect.unwrap(following.follow_tubes))
    gp, found = far_gp(kernel, 9.0, 0.01), []
    for edge in (0.07, 0.15):
        question = ReachQuestion(3, 0.5, target=Box([-edge], [edge]))
        bounds = bounds_of(truth.problem_of("0.9*x", gp=gp, reach=question, uncertainty="fixed"))
        found.append(risk_from(bounds, 0.0, 0.0, 5.0))
    assert 0.01 * bounds.step.uncertainty.band.factors.min() * (1 + 0.9 + 0.81) > 0.07
    assert found == [1, 0]


def test_a_tube_that_touches_a_set_to_avoid_enters_it():
    tube = tube_of()
    tube.low[:] = tube.high[:] = tube.std[:] = 0.0
    assert risks.entering_risk(tube, sets_of(avoid=(Box([0, 0], [1, 1]),)), 2) == 1


def test_an_ellipsoids_metric_is_rounded_to_the_safe_side():
    for random in trials(10):
        root = slanted(random, 3)
        ellipsoid = Ellipsoid(ZERO, root.T @ root)
        for sign in (1, -1):
            metric = exact(ellipsoid_metric(ellipsoid, inner=sign > 0))
            assert is_semidefinite(sign * (metric.T @ metric - ellipsoid.shape))


def test_the_longest_axis_of_a_thin_ellipsoid():
    for random in trials(10):
        frame = Frame(ZERO, slanted(random, 12))
        tube = tube_of(noise=frame.basis[:, 0])
        axis = length(exact(frame.metric) @ tube.noise[0])
        assert at_most(axis, sections.longest_axis(tube.axes, frame.metric, tube.noise))


@pytest.mark.parametrize("spread", [0.0, 0.3])
def test_the_plane_that_parts_a_tube_from_an_ellipsoid(spread):
    for random in trials(20):
        # The tube lies along the ellipsoid's long axis, and so does its noise.
        turn = rotation(random)
        metric, axis = rotation(random) * [1, 1e8] @ turn, turn[0]
        tube = tube_of(2 * axis, spread * axis, noise=axis)
        along = exact([sum(row * tube.center) for row in metric])
        normal = along @ metric
        margin, std = risks._separating_plane(tube, metric, ZERO)
        nearest = exact(tube.center) - tube.generators[0]
        assert at_most(margin, normal @ nearest - length(along))
        assert at_most(abs(normal @ axis), std)


@pytest.mark.parametrize("shrinkage", [1.0, 0.9])
def test_a_terminal_sets_starts_hold_its_levels(shrinkage, monkeypatch):
    monkeypatch.setattr(np.linalg, "pinv", lambda matrix, **_: shrinkage * np.linalg.inv(matrix))
    for random in trials(15):
        frame = Frame(ZERO, 99 * slanted(random, 12))
        levels, generators = tube_bounds._covering_ellipsoids(frame, random.uniform(4, 9, 1))
        assert at_most(norm(inverse(frame.metric @ exact(generators[0]).T)) * levels[0], 1)


@pytest.mark.parametrize("shrinkage", [1.0, 0.9])
def test_the_level_of_a_core_that_lies_inside_a_target(shrinkage, monkeypatch):
    monkeypatch.setattr(np.linalg, "pinv", lambda matrix, **_: shrinkage * np.linalg.inv(matrix))
    for random in trials(20):
        metric = slanted(random, 12 * (shrinkage == 1))
        monkeypatch.setattr(
            "gpcert.proof.arithmetic.frame.ellipsoid_metric", lambda *_, m=metric, **__: m
        )
        frame = Frame(np.linalg.solve(metric, random.uniform(0, 0.5, 2)), np.eye(2))
        level = frame.radius_within(Ellipsoid(ZERO, np.eye(2)))
        used = length(exact(metric) @ frame.center)
        assert at_most(used + norm(metric) * level, 1)
