"""Answering `[stationary]`: the distribution of the runs that stay in the domain, in the long run.

By quadrature it is the transition matrix's dominant eigenvector (Theorem 14 of Vinogradska et al.).
The matrix is not rescaled, so its eigenvalue is the probability of staying for one more step.
"""

import itertools
from collections.abc import Callable
from typing import Literal

import numpy as np

from gpcert._base.values import Array, frozen
from gpcert.estimate.propagation.distributions import Distribution, Mixture, Samples, gaussians_in
from gpcert.estimate.propagation.moments import Moments
from gpcert.estimate.propagation.monte_carlo import population_steps
from gpcert.estimate.propagation.refinement import (
    Estimates,
    OnProgress,
    Unsuited,
    draws_plants,
    refinements,
    require_affordable,
    require_densities,
)
from gpcert.estimate.propagation.rules import (
    Resolution,
    even_rule,
    first_spacing,
    narrowest_stds,
    probe_mixture,
    widest_stds,
)
from gpcert.estimate.propagation.transition import Transition
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.questions.propagate import StationaryQuestion
from gpcert.model.sets.box import Box

# Closer to 1 than this, a rate of convergence depends on tails that quadrature cuts off.
UNRESOLVED_RATE = 1 - 1e-7
# The errors that each method aims for, in the order of `Moments.largest_errors`.
_QUADRATURE_TARGETS = np.array([0.003, 0.003, 0.001])
_SIMULATION_TARGETS = np.array([0.02, 0.02, 0.002])
_REACH = 6.5
# The multiplications that one product with the matrix may take: with method = "auto", which can
# fall back on simulation, and when quadrature is asked for by name.
_PRODUCT_WORK_BY_DEFAULT, _PRODUCT_WORK = 1e8, 2e9
_MAX_PRODUCTS = 5000
# An eigenvalue below 0.5, to this power, is smaller than rounding.
_CHECKING_STEPS = 64
_FEW_NODES = 5000
_MAX_LEAK = 1e-8
_PILOT_RUNS, _PILOT_STEPS = 2048, 256
_RUNS, _FIRST_STEPS, _MAX_STEPS = 2**13, 2**7, 2**12
# Drawn plants are dear, so by default they take no more steps than this.
_MAX_DRAWN_STEPS = 2**10
_MAX_LAG, _LEAST_CORRELATION = 32, 0.3
_TOO_QUICK = "runs leave the domain too quickly for a limit to be found"


@frozen
class LimitEstimate:
    """Each of `moments` and `error` has one row, in which `escaped` is the rate for one step."""

    method: Literal["quadrature", "monte_carlo"]
    moments: Moments
    error: Moments
    convergence_rate: float
    distribution: Distribution | None


def by_quadrature(
    simulator: Simulator, question: StationaryQuestion, progress: OnProgress
) -> Estimates[LimitEstimate]:
    """Use finer and finer rules, over a box that grows until the limit stays in it."""
    require_densities(simulator)
    work = _PRODUCT_WORK_BY_DEFAULT if question.method == "auto" else _PRODUCT_WORK
    resolution = Resolution(question.rule, first_spacing(simulator.loop.dimension), _REACH)
    box, initial = _likely_part(simulator)
    for _ in refinements():
        fine = _Eigenproblem(simulator, box, initial, resolution, work, progress)
        if fine.leak > _MAX_LEAK:
            box = _padded(box, 0.3 * box.widths, simulator.domain)
            continue
        coarse = _Eigenproblem(simulator, box, initial, resolution.coarser(), work, progress)
        error, rate = fine.moments.distance_to(coarse.moments), fine.convergence_rate()
        close = (fine.moments.largest_errors(error, simulator.domain) <= _QUADRATURE_TARGETS).all()
        if close or rate > UNRESOLVED_RATE:
            yield LimitEstimate("quadrature", fine.moments, error, rate, fine.mixture), True
        resolution = resolution.finer()


class _Eigenproblem:
    """The limit on one rule over a box. `leak` is what leaves the box, but not the domain.

    The eigensolver starts from `initial`. If the loop has several attractors between which no run
    passes, that decides how the mass is shared among them.
    """

    def __init__(
        self,
        simulator: Simulator,
        box: Box,
        initial: Mixture,
        resolution: Resolution,
        work: float,
        progress: OnProgress,
    ) -> None:
        stds = np.minimum(narrowest_stds(simulator, box), widest_stds(simulator, initial, 0))
        rule = even_rule(list(np.column_stack([box.low, box.high])), stds, resolution)
        require_affordable(100 * rule.size, work, "operations a step")
        gaussians = simulator.moments(rule.nodes())
        in_box = gaussians_in(box, np.ones(rule.size), *gaussians)
        self._transition = Transition(rule, in_box.means, in_box.stds, resolution.reach)
        require_affordable(self._transition.work, work, "operations a step")
        self._staying, self._progress, self._products = in_box.inside, progress, itertools.count()
        guess = Transition(rule, initial.means, initial.stds, resolution.reach).spread(
            initial.shares
        )
        guess += 1e-6 / rule.size
        self._eigenvalue, vector = _dominant(self._step, guess, "LR")
        self._vector = np.abs(vector) / np.abs(vector).sum()
        if not self._keeps_its_shape():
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

    def _keeps_its_shape(self) -> bool:
        """Whether the vector that was found really is an eigenvector.

        If every run leaves within a few steps there is none. Rounding then yields a small false
        eigenvalue, whose vector passes for one step but is gone after those few.
        """
        masses = self._vector
        for _ in range(_CHECKING_STEPS if self._eigenvalue < 0.5 else 1):
            masses = self._step(masses) / self._eigenvalue
        return bool(np.abs(masses - self._vector).sum() < 1e-4)

    def _step(self, masses: Array) -> Array:
        count = next(self._products)
        if count > _MAX_PRODUCTS:
            raise Unsuited(f"the eigensolver has not converged in {_MAX_PRODUCTS} steps")
        self._progress(count / (count + 100))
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
    box, initial, noise = (
        domain,
        probe_mixture(simulator, domain),
        narrowest_stds(simulator, domain),
    )
    if np.prod(domain.widths / noise) > _FEW_NODES:
        steps = population_steps(simulator, _spread_starts(domain, _PILOT_RUNS, 0), _PILOT_STEPS, 0)
        late = (step.distribution for step in itertools.islice(steps, _PILOT_STEPS // 2, None, 4))
        if visited := [samples.points for samples in late if isinstance(samples, Samples)]:
            points, last = np.vstack(visited), visited[-1]
            hull = Box(points.min(axis=0), points.max(axis=0))
            box = _padded(hull, 3 * np.minimum(points.std(axis=0), 5 * noise) + 3 * noise, domain)
            initial = gaussians_in(domain, np.ones(len(last)), *simulator.moments(last))
    if not initial.mass:
        raise Unsuited(_TOO_QUICK)
    return box, initial


def _padded(box: Box, margins: Array, domain: Box) -> Box:
    return Box(
        np.maximum(box.low - margins, domain.low), np.minimum(box.high + margins, domain.high)
    )


def by_simulation(
    simulator: Simulator, question: StationaryQuestion, progress: OnProgress, *, timed: bool = False
) -> Estimates[LimitEstimate]:
    """Simulate runs from all over the domain, and average over the last half of ever more steps.

    The error is the difference from the quarter before that.
    """
    domain, runs = simulator.domain, question.runs or _RUNS
    starts = _spread_starts(domain, runs, question.seed)
    is_dear = not (timed or question.runs) and draws_plants(simulator)
    rows, checkpoint, last = [], _FIRST_STEPS, _MAX_DRAWN_STEPS if is_dear else _MAX_STEPS
    for number, step in enumerate(population_steps(simulator, starts, last, question.seed)):
        samples = step.distribution
        assert isinstance(samples, Samples)
        rows.append((*samples.moments, len(samples.points)))
        progress(number / checkpoint)
        if number == checkpoint:
            moments = _averaged(rows[number // 2 :], runs)
            error = moments.distance_to(_averaged(rows[number // 4 : number // 2 + 1], runs))
            limit = LimitEstimate(
                "monte_carlo", moments, error, _simulated_rate(simulator, samples), samples
            )
            yield limit, bool((moments.largest_errors(error, domain) <= _SIMULATION_TARGETS).all())
            checkpoint *= 2
    if len(rows) <= last:
        nothing = Moments.all_escaped(1, domain.dimension)
        yield (
            LimitEstimate("monte_carlo", nothing, nothing.distance_to(nothing), np.nan, None),
            True,
        )


def _spread_starts(domain: Box, runs: int, seed: int) -> Array:
    return domain.sample(runs, np.random.default_rng(seed))


def _averaged(rows: list[tuple[Array, Array, int]], runs: int) -> Moments:
    """Pool consecutive steps, given each one's mean, standard deviation and number of survivors."""
    means, stds, counts = (np.array(column) for column in zip(*rows, strict=True))
    # The survivors are copied before each step, as in `population_steps`.
    set_out = counts[:-1] * (runs // counts[:-1])
    std = np.sqrt(np.mean(stds**2, axis=0) + means.var(axis=0))
    return _one_row(means.mean(axis=0), std, 1 - counts[1:].sum() / set_out.sum())


def _one_row(mean: Array, std: Array, escape_rate: float) -> Moments:
    return Moments(mean[None], std[None], np.array([escape_rate]))


def _simulated_rate(simulator: Simulator, samples: Samples) -> float:
    """A rough rate of convergence, from how fast autocorrelation decays. NaN if it cannot be told.

    Later states are regressed on earlier ones, at the longest lag at which they still correlate.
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
        correlation = np.abs(np.linalg.eigvals(np.linalg.lstsq(before, after, rcond=1e-6)[0])).max()
        rate = min(float(correlation) ** (1 / lag), 1.0)
        if correlation < _LEAST_CORRELATION:
            break
    return rate
