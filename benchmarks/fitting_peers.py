"""The same fit by other libraries: `python -m benchmarks.fitting_peers LIBRARY DATA.npz`.

Each fits a squared-exponential kernel with a length scale for each variable, a signal and a noise
level to standardised data, by L-BFGS from one start. Prints the seconds that the fit alone took
and the log marginal likelihood in the data's units.
"""

import json
import sys
import time
import warnings

import numpy as np


def prepare_sklearn(rows: np.ndarray, targets: np.ndarray):
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

    kernel = ConstantKernel() * RBF(np.ones(rows.shape[1])) + WhiteKernel(0.1, (1e-10, 10))
    gp = GaussianProcessRegressor(kernel)
    return lambda: gp.fit(rows, targets).log_marginal_likelihood_value_


def prepare_gpytorch(rows: np.ndarray, targets: np.ndarray):
    import gpytorch
    import torch

    rows, targets = torch.tensor(rows), torch.tensor(targets)

    class Exact(gpytorch.models.ExactGP):
        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(0 * x[:, 0], self.kernel(x))

    floor = gpytorch.constraints.GreaterThan(1e-8)
    gp = Exact(rows, targets, gpytorch.likelihoods.GaussianLikelihood(noise_constraint=floor))
    gp.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=rows.shape[1]))
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(gp.double().likelihood, gp)
    optimiser = torch.optim.LBFGS(
        gp.parameters(), max_iter=100, tolerance_change=1e-6, line_search_fn="strong_wolfe"
    )

    def loss():
        optimiser.zero_grad()
        value = -likelihood(gp(rows), targets)
        value.backward()
        return value

    def fit() -> float:
        # Its default above 800 rows is a noisy estimate, on which a line search fails.
        with gpytorch.settings.max_cholesky_size(len(rows) + 1):
            optimiser.step(loss)
            return -loss().item() * len(rows)

    return fit


def main(library: str, path: str) -> None:
    warnings.simplefilter("ignore")
    prepare = {"sklearn": prepare_sklearn, "gpytorch": prepare_gpytorch}[library]
    with np.load(path) as data:
        rows, columns = data["rows"], data["targets"].T
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    spreads = np.sqrt(np.mean(columns**2, axis=1))
    fits = [prepare(rows, column / spread) for column, spread in zip(columns, spreads, strict=True)]
    started = time.perf_counter()
    values = [fit() for fit in fits] - len(rows) * np.log(spreads)
    print(json.dumps({"seconds": time.perf_counter() - started, "likelihoods": values.tolist()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
