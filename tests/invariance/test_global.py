"""Sets from global bounds, and the cases in which the paper's own would be false."""

import dataclasses

import numpy as np
import pytest
import support
from scipy.stats import chi2, norm

import gpcert
from gpcert.model.gp.kernels import simple_kernel
from gpcert.model.gp.posterior import condition
from gpcert.model.priors import LinearPrior
from gpcert.model.questions.invariant import InvariantQuestion
from gpcert.proof.claims.invariance.level_sets import level_sets
from gpcert.proof.claims.invariance.quantiles import needed_radius
from gpcert.proof.enclosure.global_bounds import GlobalBound
from gpcert.search.invariance.global_search import tightest
from gpcert.search.invariance.inequalities import theorem_set
from gpcert.search.invariance.shapes import enlarged

METHODS = ["theorem1", "theorem2", "global"]
STABLE = [[0.5, 2.0], [0.0, 0.5]]


def solve(problem, probability=0.9, method="global", **keys):
    question = InvariantQuestion(probability, method=method, **keys)
    result = gpcert.invariant(dataclasses.replace(problem, invariant=question))
    gpcert.check(result)
    return result


def scalar_problem(slope, kernel, rows, targets, noise_std):
    posterior = condition(kernel, np.reshape(rows, (-1, 1)), targets, noise_std**2)
    model = gpcert.Model(("x",), (), LinearPrior([[slope]], [0]), (posterior,), [noise_std])
    return gpcert.Problem(model, None, gpcert.Box([-20], [20]))


@pytest.mark.parametrize(
    ("probability", "expected"),
    [(0.9, [25.76, 158.0, 30.08, 9.193, 6.171]), (0.99, [362.3, 4997, 713.4, 15.11, 10.87])],
)
def test_reference_volumes(probability, expected):
    """Theorems 1 and 2, then the tighter inequality with Markov's, Chernoff's and our radius."""
    matrix = np.array([[0.5, 0.1, 0], [0, 0.6, 0.1], [0, 0, 0.7]])
    ones, mean, risk = np.ones(3), np.array([0.1, 0.05, 0.02]), 1 - probability
    bound = GlobalBound(matrix, 0 * matrix, 0 * ones, np.zeros((3, 0)), mean, ones / 10, ones / 20)
    squares = np.linspace(3, 30, 100_000)
    chernoff = squares[(squares / 3) ** 1.5 * np.exp((3 - squares) / 2) <= risk][0] ** 0.5
    radii = [(3 / risk) ** 0.5, chernoff, needed_radius(bound, risk, None)]
    sets = [theorem_set(name, bound, risk, ones) for name in ("theorem1", "theorem2")]
    sets += [tightest(bound, radius, ones) for radius in radii]
    assert [found.ellipsoid.volume for found in sets] == pytest.approx(expected, rel=0.002)
    assert all(found.risk_upper(bound, None) <= risk for found in sets)


@pytest.mark.parametrize("method", METHODS)
def test_weights_that_cancel_do_not_shrink_the_set(method):
    kernel = simple_kernel("squared_exponential", [1.0], 1.0)
    result = solve(scalar_problem(0.0, kernel, [-1, 1], [-10, 11], 0.1), method=method)
    assert result.method == method
    assert result.contains([[1.0], [10.876]]).all()


@pytest.mark.parametrize("method", [*METHODS, "auto"])
def test_a_barely_unstable_loop_is_not_proved(method):
    result = solve(support.linear_problem([[1.001, 0], [0, 0.5]], 0.01), method=method)
    assert (result.verdict, result.exit_status) == ("unknown", 1)
    assert "spectral radius 1.001" in result.reason
    assert result.summary()["volume"] is None
    assert not result.contains([[0, 0]]).any()


def test_theorem_1_is_withheld_where_it_is_false():
    """At p = 0.002 its set would be |x| ≤ 0.0087, which the second step reaches with 0.0012."""
    rows = np.arange(7, 301) / 100
    kernel = simple_kernel("squared_exponential", [0.02], 1.0)
    problem = scalar_problem(0.5, kernel, np.r_[-rows, rows], np.zeros(2 * len(rows)), 1e-4)
    assert "Theorem 1 is not proved" in solve(problem, 0.002, "theorem1").reason
    assert solve(problem, 0.002).half_widths[0] > 1


@pytest.mark.parametrize(("states", "threshold"), [(1, 0.764), (2, 0.593), (3, 0.468)])
def test_theorem_1_starts_at_its_threshold(states, threshold):
    problem = support.linear_problem(0.5 * np.eye(states), 0.1)
    assert solve(problem, threshold + 0.001, "theorem1").verdict == "proved"
    assert solve(problem, threshold - 0.002, "theorem1").verdict == "unknown"


def test_the_radius_allows_for_starts_at_the_edge_and_changing_variance():
    """A stationary bound gives 22.4 for the first, and the χ² quantile 0.31 for the second."""
    slow = solve(support.linear_problem([[0.99]], 1.0)).half_widths[0]
    assert slow == pytest.approx(206.271, rel=1e-4)
    assert norm.cdf(0.01 * slow) > 0.9
    assert solve(support.linear_problem([[0.6]], 1.0), 0.1).half_widths[0] > 2


def test_rare_large_steps_are_not_mistaken_for_bounded_ones():
    """Steps of 0 with probability 0.9, and of ±100 otherwise, have a deviation of 31.6."""
    radius = solve(support.linear_problem([[0.5]], 1000**0.5)).half_widths[0]
    random, states = np.random.default_rng(0), np.full(20_000, radius)
    for _ in range(10):
        states = states / 2 + random.choice([0, 100, -100], len(states), p=[0.9, 0.05, 0.05])
        assert np.mean(np.abs(states) <= radius) > 0.9


def test_a_horizon_needs_a_wider_set():
    radius = solve(support.linear_problem([[0.0]], 1.0), horizon=1000).half_widths[0]
    assert (2 * norm.cdf(radius) - 1) ** 1000 == pytest.approx(0.9, abs=1e-4)


def test_theorem_2_is_solved_once_for_all_probabilities():
    problem = support.linear_problem(STABLE, 0.01)
    result = solve(problem, method="theorem2")
    for probability, volume in result.summary()["volumes"].items():
        assert volume == pytest.approx(result.volume * 0.1 / (1 - float(probability)))
    direct = solve(problem, 0.999, "theorem2").ellipsoid.shape
    np.testing.assert_allclose(result.ellipsoid_at(0.999).shape, direct, rtol=1e-4)
    with pytest.raises(gpcert.InputError, match="theorem2"):
        solve(problem).ellipsoid_at(0.5)


@pytest.mark.parametrize("method", METHODS)
def test_an_offset_and_a_state_with_no_noise(method):
    prior = LinearPrior([[0.5, 0.0], [1.0, 0.0]], [5000.0, 1.0])
    model = gpcert.Model(("x", "lag"), (), prior, (None, None), [0.1, 0.0])
    result = solve(gpcert.Problem(model, None, gpcert.Box([0, 0], [1, 1])), method=method)
    np.testing.assert_allclose(result.ellipsoid.center, [10_000, 10_001])
    assert (result.half_widths < 5).all()
    assert "lag = 10001 ± " in result.describe()


@pytest.mark.parametrize("probability", [0.3, 0.9])
@pytest.mark.parametrize("method", ["theorem1", "theorem2"])
def test_another_set_cannot_be_credited_to_a_theorem(method, probability):
    result = solve(support.linear_problem(STABLE, 0.01), probability)
    problem = dataclasses.replace(
        result.problem, invariant=InvariantQuestion(probability, method=method)
    )
    with pytest.raises(gpcert.ProofError, match=r"[Tt]heorem"):
        gpcert.check(dataclasses.replace(result, problem=problem))


def test_twelve_states():
    random = np.random.default_rng(0)
    matrix = random.standard_normal((12, 12))
    problem = support.linear_problem(0.9 * matrix / np.abs(np.linalg.eigvals(matrix)).max(), 0.01)
    assert solve(problem).volume < solve(problem, method="theorem1").volume


def test_a_given_set_that_global_bounds_prove():
    problem = support.linear_problem(STABLE, 0.01)
    given = enlarged(solve(problem).ellipsoid, 1.001)
    result = solve(problem, set=given)
    assert result.verdict == "proved"
    np.testing.assert_array_equal(result.ellipsoid.shape, given.shape)


@pytest.mark.parametrize(
    ("family", "shape", "scale"),
    [
        ("squared_exponential", 0, np.inf),
        ("squared_exponential", 0, 0.5),
        ("matern", 1.8, 0.5),
        ("matern", 0.5, 0.5),
        ("gamma_exponential", 1.5, 0.5),
        ("rational_quadratic", 0.7, 0.5),
    ],
)
def test_level_sets_for_each_kernel_family(family, shape, scale):
    rows = np.linspace(-1, 1, 9)
    kernel = simple_kernel(family, [scale], 2.0, shape)
    problem = scalar_problem(0.5, kernel, rows, np.cos(4 * rows) + 1, 0.1)
    sets = level_sets(problem, 0.9)
    highest = np.abs(problem.model.posteriors[0].mean(np.linspace(-4, 4, 801)[:, None])).max()
    assert highest <= sets.mean[0] <= sets.mean_radius < 3 * highest
    assert sets.chi_square[0] == pytest.approx(2 * chi2.ppf(0.9, 1) ** 0.5)
    assert sets.chebyshev[0] == pytest.approx(2 * 10**0.5)
    assert solve(problem, method="theorem1").half_widths[0] > solve(problem).half_widths[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"probability": 1.0}, "strictly between"),
        ({"horizon": 0}, "horizon must be"),
        ({"method": "nestd"}, "did you mean 'nested'"),
        ({"method": "theorem1", "horizon": 5}, "takes no horizon"),
        ({"set": gpcert.Ellipsoid([0, 0], [[1, 0], [0, 0]])}, "bound every state"),
    ],
)
def test_bad_questions(keys, message):
    with pytest.raises(gpcert.InputError, match=message):
        InvariantQuestion(**({"probability": 0.9} | keys))


def test_a_problem_without_the_section():
    with pytest.raises(gpcert.InputError, match=r"no \[invariant\]"):
        gpcert.invariant(support.linear_problem(STABLE, 0.01))
