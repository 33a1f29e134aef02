"""`check --problem`: given numbers match exactly, and computed ones to their own scale."""

from dataclasses import replace

import numpy as np
import pytest
from saved import cases, make

import gpcert
from gpcert.model.control.laws import LinearLaw
from gpcert.proof.claims.comparison import differences


def stated(coupling):
    prior = {"A": [[0.9, coupling], [-1e7, 0.9]]}
    model = {"states": ["position", "pressure"], "prior_mean": prior, "noise_std": [0, 0]}
    domain = {"box": [[-0.1, 0.1], [-1e7, 1e7]]}
    return gpcert.make_problem({"model": model, "domain": domain, "stability": {}})


def designed(unit):
    """An LQR gain for a least-squares model, whose second state is in this unit."""
    x, y, u = np.random.default_rng(0).uniform(-1, 1, (3, 60))
    log = {"x": x, "y": y * unit, "u": u, "x2": 0.9 * x + 0.1 * y, "y2": (0.8 * y + u) * unit}
    model = {"data": log, "states": ["x", "y"], "inputs": ["u"], "next_states": ["x2", "y2"]}
    return gpcert.make_problem({"model": model, "controller": {"type": "lqr"}, "stability": {}})


def test_a_small_entry_beside_a_large_one_is_compared():
    result = gpcert.stability(stated(1e-9))
    gpcert.check(result, stated(1e-9))
    for coupling in (5e-8, np.nextafter(1e-9, 1)):
        with pytest.raises(gpcert.ProofError, match=r"model\.prior\.matrix"):
            gpcert.check(result, stated(coupling))


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize(("change", "is_same"), [(1e-13, True), (1e-7, False)])
def test_computed_entries_are_compared_alike_in_any_units(unit, change, is_same):
    given, units = designed(unit), np.array([1, unit, 1])
    model, controller = given.model, given.controller
    edits = []
    for row, column in np.ndindex(2, 3):
        matrix = model.prior.matrix.copy()
        matrix[row, column] += change * units[row] / units[column]
        edits.append({"model": replace(model, prior=replace(model.prior, matrix=matrix))})
    for nudge in change * np.eye(2):
        law = LinearLaw(controller.law.gain + nudge / units[:2])
        edits.append({"controller": replace(controller, law=law)})
    edits.append({"controller": replace(controller, feedforward=controller.feedforward + change)})
    for edit in edits:
        assert (not differences(replace(given, **edit), given, "stability")) == is_same


def test_a_trim_may_differ_by_rounding_wherever_it_is_used():
    def loaded(load):
        model = cases.KNOWN | {"prior_mean": [f"0.5*x + u - {load!r}"]}
        starts = [{"box": [[0, 0.1]]}, cases.BALL]
        sections = {"model": model, "controller": cases.PID, "domain": {"box": [[-1, 1]]}}
        return gpcert.make_problem(sections | {"reach": cases.REACH | {"start": starts}})

    given = loaded(0.3)
    assert not differences(replace(loaded(0.3 + 1e-12), model=given.model), given, "reach")
    assert "trim" in differences(replace(loaded(0.3 + 1e-6), model=given.model), given, "reach")


def test_no_fit_chooses_which_variables_a_gp_sees():
    stored, given = (
        gpcert.make_problem(
            {"model": cases.learned(lengthscales=[row]), "controller": cases.LINEAR}
        )
        for row in ([1.2, np.inf], [1.3, 5.0])
    )
    assert differences(stored, given, "stability", ["lengthscales"])


@pytest.mark.parametrize(
    ("section", "keys", "place"),
    [
        ("model", {"prior_mean": {"A": [[0.7 + 1e-15]], "B": [[1]]}}, "model.prior.matrix"),
        ("controller", {"gain": [[-0.5 + 1e-15]]}, "controller.law.gain"),
        ("controller", {"feedforward": [1e-15]}, "controller.feedforward"),
        ("controller", {"setpoint": [1e-15]}, "controller.setpoint"),
        ("stability", {"target": [1e-15]}, "stability.target"),
    ],
)
def test_what_could_be_computed_is_exact_if_it_was_typed(section, keys, place):
    sections = {"model": cases.learned(), "controller": cases.LINEAR, "stability": {}}
    other = gpcert.make_problem(sections | {section: sections[section] | keys})
    assert place in differences(other, gpcert.make_problem(sections), "stability")


def test_an_old_file_with_an_integral_is_still_about_its_problem():
    old = gpcert.load(make.HOME / "v1" / "stability-pid.gpcert").problem
    sections = {"model": cases.KNOWN, "controller": cases.PID, "domain": {"box": [[-0.7, 0.7]]}}
    assert not differences(old, gpcert.make_problem(sections | {"stability": {}}), "stability")


@pytest.mark.parametrize("stiffness", [0.0, 4.0])
def test_a_start_that_is_thinner_along_an_integral_is_another_problem(stiffness):
    def with_start(entry):
        start = {"center": [0, 0], "shape": [[6.25, 0], [0, entry]]}
        sections = {"model": cases.KNOWN, "controller": cases.PID, "domain": {"box": [[-1, 1]]}}
        return gpcert.make_problem(sections | {"reach": cases.REACH | {"start": [start]}})

    assert differences(with_start(1e6), with_start(stiffness), "reach") == ["reach.start[0].shape"]


def in_a_vast_domain(**questions):
    """The set point leaves the state out, so a centre may default to the computed rest."""
    model = cases.KNOWN | {"prior_mean": ["0.5*x + u"]}
    law = {"type": "linear", "gain": [[-0.2]], "setpoint": {}}
    sections = {"model": model, "controller": law, "domain": {"box": [[-1e9, 1e9]]}}
    return gpcert.make_problem(sections | questions)


@pytest.mark.parametrize(
    ("section", "keys"),
    [
        ("reach", lambda ball: cases.REACH | {"target": ball}),
        ("reach", lambda ball: cases.REACH | {"avoid": [ball]}),
        ("reach", lambda ball: cases.REACH | {"start": [ball]}),
        ("invariant", lambda ball: {"set": ball, "probability": 0.9}),
        ("stability", lambda ball: {"target": ball["center"], "tolerance": [0.1]}),
    ],
)
def test_a_vast_domain_does_not_excuse_a_moved_set(section, keys):
    stored, given = (
        in_a_vast_domain(**{section: keys(cases.BALL | {"center": [center]})}) for center in (0, 1)
    )
    assert differences(stored, given, section)
    assert not differences(given, given, section)


def test_a_file_that_states_no_step_length_fits_a_problem_that_does():
    given = gpcert.make_problem({"model": cases.learned(), "controller": cases.LINEAR})
    for dt, places in ((None, []), (0.2, ["model.dt"])):
        stored = replace(given, model=replace(given.model, dt=dt))
        assert differences(stored, given, "stability") == places


def test_a_fitted_models_sensors_and_noise_are_compared():
    random = np.random.default_rng(0)
    x, u = np.zeros(300), random.uniform(-1, 1, 300)
    for step in range(299):
        x[step + 1] = 0.8 * x[step] + 0.3 * u[step] + random.normal(0, 0.02)
    log = {"x": x + random.normal(0, 0.03, 300), "u": u}
    sections = {"data": log, "states": ["x"], "inputs": ["u"]}
    given = gpcert.make_problem({"model": sections, "controller": {"type": "lqr"}, "stability": {}})
    model, record = given.model, given.model.record
    edits = [
        ({}, []),
        ({"record": replace(record, sensor_loading=[[0.0]])}, ["the sensors"]),
        ({"sensor_std": [0.0]}, ["the fitted noise"]),
        ({"noise_std": record.noise_upper}, ["the fitted noise"]),
    ]
    for edit, places in edits:
        stored = replace(given, model=replace(model, **edit))
        assert differences(stored, given, "stability", ["noise_std"]) == places
