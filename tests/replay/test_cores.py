"""The contracting core, what follows from its rate, and the stochastic core."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from replay import truth
from replay.rigorous import (
    at_most,
    exact,
    is_semidefinite,
    slanted,
    trials,
)
from replay.truth import Plane

from gpcert._base.errors import ProofError
from gpcert.model.questions.stability import Settle
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims import core as contraction
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability import margins
from gpcert.proof.claims.stability.certificate import _around
from gpcert.search.covers import covered_core
from gpcert.search.uncertainty import planned_step

LINE = Frame([0], [[1]])


@pytest.mark.parametrize("offset", [0.0, 0.001])
def test_a_core_ends_where_the_loop_stops_contracting(offset):
    enclosure = planned_step(truth.problem_of(f"x/2 + x**2 + {offset}"))
    assert at_most(offset, contraction.offset_upper(enclosure, LINE))
    assert contraction.is_lipschitz(enclosure, LINE, 0.12, 0.75)
    assert not contraction.is_lipschitz(enclosure, LINE, 0.126, 0.75)
    core = Core(LINE, 1.0, 0.75, 1.01 * offset + 1e-9, 0.0)
    core = covered_core(enclosure, core, 800)
    assert 0.24 < core.radius <= 0.2501
    contraction.verify_core(enclosure, core)
    for edited in (replace(core, radius=0.251), replace(core, cover=None)):
        with pytest.raises(ProofError):
            contraction.verify_core(enclosure, edited)


def test_a_core_allows_for_a_bounded_error_and_an_offset():
    for part in ("value", "error", "spread"):
        plane = Plane.with_only(part, np.array([[0.01]]), np.zeros(1))
        assert at_most(0.01, contraction.offset_upper(plane, LINE))
        assert covered_core(plane, Core(LINE, 1.0, 0.5, 0.009, 0.001), 800) is None


@pytest.mark.parametrize("given", [1e-9, 0.6, 1 - 1e-9])
def test_what_follows_from_a_cores_rate(given):
    for random in trials(25):
        share, radius = random.choice([0.3, 1 - 1e-8]), random.uniform(0.5, 1)
        core, rate = Core(LINE, radius, given, share * (1 - given) * radius, 0.0), exact(given)
        floor, room = core.offset / (1 - rate), (1 - rate) * radius - core.offset
        assert at_most(floor, core.floor)
        assert at_most(margins.largest_disturbance(core), room)
        settling = margins.settling_radius(core, Settle(np.array([0.7 * radius]), 1))
        # The run may step to one side of the centre, with the equilibrium on the other.
        assert settling <= 0 or at_most(rate * settling + core.offset + floor, 0.7 * radius)

        bounds = np.array([[float(room.mid) + given * (1 - given) * radius / 2], [0.0]])
        start, end = margins.disturbed_radii(core, bounds)
        assert at_most(rate * start + core.offset + bounds[0, 0], radius)
        assert at_most(floor, end)


def test_the_stated_end_holds_more_than_its_level():
    for random in trials(10):
        core = Core(Frame([0, 0], slanted(random, 7)), 1.0, 0.5, 0.1, 0.0)
        gram = exact(core.frame.metric).T @ core.frame.metric
        assert is_semidefinite(
            gram / exact(0.3) ** 2 - _around(SimpleNamespace(frame=core.frame, floor=0.3)).shape
        )
