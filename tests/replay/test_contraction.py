"""The drift lemma's rounding, against exact arithmetic on very thin ellipsoids."""

import numpy as np
import pytest
from replay.rigorous import (
    CORNERS,
    at_most,
    exact,
    float_above,
    inverse,
    is_semidefinite,
    length,
    norm,
    rotation,
    slanted,
    trials,
    within,
)
from replay.truth import Plane

from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.contraction import Cells, cell_images, enclose_cells
from gpcert.proof.claims.drift import noise_in_metric, stretch_for

ZERO = np.zeros(2)


def test_a_hull_holds_its_frames_set():
    for random in trials(20):
        frame = Frame(ZERO, slanted(random, 12))
        product = exact(frame.metric) @ frame.hull
        assert is_semidefinite(product.T @ product - np.eye(2))
        assert at_most(norm(product), frame.own_reach)


def test_padded_cells_hold_the_regions_cells():
    for random in trials(10):
        region = Frame(1e6 * random.standard_normal(2), slanted(random, 1))
        cell = Cells.of_boxes(np.array([[0.25, -0.5]]), np.array([[0.5, 0.0]]))
        points, sides, _ = enclose_cells(Plane(2), region, cell)
        for place in exact(CORNERS) * cell.halves + cell.centers:
            state = region.hull @ place + region.center
            assert within(inverse(sides[0]) @ (state - points[0]), 0, 1)


@pytest.mark.parametrize("part", ["value", "slope", "spread", "error"])
@pytest.mark.parametrize("own_frame", [True, False])
def test_the_drift_at_a_cells_corners(part, own_frame):
    for random in trials(8):
        region, rate = Frame(ZERO, slanted(random, random.choice([0, 9]))), random.uniform(0, 1)
        frame = region if own_frame else Frame(ZERO, 2 * region.metric)
        turn = region.hull @ rotation(random)
        plane = Plane.with_only(part, turn @ region.metric if part == "slope" else turn, ZERO)
        low = random.uniform(-0.3, 0.4, (1, 2))
        cell = Cells.of_boxes(low, low + random.choice([0, 0.3]))
        excess = cell_images(plane, region, cell, frame).excess_upper(rate, -np.inf)
        for place in exact(CORNERS) * cell.halves + cell.centers:
            state = region.hull @ place
            levels = length(np.array([plane.at_worst(state), state]) @ frame.metric.T)
            assert at_most(levels[0] - levels[1] * rate, excess)


@pytest.mark.parametrize("shrinkage", [1.0, 0.8])
def test_the_drift_throughout_a_cell_or_shell_of_an_affine_loop(shrinkage, monkeypatch):
    # Inverses and eigenvectors are only candidates, so poor ones must do no harm.
    eigh = np.linalg.eigh
    monkeypatch.setattr(np.linalg, "pinv", lambda matrix, **_: shrinkage * np.linalg.inv(matrix))
    monkeypatch.setattr(np.linalg, "eigh", lambda form: (eigh(form)[0], shrinkage * eigh(form)[1]))
    for random in trials(300):
        frame, rate = Frame(ZERO, np.eye(2)), random.uniform(0, 1)
        plane = Plane.with_only("slope", 0.4 * random.standard_normal((2, 2)), ZERO)
        plane.value = random.choice([0, 0.1]) * random.standard_normal(2)
        low = random.uniform(-1, 0.5, (1, 2))
        box = Cells.of_boxes(low, low + random.uniform(0, 0.5, 2))
        for cell in (box, Cells.of_shells(np.sort(random.uniform([0, 0.6], [0.3, 1])), 2)):
            points = cell.centers + cell.halves * random.uniform(-1, 1, (500, 2))
            radii, states = np.linalg.norm(points, axis=1), points @ frame.hull.T
            excess = np.linalg.norm(states @ plane.slope.T + plane.value, axis=1)
            excess -= rate * np.linalg.norm(states, axis=1)
            held = (cell.nearest <= radii) & (radii <= cell.farthest)
            assert excess[held].max() <= cell_images(plane, frame, cell, frame).excess_upper(
                rate, -np.inf
            )


def test_a_point_that_barely_fails_to_contract_is_not_passed():
    frame = Frame([0], [[1]])
    for random in trials(60):
        rate, at = random.uniform(0.5, 1, 2)
        plane = Plane(1)
        plane.value = np.array([float_above(exact(rate) * at * frame.hull[0, 0])])
        point = Cells.of_boxes(np.array([[at]]), np.array([[at]]))
        assert 0 < cell_images(plane, frame, point, frame).excess_upper(rate, -np.inf)[0] < 1e-9


def test_the_stretch_follows_the_exact_noise():
    for random in trials(5):
        metric, std = slanted(random, 1), random.uniform(1, 2, 2)
        stretch, factor = exact(stretch_for(metric, std, 0.9)), exact(metric) * std
        wanted = inverse(np.eye(2) - factor @ factor.T * 0.9 / noise_in_metric(metric, std)[0])
        assert is_semidefinite(stretch.T @ stretch - wanted)


def test_the_next_mean_is_stretched_before_its_level_is_taken():
    frame, point = Frame([0], [[1]]), Cells.of_boxes(np.zeros((1, 1)), np.zeros((1, 1)))
    plane = Plane.with_only("value", np.array([[0.25]]), np.zeros(1))
    assert at_most(
        0.75, cell_images(plane, frame, point, frame, stretch=3 * np.eye(1)).excess_upper(0.5)
    )
