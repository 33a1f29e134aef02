"""Proposing an ellipsoid from samples of one step. Nothing here is a proof.

For any shape, the samples give a rate and an offset, and closed forms then estimate the radius that
the proof will need. A seeded random descent looks for the shape with the least volume.
"""

import math
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert.model.problem import Problem
from gpcert.model.sets.ellipsoid import Ellipsoid, sample_ball
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.tails import chi_radius
from gpcert.proof.claims.drift import MAX_TILT
from gpcert.proof.claims.invariance.disturbances import Disturbances, SplitStep
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.search.invariance.global_search import THINNEST, lyapunov_sum
from gpcert.search.invariance.shapes import ellipsoid_of

# The number of samples on the ball's surface. Twice as many lie inside it.
_SURFACE = 160
# The descent tries this many shapes in each of at most so many rounds.
_POPULATION, _GENERATIONS = 32, 60
# Rates to try: fixed ones, and ones whose 1 − rate is a multiple of the sampled contraction.
_RATES = np.array([0.0, 0.1, 0.3, 0.5, 0.7, 0.85, 0.95])
_SLOWER = np.array([0.995, 0.95, 0.8, 0.6, 0.35, 0.15])
_FASTER = np.array([1.15, 1.5, 2.5])
# The radius given to a shape that does not contract. It is multiplied by the shape's expansion, so
# that the descent still has a slope to follow.
_NO_CONTRACTION = 1e30
_TILTS = np.geomspace(1e-3, MAX_TILT, 36)
_BAND_TILT = 0.71  # about the best for a slow loop with a band
# A loop whose linear fit has a smaller spectral radius gains nothing from the tilted bound of
# docs/proofs/invariance.md, which weighs each direction's noise against its own contraction.
_SLOW = 0.5
# About how many standard deviations of noise a first step from the edge must withstand.
_FIRST_STEP_NOISE = 2.5


class RiskGoal(NamedTuple):
    """The risk that an ellipsoid may take: at a step or, with a horizon, over a run.

    Runs begin in `start`, or else anywhere in the ellipsoid itself. With `own_region`, the drift
    will be proved on the ellipsoid itself; otherwise, on the larger region that was sampled.
    """

    risk: float
    horizon: int | None = None
    start: Frame | None = None
    own_region: bool = False


class Proposal(NamedTuple):
    """An ellipsoid, with the rate and tilt at which its drift is to be proved.

    The noise and the band share the tilt, by `band_share`.
    """

    ellipsoid: Ellipsoid
    rate: float
    tilt: float = 0.0


def ball_samples(dimension: int) -> Array:
    """Fixed points of the unit ball: on its surface, then at all distances, then spread evenly."""
    points = sample_ball(3 * _SURFACE, dimension, np.random.default_rng(0))
    points[: 2 * _SURFACE] /= np.linalg.norm(points[: 2 * _SURFACE], axis=1, keepdims=True)
    points[_SURFACE : 2 * _SURFACE] *= np.geomspace(0.02, 0.7, _SURFACE)[:, None]
    return points


def predicted(problem: Problem, points: Array) -> tuple[Array, Array]:
    """The next state's mean and standard deviation. One fixed plant has only the process noise."""
    loop = problem.loop
    if loop.model.learned and not problem.is_about_fixed_plant:
        return loop.predict(points)
    return loop.mean(points), np.tile(problem.noise_upper, (len(points), 1))


def sampled_disturbances(local: LocalBounds, region: Frame) -> Disturbances:
    """The widest band that samples of the region show, and the sensors' effect at its centre."""
    step, size = local.step, region.dimension
    found, band = step.mean.at(region.center[None]), np.zeros(size)
    # With one state there is only one direction, so each cell does best to keep its own band.
    if step.has_band and size > 1:
        rows = local.loop.rows(region.points(ball_samples(size)))
        radii = 0.5 * (found.high - found.low)
        band = step.uncertainty.band_widths(rows - radii, rows + radii).max(axis=0)
    readings = 0 if step.sensors.lag else len(step.sensors.scales)
    gains = found.spread[0, :, found.spread.shape[2] - readings :]
    return Disturbances(np.nan_to_num(band, posinf=0.0), 0.0, np.nan_to_num(gains))


def band_share(band: Array, std: Array) -> Array:
    """The band's share of a tilt, from its size and the noise's. It balances their two costs."""
    return band / (band + _FIRST_STEP_NOISE * std)


class SampledStep:
    """One step from samples of a region, as offsets from `center` in units of the region."""

    def __init__(self, local: LocalBounds, region: Frame, center: Array) -> None:
        self._region, self._center = region, center
        step = SplitStep(local, sampled_disturbances(local, region))
        self._noisy = step.noisy
        self._inverse = inverse = region.metric
        points = region.points(ball_samples(len(center)))
        # A few enclosures show the size of the loop's bounded errors.
        few = points[:: _SURFACE // 8]
        found = step.over(few, np.zeros((len(few), 0, len(center))), 0)
        means, std = predicted(local.problem, points)
        self.defined = all(np.isfinite(part).all() for part in (found.error, means, std))
        if not self.defined:
            return
        self._before = inverse @ (points - center).T
        self._after = inverse @ (means - center).T
        self._linear = np.linalg.lstsq(self._before.T, self._after.T, rcond=None)[0].T
        self._slowest = np.abs(np.linalg.eigvals(self._linear)).max()
        sensors = inverse @ step.parts.sensor_gains * step.sensor_stds
        self._noise = np.hstack([inverse * std.max(axis=0), sensors])
        self._band = inverse * step.parts.band
        box = found.error.max(axis=0) + THINNEST * local.problem.domain.widths
        self._errors = inverse @ np.hstack([found.spread[0], np.diag(box)])

    def best(self, goal: RiskGoal) -> Proposal | None:
        """The least volume that seems to meet the goal, with or without a tilt."""
        if not self.defined:
            return None
        metrics, tilts = self._first_metrics(), np.append(_TILTS[-2::-5], _BAND_TILT)
        found = [self._descend(metrics, np.zeros(len(metrics)), goal)]
        if self._slowest > _SLOW and len(self._center) > 1:
            pairs = np.repeat(metrics, len(tilts), axis=0), np.tile(tilts, len(metrics))
            found.append(self._descend(*pairs, goal))
        cost, basis, rate, tilt = min(found, key=lambda outcome: outcome[0])
        if not cost < _NO_CONTRACTION:
            return None
        return Proposal(ellipsoid_of(self._center, self._region.hull @ basis), rate, tilt)

    def resized(self, ellipsoid: Ellipsoid, goal: RiskGoal) -> tuple[float, Proposal]:
        """The factor by which this ellipsoid seems to meet the goal, and its rate and tilt."""
        if not self.defined:
            return _NO_CONTRACTION, Proposal(ellipsoid, 0.0)
        metric, tilts = (
            Frame.around(ellipsoid).metric @ self._region.hull,
            np.r_[0.0, _TILTS, _BAND_TILT],
        )
        radii, rates = self._radii(np.tile(metric, (len(tilts), 1, 1)), tilts, goal)
        best = radii.argmin()
        return float(radii[best]), Proposal(ellipsoid, float(rates[best]), float(tilts[best]))

    def _descend(
        self, metrics: Array, tilts: Array, goal: RiskGoal
    ) -> tuple[float, Array, float, float]:
        """A seeded random descent from the best of these: the cost, basis, rate and tilt."""
        size, random, step, least = len(self._center), np.random.default_rng(0), 0.3, np.inf
        for _ in range(_GENERATIONS):
            metrics = metrics / np.abs(np.linalg.det(metrics))[:, None, None] ** (1 / size)
            radii, rates = self._radii(metrics, tilts, goal)
            costs = radii * self._excess_length(metrics, radii, goal) ** 3
            best = int(costs.argmin())
            step = min(step * (1.2 if costs[best] < 0.999 * least else 0.6), 0.5)
            metric, least, tilt = metrics[best], float(costs[best]), float(tilts[best])
            if step < 0.004 or size == 1:
                break
            moves = random.standard_normal((_POPULATION, size, size + 1)) * step / size
            moves[0] = 0.0
            metrics = (np.eye(size) + np.triu(moves[:, :, 1:])) @ metric
            tilts = np.minimum(tilt * np.exp(2 * moves[:, 0, 0]), MAX_TILT)
        return least, np.linalg.inv(metric) * radii[best], float(rates[best]), tilt

    def _excess_length(self, metrics: Array, radii: Array, goal: RiskGoal) -> Array | float:
        """The factor by which each set is too long for the last level to fit well in the region."""
        if goal.own_region or goal.start is not None:
            return 1.0
        return np.maximum(1.1 * radii / np.linalg.norm(metrics, -2, axis=(1, 2)), 1.0)

    def _first_metrics(self) -> Array:
        """The region's own shape, and those in which the best linear fit contracts."""
        size, linear, slowest = len(self._center), self._linear, self._slowest
        misfit = self._after - linear @ self._before
        source = self._noise @ self._noise.T + self._errors @ self._errors.T
        source += self._band @ self._band.T / _FIRST_STEP_NOISE**2
        spreads = [np.eye(size), 9 * source + np.cov(self._after, bias=True).reshape(size, size)]
        sources = np.array([source, source + misfit @ misfit.T / misfit.shape[1]])
        for share in (0.01, 0.05, 0.2, 0.35, 0.5, 0.65, 0.9):
            rate = slowest + share * (abs(1 - slowest) + 1e-3)
            spreads += list(lyapunov_sum(linear / rate, sources))
        values, vectors = np.linalg.eigh(np.array(spreads))
        values = np.maximum(values, 1e-10 * values[:, -1:])
        return np.swapaxes(vectors, 1, 2) / np.sqrt(values)[:, :, None]

    def _radii(self, metrics: Array, tilts: Array, goal: RiskGoal) -> tuple[Array, Array]:
        """For each metric and tilt, roughly the radius that the proof will need, and the rate."""
        noise = metrics @ self._noise
        std = _norms(noise) + 1e-100
        noise = noise / std[:, None, None]
        band = metrics @ self._band
        width = _norms(band) if self._band.any() else np.zeros(len(band))
        band_tilts = tilts * band_share(width, std)
        tilts, band = tilts - band_tilts, band / (width[:, None, None] + 1e-100)
        inverse = np.eye(len(self._center)) - tilts[:, None, None] * (noise @ noise.swapaxes(1, 2))
        inverse -= band_tilts[:, None, None] * (band @ band.swapaxes(1, 2))
        stretched = np.linalg.solve(np.linalg.cholesky(inverse), metrics)
        before = np.sqrt(np.square(metrics @ self._before).sum(axis=1))
        after = np.sqrt(np.square(stretched @ self._after).sum(axis=1))
        linear = _norms(stretched @ self._linear @ np.linalg.inv(metrics))
        ratio = np.maximum((after[:, :_SURFACE] / before[:, :_SURFACE]).max(axis=1), linear)

        multiples = _SLOWER if goal.own_region else np.append(_SLOWER, _FASTER)
        rates = np.clip(1 - np.outer(1 - ratio, multiples), 0.0, 1 - 1e-9)
        if not goal.own_region:
            rates = np.hstack([rates, np.tile(_RATES, (len(rates), 1))])
        offsets = (after[:, None, :] - rates[:, :, None] * before[:, None, :]).max(axis=2)
        errors = np.linalg.norm(stretched @ self._errors, axis=1).sum(axis=1)
        offsets = np.maximum(offsets, 0.0) + errors[:, None]
        freedom = np.square(noise).sum(axis=(1, 2))
        columns = std, freedom, tilts, before.max(axis=1), width, band_tilts
        drifts = _EstimatedDrifts(rates, offsets, *(column[:, None] for column in columns))
        radii = drifts.radii(goal, self._noisy, self._start_levels(metrics, goal))
        best = np.arange(len(radii)), radii.argmin(axis=1)
        expands = goal.own_region & ~(ratio < 1 - 1e-9)
        return np.where(expands, _NO_CONTRACTION * (1 + ratio), radii[best]), rates[best]

    def _start_levels(self, metrics: Array, goal: RiskGoal) -> Array | None:
        """In each metric, the highest level of the set from which runs start."""
        if goal.start is None:
            return None
        metrics = metrics @ self._inverse
        shift = np.linalg.norm(metrics @ (goal.start.center - self._center), axis=1)
        return (_norms(metrics @ goal.start.hull) + shift)[:, None]


class _EstimatedDrifts(NamedTuple):
    """Drifts estimated from samples, with a row for each metric and a column for each rate.

    `std` is the noise along its largest direction, `freedom` its total variance over std², and
    `reach` the highest level in the sampled region. `band` is the band's longest semi-axis.
    """

    rate: Array
    offset: Array
    std: Array
    freedom: Array
    tilt: Array
    reach: Array
    band: Array
    band_tilt: Array

    def radii(self, goal: RiskGoal, noisy: int, start: Array | None) -> Array:
        """The least radius that meets the goal, by approximate inverses of `Drift`'s three bounds.

        Those are the tail of the last step alone, Chernoff's bound and the tilted bound. A risk
        of exp(−x) is written as x nats.
        """
        rate, std, freedom = self.rate, self.std, self.freedom
        step_risk, decay = goal.risk / (goal.horizon or 1), 1 - rate**2
        by_step = self.offset + self.band + chi_radius(noisy, step_risk) * std
        by_step = by_step / (1 - rate) if goal.own_region else by_step + rate * self.reach

        nats = -math.log(step_risk)
        first_nats = -math.log(goal.risk)
        floor, by_band = self.offset / (1 - rate), self.band / (1 - rate)
        settled = std * np.sqrt((freedom + 2 * np.sqrt(freedom * nats) + 1.7 * nats) / decay)
        per_nat = 2 * std**2 / (self.tilt + 1e-30)
        cost = -0.5 * freedom * np.log1p(-self.tilt)
        cost = cost + self.band**2 / (self.band_tilt + 1e-100) / per_nat
        if start is None:
            from_edge = math.sqrt(1.1 * first_nats) * std / (1 - rate)
            by_drift = by_band + np.cbrt(from_edge**3 + settled**3)
            by_tilt = np.sqrt(per_nat * np.maximum(first_nats + cost, decay * nats + cost) / decay)
            return np.minimum(by_step, floor + np.minimum(by_drift, by_tilt))
        beyond = np.maximum(start - floor, 0.0)
        by_tilt = np.sqrt(np.maximum(beyond**2, per_nat * cost / decay) + per_nat * nats)
        by_drift = by_band + np.hypot(np.maximum(beyond - by_band, 0.0), settled)
        by_drift = floor + np.minimum(by_drift, by_tilt)
        return np.maximum(np.minimum(by_step, by_drift), start)


def _norms(matrices: Array) -> Array:
    return np.linalg.norm(matrices, 2, axis=(1, 2))
