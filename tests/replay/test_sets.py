"""Zonotopes, frames, and cells with cuts."""

import numpy as np
import pytest
from mpmath import iv
from replay.rigorous import (
    CORNERS,
    SIZES,
    at_most,
    determinant,
    exact,
    float_above,
    float_below,
    inverse,
    is_semidefinite,
    largest,
    length,
    scattered,
    slanted,
    trials,
)

from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic import cut_volumes, cuts, zonotope
from gpcert.proof.arithmetic.cells import CellRegion
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import midpoint_radius

AXES = (0, 0)


@pytest.mark.parametrize("size", SIZES)
def test_spans_and_the_errors_of_a_linear_map(size):
    for random in trials(15):
        generators, spans = size * random.standard_normal((3, 2)), np.zeros(2)
        zonotope.measure_spans(AXES, generators, 1, 3, spans)
        assert at_most(abs(exact(generators[0])) + length(generators[1:].T), spans)

        slope, error = size * random.standard_normal((2, 2)), size * random.choice([0, 1e9], 2)
        mapped, box = generators[:1].copy(), np.zeros((2, 2))
        zonotope.map_generators(AXES, slope, mapped, 1)
        zonotope.write_errors(AXES, AXES, slope, error * size, np.abs(generators[0]), box)
        moved = abs(exact(slope) @ exact(generators[0]) - exact(mapped[0]))
        assert at_most(moved + exact(error * size), box.diagonal())


@pytest.mark.parametrize("size", SIZES)
def test_an_ellipsoid_takes_in_segments_and_variances(size):
    for random in trials(10):
        old, stds = size * slanted(random, 9), size * random.uniform(0, 1, 2)
        new, columns = old.copy(), size * random.standard_normal((2, 3))
        zonotope.add_variances(AXES, stds, columns[:, 1:], new)
        gained = exact(new).T @ exact(new) - exact(old).T @ exact(old)
        gained -= exact(columns[:, 1:]) @ exact(columns[:, 1:]).T
        assert is_semidefinite(gained - np.diag(exact(stds) ** 2))

        # Parallel segments leave no room to spare along themselves.
        segments = np.outer(random.uniform(1, 2, 2), old[0])
        new = np.array([old[0], [0, 0]])
        zonotope.fold_into_ellipsoid(AXES, np.eye(2), segments, new)
        for direction in exact([old[0], [old[0, 1], -old[0, 0]]]):
            needed = abs(exact([old[0], *segments]) @ direction).sum()
            assert at_most(needed, length(exact(new) @ direction))


def test_a_frames_levels_widths_and_volume():
    for random in trials(25):
        frame = Frame(
            random.standard_normal(2),
            slanted(random, 13) if random.integers(4) else np.diag(random.uniform(1, 2, 2)),
        )
        metric, basis = exact(frame.metric), inverse(frame.metric)
        point = frame.points(random.standard_normal(2))
        assert at_most(
            length(metric @ (exact(point) - exact(frame.center))), frame.level_upper(point)
        )
        for radii in np.outer(SIZES, random.uniform(0, 1, 2)):
            levels = length(exact(CORNERS * radii) @ metric.T)
            assert at_most(levels, frame.box_level_upper(radii))
        assert at_most(length(basis), frame.half_widths_upper)
        box = Box(frame.center - 0.7, frame.center + 9)
        reach = length(basis) * frame.radius_within(box)
        assert at_most(reach, exact(frame.center) - exact(box.low))
        assert at_most(frame.volume_lower(0.3), iv.pi * exact(0.3) ** 2 / abs(determinant(metric)))


def test_the_level_of_an_interval():
    for random in trials(100):
        metric, radius = random.uniform(1, 2, 2)
        level = Frame([0], [[metric]]).box_level_upper(np.array([radius]))
        assert at_most(exact(metric) * radius, level)


def test_a_frames_ellipsoid_lies_between_two_levels():
    for random in trials(20):
        frame, radius = Frame([0, 0], slanted(random, random.choice([0, 7]))), random.uniform(1, 2)
        shape = exact(frame.ellipsoid(radius).shape) * exact(radius) ** 2
        gram = exact(frame.metric).T @ exact(frame.metric)
        assert is_semidefinite(shape - gram)
        assert is_semidefinite(gram * exact(frame.ellipsoid_slack) ** 2 - shape)


def test_a_point_just_past_a_plane_is_not_within_it():
    for random in trials(100):
        low, high = -random.uniform(1, 2, 2), random.uniform(1, 2, 2)
        middle, radius = exact(
            np.transpose([midpoint_radius(*ends) for ends in zip(low, high, strict=True)])
        )
        plane, along = random.uniform(-0.5, 0.5, 3).astype(np.float32), random.uniform(-1, 1)
        (a, b, limit), first = exact(plane), (exact(along) - middle[0]) / radius[0]
        edge = (limit - a * first) / b * radius[1] + middle[1]
        past = float_above(edge) if plane[1] > 0 else float_below(edge)
        assert not cuts.within_cuts(plane[None], low, high, np.array([along, past]))


@pytest.mark.parametrize("size", [1.0, 1e-320])
def test_a_plane_implies_nothing_tighter_than_itself(size):
    for random in trials(100):
        known = np.append(random.uniform(1, 2, 2), random.uniform(-0.5, 0.5))
        normal = known[:2] * random.uniform(1, 2) * size
        # The ends of the known plane within the cell.
        a, b, limit = exact(known)
        ends = [((limit - b * y) / a, y) if a > b else (y, (limit - a * y) / b) for y in (-1, 1)]
        ends = [end for end in ends if at_most(abs(exact(end)), 1)]
        if ends:
            highest = largest(exact(ends) @ exact(normal))
            assert not cuts.implies(known, np.append(normal, float_below(highest)))


@pytest.mark.parametrize("origin", [0.0, 1e9])
def test_the_volume_of_a_cut_cell(origin):
    for random in trials(20):
        low = origin + scattered(random, -1, 0, 2)
        domain = Box(low, low + random.uniform(1, 2, 2))
        sides = exact(domain.high) - exact(low)
        leaf = np.zeros(1, np.int32), np.zeros(1, np.int8), np.ones(1, bool)
        whole = CellRegion(domain, *leaf, np.zeros(0, np.int32), np.zeros((0, 3), np.float32))
        assert at_most(whole.volume_lower, sides.prod())

        plane = np.array([[random.uniform(1, 2), 0, random.uniform(-0.9, 0.9)]], np.float32)
        middle, radius = exact(midpoint_radius(low[0], domain.high[0]))
        kept = middle + radius * exact(plane[0, 2]) / exact(plane[0, 0]) - low[0]
        cut = CellRegion(domain, *leaf, np.zeros(1, np.int32), plane)
        assert at_most(cut.volume_lower, kept * sides[1])
        assert at_most(kept * sides[1] * 0.999, cut.volume_lower)


def test_the_length_that_a_plane_keeps_along_an_axis_that_it_nearly_follows():
    for random in trials(20):
        plane, place = np.array([[1e-9, random.uniform(1, 2), 0.3]], np.float32), np.zeros(2)
        slope, other, limit = exact(plane[0])
        place[1] = float_below(limit / other)
        kept = (1 + (limit - other * place[1]) / slope) / 2
        assert at_most(cut_volumes._kept_length(plane, place, np.ones(2), 0, 0, 0.0), kept)


def test_a_plane_does_not_imply_a_tilted_one_that_cuts_off_a_corner():
    assert not cuts.implies(np.array([1.0, 0, 0]), np.array([1.0, 1, 0.9]))
    assert cuts.implies(np.array([1.0, 0, 0]), np.array([1.0, 1, 1.1]))


def test_a_frames_reach_over_one_with_another_centre():
    assert at_most(7, Frame([0], [[2]]).reach_upper(Frame([3], [[2]])))
