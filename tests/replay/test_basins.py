"""Cells that hold a start whose run fails are refused."""

import numpy as np
import pytest
from replay import truth

from gpcert import ProofError
from gpcert.proof.arithmetic.cells import CellRegion
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability.basin import Basin, BasinSettings
from gpcert.proof.claims.stability.demands import plain_demands
from gpcert.search.uncertainty import planned_step

# In one state, nodes 3 to 6 are [0, 1/2], [1/2, 1], [0, 1/4] and [1/4, 1/2].
CHILDREN = np.array([1, 0, 3, 5, 0, 0, 0], np.int32)


def verify(formulas, core, children, steps, cut=None):
    """`steps` maps each claimed cell to its steps, by rising rank. `cut` cuts the first."""
    step, accepted = planned_step(truth.problem_of(*formulas)), np.zeros(len(children), bool)
    accepted[list(steps)] = True
    planes = np.array([cut] if cut else [], np.float32).reshape(-1, len(formulas) + 1)
    cuts = np.array(list(steps)[: len(planes)], np.int32), planes
    cells = CellRegion(step.domain, children, np.zeros(len(children), np.int8), accepted, *cuts)
    claims = np.array([(list(steps).index(cell), steps[cell]) for cell in sorted(steps)], np.int16)
    basin = Basin(core, cells, *claims.T, BasinSettings(4, 0.0, 0.0), step.plan)
    basin.verify(step, plain_demands(step.domain))


@pytest.mark.parametrize("steps", [{6: 0}, {6: 9}, {5: 9, 6: 3}])
def test_a_cell_that_holds_another_equilibrium_is_refused(steps):
    loop, core = ["x/2 + x**2"], Core(Frame([0], [[1]]), 0.12, 0.75, 1e-9, 0.12)
    verify(loop, core, CHILDREN, {5: 9})
    with pytest.raises(ProofError, match="could not be proved"):
        verify(loop, core, CHILDREN, steps)


def test_a_cell_whose_runs_cross_a_wall_and_come_back_is_refused():
    core = Core(Frame([0, 0], np.diag([1.0, 10.0])), 0.9, 0.5, 1e-9, 0.9)
    root = np.zeros(1, np.int32)
    verify(["0.9*y", "0"], core, root, {0: 2})
    with pytest.raises(ProofError, match="could not be proved"):
        verify(["1.1*y", "0"], core, root, {0: 2})


def test_nothing_lands_in_the_part_of_a_cell_that_was_cut_off():
    # Runs from x > 5/6 leave the domain, and those from x < −1/2 first go to (0.9, 0).
    loop = ["min(max(-20*x - 8, 0), 0.9)", "1.2*x*min(max(20*x - 8, 0), 1)"]
    core = Core(Frame([0, 0], np.eye(2)), 0.3, 0.5, 1e-9, 0.3)
    quarters, cut = np.array([1, 3, 5, 0, 0, 0, 0], np.int32), [1, 0, 0]
    verify(loop, core, quarters, {6: 2}, cut)
    with pytest.raises(ProofError, match="could not be proved"):
        verify(loop, core, quarters, {6: 2, 3: 1}, cut)


def test_a_tube_has_not_landed_if_only_its_middle_is_in_proved_cells():
    # It takes [1/4, 1/2] to [−0.2, 0.6], and has an equilibrium there.
    loop = ["3.2*max(x - 0.25, 0) - 0.2*min(max(20*x - 4, 0), 1)"]
    core = Core(Frame([0], [[1]]), 0.15, 0.5, 1e-9, 0.15)
    verify(loop, core, CHILDREN, {1: 1, 5: 2})
    with pytest.raises(ProofError, match="could not be proved"):
        verify(loop, core, CHILDREN, {1: 1, 5: 2, 6: 1})
