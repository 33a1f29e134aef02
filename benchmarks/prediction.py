"""`model.predict` and Monte Carlo runs, beside scikit-learn and, if it is installed, GPyTorch.

Everything is timed inside one process, after a first call. Each peer gets its best batch size on
one core, and is then credited with perfect scaling to all cores. gpcert is timed as it is called.
"""

import importlib.util
import time
from collections.abc import Callable, Iterator

import numpy as np
import sklearn
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from threadpoolctl import threadpool_limits

from benchmarks.harness import at_least, at_most, available, print_table
from gpcert import load_problem
from gpcert.gp.kernels import simple_kernel
from gpcert.gp.posterior import Posterior, condition
from gpcert.numerics.threads import thread_count
from gpcert.system.model import Model
from gpcert.system.priors import zero_prior
from gpcert.system.simulation import Simulator

POINTS = 100_000
BATCHES = (128, 256, 512, 1024)
TARGETS = {250: 3.0, 2500: 1.5}
# A name, the kernel's family and shape, the number of variables and their length scale.
MODELS = [
    ("squared exponential", "squared_exponential", 0.0, 3, 3.0),
    ("squared exponential, short scales", "squared_exponential", 0.0, 5, 0.7),
    ("Matérn 5/2", "matern", 2.5, 3, 3.0),
    ("exponential", "matern", 0.5, 3, 3.0),
]
PROBLEMS = [
    "problems/pendulum",
    "problems/pendulum-matern",
    "problems/mountain-car",
    "problems/cart-pole",
    "logs/two-tanks",
]

Predict = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def on_sklearn(gp: Posterior) -> Predict:
    term = gp.kernel.terms[0]
    factor = term.factors[0]
    scales = np.minimum(factor.lengthscales, 1e12)
    smooth = factor.family == "squared_exponential"
    shape = kernels.RBF(scales) if smooth else kernels.Matern(scales, nu=factor.shape)
    regressor = GaussianProcessRegressor(
        term.signal_std**2 * shape, alpha=gp.noise_variance, optimizer=None
    ).fit(gp.rows, gp.targets)

    def predict(points):
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            return regressor.predict(points, return_std=True)

    return predict


def on_gpytorch(gp: Posterior) -> Predict:
    """With its cached variances, at full rank so that they are exact."""
    import gpytorch
    import torch

    torch.set_num_threads(1)
    term = gp.kernel.terms[0]
    factor = term.factors[0]
    count = len(factor.lengthscales)

    class Exact(gpytorch.models.ExactGP):
        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))

    noise = gpytorch.likelihoods.GaussianLikelihood(
        noise_constraint=gpytorch.constraints.Positive()
    )
    model = Exact(torch.tensor(gp.rows), torch.tensor(gp.targets), noise)
    model.kernel = gpytorch.kernels.ScaleKernel(
        gpytorch.kernels.RBFKernel(ard_num_dims=count)
        if factor.family == "squared_exponential"
        else gpytorch.kernels.MaternKernel(factor.shape, ard_num_dims=count)
    )
    model.double().eval()
    model.kernel.base_kernel.lengthscale = torch.tensor(np.minimum(factor.lengthscales, 1e12))
    model.kernel.outputscale, noise.noise = term.signal_std**2, gp.noise_variance[0]

    def predict(points):
        settings = gpytorch.settings
        with torch.no_grad(), settings.fast_pred_var(), settings.max_cholesky_size(10**4):
            found = model(torch.tensor(points))
            return found.mean.numpy(), found.stddev.numpy()

    return predict


PEERS = {"scikit-learn": on_sklearn} | (
    {"GPyTorch": on_gpytorch} if importlib.util.find_spec("gpytorch") else {}
)


def least_seconds(call: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return min(times)


def peer_seconds_a_point(predict: Predict, points: np.ndarray) -> float:
    with threadpool_limits(1):
        rates = [least_seconds(lambda n=n: predict(points[:n]), 4) / n for n in BATCHES]
    return min(rates) / thread_count()


def disagreement(model: Model, points: np.ndarray) -> float:
    """With scikit-learn, in standard deviations."""
    means, stds = model.predict(points)
    means -= model.prior_mean(points)
    worst = 0.0
    for state, gp in model.learned:
        mean, latent = on_sklearn(gp)(points[:1000])
        std = np.hypot(latent, model.noise_std[state])
        errors = np.array([means[:1000, state] - mean, stds[:1000, state] - std])
        worst = max(worst, np.abs(errors / std).max())
    return worst


def prediction_rows() -> Iterator[list[object]]:
    random = np.random.default_rng(0)
    for size, target in TARGETS.items():
        for name, family, shape, count, scale in MODELS:
            rows, points = np.split(random.uniform(-1, 1, (size + POINTS, count)), [size])
            targets = np.sin(rows @ random.normal(size=count)) + random.normal(0, 0.01, size)
            kernel = simple_kernel(family, np.full(count, scale), 1.0, shape)
            gp = condition(kernel, rows, targets, 0.01**2)
            inputs = tuple(f"u{number}" for number in range(1, count))
            model = Model(("x",), inputs, zero_prior(1, count - 1), (gp,), [0.01])
            error = disagreement(model, points[:5000])
            ours = least_seconds(lambda m=model, x=points: m.predict(x), 5 if size < 1000 else 1)
            peers = [POINTS * peer_seconds_a_point(peer(gp), points) for peer in PEERS.values()]
            ratio = at_least(min(peers) / ours, target)
            yield [name, size, ours, *peers, ratio, at_most(error, 1e-4, "{:.0e}")]


def simulation_rows() -> Iterator[list[object]]:
    """100 runs from each of 1,000 starts. The peers are charged for their predictions alone."""
    for name, path in available(PROBLEMS):
        problem = load_problem(path)
        starts = problem.domain.sample(1000, np.random.default_rng(0)).repeat(100, axis=0)
        rows, horizon = problem.loop.rows(starts[::20]), int(problem.reach.horizon)
        error, live = disagreement(problem.model, rows), []

        def visit(step, runs, _, live=live, horizon=horizon):
            live.append(len(runs) * (step < horizon))

        def simulate(problem=problem, starts=starts, horizon=horizon, visit=visit):
            Simulator(problem.loop, problem.domain).run(starts, horizon, visit)

        ours = least_seconds(simulate, 2) / (sum(live) / 2)
        gps = [gp for _, gp in problem.model.learned]
        peers = [sum(peer_seconds_a_point(peer(gp), rows) for gp in gps) for peer in PEERS.values()]
        ratio = at_least(min(peers) / ours, 10)
        yield [name, *(1e6 * t for t in (ours, *peers)), ratio, at_most(error, 1e-4, "{:.0e}")]


def main() -> None:
    ending = ["Times faster", "`predict` from scikit-learn, in std"]
    print_table(
        "Mean and standard deviation at 100,000 points, in seconds",
        ["Kernel", "Training points", "gpcert", *PEERS, *ending],
        prediction_rows(),
    )
    print_table(
        "One step of one Monte Carlo run, in microseconds",
        ["Problem", "gpcert", *PEERS, *ending],
        simulation_rows(),
    )


if __name__ == "__main__":
    main()
