"""A stored plan may have been edited. It is then refused, or its bounds still hold."""

from dataclasses import replace

import numpy as np
import pytest
from loops import random_loop
from saved import cases

import gpcert
from gpcert import InputError, ProofError
from gpcert.model.problem import Problem
from gpcert.model.sets.box import Box
from gpcert.proof.enclosure.band.series_nodes import SeriesPlan
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.deviation.lattice import CellGrid, Lattice
from gpcert.proof.enclosure.deviation.table import look_up
from gpcert.proof.enclosure.uncertainty import StdGrid, Uncertainty, UncertaintyPlan
from gpcert.search.uncertainty import plan_uncertainty


def planned(uncertainty, kernel="matern52", for_tubes=True):
    loop = random_loop(np.random.default_rng(1), kernel, "linear")
    problem = Problem(loop.model, loop.controller, Box([-1, -1], [1, 1]), uncertainty=uncertainty)
    enclosure = Enclosure(problem.loop, problem.domain)
    return problem, enclosure, plan_uncertainty(problem, enclosure, for_tubes=for_tubes)


@pytest.fixture(scope="module")
def rough():
    return planned("fixed")


def with_zone(plan, **changes):
    return replace(plan, zones=(*plan.zones[:-1], replace(plan.zones[-1], **changes)))


def with_band(plan, **changes):
    return with_zone(plan, band=replace(plan.zones[-1].band, **changes))


def with_slanted(plan, **changes):
    first = replace(plan.local.zones[0], **changes)
    return replace(plan, local=replace(plan.local, zones=(first,)))


def slanted_band(plan, **changes):
    return with_slanted(plan, band=replace(plan.local.zones[0].band, **changes))


EDITS = {
    "no zones": (lambda p: replace(p, zones=()), "does not match"),
    "a smaller box": (lambda p: with_zone(p, box=Box([-1, -1, 0], [1, 1, 0.01])), "not cover"),
    "more risk": (lambda p: with_band(p, risk=1.001 * p.zones[-1].band.risk), "add up"),
    "a zone twice": (lambda p: replace(p, zones=(p.zones[0], *p.zones)), "add up"),
    "more local risk": (lambda p: slanted_band(p, risk=0.006), "add up"),
    "a lower factor": (lambda p: with_band(p, factor=0.99 * p.zones[-1].band.factor), "narrow"),
    "a lower local factor": (lambda p: slanted_band(p, factor=3.0), "narrow"),
    "a finer lattice": (lambda p: with_band(p, halvings=p.zones[-1].band.halvings + 1), "narrow"),
    "a coarser lattice than the cells": (lambda p: with_band(p, halvings=[0, 0, -1]), "halvings"),
    "a negative risk": (lambda p: with_band(p, risk=-0.1), "risk must"),
    "no expansions": (lambda p: with_band(p, expansions=()), "does not match"),
    "too many cells": (lambda p: with_zone(p, counts=[1024] * 3), "cells"),
    "too many local cells": (lambda p: with_slanted(p, across=1000), "cells"),
    "series of a rough GP": (
        lambda p: replace(p, series=SeriesPlan([[1] * 3] * 2, [1, 1])),
        "no ser",
    ),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_unsound_plan_is_refused(rough, name):
    (problem, enclosure, plan), (edit, message) = rough, EDITS[name]
    with pytest.raises((ProofError, InputError), match=message):
        assert Uncertainty(problem, enclosure, edit(plan)).local_model


def test_a_plan_serves_only_its_own_reading_and_confidence(rough):
    problem, enclosure, plan = rough
    with pytest.raises(ProofError, match="does not match"):
        Uncertainty(replace(problem, uncertainty="redrawn"), enclosure, plan)
    with pytest.raises(ProofError, match="add up"):
        Uncertainty(replace(problem, confidence=0.991), enclosure, plan)


def test_all_of_a_problems_certificates_rest_on_the_same_zones(rough):
    plain = planned("fixed", for_tubes=False)[2]
    assert plain.local is plain.series is None
    for first, second in zip(plain.zones, rough[2].zones, strict=True):
        assert np.array_equal([first.box.low, first.box.high], [second.box.low, second.box.high])
        assert np.array_equal(first.band.halvings, second.band.halvings)
        assert (first.band.risk, first.band.factor) == (second.band.risk, second.band.factor)


def test_tubes_cannot_leave_out_a_redrawn_gps_variance():
    problem, enclosure, plan = planned("redrawn")
    flat = StdGrid(CellGrid(Lattice([0, 0, 0], [1, 1, 0]), [1, 1, 1]), plan.grids[0].expansions)
    for grids in ((), (flat, flat)):
        with pytest.raises(ProofError, match="grid"):
            assert Uncertainty(problem, enclosure, UncertaintyPlan(grids)).table


@pytest.mark.parametrize("seed", range(4))
def test_any_grid_and_any_lattice_give_true_bounds(seed):
    (problem, enclosure, _), random = planned("redrawn"), np.random.default_rng(seed)
    steps = random.uniform(0.05, 0.4, (2, 3)) * [[1, 1, 1], random.integers(2, size=3)]
    corners, nodes = map(Lattice, random.uniform(-1.2, -0.5, (2, 3)), steps)
    grid = StdGrid(CellGrid(corners, [9, 9, 9]), nodes)
    uncertainty = Uncertainty(problem, enclosure, UncertaintyPlan((grid, grid)))
    points = problem.domain.sample(50, random)
    rows, stds = problem.loop.rows(points), problem.predict(points)[1]
    lower, upper = uncertainty.std_bounds(rows, rows, precision=0.1 * seed)
    assert ((lower <= stds * 1.0001) & (stds <= upper * 1.0001)).all()
    latent, scratch = np.zeros(rows[:, :2].shape), np.zeros((3, 3), np.int64)
    for row, out in zip(rows, latent, strict=True):
        while not look_up(uncertainty.table, row, row, scratch, out):
            assert uncertainty.fill()
    assert (stds <= np.hypot(latent, problem.loop.noise_std) * 1.0001).all()
    assert not uncertainty.band_widths(rows, rows).any()


def test_a_region_and_its_given_starts_cannot_each_spend_the_whole_risk():
    keys = cases.REACH | {"start": [{"box": [[0.0, 0.1]]}], "method": "tubes"}
    result = cases.answer("reach", keys, model=cases.learned(uncertainty="fixed"))
    assert result.tubes.volume > 0
    assert result.cover.lower > 0
    gpcert.check(result)

    plan = result.cover.plan
    other = with_band(plan.uncertainty, factor=1.0001 * plan.uncertainty.zones[-1].band.factor)
    cover = replace(result.cover, plan=replace(plan, uncertainty=other), lower=0.9)
    gpcert.check(replace(result, cover=cover, tubes=None))
    with pytest.raises(ProofError, match="different bands"):
        gpcert.check(replace(result, cover=cover))


@pytest.mark.parametrize("dropped", ["tubes", "cover"])
def test_a_query_rests_on_the_stored_band(dropped):
    keys = cases.REACH | {"start": [{"box": [[0.0, 0.1]]}], "method": "tubes"}
    result = cases.answer("reach", keys, model=cases.learned("matern52", uncertainty="fixed"))
    kept = "cover" if dropped == "tubes" else "tubes"
    evidence, band = getattr(result, kept), result.tubes.plan.uncertainty
    outermost = UncertaintyPlan(zones=band.zones[-1:])
    wider = with_band(outermost, factor=20 * band.zones[-1].band.factor)
    evidence = replace(evidence, plan=replace(evidence.plan, uncertainty=wider))
    loose = replace(result, **{dropped: None, kept: evidence})
    assert loose.bounds([[0.05]])[0] <= 0.9 < result.bounds([[0.05]])[0]
