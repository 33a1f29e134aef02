"""With bounded errors, a stated tolerance bounds where runs end."""

import io
import json
import re
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from saved import cases
from saved.editing import MANIFEST, members_of, write_members

import gpcert
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.stability import certificate as proof
from gpcert.results.checking import checked_account


def biased(gain=-0.5, error=0.2, **question):
    """A constant error holds this loop at error / -gain."""
    model = {"states": ["x"], "inputs": ["u"], "prior_mean": ["x+u"], "noise_std": [0]}
    controller = {"type": "linear", "gain": [[gain]], "input_error": [error]}
    sections = {"model": model, "controller": controller, "domain": {"box": [[-0.6, 0.6]]}}
    return gpcert.make_problem(sections | {"stability": question})


def advised(result):
    return tomllib.loads(re.search(r"tolerance = \[.*?]", result.reason)[0])


def test_errors_beyond_the_tolerance_are_not_proved_and_the_advice_works():
    result = gpcert.stability(biased(tolerance=[0.01]))
    assert result.verdict == "unknown"
    assert "bounded errors" in result.reason
    assert not result.contains([[0.0]])[0]
    again = gpcert.stability(biased(**advised(result)))
    assert again.verdict == "proved"
    assert 0.4 <= again.end_within[0] <= advised(result)["tolerance"][0] < 0.6
    assert "each step leaves" not in again.describe()
    gpcert.check(again)


def test_the_tolerance_is_measured_from_the_target():
    assert gpcert.stability(biased(target=[0.25], tolerance=[0.6])).verdict == "unknown"


def test_a_fixed_plants_band_must_fit_the_tolerance():
    model = cases.learned(uncertainty="fixed")
    result = cases.answer("stability", {"tolerance": [0.05]}, model=model)
    assert result.verdict == "unknown"
    assert "band of the model's error" in result.reason
    assert cases.answer("stability", advised(result), model=model).verdict == "proved"


def test_without_a_tolerance_the_claim_says_where_runs_end():
    result = gpcert.stability(biased())
    assert result.verdict == "proved"
    assert float(re.search(r"within x ±(\S+) of the target", result.reason)[1]) >= 0.4
    assert "No tolerance was given" in result.describe()


def test_check_holds_a_region_to_the_tolerance():
    result = replace(gpcert.stability(biased()), problem=biased(tolerance=[0.01]))
    with pytest.raises(gpcert.ProofError, match="end within tolerance"):
        gpcert.check(result)
    with pytest.raises(gpcert.ProofError, match="verdict does not match"):
        gpcert.check(replace(result, verdict="unknown"))


def test_an_old_file_keeps_its_region_and_states_the_tolerance_that_it_meets(tmp_path):
    members = members_of(Path(__file__).parents[1] / "saved/v1/stability-errors.gpcert")
    manifest, number = json.loads(members[MANIFEST]), len(members) - 1
    question = manifest["content"]["fields"]["problem"]["fields"]["stability"]["fields"]
    question["tolerance"] = {"array": number}
    np.save(tolerance := io.BytesIO(), [0.04])  # Holds the equilibrium, but not `end`.
    edits = {MANIFEST: json.dumps(manifest).encode(), f"{number}.npy": tolerance.getvalue()}
    write_members(tmp_path / "old", members | edits)
    result = gpcert.load(tmp_path / "old")
    gpcert.check(result)
    assert result.volume > 3.9
    assert result.question.tolerance[0] >= result.end_within[0] > 0.04
    assert "x ±0.0481 of the target" in checked_account(result)


@pytest.mark.parametrize("gain", [-0.5, -1e-6])
def test_errors_do_not_excuse_a_false_equilibrium(gain):
    result = gpcert.stability(biased())
    core = replace(result.basin.core, frame=Frame([0.1], result.basin.core.frame.metric))
    forged = replace(
        result,
        problem=biased(gain, target=[0.1]),
        equilibrium=np.array([0.1]),
        spectral_radius=1 + gain,
        basin=replace(result.basin, core=core),
    )
    with pytest.raises(gpcert.ProofError, match="equilibrium is not one"):
        gpcert.check(forged)


def test_a_controller_with_states_is_given_no_tolerance_unasked():
    controller = cases.PID | {"sensor_error": [0.01]}
    sections = {"model": cases.KNOWN, "controller": controller, "domain": {"box": [[-1, 1]]}}
    problem = gpcert.make_problem(sections | {"stability": {}})
    assert problem.stability.tolerance is None
    assert proof.tolerance_of(problem, problem.stability).tolist() == [0.1, np.inf]
