"""A stability tube's step, its walls and its landing."""

import numpy as np
import pytest
from replay import truth
from replay.rigorous import (
    CORNERS,
    at_most,
    between,
    exact,
    float_below,
    length,
    scattered,
    slanted,
    trials,
    within,
)

from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability import tube as tubes

NO_PLANES = np.zeros((0, 3), np.float32)


def parts_of(*formulas, radius=2.0):
    enclosure = truth.enclosure_of(*formulas, domain=Box([-radius] * 2, [radius] * 2))
    goal = tubes.new_goal(enclosure, Core(Frame([0, 0], np.eye(2)), 1, 0.5, 0, 0), None)
    return enclosure, enclosure.confined, goal, tubes.new_tube(enclosure.confined)


@pytest.mark.parametrize(
    ("formulas", "origin", "width"), [(("x*x + y/2", "x"), 0.1, 0.1), (("y", "x"), 1e6, 1e-6)]
)
def test_a_tube_holds_the_runs_from_its_corners(formulas, origin, width):
    enclosure, packed, goal, tube = parts_of(*formulas, radius=1e7)
    for random in trials(5):
        low = origin * random.uniform(1, 2, 2)
        tolerance = tubes.start(packed, goal, tube, low, low + width)
        states = exact(CORNERS) @ tube.generators[:2] + tube.center
        for step in range(5):
            assert tubes.advance(packed, enclosure.workspace(0), goal, tube, step, tolerance)
            states = np.array([truth.mean(enclosure.loop, state) for state in states])
            assert within(states, exact(CORNERS) @ tube.generators[:2] + tube.center, tube.errors)
            assert between(tube.low, states, tube.high)


def test_the_bounding_box_of_a_tube_with_no_errors(monkeypatch):
    # Swapping the states rounds nothing.
    monkeypatch.setattr(tubes, "write_errors", lambda *_: None)
    enclosure, packed, goal, tube = parts_of("y", "x")
    tube.generators[:2] = [[1, 1], [1e-17, 1e-17]]
    tubes.advance(packed, enclosure.workspace(0), goal, tube, 0, 0.0)
    assert at_most(exact(tube.generators).sum(axis=0), tube.high)


def test_a_tube_takes_in_the_band():
    enclosure, packed, goal, tube = parts_of("y", "x")
    tubes.start(packed, goal, tube, np.zeros(2), np.ones(2))
    tube.widths[:] = 0.1
    tubes.advance(packed, enclosure.workspace(0), goal, tube, 0, 0.0)
    assert at_most(0.1, tube.errors)


def test_a_cut_keeps_starts_clear_of_the_wall():
    _, packed, _, tube = parts_of("y", "x")
    for random in trials(30):
        tube.center[0], tube.errors[0] = random.uniform(0, 0.5, 2)
        tube.generators[:2, 0], tube.high[0] = 1.0, 2.0
        assert tubes.needs_cut(packed, tube, 1, NO_PLANES)
        assert at_most(exact(tube.wall[2]) + tube.center[0] + tube.errors[0], 2.0)


def test_generators_that_vanish_from_their_sum_still_reach_the_wall():
    _, packed, _, tube = parts_of("y", "x")
    generators = np.array([[2 - 2e-15], *[[1e-16]] * 23])
    assert at_most(2, exact(generators).sum())
    tube = tube._replace(generators=generators, high=np.full(1, 2.0), wall=np.zeros(25))
    assert tubes.needs_cut(packed._replace(states=(0,) * 24), tube, 1, NO_PLANES)


@pytest.mark.parametrize("rows", [[], [0], [2], [-1, -2]])
def test_a_tube_that_barely_leaves_the_core_has_not_landed(rows):
    _, packed, goal, tube = parts_of("y", "x")
    for random in trials(30):
        frame = Frame(scattered(random, -9, -8, 2), slanted(random, 12))
        along = frame.basis @ random.uniform(0.1, 0.2, 2)
        tube.center[:], tube.generators[rows] = frame.center + along, along
        tube.errors[:] = np.abs(tube.generators[2:]).sum(axis=0)
        farthest = exact(tube.center) - frame.center + exact(along) * length([1] * len(rows) + [0])
        radius = float_below(length(frame.metric @ farthest))
        goal = goal._replace(center=frame.center, metric=frame.metric, radius=radius)
        assert not tubes._in_core(packed.states, goal, tube)
        assert tubes._in_core(packed.states, goal._replace(radius=1.1 * radius), tube)


def test_errors_that_vanish_from_their_sum_still_leave_the_core():
    _, packed, goal, tube = parts_of("y", "x")
    generators = np.array([[1 - 2e-15, 0], *[[5e-17, 0]] * 50])
    assert at_most(1, exact(generators[:-2]).sum())
    assert not tubes._in_core(packed.states, goal, tube._replace(generators=generators))
