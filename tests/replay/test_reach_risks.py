"""The risks of tubes and terminal sets, against loops whose risks are known exactly."""

from dataclasses import replace

import numpy as np
import pytest
from replay import truth
from replay.rigorous import at_most, exact
from replay.truth import bounds_of, far_gp, risk_from
from scipy.stats import ncx2, norm

from gpcert import Box, Ellipsoid, ProofError
from gpcert.model.questions.reach import ReachQuestion
from gpcert.proof.arithmetic.cells import CellRegion
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.reach.following import StoppingRule, box_starts
from gpcert.proof.claims.reach.region import TubeRegion
from gpcert.proof.claims.reach.risks import crossing_risk
from gpcert.proof.claims.reach.tube_bounds import TubeSettings, success_lower

WIDE = Box([-9], [9])
# Each fails the runs that end just beyond 1.
EDGES = {
    "wall": (Box([-9], [1]), {}),
    "box target": (WIDE, {"target": Box([-9], [1])}),
    "ellipsoid target": (WIDE, {"target": Ellipsoid([-1], [[0.25]])}),
    "box to avoid": (WIDE, {"avoid": (Box([1], [9]),)}),
    "ellipsoid to avoid": (WIDE, {"avoid": (Ellipsoid([3], [[0.25]]),)}),
}


@pytest.mark.parametrize("edge", EDGES)
@pytest.mark.parametrize("source", ["noise", "gp"])
@pytest.mark.parametrize("radius", [3.0, 9.0])
def test_a_linear_loop_fails_no_more_often_than_its_tube_says(edge, source, radius):
    domain, sets = EDGES[edge]
    noise = {"noise_std": 0.05} if source == "noise" else {"gp": far_gp("matern52", 1.0, 0.05)}
    question = ReachQuestion(3, 0.5, **sets)
    problem = truth.problem_of("1.5*x", domain=domain, reach=question, **noise)
    mean, std = 0.15 * 1.5**3, 0.05 * np.linalg.norm(1.5 ** np.arange(3))
    assert norm.sf(1, mean, std) <= risk_from(bounds_of(problem), -0.15, 0.15, radius) < 0.5


def test_a_tube_in_the_plane_misses_a_disc_no_more_often_than_stated():
    question = ReachQuestion(1, 0.5, target=Ellipsoid([0, 0], np.eye(2)))
    domain = Box([-9, -9], [9, 9])
    problem = truth.problem_of("0", "0", noise_std=0.2, domain=domain, reach=question)
    starts = box_starts([[0, 0]], [[0, 0]])
    (found,) = bounds_of(problem).follow(starts, TubeSettings(20, 0, 1), StoppingRule(0.0)).risks
    assert ncx2.sf(25, 2, 1e-12) <= found < 0.01


def test_noise_that_stops_beyond_a_plane_crosses_it_more_often_than_a_normal_would():
    steps = np.random.default_rng(0).standard_normal((20_000, 100)) / 10
    crossed = np.mean(steps.cumsum(axis=1).max(axis=1) > 1)
    assert 1.5 * norm.sf(1) < crossed <= crossing_risk(1.0, 1.0, 9.0)


@pytest.mark.parametrize(
    "terminal",
    [None, Frame([0], [[10]]), Core(Frame([0], [[1 / 1.6]]), 1.0, 0.01, 1e-6, 1.0)],
    ids=["none", "tubes", "core"],
)
@pytest.mark.parametrize("edge", ["wall", "target", "avoid"])
def test_the_risks_of_independent_steps_add_up_along_a_tube(terminal, edge):
    domain, sets = {
        "wall": (Box([-1.61], [1.61]), {}),
        "target": (WIDE, {"target": Ellipsoid([0], [[1.4**-2]]), "when": "always"}),
        "avoid": (WIDE, {"avoid": (Box([1.4], [9]),)}),
    }[edge]
    question = ReachQuestion(60, 0.5, **sets)
    problem = truth.problem_of("0", gp=far_gp("matern52", 1.0, 0.3), domain=domain, reach=question)
    one_step = norm.sf((1.61 if edge == "wall" else 1.4) / 0.3)
    assert 1 - (1 - one_step) ** 60 <= risk_from(bounds_of(problem, terminal), 0, 0, 9.0) < 0.1


@pytest.mark.parametrize("terminal", [None, Frame([0], [[20]])], ids=["none", "tubes"])
def test_the_worst_step_counts_when_each_is_judged(terminal):
    question = ReachQuestion(9, 0.5, when="each", target=Box([-1], [1]))
    problem = truth.problem_of("0.8*x", noise_std=0.05, domain=Box([-2], [2]), reach=question)
    found = risk_from(bounds_of(problem, terminal), 0.99, 0.99, 9.0)
    assert norm.sf(1, 0.8 * 0.99, 0.05) <= found < 0.5


def test_a_cores_risks_allow_for_its_offset_and_its_start():
    question = ReachQuestion(1, 0.5, target=Box([-0.9], [0.9]))
    problem = truth.problem_of("x/2 + 0.2", noise_std=0.05, domain=WIDE, reach=question)
    known = bounds_of(problem, Core(Frame([0], [[1]]), 1.0, 0.501, 0.201, 1.0)).terminal_risks
    assert (norm.sf(0.9, known.levels / 2 + 0.2, 0.05) <= known.risks[:, 1]).all()
    assert known.risks[1, 1] < 0.01


@pytest.mark.parametrize(
    "sets", [{"target": Box([-9], [1]), "when": "always"}, {"avoid": (Box([1], [9]),)}]
)
def test_a_cores_risks_add_up_over_independent_steps(sets):
    problem = truth.problem_of(
        "0", noise_std=0.2, domain=WIDE, reach=ReachQuestion(1000, 0.5, **sets)
    )
    known = bounds_of(problem, Core(Frame([0], [[1 / 3]]), 1.0, 0.01, 1e-6, 1.0)).terminal_risks
    assert 1 - norm.cdf(1 / 0.2) ** 1000 <= known.risks[-1, -1] < 0.1


def test_a_region_is_refused_a_probability_that_it_lacks():
    problem = truth.problem_of("0", noise_std=0.4, reach=ReachQuestion(1, 0.9))
    root = np.zeros(1, np.int32), np.zeros(1, np.int8), np.ones(1, bool)
    cells = CellRegion(problem.domain, *root, np.zeros(0, np.int32), np.zeros((0, 2), np.float32))
    region = TubeRegion(bounds_of(problem).plan, TubeSettings(9, 0, 1), cells)
    region.verify(problem)
    with pytest.raises(ProofError, match="does not prove"):
        region.verify(replace(problem, reach=ReachQuestion(1, 1 - norm.sf(1 / 0.4))))


def test_success_is_rounded_down():
    assert at_most(exact(success_lower(np.array([1e-20, 0.1]))) + [1e-20, 0.1], 1)
