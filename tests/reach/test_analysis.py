"""`reach` as users call it: verdicts, figures, queries, and checking a stored result."""

import math
from dataclasses import replace

import numpy as np
import pytest
from reach_truth import true_probability
from support import linear_problem, scalar_gp_problem, with_question

import gpcert
from gpcert._base.errors import InputError, ProofError
from gpcert.model.priors import LinearPrior
from gpcert.model.questions.reach import ReachQuestion
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.claims.grid.mesh import Mesh
from gpcert.results.reach import ReachResult

LINE = np.linspace(-1.1, 1.1, 221)[:, None]


def on_line(slope, noise, *question, **keys):
    return linear_problem([[slope]], noise, reach=ReachQuestion(*question, **keys))


def checked(problem, **options):
    result = gpcert.reach(problem, **options)
    gpcert.check(result, problem)
    return result


@pytest.fixture(scope="module")
def contraction():
    return checked(on_line(0.95, 0.1, 10, 0.999, "always", start=(Box([-0.05], [0.05]),)))


@pytest.mark.parametrize(
    "question",
    [
        ReachQuestion(12, 0.6, "end", Box([-0.2371], [0.313])),
        ReachQuestion(3, 1e-4, "end", Box([0.1], [0.1003])),
        ReachQuestion(0, 0.9, "end", Box([-0.2], [0.3]), (Box([0], [0.1]),)),
        ReachQuestion(7, 0.5, "within", Box([0.3], [2]), (Box([-0.4], [-0.39]),)),
        ReachQuestion(math.inf, 0.5, "within", Box([0.3], [0.4]), (Box([-0.4], [-0.3]),)),
        ReachQuestion(400, 0.5, "always", Box([-0.7], [0.8])),
        ReachQuestion(9, 0.8, "each", Box([-0.25], [0.9])),
    ],
)
def test_bounds_estimate_and_volume_are_close_to_the_truth(question):
    problem = linear_problem([[0.8]], 0.12, reach=question)
    result, points = checked(problem), np.linspace(-1.1, 1.1, 2200)[:, None]
    lower, estimate, upper = result.stored_bounds(points)
    truth = true_probability(problem, points, panels=12)
    assert (lower <= truth + 1e-9).all()
    assert (truth <= upper + 1e-9).all()
    assert np.mean(upper - lower) < 0.01
    assert np.abs(estimate - truth).max() < 0.002
    true_volume = 2.2 * np.mean(truth >= question.probability)
    assert 0.95 * true_volume <= result.volume <= true_volume + 0.003
    assert result.volume == pytest.approx(2.2 * result.contains(points).mean(), abs=0.004)
    assert result.verdict == "proved"


def test_mass_that_escapes_is_not_put_back():
    result = checked(on_line(1.5, 0.3, 20, 0.1))
    lower, _, upper = result.stored_bounds([[0.0]])
    assert 0.00087 < lower[0] <= 0.000885 <= upper[0] < 0.0009
    assert (result.verdict, result.volume, result.exit_status) == ("refuted", 0, 1)


def test_the_bound_over_starts_is_that_of_the_worst(contraction):
    truth = true_probability(contraction.problem, np.array([[0.05]]), panels=12)[0]
    assert truth - 1e-5 < contraction.summary()["start_lower"] <= truth
    assert contraction.verdict == "proved"


@pytest.mark.parametrize(
    "start",
    [Box([0], [0.9]), Box([0.95], [1.001]), Ellipsoid([0.5], [[6]]), Box([-0.6], [-0.6])],
)
def test_a_bad_start_refutes(start):
    problem = on_line(0.95, 0.1, 10, 0.999, "always", start=(Box([0], [0.01]), start))
    result = checked(problem)
    assert result.verdict == "refuted"
    assert start.contains(result.witness)
    assert result.start_lower <= true_probability(problem, result.witness[None], 12)[0] < 0.999


def test_starts_that_touch_a_set_to_avoid_are_refuted():
    problem = on_line(0.1, 0.01, 2, 0.9, avoid=(Box([0.5], [0.6]),), start=(Box([0], [0.5]),))
    result = checked(problem)
    assert (result.verdict, result.start_lower, result.witness[0]) == ("refuted", 0, 0.5)


def test_starts_may_be_the_targets_own_ellipsoid():
    target = Ellipsoid([0], [[9]])
    result = checked(on_line(0.5, 0.04, 5, 0.99, "always", target, start=(target,), method="grid"))
    assert result.verdict == "proved"


def test_a_grid_far_finer_than_the_noise_counts_as_more_work(monkeypatch):
    # The starts all but touch the set to avoid, so no grid decides them.
    avoid, start = (Ellipsoid(at, 100 * np.eye(2)) for at in ([0.5, 0], [0.62, 0.160001]))
    question = ReachQuestion(2, 0.5, "end", None, (avoid,), (start,), "grid")
    monkeypatch.setattr("gpcert.search.reach.grid._MAX_WORK", 5e4)
    result = gpcert.reach(linear_problem(0.5 * np.eye(2), 0.25, reach=question))
    assert (result.verdict, result.limit) == ("unknown", "work")
    assert 14 < result.grid.mesh.tiles[0] < 28


def test_a_target_outside_the_domain_is_refuted():
    result = checked(on_line(0.5, 0.0, 5, 0.5, target=Box([2], [3])))
    assert result.verdict == "refuted"
    assert not result.query(LINE)["upper"].any()


@pytest.mark.parametrize(("noise", "limit"), [(0.0, "tubes"), (1e-7, "noise")])
def test_tubes_take_over_where_no_grid_can_resolve_the_noise(noise, limit):
    result = checked(on_line(0.5, noise, 4, 0.95, target=Box([-0.05], [0.05])))
    assert (result.verdict, result.methods, result.limit) == ("proved", ["tubes"], limit)
    assert 1.5 < result.volume <= 1.6
    columns = result.query([[0.7999], [0.81], [2]])
    assert columns["inside"].tolist() == [1, 0, 0]
    assert columns["estimate"].round(3).tolist() == [1, 0, 0]
    assert columns["upper"].tolist() == [1, 1, 0]


def test_tubes_are_preferred_to_a_slow_grid_if_they_prove_as_much():
    question = ReachQuestion(100, 0.95, target=Box([-0.1, -0.1], [0.1, 0.1]))
    result = gpcert.reach(linear_problem(0.5 * np.eye(2), 0.001, reach=question))
    assert result.methods == ["tubes"]
    assert result.volume > 3.8


def test_a_grid_about_the_model_does_not_pass_for_one_about_the_plant():
    problem = scalar_gp_problem(reach=ReachQuestion(5, 0.9, target=Box([-0.3], [0.3])))
    with pytest.raises(ProofError, match="does not match"):
        gpcert.check(replace(checked(problem), problem=replace(problem, uncertainty="fixed")))


def test_units_and_offsets_change_nothing():
    problem = on_line(0.8, 0.12, 12, 0.6, target=Box([-0.2371], [0.313]))
    unit, origin = 1e-7, 3e-4
    model = replace(
        problem.model, prior=LinearPrior([[0.8]], [0.2 * origin]), noise_std=[0.12 * unit]
    )

    def moved(box):
        return Box(origin + unit * box.low, origin + unit * box.high)

    question = replace(problem.reach, target=moved(problem.reach.target))
    other = replace(problem, model=model, domain=moved(problem.domain), reach=question)
    assert gpcert.reach(other).volume == pytest.approx(unit * gpcert.reach(problem).volume, 1e-6)


def test_a_plane_is_answered_the_same_on_any_number_of_threads(monkeypatch):
    question = ReachQuestion(4, 0.9, target=Ellipsoid([0, 0], [[3, 1], [1, 4]]))
    problem, grids = linear_problem([[0.8, 0.3], [-0.2, 0.9]], 0.05, reach=question), []
    for threads in (1, 3):
        monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", threads)
        grids.append(gpcert.reach(problem).grid)
    assert np.array_equal(grids[0].lower, grids[1].lower)
    assert grids[0].lower.max() > 0.9


def test_an_interrupt_leaves_a_valid_result_or_none(contraction):
    def interrupting_at(fraction):
        def interrupt(_, done):
            if done > fraction:
                raise KeyboardInterrupt

        return interrupt

    result = checked(contraction.problem, progress=interrupting_at(0.6))
    assert (result.verdict, result.limit) == ("proved", "interrupt")
    assert result.describe()
    with pytest.raises(KeyboardInterrupt):
        checked(contraction.problem, progress=interrupting_at(0.2))


def test_a_saved_result_gives_the_same_answers(contraction, tmp_path):
    contraction.save(tmp_path / "r.gpcert")
    loaded = gpcert.load(tmp_path / "r.gpcert")
    gpcert.check(loaded)
    assert loaded.summary() == contraction.summary()
    assert np.array_equal(loaded.stored_bounds(LINE), contraction.stored_bounds(LINE))


def _with_grid(result, **changes):
    return replace(result, grid=replace(result.grid, **changes))


def _nudged(values, change):
    return values + np.float32(change) * (np.arange(len(values)) == 60)


def _with_settings(result, **changes):
    return _with_grid(result, settings=replace(result.grid.settings, **changes))


EDITS = {
    "a lower node": lambda r: _with_grid(r, lower=_nudged(r.grid.lower, 1e-5)),
    "an upper node": lambda r: _with_grid(r, upper=_nudged(r.grid.upper, -1e-5)),
    "a NaN": lambda r: _with_grid(r, lower=_nudged(r.grid.lower, np.nan)),
    "fewer nodes": lambda r: _with_grid(r, upper=r.grid.upper[1:]),
    "fewer sweeps": lambda r: _with_grid(r, lower_sweeps=1),
    "more sweeps": lambda r: _with_grid(r, upper_sweeps=11),
    "a wider grid": lambda r: _with_grid(r, mesh=Mesh((1.01 * r.grid.mesh.edges[0],))),
    "a coarse precision": lambda r: _with_settings(r, precision=1e-3),
    "flat tiles": lambda r: _with_settings(r, lower_flat=1.0),
    "tolerances for a GP": lambda r: _with_settings(r, std_tolerances=[[0.1]]),
    "a reversed grid": lambda r: _with_grid(r, mesh=Mesh((r.grid.mesh.edges[0][::-1],))),
    "the verdict": lambda r: replace(r, verdict="refuted"),
    "a witness": lambda r: replace(r, witness=np.array([0.9])),
    "the horizon": lambda r: with_question(r, horizon=11),
    "the starts": lambda r: with_question(r, start=(Box([-0.5], [0.5]),)),
    "a set to avoid": lambda r: with_question(r, avoid=(Box([0.3], [0.4]),)),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_result_is_rejected(contraction, edit):
    with pytest.raises((ProofError, InputError)):
        gpcert.check(EDITS[edit](contraction))


def test_the_claim_is_worded_from_the_evidence_and_not_read_from_the_file(contraction):
    reworded = replace(contraction, reason="Every run succeeds.")
    gpcert.check(reworded)
    assert reworded.reason == contraction.reason
    assert reworded.reason.endswith("with probability at least 0.999.")


def test_a_problem_without_the_section_is_bad_input():
    with pytest.raises(InputError, match=r"no \[reach\]"):
        gpcert.reach(linear_problem([[0.5]], 0.1))


def test_a_confidence_is_not_rounded_up():
    question = ReachQuestion(1, 0.9)
    problem = scalar_gp_problem(reach=question, uncertainty="fixed", confidence=0.9999999)
    assert "probability 0.9999999," in ReachResult(problem, "unknown", "", limit="tubes").reading()


def test_a_grid_too_coarse_to_see_the_region_estimates_no_volume():
    problem = on_line(0.8, 0.12, 12, 0.6, "end", Box([-0.2371], [0.313]))
    result = gpcert.reach(problem)
    assert result.summary()["estimated_volume"] == pytest.approx(result.volume, rel=0.05)
    blind = _with_grid(result, estimate=np.zeros_like(result.grid.estimate))
    assert blind.summary()["estimated_volume"] is None
    assert "too coarse" in " ".join(blind.details())
