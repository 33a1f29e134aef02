import math

import numpy as np
import pytest
import support
from scipy.stats import norm

import gpcert
from gpcert import Box, Ellipsoid, InputError
from gpcert.estimate.propagation.distributions import Mixture
from gpcert.estimate.propagation.rules import Resolution, adapted_rule
from gpcert.estimate.propagation.transition import Transition
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.questions.reach import ReachQuestion
from gpcert.results.base import CertifiedResult

TURNING = [[0.8, 0.4], [-0.4, 0.8]]


def estimate(matrix, noise, horizon, **keys):
    question = ReachQuestion(horizon, 0.5, method="quadrature", **keys)
    return gpcert.reach(support.linear_problem(matrix, noise, reach=question))


def test_escaped_mass_is_failure():
    result = estimate([[1.5]], 0.3, 20)
    assert result.probability([[0.0], [1.2]]) == pytest.approx([0.0008848, 0], abs=1e-7)
    assert result.volume == 0
    assert not isinstance(result, CertifiedResult)
    assert result.summary()["verdict"] == "unknown"


@pytest.mark.parametrize("rule", ["gauss", "stroud"])
@pytest.mark.parametrize(
    ("when", "horizon", "target"),
    [
        ("end", 0, Box([-0.4, -0.3], [0.5, 0.45])),
        ("end", 1, Box([-0.4, -0.3], [0.5, 0.45])),
        ("end", 8, Ellipsoid([0.1, 0], [[9, 2], [2, 6]])),
        ("always", 6, Box([-0.6, -np.inf], [0.7, np.inf])),
        ("each", 12, Box([-0.7, -0.2], [0.7, 0.7])),
        ("within", 5, Box([-0.1, -0.1], [0.1, 0.2])),
        ("within", math.inf, Box([-0.1, -0.1], [0.1, 0.2])),
    ],
)
def test_every_question_agrees_with_simulation(when, horizon, target, rule):
    avoid = (Box([0.5, -0.9], [0.9, -0.2]),)
    result = estimate(TURNING, 0.12, horizon, when=when, target=target, avoid=avoid, rule=rule)
    starts = np.array([[0, 0], [0.45, 0.4], [-0.5, 0.55], [0.2, 0.9], [0.6, -0.5], [-0.9, -0.9]])
    simulator = Simulator(result.problem.loop, result.problem.domain)
    wanted = simulator.success(starts, min(horizon, 300), when, target, avoid, runs=10_000)
    assert result.probability(starts) == pytest.approx(wanted, abs=0.02)


def test_strouds_rule_in_four_dimensions_matches_a_product_of_scalar_loops():
    target = Box(np.full(4, -0.5), np.full(4, 0.5))
    result = estimate(0.7 * np.eye(4), 0.15, 3, target=target)
    one = estimate([[0.7]], 0.15, 3, target=Box([-0.5], [0.5]))
    starts = result.problem.domain.sample(50, np.random.default_rng(0))
    wanted = one.probability(starts.reshape(-1, 1)).reshape(50, 4).prod(axis=1)
    assert result.success.rule.kind == "stroud"
    assert np.abs(result.probability(starts) - wanted).mean() < min(result.error, 0.005)


def test_volume_starts_and_query_of_a_saved_estimate(tmp_path):
    starts = (Box([-0.1], [0.3]),)
    estimate([[1.0]], 0.05, 1, target=Box([-0.4], [0.4]), start=starts).save(tmp_path / "r.gpcert")
    result = gpcert.load(tmp_path / "r.gpcert")
    assert result.volume == pytest.approx(0.8, abs=0.01)
    assert result.start_estimate == pytest.approx(norm.cdf(2), abs=1e-4)
    assert result.query([[0.39], [0.41]])["inside"].tolist() == [1, 0]
    with pytest.raises(InputError):
        gpcert.check(result)


@pytest.mark.parametrize(("noise", "cause"), [(0.0, "has no noise"), (1e-4, "too small")])
def test_a_rule_that_would_be_too_coarse_is_refused(noise, cause):
    with pytest.raises(InputError, match=f"quadrature.*{cause}"):
        estimate(TURNING, noise, 5)


def test_an_endless_horizon_that_never_decides_is_refused():
    with pytest.raises(InputError, match="undecided"):
        estimate([[0.5]], 0.05, math.inf, when="within", target=Box([0.8], [0.9]))


def test_a_rule_is_fine_only_where_narrow_gaussians_reach():
    means, stds = np.array([[-0.8], [0.5]]), np.array([[0.002], [0.05]])
    mixture = Mixture(Box([-1], [1]), np.array([0.5, 0.5]), means, stds)
    rule = adapted_rule(mixture, Resolution("gauss", 1.0), np.array([np.inf]))
    assert rule.size < 60
    nodes, transition = rule.nodes()[:, 0], Transition(rule, means, stds, 5.0)
    assert transition.average(nodes) == pytest.approx(means[:, 0], abs=1e-4)
    for mean, std, masses in zip(means[:, 0], stds[:, 0], np.eye(2), strict=True):
        assert transition.spread(masses) @ (nodes - mean) ** 2 == pytest.approx(std**2, rel=0.02)
