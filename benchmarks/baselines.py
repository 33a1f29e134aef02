"""What a user would write today on scikit-learn, with the same model. None of it proves anything.

`python -m benchmarks.baselines KIND MODEL.npz SAMPLE` imports nothing from gpcert. The starts are
shared among one process for each core, and predicted in batches that stay in the cache.
"""

import json
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import sklearn
from scipy.optimize import fsolve
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern
from threadpoolctl import threadpool_limits

# The fastest of 128 to 8,192 on the pendulum, by up to five times.
BATCH = 256
GRID_SIDES = {1: 40_000, 2: 200, 3: 50, 4: 20}


class Loop:
    def __init__(self, arrays):
        self.__dict__.update(arrays)
        self.regressors = [self._regressor(state) for state in range(len(self.low))]

    def _regressor(self, state):
        scales, nu = np.minimum(self.lengthscales[state], 1e12), self.nu[state]
        shape = RBF(scales) if np.isinf(nu) else Matern(scales, nu=nu)
        kernel = ConstantKernel(self.signal_std[state] ** 2) * shape
        regressor = GaussianProcessRegressor(
            kernel, alpha=self.noise_std[state] ** 2, optimizer=None
        )
        return regressor.fit(self.rows[state], self.targets[state])

    def step(self, points, random=None):
        """The mean of the next state or, given a generator, a draw of it."""
        wanted = (points - self.setpoint) @ self.gain.T + self.feedforward
        rows = np.hstack([points, np.clip(wanted, *self.limits.T)])
        after = rows @ self.matrix.T + self.offset
        for start in range(0, len(rows), BATCH):
            part = slice(start, start + BATCH)
            for state, regressor in enumerate(self.regressors):
                if random is None:
                    after[part, state] += regressor.predict(rows[part])
                else:
                    mean, std = regressor.predict(rows[part], return_std=True)
                    after[part, state] += random.normal(mean, np.hypot(std, self.noise_std[state]))
        return after

    def inside(self, points):
        return np.all((points >= self.low) & (points <= self.high), axis=1)


def simulation(loop, random, sample):
    """The mean dynamics from a grid, until each run settles, leaves, or has taken 300 steps."""
    axes = np.linspace(loop.low, loop.high, GRID_SIDES[len(loop.low)]).T
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes))
    equilibrium = fsolve(lambda point: loop.step(point[None])[0] - point, loop.target)

    starts = random.permutation(grid)[: round(sample * len(grid))]
    return starts, partial(_settlers, loop, equilibrium)


def monte_carlo(loop, random, sample):
    """100 runs from each of 10,000 starts, until each leaves or reaches the horizon."""
    starts = random.uniform(loop.low, loop.high, (round(sample * 10_000), len(loop.low)))
    return np.tile(starts, (100, 1)), partial(_survivors, loop)


def propagation(loop, random, sample):
    """100,000 runs from a Gaussian start."""
    starts = random.normal(loop.mean, loop.std, (round(sample * 100_000), len(loop.low)))
    return starts, partial(_survivors, loop)


def _settlers(loop, equilibrium, points, _):
    settled = 0
    for _ in range(300):
        near = np.all(np.abs(points - equilibrium) <= 1e-4 * (loop.high - loop.low), axis=1)
        settled += near.sum()
        points = loop.step(points[~near])
        points = points[loop.inside(points)]
    return settled


def _survivors(loop, points, random):
    for _ in range(int(loop.horizon)):
        points = loop.step(points, random)
        points = points[loop.inside(points)]
    return len(points)


def main(kind, path, sample):
    """Print the seconds that the runs took, and the fraction of them that succeeded."""
    baseline = {each.__name__: each for each in (simulation, monte_carlo, propagation)}[kind]
    random, cores = np.random.default_rng(0), len(os.sched_getaffinity(0))
    starts, successes = baseline(Loop(dict(np.load(path))), random, float(sample))
    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    began = time.perf_counter()
    with threadpool_limits(1), ProcessPoolExecutor(cores, get_context("fork")) as pool:
        total = sum(pool.map(successes, np.array_split(starts, cores), random.spawn(cores)))
    print(json.dumps({"seconds": time.perf_counter() - began, "succeeded": total / len(starts)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
