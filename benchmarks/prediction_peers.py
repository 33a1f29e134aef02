"""Prediction by other libraries: `python -m benchmarks.prediction_peers LIBRARY CASES.npz`.

For each GP in the file, prints the seconds that a point takes on one core at the best batch size.
Both libraries work in double precision with exact variances, and without their input checks.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

Predict = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

BATCHES = (128, 256, 512, 1024, 2048)
SECONDS_A_BATCH = 0.02


class Case(NamedTuple):
    """A GP with a kernel of one factor, and points to try it at."""

    family: str
    shape: float
    lengthscales: np.ndarray
    signal_std: float
    noise_variance: float
    rows: np.ndarray
    targets: np.ndarray
    points: np.ndarray


def on_sklearn(case: Case) -> Predict:
    import sklearn
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    shape = {
        "squared_exponential": lambda: kernels.RBF(1.0),
        "matern": lambda: kernels.Matern(1.0, nu=case.shape),
        "rational_quadratic": lambda: kernels.RationalQuadratic(1.0, alpha=case.shape),
    }[case.family]()
    regressor = GaussianProcessRegressor(
        case.signal_std**2 * shape, alpha=case.noise_variance, optimizer=None
    ).fit(case.rows / case.lengthscales, case.targets)

    def predict(points):
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            return regressor.predict(points / case.lengthscales, return_std=True)

    return predict


def on_gpytorch(case: Case) -> Predict:
    """From its caches, at full rank so that they are exact.

    Calling the model would also form the covariances among the points, and take twice as long.
    """
    import gpytorch
    import torch
    from gpytorch import kernels, settings

    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)

    class Exact(gpytorch.models.ExactGP):
        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))

    noise = gpytorch.likelihoods.GaussianLikelihood(
        noise_constraint=gpytorch.constraints.Positive()
    )
    model = Exact(torch.tensor(case.rows / case.lengthscales), torch.tensor(case.targets), noise)
    shape = {
        "squared_exponential": kernels.RBFKernel,
        "matern": lambda: kernels.MaternKernel(case.shape),
        "rational_quadratic": lambda: kernels.RQKernel().initialize(alpha=case.shape),
    }[case.family]()
    model.kernel = kernels.ScaleKernel(shape.initialize(lengthscale=1.0))
    model.kernel.outputscale, noise.noise = case.signal_std**2, case.noise_variance
    (rows,) = model.eval().train_inputs
    with torch.no_grad(), settings.fast_pred_var(), settings.max_cholesky_size(10**4):
        model(rows[:1] + 1)
        weights, root = model.prediction_strategy.mean_cache, model.prediction_strategy.covar_cache

    @torch.inference_mode()
    def predict(points):
        scaled = torch.from_numpy(points / case.lengthscales)
        cross = model.kernel.forward(scaled, rows)
        variances = case.signal_std**2 - (cross @ root).square_().sum(dim=1)
        return (cross @ weights).numpy(), variances.sqrt_().numpy()

    return predict


LIBRARIES = {"scikit-learn": on_sklearn, "GPyTorch": on_gpytorch}


def least_seconds(call: Callable[[], object], seconds: float) -> float:
    """The fastest of as many calls as fit in that time, and at least two."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < seconds:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return min(times)


def seconds_a_point(library: str, case: Case) -> float:
    predict = LIBRARIES[library](case)
    # Large batches of a large GP are far out of the cache, and only slow to try.
    parts = [case.points[:size] for size in BATCHES if size * len(case.rows) < 2**21]
    with threadpool_limits(1):
        return min(least_seconds(lambda x=x: predict(x), SECONDS_A_BATCH) / len(x) for x in parts)


def save_cases(path: str, cases: list[Case]) -> None:
    np.savez(path, *(field for case in cases for field in case))


def main(library: str, path: str) -> None:
    warnings.simplefilter("ignore")
    with np.load(path) as data:
        fields = [each if each.ndim else each.item() for each in data.values()]
    size = len(Case._fields)
    cases = [Case(*fields[first : first + size]) for first in range(0, len(fields), size)]
    print(json.dumps([seconds_a_point(library, case) for case in cases]))


if __name__ == "__main__":
    main(*sys.argv[1:])
