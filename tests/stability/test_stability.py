import os
import signal
from dataclasses import replace

import numba
import numpy as np
import pytest
from loops import GAIN, random_loop
from support import linear_problem, shared

import gpcert
from gpcert.model.control.laws import Layer, NetworkLaw
from gpcert.model.problem import Problem
from gpcert.model.questions.stability import Settle, StabilityQuestion
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import sample_ball

DOMAIN = Box([-1.5, -1.5], [1.5, 1.5])


def random_problem(seed=0, kernel="squared_exponential", law="linear", **options):
    loop = random_loop(np.random.default_rng(seed), kernel, law)
    question = StabilityQuestion([0, 0], [0.5, 0.5], **options)
    return Problem(loop.model, loop.controller, DOMAIN, question)


def formula_problem(formulas, box, **stability):
    states = ["x", "y"][: len(formulas)]
    model = {"states": states, "prior_mean": formulas, "noise_std": [0] * len(states)}
    stability = {"target": [0] * len(states)} | stability
    return gpcert.make_problem({"model": model, "domain": {"box": box}, "stability": stability})


def converges(problem, equilibrium, points, steps=150):
    """By plain simulation, which shares no code with the enclosures."""
    alive = np.arange(len(points))
    arrived = np.zeros(len(points), bool)
    for _ in range(steps):
        near = (np.abs(points - equilibrium) < 1e-4 * problem.domain.widths).all(axis=1)
        arrived[alive[near]] = True
        going = problem.domain.contains(points) & ~near
        points, alive = problem.loop.mean(points[going]), alive[going]
    return arrived


def edge_points(result, random, count=1500):
    """Points of the region at its cells' corners, and within a hair of its boundary."""
    _, low, high, _ = result.basin.cells.layout
    cells = random.choice(np.flatnonzero(result.basin.cells.accepted), count)
    corners = np.where(random.random(low[cells].shape) < 0.5, low[cells], high[cells])
    samples = result.problem.domain.sample(count, random)
    outside = samples[~result.contains(samples)]
    inside = np.tile(result.equilibrium, (len(outside), 1))
    for _ in range(45):
        middle = 0.5 * (inside + outside)
        holds = result.contains(middle)[:, None]
        inside, outside = np.where(holds, middle, inside), np.where(holds, outside, middle)
    return np.vstack([corners[result.contains(corners)], inside])


@pytest.mark.parametrize(
    ("kernel", "law"),
    [
        ("squared_exponential", "relu"),
        ("rational_quadratic", "tanh"),
        ("matern52", "linear"),
        ("matern32", "linear"),
        ("sum", "sigmoid"),
        ("constant", "linear"),
    ],
)
def test_proves_nearly_all_of_the_basin_and_nothing_else(kernel, law):
    problem, random = random_problem(1, kernel, law), np.random.default_rng(0)
    result = gpcert.stability(problem)
    assert result.verdict == "proved"
    assert converges(problem, result.equilibrium, edge_points(result, random), 400).all()
    points = DOMAIN.sample(3000, random)
    truth, inside = converges(problem, result.equilibrium, points), result.contains(points)
    assert 0.1 < truth.mean() < 0.9
    assert inside.sum() >= 0.98 * truth.sum()
    dense = result.contains(DOMAIN.sample(400_000, random)).mean()
    assert dense - 0.006 < result.volume / DOMAIN.volume < dense + 0.003
    gpcert.check(result)


@pytest.mark.parametrize("kernel", ["exponential", "product"])
def test_rough_kernels_get_a_sound_region(kernel):
    problem = random_problem(2, kernel)
    result = gpcert.stability(problem, seconds=0.5)
    assert result.verdict == "proved"
    assert converges(
        problem,
        result.equilibrium,
        result.basin.core.frame.points(
            result.basin.core.radius * sample_ball(300, 2, np.random.default_rng(0))
        ),
    ).all()
    points = DOMAIN.sample(2000, np.random.default_rng(1))
    assert converges(problem, result.equilibrium, points[result.contains(points)], 400).all()


def test_a_network_with_its_kink_at_the_equilibrium():
    problem = random_problem(kernel="constant")
    model = replace(problem.model, posteriors=(None, None))
    law = NetworkLaw(
        (Layer(np.vstack([GAIN, -GAIN]), [0, 0], "relu"), Layer([[1, -0.9]], [0], "identity"))
    )
    result = gpcert.stability(
        replace(problem, model=model, controller=replace(problem.controller, law=law))
    )
    assert result.verdict == "proved"
    assert result.coverage.share_of_basin > 0.98


def test_the_edge_of_an_open_basin_is_left_out():
    result = gpcert.stability(formula_problem(["0.5*x + 0.5*x**3"], [[-1.5, 1.5]]))
    assert 1.998 < result.volume < 2
    assert result.contains([[-1], [-0.999], [0.999], [1], [np.inf]]).tolist() == [0, 1, 1, 0, 0]


def test_starts_whose_runs_cross_a_wall_are_left_out():
    problem = linear_problem([[0.5, 2], [0, 0.5]], 0, stability=StabilityQuestion([0, 0]))
    result = gpcert.stability(problem)
    # The first step decides: |x/2 + 2y| ≤ 1 is a parallelogram of area 2. The second takes 1/8 off.
    assert 1.87 < result.volume <= 1.875
    assert converges(problem, [0, 0], edge_points(result, np.random.default_rng(0))).all()


def test_a_square_root_is_enclosed_up_to_the_wall():
    problem = formula_problem(["x - 0.3*sqrt(x) + 0.3"], [[0, 4]], target=[1])
    assert gpcert.stability(problem).volume > 3.999


def test_units_do_not_matter():
    plain = ["x + 0.2*y", "0.7*y - 0.3*sin(x)"]
    x, y = "((x - 300)/1000)", "(y*1e5)"
    scaled = [f"300 + 1000*({x} + 0.2*{y})", f"(0.7*{y} - 0.3*sin({x}))/1e5"]
    one = gpcert.stability(formula_problem(plain, [[-4, 4], [-3, 3]]))
    other = gpcert.stability(
        formula_problem(scaled, [[-3700, 4300], [-3e-5, 3e-5]], target=[300, 0])
    )
    assert other.volume * 1e5 / 1000 == pytest.approx(one.volume, rel=1e-3)


def test_the_number_of_threads_does_not_matter(monkeypatch, tmp_path):
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        gpcert.stability(random_problem()).save(tmp_path / f"{threads}.gpcert")
    assert (tmp_path / "1.gpcert").read_bytes() == (tmp_path / "3.gpcert").read_bytes()


def test_an_interrupt_leaves_a_valid_result():
    def interrupt(stage, fraction):
        if stage.startswith("Growing") and 0.001 < fraction < 1:
            os.kill(os.getpid(), signal.SIGINT)

    result = gpcert.stability(random_problem(), progress=interrupt)
    assert (result.verdict, result.coverage.limit) == ("proved", "interrupt")
    gpcert.check(result)


def on_edge(ellipsoid, random, count=400):
    directions = random.standard_normal((count, ellipsoid.dimension))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return ellipsoid.center + directions @ np.linalg.inv(np.linalg.cholesky(ellipsoid.shape))


def test_starts_settle_in_time():
    settle, random = Settle([0.02, 0.02], 12), np.random.default_rng(0)
    result = gpcert.stability(random_problem(settle=settle))
    others = result.problem.domain.sample(4000, random)
    points = np.vstack(
        [on_edge(result.settling.ellipsoid, random), others[result.settling.contains(others)]]
    )
    assert result.settling.volume > 2 * result.settling.ellipsoid.volume
    worst = 0
    for step in range(40):
        if step >= settle.steps:
            worst = max(worst, (np.abs(points - result.equilibrium) / settle.within).max())
        points = result.problem.loop.mean(points)
    assert 0.9 < worst <= 1
    gpcert.check(result)


def test_disturbed_runs_stay_in_the_core_and_end_where_stated():
    bounds, random = np.array([[0.02, 0.02], [0.01, 0.0], [0.001, 0.002]]), np.random.default_rng(0)
    result = gpcert.stability(random_problem(disturbance=bounds))
    (start, end), core = replace(result, disturbance_basin=None).disturbed, result.disturbance_core
    points = on_edge(start.ellipsoid, random)
    for step in range(200):
        points = result.problem.loop.mean(points)
        # The push that raises the level most.
        points += bounds[min(step, 2)] * np.sign((points - end.center) @ end.shape)
        assert core.contains(points).all()
    assert end.contains(points).all()
    assert not replace(end, shape=end.shape * 100).contains(points).all()


def test_the_newest_disturbances_weigh_most():
    """x⁺ = x/2 on [−1, 1]: from 0, pushes of 0.9 and then 0.85 reach 1.3."""
    for bounds, has_start in (([0, 0, 0, 0.9, 0.85, 0], False), ([0, 0, 0, 0.9, 0.3, 0], True)):
        problem = formula_problem(["x/2"], [[-1, 1]], disturbance=[[b] for b in bounds])
        assert (gpcert.stability(problem).disturbed[0] is not None) == has_start


def test_the_largest_constant_disturbance_is_nearly_exact():
    result = gpcert.stability(formula_problem(["x/2"], [[-1, 1]], disturbance=[0.1]))
    assert 4.4 < result.summary()["disturbance"]["largest_multiple"] <= 5


def test_settling_is_kept_to_the_basin():
    """x⁺ = x² never moves from 1, however many steps are allowed."""
    problem = formula_problem(["x**2"], [[-2, 2]], settle={"within": [0.05], "steps": 50})
    assert 1 < gpcert.stability(problem).settling.volume < 2


@pytest.mark.parametrize(
    ("formulas", "verdict", "words"),
    [
        (["1.001*x", "0.5*y"], "refuted", "unstable"),
        (["1.1*y", "-1.1*x"], "refuted", "unstable"),
        (["0.5*x + 0.3", "0.5*y"], "refuted", "settles at x = 0.6"),
        (["x + 0.01", "0.5*y"], "refuted", "no equilibrium"),
        (["x", "0.5*y"], "unknown", "not attracting"),
        (["x - x**3", "0.5*y"], "unknown", "too near to instability"),
    ],
)
def test_says_why_nothing_is_proved(formulas, verdict, words):
    result = gpcert.stability(formula_problem(formulas, [[-1, 1], [-1, 1]]))
    assert (result.verdict, result.volume, result.exit_status) == (verdict, 0, 1)
    assert words in result.reason
    assert not result.contains([[0, 0]]).any()


def test_a_stable_equilibrium_beside_an_unstable_one_is_found():
    result = gpcert.stability(formula_problem(["x + 0.1*x - 100*x**3"], [[-0.5, 0.5]]))
    assert result.verdict == "proved"
    assert abs(result.equilibrium[0]) == pytest.approx(0.001**0.5)


def test_an_equilibrium_on_the_wall_is_named():
    result = gpcert.stability(formula_problem(["0.5*x"], [[0, 1]]))
    assert result.verdict == "unknown"
    assert "widen the range of 'x'" in result.reason


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("barely-unstable", {"verdict": "refuted"}),
        ("unstable-prior", {"verdict": "refuted", "spectral_radius": 1.2}),
        (
            "missing-feedforward",
            {"verdict": "refuted", "equilibrium": [2], "offset": [-1], "feedforward": [3]},
        ),
        ("repeated-rows", {"verdict": "proved"}),
    ],
)
def test_known_hard_cases(case, expected):
    summary = gpcert.stability(gpcert.load_problem(shared(f"cases/{case}.toml"))).summary()
    for key, value in expected.items():
        assert summary[key] == pytest.approx(value, abs=1e-5)


def test_an_equilibrium_within_rounding_of_a_kink_passes_check():
    problem = formula_problem(["1e-14 + 0.3*x + 0.4*max(x, 0)"], [[-1, 1]], target=[-1e-14])
    result = gpcert.stability(problem)
    assert result.verdict == "proved"
    gpcert.check(result)
