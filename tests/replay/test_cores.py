"""The contracting core, what follows from its rate, and the stochastic core."""

import numpy as np
import pytest
from replay import truth
from replay.rigorous import (
    CORNERS,
    at_most,
    exact,
    float_above,
    float_below,
    gamma,
    inverse,
    is_semidefinite,
    length,
    nearest,
    norm,
    rotation,
    slanted,
    trials,
    within,
)
from replay.truth import Plane, chernoff

from gpcert.model.questions.stability import Settle
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.tails import chernoff_tail_upper
from gpcert.proof.claims import core as contraction
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.drift import Drift, noise_in_metric
from gpcert.proof.claims.stability import margins
from gpcert.results.stability import _around

LINE = Frame([0], [[1]])


def test_a_cell_of_a_frame_lies_in_its_set_of_states():
    for random in trials(150):
        size = random.choice([1, 1, 1, 2])
        metric = slanted(random, 6) if size == 2 else random.uniform(1, 2, (1, 1))
        center, half = random.standard_normal(size), random.uniform(0, 1, size)
        origin = random.choice([1e6, -1]) * nearest(inverse(metric) @ center)
        points, generators, error = contraction._states(
            Frame(origin, metric), center[None], half[None]
        )
        for corner in exact(CORNERS[::3, :size]):
            state = inverse(metric) @ (corner * half + center) + origin
            assert within(state, corner @ generators[0, size:] + points[0], error[0])


@pytest.mark.parametrize("part", ["value", "slope", "spread", "error"])
def test_the_image_of_a_cell_in_a_frame(part):
    for random in trials(8):
        frame = Frame(random.choice([0, 1e6], 2), slanted(random, 5))
        plane = Plane.with_only(part, frame.basis @ rotation(random), frame.center)
        center, half = random.uniform(0, 1, (2, 2))
        image = contraction._image(plane, frame, center[None], half[None], 0.0)
        for offset in exact(CORNERS) * half:
            state = inverse(frame.metric) @ (offset + center) + frame.center
            after = exact(frame.metric) @ (plane.at_worst(state) - frame.center)
            assert at_most(length(after - image.value[0] - image.slope[0] @ offset), image.slack)


@pytest.mark.parametrize("offset", [0.0, 0.001])
def test_a_core_ends_where_the_loop_stops_contracting(offset):
    enclosure = truth.enclosure_of(f"x/2 + x**2 + {offset}")
    assert at_most(offset, contraction.offset_upper(enclosure, LINE))
    assert contraction.is_lipschitz(enclosure, LINE, 0.12, 0.75)
    assert not contraction.is_lipschitz(enclosure, LINE, 0.126, 0.75)
    core = Core(LINE, 1.0, 0.75, offset + 1e-9, 0.0)
    assert 0.24 < contraction.proved_radius(enclosure, core, 800) <= 0.25


def test_a_core_allows_for_a_bounded_error_and_an_offset():
    for part in ("value", "error"):
        plane = Plane.with_only(part, np.array([[0.01]]), np.zeros(1))
        assert at_most(0.01, contraction.offset_upper(plane, LINE))
        assert contraction.proved_radius(plane, Core(LINE, 1.0, 0.5, 0.009, 0.001), 800) < 0.002


def test_a_point_that_barely_fails_to_contract_is_not_passed(monkeypatch):
    plane, zeros = Plane.with_only("slope", np.zeros((1, 1)), np.zeros(1)), np.zeros((1, 1))
    for random in trials(60):
        rate, at = random.uniform(0.5, 1, 2)
        image = contraction._Image(zeros + float_above(exact(rate) * at), zeros[None], zeros[0])
        monkeypatch.setattr(contraction, "_image", lambda *_, image=image: image)
        core, level = Core(LINE, 1.0, rate, 0.0, 0.0), zeros[0] + at
        assert not contraction._cells_contract(plane, core, zeros + at, zeros, level, level).any()


def test_a_lipschitz_rate_allows_for_the_frames_rounding(monkeypatch):
    frame = Frame([0, 0], rotation(np.random.default_rng(0)) * [[1], [1e10]])
    middle, sizes = 0.5 * frame.basis, abs(exact(frame.metric))
    monkeypatch.setattr(contraction, "jacobian_bounds", lambda *_: (middle[None], 0 * middle[None]))
    needed = norm(frame.metric @ middle) + norm(sizes @ abs(middle) * gamma(3))
    needed /= 1 - norm(sizes @ frame.basis_error)
    assert not contraction.is_lipschitz(None, frame, 1.0, float_below(needed))
    assert contraction.is_lipschitz(None, frame, 1.0, 0.501)


@pytest.mark.parametrize("given", [1e-9, 0.6, 1 - 1e-9])
def test_what_follows_from_a_cores_rate(given):
    for random in trials(25):
        share, radius = random.choice([0.3, 1 - 1e-8]), random.uniform(0.5, 1)
        core, rate = Core(LINE, radius, given, share * (1 - given) * radius, 0.0), exact(given)
        floor, room = core.offset / (1 - rate), (1 - rate) * radius - core.offset
        assert at_most(floor, core.floor)
        assert at_most(margins.largest_disturbance(core), room)
        settling = margins.settling_radius(core, Settle(np.array([0.7 * radius]), 1))
        assert settling <= 0 or at_most(rate * settling + 2 * floor, 0.7 * radius)

        bounds = np.array([[float(room.mid) + given * (1 - given) * radius / 2], [0.0]])
        start, end = margins.disturbed_radii(core, bounds)
        assert at_most(rate * start + core.offset + bounds[0, 0], radius)
        assert at_most(floor, end)


def test_the_stated_end_holds_more_than_its_level():
    for random in trials(10):
        core = Core(Frame([0, 0], slanted(random, 7)), 1.0, 0.5, 0.1, 0.0)
        gram = exact(core.frame.metric).T @ core.frame.metric
        assert is_semidefinite(gram / exact(0.3) ** 2 - _around(core, 0.3).shape)


def test_chernoffs_bound_on_a_chi_square():
    for threshold, freedom, shift in [(9.0, 1.0, 0.0), (30.0, 2.5, 4.0), (2000.0, 3.0, 0.1)]:
        assert at_most(
            chernoff(threshold, freedom, shift), chernoff_tail_upper(threshold, freedom, shift)
        )


def test_the_stochastic_cores_bound():
    for random in trials(5):
        metric, std = slanted(random, 1), random.uniform(0.001, 0.01, 2)
        largest, total = noise_in_metric(metric, std)
        assert at_most(norm(exact(metric) * std) ** 2, largest)
        assert at_most(((exact(metric) * std) ** 2).sum(), total)
        drift, powers = Drift(0.7, 0.05, largest, total), exact([0.7] * 4) ** [0, 1, 2, 3]
        left = 0
        for step in (1, 2, 3):
            room, variance = 1 - powers[:step].sum() * 0.05, (powers[:step] ** 2).sum() * largest
            shift = (powers[step] * 0.5) ** 2 / variance
            left += chernoff(room**2 / variance, exact(total) / largest, shift)
            assert at_most(left, drift.exit_risk(0.5, 3)[step])
