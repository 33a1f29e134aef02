"""Every plant in the bands converges to a point in `end`, within its gain margins."""

from dataclasses import replace

import numpy as np
import pytest

import gpcert
from gpcert.estimate.simulation.draws import FunctionBasis
from gpcert.proof.claims.stability.convergence import LoopSlopes
from gpcert.proof.enclosure.band.slopes import slope_band
from gpcert.search.stability.convergence import _multipliers
from gpcert.search.uncertainty import planned_step

LINEAR = {"type": "linear", "gain": [[-0.5]]}


def problem(controller=LINEAR, **sections):
    """From a log of x⁺ = 0.9x + 0.1·sin(2x) + u + 0.02."""
    random = np.random.default_rng(0)
    x, u = random.uniform(-1, 1, (2, 120))
    after = random.normal(0.9 * x + 0.1 * np.sin(2 * x) + u + 0.02, 0.02)
    model = {
        "data": {"x": x, "u": u, "x_next": after},
        "states": ["x"],
        "inputs": ["u"],
        "next_states": ["x_next"],
        "prior_mean": {"A": [[0.9]], "B": [[1]]},
        "lengthscales": [[0.8, 2.0]],
        "signal_std": [0.1],
        "noise_std": [0.02],
        "uncertainty": "fixed",
    }
    sections = {"domain": {"box": [[-1, 1]]}, "stability": {"target": [0]}} | sections
    return gpcert.make_problem({"model": model, "controller": controller} | sections)


@pytest.fixture(scope="module")
def result():
    return gpcert.stability(problem())


@pytest.fixture(scope="module")
def plants(result):
    """The errors of 300 drawn plants, and of 300 on the edge of the band, at rows of (x, u)."""
    random = np.random.default_rng(1)
    basis = FunctionBasis(result.problem.model.posteriors[0], random.uniform(-1, 1, (300, 2)))
    drawn = random.standard_normal((300, basis.rank))
    edge = random.standard_normal((300, 3)) @ basis.features(random.normal(0, 0.1, (3, 2))).T
    edge *= result.basin.uncertainty.zones[0].band.factor / np.linalg.norm(edge, axis=1)[:, None]
    weights = np.vstack([drawn, edge])
    return lambda rows: np.sum(weights * basis.features(rows).T, axis=1)


def rests(result, plants):
    loop, states = result.problem.loop, np.full((600, 1), 0.8)
    for _ in range(100):
        states = loop.mean(states) + plants(loop.rows(states))[:, None]
    return states


def test_the_resting_points_are_bounded_closely(result, plants):
    assert result.converges
    assert "converges to the plant's own resting point" in result.claim()
    points = rests(result, plants)
    assert result.end.contains(points).all()
    assert np.abs(points - result.equilibrium).max() > 0.7 * result.end_half_widths[0]
    gpcert.check(result)


def test_each_plant_is_stable_within_the_gain_margins(result, plants):
    rows, gp = result.problem.loop.rows(rests(result, plants)), result.problem.model.posteriors[0]
    (low, high), nudges = result.gain_margins[0], 1e-4 * np.eye(2)
    changes = [
        gp.mean(rows + h) - gp.mean(rows - h) + plants(rows + h) - plants(rows - h) for h in nudges
    ]
    a, b = np.array(changes) / 2e-4 + [[0.9], [1.0]]
    assert (np.abs(a - 0.5 * np.outer([low, high], b)) < 1).all()
    assert low < 0.7
    assert high > 2.5


def test_drawn_slopes_lie_in_their_band(result, plants):
    band = slope_band(result.problem.model, result.basin.uncertainty.slopes)
    rows, nudges = band.box.sample(600, np.random.default_rng(2)), 1e-4 * np.eye(2)
    slopes = np.transpose([plants(rows + h) - plants(rows - h) for h in nudges]) / 2e-4
    widths = np.sqrt(np.einsum("vaa->va", band.covariances[0]).max(axis=0)) + band.extras[0]
    assert 0.4 < (np.abs(slopes) / widths).max() <= 1


@pytest.mark.parametrize(("band", "radius"), [(0.39, 0.0), (0.2, 0.19), (0.0, 0.39)])
def test_small_gain_is_exact_for_one_state(band, radius):
    def slopes(scale):
        one = np.ones((1, 1, 1))
        return LoopSlopes(0.6 * one, one, scale * radius * one, (scale * band * one[None]) ** 2)

    multipliers = _multipliers(slopes(1.0))
    assert slopes(1.0).contract(multipliers)
    assert not slopes(1.03).contract(multipliers)
    assert _multipliers(slopes(1.03)) is None


def test_integral_action_rests_on_the_set_point():
    controller = {"type": "pid", "kp": -0.6, "ki": -0.15, "limits": [[-1, 1]]}
    found = gpcert.stability(problem(controller, stability={"tolerance": {"x": 1e-5}}))
    assert found.verdict == "proved"
    assert found.converges
    gpcert.check(found)


def test_stronger_claims_are_refused(result):
    evidence, plan = result.convergence, result.basin.uncertainty

    def with_slopes(**fields):
        slopes = replace(plan.slopes, **fields)
        return {"basin": replace(result.basin, uncertainty=replace(plan, slopes=slopes))}

    box = plan.slopes.box
    edits = [
        {
            "convergence": replace(
                evidence, rest=replace(evidence.rest, metric=1.1 * evidence.rest.metric)
            )
        },
        {"convergence": replace(evidence, ranges=evidence.ranges[::2])},
        {"gain_margins": result.gain_margins * [1, 1.01]},
        with_slopes(risk=1.5 * plan.slopes.risk),
        with_slopes(factor=0.9 * plan.slopes.factor),
        with_slopes(box=gpcert.Box(box.center - box.widths / 4, box.high)),
    ]
    for edit in edits:
        with pytest.raises(gpcert.ProofError):
            gpcert.check(replace(result, **edit))


def test_all_sections_share_one_risk():
    both = problem(reach={"target": {"box": [[-0.4, 0.4]]}, "horizon": 4, "probability": 0.9})
    own, other = gpcert.stability(both).basin.uncertainty, planned_step(both, for_tubes=True).plan
    zones = *own.zones, *other.zones, *(other.local.zones if other.local else ())
    assert sum(zone.band.risk for zone in zones) + own.slopes.risk <= 1 - both.confidence


def test_an_input_with_no_proved_margin_is_left_out(result):
    assert "Gain margins" in result.describe()
    without = replace(result, gain_margins=[[1.0, 1.0]])
    assert "Gain margins" not in without.describe() and "gain_margins" not in without.summary()
