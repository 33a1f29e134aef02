import numpy as np
import pytest
from scipy.integrate import solve_ivp

import gpcert
from gpcert.app.demos import physics
from gpcert.app.demos.plants import PLANTS


def test_a_seed_gives_one_log():
    plant = PLANTS["pendulum"]
    assert np.array_equal(plant.log(1), plant.log(1))
    assert not np.array_equal(plant.log(1), plant.log(2))


def test_the_pendulum_follows_its_differential_equation():
    def rates(_, x):
        return [x[1], 14.715 * np.sin(x[0]) - 0.05 * x[1] + 3 * 0.7]

    exact = solve_ivp(rates, (0, 0.1), [0.5, -2], rtol=1e-10, atol=1e-12).y[:, -1]
    assert physics.pendulum(np.array([[0.5, -2]]), np.array([[0.7]]))[0] == pytest.approx(exact)


@pytest.mark.parametrize("plant", PLANTS.values(), ids=PLANTS)
def test_the_fitted_model_is_the_plant(plant, tmp_path):
    problem = gpcert.load_problem(plant.write(tmp_path))
    problem.model.require_fit()
    count = len(problem.states)
    fresh = plant.log(seed=1)
    mean, std = problem.model.predict(fresh[:, :-count])
    assert problem.model.noise_std == pytest.approx(plant.noise_std, rel=0.25)
    assert np.mean(np.abs(fresh[:, -count:] - mean) < 2 * std) > 0.88
