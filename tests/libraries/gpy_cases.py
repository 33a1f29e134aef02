"""GPy models. A matched case returns them, their means and deviations, and a tolerance."""

import GPy
import numpy as np
from GPy import kern
from libraries.plant import POINTS, SPREAD, log

X, Y = log()


def _case(models, **options):
    predictions = [model.predict(POINTS, **options) for model in models]
    means, variances = np.concatenate([np.broadcast_arrays(*p) for p in predictions], axis=2)
    return models, means, np.sqrt(variances), 1e-5


def optimised_and_normalised():
    kernel = kern.RBF(3, lengthscale=SPREAD, ARD=True)
    model = GPy.models.GPRegression(X, Y, kernel, normalizer=True)
    model.optimize(max_iters=15)
    return _case([model])


def sums_products_and_means():
    first = kern.Matern32(2, 0.5, [3, 0.4], ARD=True, active_dims=[2, 0]) * kern.RBF(
        1, lengthscale=6, active_dims=[1]
    ) + kern.White(3, 0.002)
    second = (
        kern.RatQuad(3, 2, SPREAD, power=0.7, ARD=True)
        + kern.Linear(3, [0.5, 0.01, 0.2], ARD=True)
        + kern.Bias(3, 2)
        + kern.Exponential(3, 0.3, 9) * kern.Matern52(3, 1, 12)
    )
    plane = GPy.mappings.Linear(3, 1)
    plane.A[:] = [[0.2], [0.01], [0.1]]
    means = [plane, GPy.mappings.Constant(3, 1, 3.0)]
    return _case(
        [
            GPy.models.GPRegression(X, Y[:, [i]], kernel, noise_var=0.01, mean_function=means[i])
            for i, kernel in enumerate([first, second])
        ]
    )


MATCHED = [optimised_and_normalised, sums_products_and_means]
REFUSED = {
    "StdPeriodic": lambda: GPy.models.GPRegression(X, Y, kern.StdPeriodic(3)),
    "SparseGPRegression": lambda: GPy.models.SparseGPRegression(X, Y),
    "MLP": lambda: GPy.models.GPRegression(X, Y, mean_function=GPy.mappings.MLP(3, 2)),
}
