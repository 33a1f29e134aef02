"""Simulated logs, for the tests of fitting and of the model checks."""

import numpy as np

from gpcert.learning.fitting import fit_model


def tanks(x, u):
    outflow = np.sqrt(np.abs(x))
    return x + 0.2 * np.array([outflow[1] - outflow[0], u[0] - outflow[1]])


def upright(x, u):
    return x + 0.05 * np.array([x[1], 10 * np.sin(x[0]) + 4 * u[0]])


def steps(hold, low, high, inputs=1):
    """A policy of random levels, each held for `hold` steps."""
    return lambda time, x: np.random.default_rng(time // hold + 99).uniform(low, high, inputs)


def simulate(dynamics, policy, start, noise_std, count=250, sensor_std=0.0):
    """One run, as rows and successors."""
    random = np.random.default_rng(0)
    states, inputs = [np.array(start, dtype=float)], []
    for time in range(count):
        inputs.append(np.atleast_1d(policy(time, states[-1])))
        states.append(random.normal(dynamics(states[-1], inputs[-1]), noise_std))
    readings = random.normal(states, sensor_std)
    return np.hstack([readings[:-1], inputs]), readings[1:]


def tank_log(count=250, **options):
    return simulate(tanks, steps(8, 0.5, 2), [1, 1], 0.005, count, **options)


def fit(rows, successors, **options):
    """With the states named x0, x1, … and the inputs u0, u1, …"""
    count = successors.shape[1]
    states, inputs = [f"x{i}" for i in range(count)], [f"u{i}" for i in range(len(rows.T) - count)]
    return fit_model(rows, successors, states=states, inputs=inputs, **options)


def findings(model):
    return {finding.name: finding for finding in model.findings}
