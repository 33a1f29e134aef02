import math
import signal
from dataclasses import replace

import loops
import mpmath
import numpy as np
import pytest
import support
from scipy.stats import chi2, norm
from support import formula_model

from gpcert._base.budget import Budget
from gpcert._base.errors import InputError, ProofError
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.control.controller import Controller
from gpcert.model.control.laws import LinearLaw
from gpcert.model.dynamics import Model
from gpcert.model.gp.kernels import Kernel, LinearTerm
from gpcert.model.gp.posterior import condition
from gpcert.model.priors import FormulaPrior, LinearPrior
from gpcert.model.problem import Problem
from gpcert.model.questions.reach import ReachQuestion
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.tails import confinement_risk
from gpcert.proof.claims.core import Core
from gpcert.search.covers import covered_core
from gpcert.search.reach import growth
from gpcert.search.reach.covering import cover_starts
from gpcert.search.reach.growth import grow_region
from gpcert.search.reach.planning import bounds_with_terminal
from gpcert.search.reach.prover import TubeProver
from gpcert.search.uncertainty import planned_step

SPIRAL = 0.9 * np.array([[0.95, 0.3], [-0.3, 0.95]])
DISC = Ellipsoid([0, 0], [[9.0, 2.0], [2.0, 6.0]])


@pytest.fixture(autouse=True)
def little_work(monkeypatch):
    monkeypatch.setattr(growth, "_MAX_EFFORT", 1e8)


def square(radius, center=(0, 0)):
    return Box(np.subtract(center, radius), np.add(center, radius))


def spiral(noise=0.02, **question):
    question = {"horizon": 30, "probability": 0.9} | question
    return support.linear_problem(SPIRAL, noise, reach=ReachQuestion(**question))


def formula_problem(formulas, noise, domain, **question):
    model = formula_model(formulas, noise)
    return Problem(model, None, domain, reach=ReachQuestion(**question))


def terminal_risks(problem, core):
    return bounds_with_terminal(planned_step(problem, for_tubes=True), core).terminal_risks


def simulated(problem, points, runs=400):
    question = problem.reach
    steps = int(min(question.horizon, 200))
    simulator = Simulator(problem.loop, problem.domain)
    return simulator.success(points, steps, question.when, question.target, question.avoid, runs)


def assert_sound_and_tight(problem, share, points=None):
    if points is None:
        points = problem.domain.sample(150, np.random.default_rng(0))
    lower, truth = TubeProver(problem).lower_bounds(points), simulated(problem, points)
    assert (truth >= lower - 4 * np.sqrt(lower * (1 - lower) / 400) - 1 / 400).all()
    assert np.mean(lower[truth == 1] >= problem.reach.probability) >= share


@pytest.mark.parametrize("dimension", [1, 2, 5, 16])
@pytest.mark.parametrize("radius", [1.0, 3.0, 5.5, 12.0, 30.0])
def test_confinement_risk_matches_its_formula(dimension, radius):
    with mpmath.workdps(40):
        knee = max(mpmath.mpf(radius) ** 2 - 2, 0)
        wide, own = (
            mpmath.gammainc(k / 2, knee / 2, regularized=True) for k in (dimension + 2, dimension)
        )
        exact = (dimension * wide - knee * own) / (radius**2 - knee)
    assert exact <= confinement_risk(radius, dimension) <= exact * (1 + 1e-6) + 1e-149
    assert exact >= chi2.sf(radius**2, dimension)


def test_a_linear_loop_gets_twice_the_exact_tail():
    question = ReachQuestion(12, 0.5, target=Box([-np.inf, -np.inf], [0.1, np.inf]))
    problem = support.linear_problem(SPIRAL, 0.03, radius=5, reach=question)
    points = square(1).sample(200, np.random.default_rng(0))
    powers = [np.linalg.matrix_power(SPIRAL, k) for k in range(13)]
    std = 0.03 * math.sqrt(sum(np.square(power[0]).sum() for power in powers[:-1]))
    missed = norm.sf((0.1 - points @ powers[-1][0]) / std)
    risks = 1 - TubeProver(problem).lower_bounds(points)
    assert (risks >= missed).all()
    assert (risks <= 2 * missed + 1e-5).all()


def test_an_ellipsoid_target_is_near_the_exact_chi_square():
    question = ReachQuestion(1, 0.9, target=Ellipsoid([0, 0], np.eye(2) / 0.4**2))
    problem = support.linear_problem(np.zeros((2, 2)), 0.1, reach=question)
    risk = 1 - TubeProver(problem).lower_bounds(np.zeros((1, 2)))[0]
    assert chi2.sf(16, 2) <= risk <= 25 * chi2.sf(16, 2)


@pytest.mark.parametrize(
    "question",
    [
        {"target": square(0.2)},
        {"target": DISC, "avoid": (square(0.1, (0.5, 0.4)),)},
        {"when": "always", "avoid": (Ellipsoid([-0.5, 0.3], [[90, 20], [20, 50]]),)},
        {"when": "always", "target": square(0.7), "horizon": 300},
        {"when": "each", "target": Ellipsoid([0, 0], [[2, 0], [0, 0]])},
        {"when": "within", "target": square(0.2), "horizon": 12},
        {"when": "within", "target": DISC, "horizon": math.inf, "avoid": (square(0.1, (0, 0.7)),)},
        {"target": square(0.5), "horizon": 0},
    ],
)
def test_every_question_is_sound_and_tight(question):
    problem = spiral(**question)
    assert_sound_and_tight(problem, 0.85)
    region = grow_region(TubeProver(problem), Budget())
    region.verify(problem)
    points = problem.domain.sample(300, np.random.default_rng(1))
    inside, truth = region.contains(points), simulated(problem, points, runs=200)
    assert truth[inside].min() >= 0.85
    assert inside[truth == 1].mean() >= 0.75
    assert region.volume == pytest.approx(4 * inside.mean(), abs=0.3)


@pytest.mark.parametrize(
    ("kernel", "law"),
    [
        ("squared_exponential", "linear"),
        ("squared_exponential", "relu"),
        ("rational_quadratic", "tanh"),
        ("constant", "linear"),
        ("sum", "linear"),
    ],
)
def test_learned_loops_are_sound_and_tight(kernel, law):
    loop = loops.random_loop(np.random.default_rng(3), kernel, law)
    question = ReachQuestion(40, 0.9, target=square(0.2))
    assert_sound_and_tight(Problem(loop.model, loop.controller, square(0.8), reach=question), 0.7)


@pytest.mark.parametrize("kernel", ["matern52", "some_ignored", "product", "exponential"])
def test_rough_kernels_are_sound_and_prove_a_few_steps(kernel):
    loop = loops.random_loop(np.random.default_rng(3), kernel)
    question = ReachQuestion(2, 0.9, "always")
    assert_sound_and_tight(Problem(loop.model, loop.controller, square(0.8), reach=question), 0.05)


def test_the_latent_variance_counts_as_noise():
    # Far from its data the GP's own deviation, 0.5, dwarfs the noise.
    problem = support.scalar_gp_problem()
    problem = replace(
        problem, domain=Box([-9], [9]), reach=ReachQuestion(1, 0.9, target=Box([-1], [1]))
    )
    points = np.linspace(-8.5, 8.5, 60)[:, None]
    mean, std = (column[:, 0] for column in problem.predict(points))
    missed = norm.sf((1 - mean) / std) + norm.sf((1 + mean) / std)
    risks = 1 - TubeProver(problem).lower_bounds(points)
    assert (missed <= risks).all()
    assert risks[0] <= 2.1 * missed[0]
    assert risks[30] < 1e-6


@pytest.mark.parametrize("uncertainty", ["redrawn", "fixed"])
def test_a_kernel_may_be_only_linear(uncertainty):
    # One datum leaves the slope a standard deviation of 0.1, so from x = 1 a third of runs miss.
    posterior = condition(Kernel((), LinearTerm([1e3], [0.0])), np.ones((1, 1)), np.zeros(1), 0.01)
    question = ReachQuestion(1, 0.9, target=Box([-0.1], [0.1]))
    problem = support.scalar_gp_problem(reach=question, uncertainty=uncertainty)
    model = replace(problem.model, posteriors=(posterior,), noise_std=[0.001])
    problem = replace(problem, model=model, domain=Box([-1.2], [1.2]))
    near, far = TubeProver(problem).lower_bounds(np.array([[0.0], [1.0]]))
    assert far <= (0.6827 if uncertainty == "redrawn" else 0)
    assert near > 0.9


def test_with_no_target_the_terminal_set_is_at_the_setpoint():
    # The middle of the domain is an unstable equilibrium.
    prior = FormulaPrior(("x + 0.3*x*(1 - x**2) + u", "0.5*y"))
    model = Model(("x", "y"), ("u",), prior, (None, None), [0.01, 0.01])
    controller = Controller(LinearLaw([[0.0, -0.1]]), [1, 0], [0], [[-1, 1]])
    problem = Problem(model, controller, square(1.5), reach=ReachQuestion(50, 0.9, "always"))
    assert TubeProver(problem).plan.terminal.frame.center == pytest.approx([1, 0], abs=1e-6)


def test_a_loop_with_no_stable_equilibrium():
    circling = ("x + 0.2*(-y + x*(1 - x**2 - y**2))", "y + 0.2*(x + y*(1 - x**2 - y**2))")
    question = {"horizon": 40, "probability": 0.9, "when": "always", "avoid": (square(0.3),)}
    problem = formula_problem(circling, [0.002, 0.002], square(1.4), **question)
    assert TubeProver(problem).plan.terminal is None
    assert_sound_and_tight(problem, 0.85)


def test_a_state_without_noise():
    question = {"horizon": 500, "probability": 0.9, "target": square(0.3)}
    problem = formula_problem(("0.5*x + 0.2*sin(y)", "x"), [0.02, 0], square(1), **question)
    assert_sound_and_tight(problem, 0.95)


def test_a_loop_without_noise_succeeds_for_certain():
    problem = spiral(noise=0, probability=1, target=square(0.2))
    assert TubeProver(problem).lower_bounds(np.array([[0.5, 0.5], [1, 1]])).tolist() == [1, 0]
    region = grow_region(TubeProver(problem), Budget())
    region.verify(problem)
    assert region.volume > 3


def test_an_escaping_loop_proves_nothing():
    problem = support.linear_problem([[1.5]], 0.3, reach=ReachQuestion(20, 0.1))
    assert TubeProver(problem).trial().lower.max() <= 0.000885
    assert grow_region(TubeProver(problem), Budget()).volume == 0


def test_sets_are_closed_and_points_outside_the_domain_fail():
    problem = spiral(horizon=0, avoid=(square(0.25),))
    points = np.array([[1, 1], [0.25, 0], [0.2501, 0], [1.0001, 0], [np.inf, 0]])
    assert TubeProver(problem).lower_bounds(points).tolist() == [1, 0, 1, 0, 0]


def test_units_change_nothing():
    scales, problem = np.array([2.0**-20, 2.0**13]), spiral(target=square(0.15))
    prior = LinearPrior(SPIRAL * scales[:, None] / scales, [0, 0])
    model = replace(problem.model, prior=prior, noise_std=0.02 * scales)
    question = replace(problem.reach, target=square(0.15 * scales))
    points = square(1).sample(100, np.random.default_rng(0))
    scaled = TubeProver(Problem(model, None, square(scales), reach=question))
    expected = TubeProver(problem).lower_bounds(points)
    assert scaled.lower_bounds(points * scales) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "start", [(square(0.2, (0.4, 0.3)), Box([-0.6, 0], [0.6, 0])), (DISC,), (square(0, (0.5, 0)),)]
)
def test_a_cover_bounds_all_its_starts_closely(start):
    problem = spiral(target=square(0.17), start=start)
    prover = TubeProver(problem)
    cover = cover_starts(prover, Budget())
    cover.verify(problem)
    points = square(1).sample(2000, np.random.default_rng(0))
    points = np.vstack([[start[0].center], *(points[s.contains(points)] for s in start)])
    least = prover.lower_bounds(points).min()
    assert least - 0.005 <= cover.lower <= least + 1e-4
    with pytest.raises(ProofError):
        replace(cover, lower=0.99999).verify(problem)
    for other in [(square(0.9),) * len(start), (*start, DISC)]:
        with pytest.raises(ProofError):
            cover.verify(spiral(target=square(0.17), start=other))


def test_starts_may_fill_the_target_that_they_must_keep_to():
    question = ReachQuestion(20, 0.9, "always", DISC, start=(DISC,))
    problem = support.linear_problem(0.5 * np.eye(2), 0.02, reach=question)
    cover = cover_starts(TubeProver(problem), Budget())
    cover.verify(problem)
    assert cover.lower > 0.99


@pytest.mark.parametrize("start", [square(1.01), Box([0, 0], [np.inf, 0]), square(1)])
def test_starts_that_fail_give_zero(start):
    assert cover_starts(TubeProver(spiral(start=(start,))), Budget()).lower == 0


def test_a_saved_region_is_proved_again_and_edits_are_not(tmp_path):
    # With more noise the cuts keep so much clearance that the cells would hold without them.
    problem = spiral(noise=0.001, target=square(0.2), avoid=(square(0.02, (-0.9, 0)),))
    region = support.saved_and_opened(grow_region(TubeProver(problem), Budget()), tmp_path)
    region.verify(problem)
    cells = region.cells
    for edited in [
        replace(region, cells=replace(cells, accepted=cells.children == 0)),
        replace(region, cells=replace(cells, domain=square(1.5))),
        replace(region, cells=replace(cells, cuts=cells.cuts[:0], cut_cells=cells.cut_cells[:0])),
        replace(region, cells=replace(cells, cuts=cells.cuts + np.float32([0, 0, 0.5]))),
        replace(region, settings=replace(region.settings, radius=1.0)),
    ]:
        with pytest.raises(ProofError):
            edited.verify(problem)
    with pytest.raises(ProofError):
        region.verify(spiral(noise=0.001, target=square(0.02)))
    with pytest.raises(InputError):
        replace(region.settings, memory=0)
    with pytest.raises(InputError):
        region.verify(support.linear_problem([[0.5]], 0.1, reach=ReachQuestion(30, 0.9)))


def test_an_interrupted_search_leaves_a_valid_region():
    problem, reports = spiral(target=square(0.2)), iter(range(5))

    def interrupt(stage, fraction):
        if next(reports, None) is None:
            signal.raise_signal(signal.SIGINT)

    budget = Budget(progress=interrupt)
    region = grow_region(TubeProver(problem), budget)
    region.verify(problem)
    assert budget.interrupted
    assert region.volume > 0


@pytest.mark.parametrize(
    "question",
    [
        {"target": square(0.3)},
        {"target": DISC, "avoid": (square(0.1, (0.9, 0)),)},
        {"when": "always", "target": square(0.7)},
        {"when": "each", "target": square(0.7)},
        {"when": "within", "target": square(0.25), "horizon": math.inf},
    ],
)
def test_a_contracting_core_serves_as_a_terminal_set(question):
    problem = spiral(**question)
    core = Core(Frame([0, 0], np.eye(2)), radius=0.99, rate=0.9, offset=1e-9, inner=0.0)
    core = covered_core(planned_step(problem), core, 4000)
    assert core.radius == 0.99
    known = terminal_risks(problem, core)
    angles = np.linspace(0, 2 * np.pi, 12)
    for level, risk in zip(known.levels[::3], known.risks[::3, -1], strict=True):
        truth = simulated(problem, level * np.column_stack([np.cos(angles), np.sin(angles)]))
        assert 1 - truth.min() <= risk + 3 * math.sqrt(risk / 400)
    assert known.risks[known.levels < 0.5, -1].max() < 0.01
    with pytest.raises(ProofError):
        assert terminal_risks(problem, replace(core, rate=0.8))


def test_a_core_counts_the_latent_variance():
    question = ReachQuestion(1, 0.9, target=Box([-0.1], [0.1]))
    problem = support.scalar_gp_problem(reach=question)
    core = Core(Frame([0], [[1.0]]), radius=0.5, rate=0.6, offset=0.02, inner=0.0)
    core = covered_core(planned_step(problem), core, 4000)
    known = terminal_risks(problem, core)
    std = problem.predict([[0.0]])[1].item()
    assert 2 * norm.sf((0.08 - 0.6 * known.levels[-1]) / std) <= known.risks[-1, 1] < 0.1
