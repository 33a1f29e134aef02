"""GPflow models. A matched case returns them, their means and deviations, and a tolerance."""

import gpflow
import numpy as np
from gpflow import functions, kernels
from gpflow.models import GPR
from libraries.plant import POINTS, SPREAD, log

X, Y = log()


def _case(models, tolerance=1e-5):
    points = POINTS.astype(gpflow.default_float())
    means, variances = np.concatenate([model.predict_y(points) for model in models], axis=2)
    return models, means, np.sqrt(variances), tolerance


def optimised_with_two_outputs():
    mean = functions.Constant([0.0, 4.0])
    model = GPR((X, Y), kernels.SquaredExponential(lengthscales=SPREAD), mean)
    gpflow.optimizers.Scipy().minimize(
        model.training_loss, model.trainable_variables, compile=False, options={"maxiter": 10}
    )
    return _case([model])


def sums_products_and_means():
    first = kernels.Matern32(0.5, [3, 0.4], active_dims=[2, 0]) * kernels.RBF(
        lengthscales=6, active_dims=slice(1, 2)
    ) + kernels.White(0.002)
    second = (
        kernels.RationalQuadratic(2, SPREAD, alpha=0.7)
        + kernels.Linear([0.5, 0.01, 0.2])
        + kernels.Constant(2)
        + kernels.Exponential(0.3, 9) * kernels.Matern52(1, 12)
        + kernels.Matern12(0.1, 20)
    )
    plane = functions.Linear(np.array([[0.2], [0.01], [0.1]]), np.array([-0.3]))
    likelihood = gpflow.likelihoods.Gaussian(scale=0.2)
    return _case(
        [
            GPR((X, Y[:, :1]), first, plane, noise_variance=0.01),
            GPR((X, Y[:, 1:]), second, likelihood=likelihood),
        ]
    )


def single_precision():
    with gpflow.config.as_context(gpflow.config.Config(float=np.float32)):
        data = X.astype(np.float32), Y.astype(np.float32)
        return _case(
            [GPR(data, kernels.Matern52(lengthscales=2 * SPREAD), noise_variance=0.01)], 0.02
        )


MATCHED = [optimised_with_two_outputs, sums_products_and_means, single_precision]
REFUSED = {
    "Periodic": lambda: GPR((X, Y), kernels.Periodic(kernels.RBF())),
    "SGPR": lambda: gpflow.models.SGPR((X, Y), kernels.RBF(), X[:5]),
    "product of a linear kernel": lambda: GPR((X, Y), kernels.Linear() * kernels.RBF()),
}
