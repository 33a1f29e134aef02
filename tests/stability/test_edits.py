"""`check` must reject each edit of a result that makes its claim false."""

from dataclasses import replace

import numpy as np
import pytest
from loops import random_loop

import gpcert
from gpcert._base.errors import InputError, ProofError
from gpcert.model.problem import Problem
from gpcert.model.questions.stability import StabilityQuestion
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.cells import CellRegion


@pytest.fixture(scope="module")
def result():
    loop = random_loop(np.random.default_rng(1))
    question = StabilityQuestion([0, 0], [0.5, 0.5], disturbance=[[0.001, 0.001]])
    return gpcert.stability(
        Problem(loop.model, loop.controller, Box([-1.5, -0.8], [1.5, 0.8]), question)
    )


def with_basin(result, **changes):
    return replace(result, basin=replace(result.basin, **changes))


def with_problem(result, **changes):
    return replace(result, problem=replace(result.problem, **changes))


def accept_every_leaf(result):
    cells = replace(result.basin.cells, accepted=result.basin.cells.children == 0)
    count = cells.accepted.sum()
    return with_basin(
        result, cells=cells, ranks=np.full(count, 9, np.int16), steps=np.zeros(count, np.int16)
    )


def accept_the_whole_domain(result):
    """A cell that lands in itself would prove anything."""
    nothing = np.zeros(0, np.int32), np.zeros((0, 3), np.float32)
    cells = CellRegion(
        result.problem.domain,
        np.zeros(1, np.int32),
        np.zeros(1, np.int8),
        np.ones(1, bool),
        *nothing,
    )
    return with_basin(result, cells=cells, ranks=np.ones(1, np.int16), steps=np.zeros(1, np.int16))


def move_the_cuts_out(result):
    cuts = result.basin.cells.cuts + np.float32([0, 0, 0.05])
    assert len(cuts)
    return with_basin(result, cells=replace(result.basin.cells, cuts=cuts))


def stretch_the_cells(result):
    domain = result.problem.domain
    return with_basin(
        result, cells=replace(result.basin.cells, domain=Box(1.01 * domain.low, 1.01 * domain.high))
    )


def edit_core(**changes):
    return lambda result: with_basin(result, core=replace(result.basin.core, **changes))


def enlarge_the_core(result):
    frame = result.basin.core.frame
    return edit_core(frame=replace(frame, metric=frame.metric / 1.5), radius=1.0)(result)


def weaken_the_input(result):
    controller = result.problem.controller
    return with_problem(result, controller=replace(controller, limits=0.98 * controller.limits))


def scale_the_weights(result):
    model = result.problem.model
    posteriors = [replace(gp, weights=1.02 * gp.weights) for gp in model.posteriors]
    return with_problem(result, model=replace(model, posteriors=posteriors))


def without_a_region(result):
    return replace(result, basin=None, disturbance_core=None, gain_margins=None)


EDITS = {
    "every leaf": accept_every_leaf,
    "circular": accept_the_whole_domain,
    "cuts": move_the_cuts_out,
    "cells": stretch_the_cells,
    "core": enlarge_the_core,
    "rate": edit_core(rate=0.3),
    "offset": edit_core(offset=0.0),
    "inner": edit_core(inner=0.0),
    "limits": weaken_the_input,
    "weights": scale_the_weights,
    "target": lambda r: with_problem(
        r, stability=replace(r.question, target=[1, 0], tolerance=[0.1, 0.1])
    ),
    "equilibrium": lambda r: replace(r, equilibrium=r.equilibrium + 0.01),
    "spectral radius": lambda r: replace(r, spectral_radius=0.1),
    "disturbance": lambda r: replace(r, disturbance_core=replace(r.disturbance_core, rate=0.3)),
    "refuted": lambda r: replace(without_a_region(r), verdict="refuted"),
    "verdict": without_a_region,
}


def test_a_saved_result_holds(result, tmp_path):
    result.save(tmp_path / "region.gpcert")
    loaded = gpcert.load(tmp_path / "region.gpcert")
    gpcert.check(loaded)
    assert loaded.summary() == result.summary()


def test_the_wording_of_the_claim_cannot_be_edited(result):
    assert replace(result, reason="The whole domain converges.").headline() == result.headline()


@pytest.mark.parametrize("edit", EDITS)
def test_rejects(result, edit):
    with pytest.raises(ProofError):
        EDITS[edit](result).verify()


@pytest.mark.parametrize("field", ["children", "axes", "cut_cells"])
@pytest.mark.parametrize("value", [-3, 100])
def test_a_broken_tree_never_reaches_compiled_code(result, field, value):
    array = getattr(result.basin.cells, field).copy()
    array[0] = value if field != "cut_cells" else value * 10**5
    with pytest.raises(InputError):
        replace(result.basin.cells, **{field: array})
