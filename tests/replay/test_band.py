"""The band round one fixed plant, its table, and the local model."""

import numpy as np
import pytest
from replay import truth
from replay.rigorous import (
    at_most,
    between,
    chi_square_above,
    exact,
    log,
    sqrt,
    trials,
    within,
)
from replay.truth import Plane

from gpcert._base.errors import ProofError
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.enclosure.band import local_model
from gpcert.proof.enclosure.band.quantile import BandPlan

KERNEL = truth.kernel_of("squared_exponential", [1.0])


def test_the_vertices_and_the_corrections_keep_to_the_risk():
    extras = BandPlan(0.01, 4.0, [4], ()).extras([KERNEL] * 2, np.eye(1), np.ones(1))
    left = exact(0.01) - 17 * chi_square_above(2, exact(16.0))
    std, needed = sqrt(3) / 2 / 32**2, 0
    for k in range(1, 30):
        needed += std / 4 ** (k - 1) * sqrt(2 * log(17 * 2 ** (2 * k) / (left / 2)))
    assert between(needed, extras, 1.01 * needed)
    with pytest.raises(ProofError, match="too narrow"):
        BandPlan(0.01, 4.0, [5], ()).extras([KERNEL] * 2, np.eye(1), np.ones(1))


def cells_of(frame):
    return local_model.SlantedCells(frame, frame.metric, 1.0, 4)


def test_the_local_models_cells_cover_their_zone_or_are_refused():
    cells = cells_of(Frame([0.1], [[1.3]]))
    edges = exact(np.linspace(-1, 1, 5))
    assert cells.are_accurate
    for ends in (edges[:-1], edges[1:]):
        assert within(ends / 1.3 + 0.1, (cells.center + cells.offsets)[:, 0], cells.sides[0])
        assert at_most(cells.least_levels, abs(ends))
    assert not cells_of(Frame([1e12], [[1.3]])).are_accurate
    poor = Frame([0], [[1]])
    poor.__dict__["_inverse"] = np.array([[0.9]]), np.array([[0.2]])
    assert not cells_of(poor).are_accurate


@pytest.mark.parametrize("part", ["value", "slope", "spread", "error"])
def test_the_local_models_distance_from_the_mean(part):
    for random in trials(8):
        cells, slope = (
            cells_of(Frame(random.uniform(1, 2, 1), [[1.3]])),
            random.uniform(1, 2, (1, 1)),
        )
        plane = Plane(1)
        plane.value, plane.slope = cells.center - slope @ cells.center, slope
        setattr(plane, part, getattr(plane, part) + random.choice([0, 0.1]))
        found = local_model._residuals(plane, cells, slope, 0.01)[0]
        for side in exact([-cells.sides[0], cells.sides[0]]):
            state = side + plane.centers[0]
            assert within(
                plane.at_worst(state), slope @ (state - cells.center) + cells.center, found
            )
