"""Answering `[stationary]`: the distribution of the runs that stay in the domain, in the long run.

By quadrature it is the transition matrix's dominant eigenvector (Theorem 14 of Vinogradska et al.).
The matrix is not rescaled, so its eigenvalue is the probability of staying for one more step.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from gpcert._base.values import Array
from gpcert.estimate.propagation.distributions import Mixture, Samples, gaussians_in
from gpcert.estimate.propagation.moments import Moments
from gpcert.estimate.propagation.monte_carlo import population_steps
from gpcert.estimate.propagation.refinement import Tick, refinements
from gpcert.estimate.propagation.rules import (
    FIRST_SPACING,
    Resolution,
    even_rule,
    narrowest_stds,
    probe_mixture,
    widest_stds,
)
from gpcert.estimate.propagation.suitability import Unsuited, require_affordable, require_densities
from gpcert.estimate.propagation.transition import Transition
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.questions.propagate import StationaryQuestion
from gpcert.model.sets.box import Box
from gpcert.results.stationary import UNRESOLVED_RATE, Limit

# The largest errors of the mean and the deviation, in deviations, and of the escape rate.
_QUADRATURE_TARGETS = np.array([0.003, 0.003, 0.001])
_SIMULATION_TARGETS = np.array([0.02, 0.02, 0.002])
_REACH = 6.5
# Multiplications for one product with the matrix: where simulation is an option, and where not.
_PRODUCT_WORK_BY_DEFAULT, _PRODUCT_WORK = 1e8, 2e9
_MAX_PRODUCTS = 5000
_FEW_NODES = 5000
_MAX_LEAK = 1e-8
_PILOT_RUNS, _PILOT_STEPS = 2048, 256
_RUNS, _FIRST_STEPS, _MAX_STEPS = 2**13, 2**7, 2**12
_MAX_LAG, _CLEAR_TRACE = 32, 0.3
_TOO_QUICK = "runs leave the domain too quickly for a limit to be found"


def by_quadrature(
    simulator: Simulator, question: StationaryQuestion, tick: Tick
) -> Iterator[tuple[Limit, bool]]:
    require_densities(simulator)
    work = _PRODUCT_WORK_BY_DEFAULT if question.method == "auto" else _PRODUCT_WORK
    resolution = Resolution(question.rule, FIRST_SPACING.get(simulator.loop.dimension, 1.0), _REACH)
    box, crowd = _likely_part(simulator)
    for _ in refinements():
        fine = _Eigenproblem(simulator, box, crowd, resolution, work, tick)
        if fine.leak > _MAX_LEAK:
            box = _padded(box, 0.3 * box.widths, simulator.domain)
            continue
        coarse = _Eigenproblem(simulator, box, crowd, resolution.coarser(), work, tick)
        error, rate = fine.moments.distance_to(coarse.moments), fine.convergence_rate()
        close = (fine.moments.largest(error, simulator.domain) <= _QUADRATURE_TARGETS).all()
        if close or rate > UNRESOLVED_RATE:
            yield Limit("quadrature", fine.moments, error, rate, fine.mixture), True
        resolution = resolution.finer()


class _Eigenproblem:
    """The limit on one rule over a box. `leak` is what leaves the box, but not the domain.

    The eigensolver starts from `crowd`, which decides the shares of wells that exchange no mass.
    """

    def __init__(
        self,
        simulator: Simulator,
        box: Box,
        crowd: Mixture,
        resolution: Resolution,
        work: float,
        tick: Tick,
    ) -> None:
        stds = np.minimum(narrowest_stds(simulator, box), widest_stds(simulator, crowd, 0))
        rule = even_rule(list(np.column_stack([box.low, box.high])), stds, resolution)
        require_affordable(100 * rule.size, work, "operations a step")
        gaussians = simulator.moments(rule.nodes())
        in_box = gaussians_in(box, np.ones(rule.size), *gaussians)
        self._transition = Transition(rule, in_box.means, in_box.stds, resolution.reach)
        require_affordable(self._transition.work, work, "operations a step")
        self._staying, self._tick, self._products = in_box.inside, tick, itertools.count()
        guess = Transition(rule, crowd.means, crowd.stds, resolution.reach).spread(crowd.shares)
        guess += 1e-6 / rule.size
        self._eigenvalue, vector = _dominant(self._step, guess, "LR")
        self._vector = np.abs(vector) / np.abs(vector).sum()
        if not np.abs(self._step(self._vector) / self._eigenvalue - self._vector).sum() < 1e-4:
            raise Unsuited(_TOO_QUICK)
        self.mixture = gaussians_in(simulator.domain, self._vector, *gaussians, rule)
        self.leak = self.mixture.mass - self._vector @ self._staying
        self.moments = _one_row(*self.mixture.moments, self._vector @ (1 - self.mixture.inside))

    def convergence_rate(self) -> float:
        """|λ₂|/λ₁, from the matrix with its dominant part taken out."""
        guess = np.random.default_rng(0).random(len(self._vector))

        def deflated(masses: Array) -> Array:
            return self._step(masses) - self._eigenvalue * masses.sum() * self._vector

        if np.abs(deflated(guess)).sum() < 1e-9 * guess.sum():
            return 0.0
        return min(_dominant(deflated, guess, "LM")[0] / self._eigenvalue, 1.0)

    def _step(self, masses: Array) -> Array:
        count = next(self._products)
        if count > _MAX_PRODUCTS:
            raise Unsuited(f"the eigensolver has not converged in {_MAX_PRODUCTS} steps")
        self._tick(count / (count + 100))
        return self._transition.spread(masses * self._staying)


def _dominant(product: Callable[[Array], Array], guess: Array, which: str) -> tuple[float, Array]:
    """The size of the eigenvalue with the largest real part or magnitude, and its vector."""
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigs

    operator = LinearOperator((len(guess),) * 2, product, dtype=float)
    try:
        values, vectors = eigs(
            operator, 1, which=which, v0=guess, ncv=min(30, len(guess)), tol=1e-9
        )
    except ArpackError:
        raise Unsuited("the eigensolver has not converged") from None
    return float(np.abs(values[0])), vectors[:, 0]


def _likely_part(simulator: Simulator) -> tuple[Box, Mixture]:
    """A box around where runs from all over the domain go, and their distribution.

    A domain that takes few nodes is used whole.
    """
    domain = simulator.domain
    box, crowd, noise = domain, probe_mixture(simulator, domain), narrowest_stds(simulator, domain)
    if np.prod(domain.widths / noise) > _FEW_NODES:
        steps = population_steps(simulator, _spread_starts(domain, _PILOT_RUNS, 0), _PILOT_STEPS, 0)
        late = (step.distribution for step in itertools.islice(steps, _PILOT_STEPS // 2, None, 4))
        if visited := [samples.points for samples in late if isinstance(samples, Samples)]:
            points, last = np.vstack(visited), visited[-1]
            hull = Box(points.min(axis=0), points.max(axis=0))
            box = _padded(hull, 3 * np.minimum(points.std(axis=0), 5 * noise) + 3 * noise, domain)
            crowd = gaussians_in(domain, np.ones(len(last)), *simulator.moments(last))
    if not crowd.mass:
        raise Unsuited(_TOO_QUICK)
    return box, crowd


def _padded(box: Box, margins: Array, domain: Box) -> Box:
    return Box(
        np.maximum(box.low - margins, domain.low), np.minimum(box.high + margins, domain.high)
    )


def by_simulation(
    simulator: Simulator, question: StationaryQuestion, tick: Tick
) -> Iterator[tuple[Limit, bool]]:
    """Runs from all over the domain, averaged over the last half of ever more steps.

    The error is the difference from the quarter before that.
    """
    domain, runs = simulator.domain, question.runs or _RUNS
    starts = _spread_starts(domain, runs, question.seed)
    rows, checkpoint = [], _FIRST_STEPS
    for number, step in enumerate(population_steps(simulator, starts, _MAX_STEPS, question.seed)):
        samples = step.distribution
        assert isinstance(samples, Samples)
        rows.append((*samples.moments, len(samples.points)))
        tick(number / checkpoint)
        if number == checkpoint:
            moments = _averaged(rows[number // 2 :], runs)
            error = moments.distance_to(_averaged(rows[number // 4 : number // 2 + 1], runs))
            limit = Limit("monte_carlo", moments, error, _forgetting(simulator, samples), samples)
            yield limit, bool((moments.largest(error, domain) <= _SIMULATION_TARGETS).all())
            checkpoint *= 2
    if len(rows) <= _MAX_STEPS:
        nothing = Moments.all_escaped(1, domain.dimension)
        yield Limit("monte_carlo", nothing, nothing.distance_to(nothing), np.nan, None), True


def _spread_starts(domain: Box, runs: int, seed: int) -> Array:
    return domain.sample(runs, np.random.default_rng(seed))


def _averaged(rows: list[tuple[Array, Array, int]], runs: int) -> Moments:
    """Over consecutive steps, each with its mean, its deviation and its number of survivors."""
    means, stds, counts = (np.array(column) for column in zip(*rows, strict=True))
    set_out = counts[:-1] * (runs // counts[:-1])
    std = np.sqrt(np.mean(stds**2, axis=0) + means.var(axis=0))
    return _one_row(means.mean(axis=0), std, 1 - counts[1:].sum() / set_out.sum())


def _one_row(mean: Array, std: Array, escape_rate: float) -> Moments:
    return Moments(mean[None], std[None], np.array([escape_rate]))


def _forgetting(simulator: Simulator, samples: Samples) -> float:
    """Roughly how fast the state forgets itself, or NaN where this way cannot tell.

    Later states are fitted linearly to earlier ones, at the longest lag that leaves a clear trace.
    """
    rate = np.nan
    if simulator.reading == "fixed":
        return rate
    paths = simulator.trajectories(samples.points[:_RUNS], _MAX_LAG) / simulator.domain.widths
    for lag in range(1, _MAX_LAG + 1):
        ends = paths[[0, lag]][:, np.isfinite(paths[lag]).all(axis=1)]
        # Survivors are no fair sample once many have left.
        if ends.shape[1] < 0.95 * paths.shape[1] or not ends[0].std(axis=0).max() > 1e-12:
            break
        before, after = ends - ends.mean(axis=1, keepdims=True)
        trace = np.abs(np.linalg.eigvals(np.linalg.lstsq(before, after, rcond=1e-6)[0])).max()
        rate = min(float(trace) ** (1 / lag), 1.0)
        if trace < _CLEAR_TRACE:
            break
    return rate
