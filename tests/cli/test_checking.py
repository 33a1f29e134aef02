from dataclasses import replace

import pytest
from support import scalar_gp_problem

import gpcert
from gpcert.model.control.controller import Controller
from gpcert.model.control.laws import RbfLaw
from gpcert.model.gp.posterior import condition
from gpcert.model.priors import LinearPrior
from gpcert.model.questions.invariant import InvariantQuestion
from gpcert.results.checking import checked_account


@pytest.fixture(scope="module")
def result():
    question = InvariantQuestion(0.9, method="global")
    return gpcert.invariant(scalar_gp_problem(invariant=question))


def with_posterior(problem, posterior):
    return replace(problem, model=replace(problem.model, posteriors=(posterior,)))


def test_weights_must_follow_from_the_data(result):
    gpcert.check(result, result.problem)
    posterior = result.problem.model.posteriors[0]
    edited = with_posterior(
        result.problem, replace(posterior, weights=0.999999 * posterior.weights)
    )
    with pytest.raises(gpcert.ProofError, match="weights"):
        gpcert.check(replace(result, problem=edited))


def test_other_data_is_another_problem_even_if_the_hyperparameters_are_free(result):
    gp = result.problem.model.posteriors[0]
    targets = gp.targets.copy()
    targets[3] += 1e-6
    other = with_posterior(result.problem, condition(gp.kernel, gp.rows, targets, 0.02**2))
    with pytest.raises(gpcert.ProofError, match="targets"):
        gpcert.check(result, other, fitted=["lengthscales", "signal_std", "noise_std"])


def test_the_account_names_what_was_not_compared(result):
    assert "noise_std to a fit, so those were not" in checked_account(result, "p", ["noise_std"])
    assert "compared" not in checked_account(result, "p")


@pytest.mark.parametrize(
    "change",
    [
        {"domain": gpcert.Box([-2], [3])},
        {"invariant": InvariantQuestion(0.99, method="global")},
        {"invariant": None},
        {"uncertainty": "fixed"},
    ],
)
def test_another_question_is_another_problem(result, change):
    with pytest.raises(gpcert.ProofError, match=next(iter(change))):
        gpcert.check(result, replace(result.problem, **change))


@pytest.mark.parametrize("field", ["weights", "lengthscales"])
def test_another_rbf_controller_is_another_problem(result, field):
    law = RbfLaw([[0.0]], [[1.0]], [[0.1]])
    model = gpcert.Model(("x",), ("u",), LinearPrior([[0.5, 1]], [0]), (None,), [0.1])
    stored, given = (
        replace(result.problem, model=model, controller=Controller(one, [0], [0], [[-1, 1]]))
        for one in (law, replace(law, **{field: [[9.0]]}))
    )
    with pytest.raises(gpcert.ProofError, match=f"controller.law.{field}"):
        gpcert.check(replace(result, problem=stored), given, fitted=["lengthscales"])


def test_a_model_is_not_a_certificate(result):
    with pytest.raises(gpcert.InputError, match="a model"):
        gpcert.check(result.problem.model)
