import numpy as np
import pytest

import gpcert
from gpcert.estimate.coverage import rows_near, thin_data_share


def problem_of(count, logged, inputs=1.0, gain=0.0, **keys):
    """A linear plant, logged at 300 states within ±`logged` and inputs within ±`inputs`."""
    random, names = np.random.default_rng(0), [f"x{i}" for i in range(count)]
    x, u = random.uniform(-logged, logged, (count, 300)), random.uniform(-inputs, inputs, 300)
    successors = dict(zip([f"{name}_next" for name in names], 0.5 * x + u, strict=True))
    data = dict(zip(names, x, strict=True)) | successors | {"u": u}
    model = {"data": data, "states": names, "inputs": ["u"], "next_states": list(successors)}
    controller = {"type": "linear", "gain": [[gain] + [0] * (count - 1)]}
    return gpcert.make_problem({"model": model | keys, "controller": controller, "stability": {}})


def loop_of(*sizes, **keys):
    return problem_of(*sizes, **keys).loop


def share_of_unit_box(loop):
    return thin_data_share(loop, np.random.default_rng(1).uniform(-1, 1, (500, loop.dimension)))


@pytest.mark.parametrize("count", [1, 2, 6])
def test_a_well_logged_region_has_data(count):
    assert share_of_unit_box(loop_of(count, 1, gain=-1)) < 0.03


def test_a_plane_that_matches_a_narrow_log_is_not_exact():
    loop = loop_of(1, 0.001)
    assert loop.model.learned
    assert share_of_unit_box(loop) > 0.99


def test_a_model_with_no_gp_remembers_the_range_of_its_log():
    loop = loop_of(1, 0.001, inputs=0.001, prior_mean=["0.5*x0 + u"])
    assert not loop.model.learned
    assert share_of_unit_box(loop) > 0.99


def test_inputs_beyond_the_logged_ones_have_no_data():
    assert share_of_unit_box(loop_of(1, 1, inputs=0.1, gain=-1)) == pytest.approx(0.88, abs=0.04)


def test_a_result_counts_the_rows_near_its_equilibrium():
    result = gpcert.stability(problem_of(1, 1))
    near = result.summary()["rows_near_equilibrium"]
    assert near == rows_near(result.problem.loop, np.zeros(1)) > 0
    assert f"near it: {near}." in result.describe()


def test_rows_near_a_point_are_counted():
    loop = loop_of(1, 1)
    assert rows_near(loop, np.zeros(1)) == pytest.approx(300 * np.pi * 0.2**2, rel=0.3)
    assert rows_near(loop, np.array([1.5])) == 0
