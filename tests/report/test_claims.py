"""Every printed form of a claim gives its conditions."""

import html
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import gpcert
from gpcert.model.dynamics import CHECKS, Finding
from gpcert.results.base import CertifiedResult
from gpcert.results.checking import checked_account
from gpcert.results.page import report_html
from gpcert.results.reach import ReachResult
from gpcert.results.stability import Coverage

SAVED = Path(__file__).parents[1] / "saved" / "v1"
REACH = {"target": {"box": [[-0.1, 0.1]]}, "horizon": 1, "probability": 0.9, "method": "tubes"}


def loaded(formula="x + 0.1*u - 0.1", controller=None, **questions):
    model = {"states": ["x"], "inputs": ["u"], "prior_mean": [formula], "noise_std": [0.001]}
    controller = controller or {"type": "pid", "state": "x", "kp": -2, "ki": -0.1}
    sections = {"model": model, "controller": controller, "domain": {"box": [[-1, 1]]}}
    return gpcert.make_problem(sections | questions)


def unanswered(problem):
    """A result's wording needs no search."""
    return ReachResult(problem, "unknown", "", limit="tubes")


@pytest.mark.parametrize("name", ["stability-pid", "propagate-simulated"])
def test_every_form_gives_the_trim_and_the_sampling(name):
    result = gpcert.load(SAVED / f"{name}.gpcert")
    forms = [result.describe(), str(result.summary()["conditions"]), result._repr_html_()]
    forms.append(report_html(result.problem, [result], "", []))
    if isinstance(result, CertifiedResult):
        forms.append(checked_account(result))
    for text in map(html.unescape, forms):
        assert f"{result.problem.states[1]} = " in text
        assert "at trim" in text
        assert "sampled instants" in text


@pytest.mark.parametrize(
    ("start", "said"),
    [
        ({"box": [[-0.02, 0.02]]}, "u_integral = 1)"),
        ({"center": [0], "shape": [[2500]]}, "u_integral = 1)"),
        ({"box": [[-0.02, 0.02], [0, 0.5]]}, "u_integral = 0 to 0.5)"),
    ],
)
def test_the_claim_gives_the_integral_that_the_starts_have(start, said):
    result = unanswered(loaded(reach=REACH | {"start": start}))
    assert said in result.reason
    assert result.summary()["trim"] == {"u_integral": pytest.approx(1)}


def test_a_delayed_input_starts_at_trim():
    controller = {"type": "linear", "gain": [[-2]], "feedforward": [1], "delay": 1}
    assert "trim: u_lag1 = 1." in unanswered(loaded(controller=controller, reach=REACH)).describe()


def test_gain_margins_say_what_they_multiply():
    problem = loaded(
        "x + 0.1*(x**2 + 0.2 + u)",
        {"type": "linear", "gain": [[-1.2]]},
        stability={"tolerance": [0.3]},
    )
    result = gpcert.stability(problem)
    assert result.summary()["gain_margins_about"] == {"u": pytest.approx(-0.24)}
    assert "deviation from its value at the equilibrium (u = -0.24)" in result.describe()
    assert "do not cover scaling the controller's gain" in result.describe()


def test_a_fitted_model_with_no_gp_is_not_called_stated():
    x = np.linspace(-1, 1, 30)
    model = {"data": {"x": x, "y": 0.5 * x}, "states": ["x"], "next_states": ["y"]}
    problem = gpcert.make_problem({"model": model | {"prior_mean": ["0.5*x"]}, "reach": REACH})
    assert not problem.model.learned
    assert "made from a log" in unanswered(problem).reading()
    assert "stated dynamics" in unanswered(loaded(reach=REACH)).reading()


def test_an_overridden_check_is_said_beside_the_verdict(tmp_path):
    problem = loaded(reach=REACH)
    findings = Finding("excitation", False, True, "Flat."), Finding("tails", False, False, "Fat.")
    model = replace(problem.model, findings=findings).accepting(CHECKS).accepting(CHECKS)
    unanswered(replace(problem, model=model)).save(tmp_path / "result")
    result = gpcert.load(tmp_path / "result")
    assert result.summary()["overridden_checks"] == ["excitation"]
    (warning,) = result.summary()["warnings"]
    assert result.describe().splitlines()[1].strip() == warning
    assert warning in checked_account(result)
    assert warning in report_html(result.problem, [result], "", []).split("What they assume")[0]
    assert not unanswered(problem).warnings()


def test_every_form_gives_the_gains_per_step_and_their_sign():
    result = unanswered(loaded(reach=REACH))
    for text in (result.describe(), str(result.summary()["conditions"]), checked_account(result)):
        assert "with no minus sign" in text
        assert "per step, are ki = -0.1 on x" in text


def test_a_withheld_share_is_not_called_accurate():
    result = gpcert.load(SAVED / "stability-pid.gpcert")
    for share in (0.9, None):
        text = replace(result, coverage=Coverage(share, 0.0, "accuracy", 0.01)).describe()
        assert ("met its target" in text) == (share is not None)


def test_check_loads_no_search_estimate_or_report(tmp_path):
    for name in ("stability-errors", "reach-fixed", "invariant-global"):
        gpcert.load(SAVED / f"{name}.gpcert").save(tmp_path / name)
    program = """
import sys
import gpcert
from gpcert.results.checking import checked_account

for path in sys.argv[1:]:
    result = gpcert.load(path)
    gpcert.check(result)
    checked_account(result)
print(*{name.split(".")[1] for name in sys.modules if name.startswith("gpcert.")})
"""
    command = [sys.executable, "-c", program, *tmp_path.iterdir()]
    packages = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert set(packages) == {"_base", "_jit", "io", "model", "proof", "results"}
