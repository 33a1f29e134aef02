"""Propagation, the stationary limit and Algorithm 2, against simulation and a dense reference."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from scipy.signal import find_peaks
from scipy.stats import norm

import gpcert
from benchmarks.harness import (
    at_least,
    at_most,
    available,
    baseline_seconds,
    cached,
    print_table,
    scratch,
    time_gpcert,
)
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.problem import Problem
from gpcert.model.sets.box import Box

# The pendulum's late spread comes from rare falls. A million runs give it only to about ±6%, so
# it is also compared with ten million.
MILLIONS = {"pendulum": (1, 10), "mountain-car": (1,), "bistable": (1,), "cart-pole": (1,)}
# The four-state case: its process noise as a share of the domain's widths, and its test starts.
NOISE_SHARE, STARTS, RUNS = 0.02, 400, 1000


def simulated_moments(problem: Problem, millions: int) -> np.ndarray:
    """For each step: the means, the standard deviations, and the share that has escaped."""
    question, size = problem.propagate, len(problem.states)
    simulator = Simulator(problem.loop, problem.domain)
    sums = np.zeros((question.horizon + 1, 2 * size + 1))
    for seed in range(1, 10 * millions + 1):
        starts = np.random.default_rng(seed).normal(question.mean, question.std, (10**5, size))
        for step, states in enumerate(simulator.trajectories(starts, question.horizon, seed)):
            live = states[~np.isnan(states[:, 0])]
            sums[step] += [*live.sum(axis=0), *np.square(live).sum(axis=0), len(live)]
    mean, square = np.split(sums[:, :-1] / sums[:, -1:], 2, axis=1)
    return np.hstack([mean, np.sqrt(square - mean**2), 1 - sums[:, -1:] / (millions * 10**6)])


def propagation_rows() -> Iterator[list[object]]:
    for name, path in available(f"problems/{name}" for name in MILLIONS):
        problem = gpcert.load_problem(path)
        timing = time_gpcert("propagate", path, "--json", "-o", scratch("propagate.gpcert"))
        found, ratio = timing.json(), baseline_seconds("propagation", problem) / timing.seconds
        for millions in MILLIONS[path.stem]:
            truth = cached(
                f"moments-{millions}",
                problem,
                lambda p=problem, m=millions: simulated_moments(p, m),
            )
            mean, std = np.split(truth[:, :-1], 2, axis=1)
            yield [
                name,
                found["method"],
                millions,
                at_most(np.abs((found["mean"] - mean) / std).max(), 0.03, "{:.3f}"),
                at_most(np.abs(found["std"] / std - 1).max(), 0.03, "{:.1%}"),
                at_most(np.abs(found["escaped"] - truth[:, -1]).max(), 0.01, "{:.4f}"),
                timing.seconds,
                ratio if path.stem == "bistable" else at_least(ratio, 4),
                at_most(timing.peak_gb, 2, "{:.2f}"),
            ]


def mode_rows() -> Iterator[list[object]]:
    for _, path in available(["problems/mountain-car"]):
        problem = gpcert.load_problem(path)
        x = np.linspace(problem.domain.low[0], problem.domain.high[0], 241)
        densities = {}
        for method in ("monte_carlo", "quadrature", "moment_matching", "linearisation"):
            question = dataclasses.replace(problem.propagate, method=method)
            result = gpcert.propagate(dataclasses.replace(problem, propagate=question))
            density = densities[method] = result.marginal(0, x)
            # The padding lets a mode lie at a wall.
            peaks = find_peaks(np.pad(density, 1), prominence=0.5)[0] - 1
            distance = 0.5 * np.abs(density - densities["monte_carlo"]).sum() * (x[1] - x[0])
            yield [method, ", ".join(f"{at:.2f}" for at in x[peaks]), distance]


def limit_rows() -> Iterator[list[object]]:
    for name, path in available(["problems/bistable"]):
        problem = gpcert.load_problem(path)
        edges = np.linspace(problem.domain.low[0], problem.domain.high[0], 1501)
        x = 0.5 * (edges[1:] + edges[:-1])
        means, stds = problem.loop.predict(x[:, None])
        values, vectors = np.linalg.eig(norm.pdf(x[:, None], means.T, stds.T))
        first, second = np.argsort(-np.abs(values))[:2]
        mass = np.abs(vectors[:, first]) / np.abs(vectors[:, first]).sum()
        mean, std = mass @ x, np.sqrt(mass @ (x - mass @ x) ** 2)
        result = gpcert.stationary(problem)
        yield [
            name,
            at_most(abs(result.mean[0] - mean) / std, 0.01, "{:.3%}"),
            at_most(abs(result.std[0] - std) / std, 0.01, "{:.3%}"),
            f"{result.convergence_rate:.6f}",
            f"{abs(values[second] / values[first]):.6f}",
        ]


def four_state_rows() -> Iterator[list[object]]:
    """The cart-pole's learned model with more process noise, to end in the domain's middle half."""
    for name, path in available(["problems/cart-pole"]):
        given = gpcert.load_problem(path)
        domain = given.domain
        model = dataclasses.replace(given.model, noise_std=NOISE_SHARE * domain.widths)
        model.save(scratch("noisy.gpcert"))
        target = Box(domain.low / 2, domain.high / 2)
        scratch("noisy.toml").write_text(
            f"""
            [model]
            file = "noisy.gpcert"
            [controller]
            type = "linear"
            gain = {given.controller.law.gain.tolist()}
            limits = {given.controller.limits.tolist()}
            [domain]
            box = {np.column_stack([domain.low, domain.high]).tolist()}
            [reach]
            target = {{ box = {np.column_stack([target.low, target.high]).tolist()} }}
            horizon = 100
            probability = 0.8
            method = "quadrature"
            rule = "stroud"
            """
        )
        timing = time_gpcert("reach", scratch("noisy.toml"), "-o", scratch("r.gpcert"), repeats=1)
        result = gpcert.load(scratch("r.gpcert"))
        starts = domain.sample(STARTS, np.random.default_rng(1))
        simulator = Simulator(result.problem.loop, domain)
        truth = cached(
            f"success-{STARTS}-{RUNS}",
            result.problem,
            lambda s=simulator, x=starts, t=target: s.success(x, 100, "end", t, runs=RUNS),
        )
        errors = np.abs(result.probability(starts) - truth)
        yield [
            name,
            f"{result.success.rule.size:,}",
            truth.mean(),
            at_most(errors.mean(), 0.05, "{:.3f}"),
            errors.max(),
            result.error,
            at_most(timing.seconds, 140, "{:.0f}"),
            timing.peak_gb,
        ]


def main() -> None:
    errors = ["Mean, in std", "Std", "Escaped"]
    print_table(
        "`propagate` by default settings: the largest error at any step, against simulation",
        ["Problem", "Method", "Million runs", *errors, "Seconds", "Times faster", "GB"],
        propagation_rows(),
    )
    print_table(
        "The mountain car's position at the last step",
        ["Method", "Modes", "Total variation from Monte Carlo"],
        mode_rows(),
    )
    print_table(
        "`stationary`, against a dense eigenvector",
        ["Problem", "Mean, in std", "Std", "Rate", "Dense rate"],
        limit_rows(),
    )
    errors = ["Mean error", "Largest error", "Own estimate"]
    print_table(
        f"`reach` by CN:3-1 over 100 steps, with noise of {NOISE_SHARE:.0%} of the domain's widths",
        ["Problem", "Nodes", "Mean probability", *errors, "Seconds", "GB"],
        four_state_rows(),
    )


if __name__ == "__main__":
    main()
