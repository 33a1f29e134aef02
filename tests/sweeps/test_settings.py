import copy

import numpy as np
import pytest

from gpcert._base.errors import InputError
from gpcert.design.sweeps.settings import applied, combinations, make_axes, parse_assignments

SECTIONS = {"controller": {"type": "linear", "gain": [[-6, -3]], "setpoint": {"angle": 0.5}}}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("50, 100", [50, 100]),
        ("-0.3:0.3:7", [-0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3]),
        ("50:400:4:log", [50, 100, 200, 400]),
        (".5,1.", [0.5, 1]),
        ("[[1, 2]],[[3, 4]]", [[[1, 2]], [[3, 4]]]),
        ("matern32,logs/a.csv", ["matern32", "logs/a.csv"]),
        ("{ type = 'matern', nu = 2 }", [{"type": "matern", "nu": 2}]),
    ],
)
def test_values_are_read(text, values):
    assert parse_assignments([f"a.b={text}"]) == {"a.b": values}


@pytest.mark.parametrize(
    "texts",
    [
        ["a.b"],
        ["a.b="],
        ["a=1"],
        ["a.b=1:2"],
        ["a.b=1:2:1"],
        ["a.b=1:e:3"],
        ["a.b=-1:1:3:log"],
        ["a.b=1:2:999999999"],
        ["a.b=[1"],
        ["a.b=1", "a.b=2"],
        ["a.b=1:2:100", "a.c=1:2:100"],
        [],
    ],
)
def test_bad_values_are_refused(texts):
    with pytest.raises(InputError):
        make_axes(parse_assignments(texts), {})


def test_a_setting_changes_only_its_keys_and_not_the_original():
    vary = {"controller.gain[0][1]": np.array([-1, -2]), "invariant.probability": [0.9]}
    axes = make_axes(vary, {"controller.gain": [1, 10], "controller.setpoint": [2]})
    before = copy.deepcopy(SECTIONS)
    settings = [applied(SECTIONS, axes, choice) for choice in combinations(axes)]
    gains = [setting["controller"]["gain"] for setting in settings]
    assert gains == [[[-6, -1]], [[-60, -10]], [[-6, -2]], [[-60, -20]]]
    assert settings[0] == {
        "controller": {"type": "linear", "gain": [[-6, -1]], "setpoint": {"angle": 1.0}},
        "invariant": {"probability": 0.9},
    }
    assert before == SECTIONS


@pytest.mark.parametrize(
    ("vary", "scale", "cause"),
    [
        ({"controller.gain.0.2": [1]}, {}, "entries are 0 to 1"),
        ({"controller.gain.0.0.0": [1]}, {}, "has no part"),
        ({"controller.limits.0": [1]}, {}, "whole list"),
        ({}, {"controller.limits": [1]}, "no value to scale"),
        ({}, {"controller.type": [2]}, "only numbers"),
    ],
)
def test_a_key_that_leads_nowhere_is_named(vary, scale, cause):
    with pytest.raises(InputError, match=f"^controller.*{cause}"):
        applied(SECTIONS, make_axes(vary, scale), (0,))
