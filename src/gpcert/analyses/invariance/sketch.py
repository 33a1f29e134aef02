"""Proposing an ellipsoid from samples of one step. Nothing here is a proof."""

import math
from typing import NamedTuple

import numpy as np

from gpcert.analyses.invariance.gauge import Gauge, ellipsoid_of
from gpcert.analyses.invariance.global_search import THINNEST, accumulate
from gpcert.analyses.invariance.local_bounds import LocalBounds
from gpcert.analyses.invariance.tails import chi_radius
from gpcert.sets.ellipsoid import Ellipsoid, sample_ball
from gpcert.values import Array

_RIM = 160
_POPULATION = 32
_GENERATIONS = 60
# Rates to try: fixed ones, and ones whose 1 − rate is a multiple of the sampled contraction.
_RATES = np.array([0.0, 0.1, 0.3, 0.5, 0.7, 0.85, 0.95])
_SLOWER = np.array([0.995, 0.95, 0.8, 0.6, 0.35, 0.15])
_FASTER = np.array([1.15, 1.5, 2.5])
# The radius of a shape that does not contract, times its expansion, so that a search can descend.
_HOPELESS = 1e30


class Goal(NamedTuple):
    """The risk that an ellipsoid may take: at a step or, with a horizon, over a run.

    Runs begin in `start`, or else anywhere in the ellipsoid itself. With `own_region`, the
    ellipsoid is to replace the sampled region, and not to follow it.
    """

    risk: float
    horizon: int | None = None
    start: Gauge | None = None
    own_region: bool = False


class Plan(NamedTuple):
    ellipsoid: Ellipsoid
    rate: float


def ball_samples(dimension: int) -> Array:
    """Fixed points of the unit ball: on its rim, then at all scales, then spread evenly."""
    points = sample_ball(3 * _RIM, dimension, np.random.default_rng(0))
    points[: 2 * _RIM] /= np.linalg.norm(points[: 2 * _RIM], axis=1, keepdims=True)
    points[_RIM : 2 * _RIM] *= np.geomspace(0.02, 0.7, _RIM)[:, None]
    return points


class Sketch:
    """One step from samples of a region, as offsets from `center` in units of the region."""

    def __init__(self, local: LocalBounds, region: Gauge, center: Array) -> None:
        self._region, self._center, self._noisy = region, center, local.noisy_states
        self._inverse = inverse = region.frame.metric
        points = region.center + ball_samples(len(center)) @ region.hull.T
        # A few enclosures show the size of the loop's bounded errors.
        found, (means, std) = local.enclosure.at(points[:: _RIM // 2]), local.loop.predict(points)
        self.defined = all(np.isfinite(part).all() for part in (found.error, means, std))
        if not self.defined:
            return
        self._before = inverse @ (points - center).T
        self._after = inverse @ (means - center).T
        self._linear = np.linalg.lstsq(self._before.T, self._after.T, rcond=None)[0].T
        self._noise = inverse * std.max(axis=0)
        box = found.error.max(axis=0) + THINNEST * local.problem.domain.widths
        self._pushes = inverse @ np.hstack([found.spread[0], np.diag(box)])

    def best(self, goal: Goal) -> Plan | None:
        """The least volume that seems to meet the goal, by a random descent from a few shapes."""
        if not self.defined:
            return None
        size, random = len(self._center), np.random.default_rng(0)
        metrics, step, least = self._first_metrics(), 0.3, np.inf
        for _ in range(_GENERATIONS):
            metrics = metrics / np.abs(np.linalg.det(metrics))[:, None, None] ** (1 / size)
            radii, rates = self._radii(metrics, goal)
            costs = radii * self._overreach(metrics, radii, goal) ** 3
            best = int(costs.argmin())
            step *= 1.2 if costs[best] < 0.999 * least else 0.6
            metric, least, radius, rate = metrics[best], costs[best], radii[best], rates[best]
            if step < 0.004 or size == 1:
                break
            moves = random.standard_normal((_POPULATION, size, size)) * min(step, 0.5) / size
            moves[0] = 0.0
            metrics = (np.eye(size) + np.triu(moves)) @ metric
        if not radius < _HOPELESS:
            return None
        basis = self._region.hull @ np.linalg.inv(metric) * radius
        return Plan(ellipsoid_of(self._center, basis), float(rate))

    def resized(self, ellipsoid: Ellipsoid, goal: Goal) -> tuple[float, float]:
        """The factor by which this ellipsoid seems to meet the goal, and the rate for it."""
        if not self.defined:
            return _HOPELESS, 0.0
        radii, rates = self._radii((Gauge(ellipsoid).frame.metric @ self._region.hull)[None], goal)
        return float(radii[0]), float(rates[0])

    def _overreach(self, metrics: Array, radii: Array, goal: Goal) -> Array | float:
        """By what factor each set is too long, if its own starts must lie well inside the region."""
        if goal.own_region or goal.start is not None:
            return 1.0
        return np.maximum(1.1 * radii * _norms(np.linalg.inv(metrics)), 1.0)

    def _first_metrics(self) -> Array:
        """The region's own shape, and those in which the best linear fit contracts."""
        size, linear = len(self._center), self._linear
        misfit = self._after - linear @ self._before
        source = self._noise @ self._noise.T + self._pushes @ self._pushes.T
        spreads = [np.eye(size), 9 * source + np.cov(self._after, bias=True).reshape(size, size)]
        slowest = np.abs(np.linalg.eigvals(linear)).max()
        sources = np.array([source, source + misfit @ misfit.T / misfit.shape[1]])
        for share in (0.01, 0.05, 0.2, 0.5, 0.9):
            rate = slowest + share * (abs(1 - slowest) + 1e-3)
            spreads += list(accumulate(linear / rate, sources))
        values, vectors = np.linalg.eigh(np.array(spreads))
        values = np.maximum(values, 1e-10 * values[:, -1:])
        return np.swapaxes(vectors, 1, 2) / np.sqrt(values)[:, :, None]

    def _radii(self, metrics: Array, goal: Goal) -> tuple[Array, Array]:
        """For each metric, roughly the radius that the proof will need, and the best rate."""
        before = np.sqrt(np.square(metrics @ self._before).sum(axis=1))
        after = np.sqrt(np.square(metrics @ self._after).sum(axis=1))
        linear = _norms(metrics @ self._linear @ np.linalg.inv(metrics))
        ratio = np.maximum((after[:, :_RIM] / before[:, :_RIM]).max(axis=1), linear)
        multiples = _SLOWER if goal.own_region else np.append(_SLOWER, _FASTER)
        rates = np.clip(1 - np.outer(1 - ratio, multiples), 0.0, 1 - 1e-9)
        if not goal.own_region:
            rates = np.hstack([rates, np.tile(_RATES, (len(rates), 1))])
        offsets = (after[:, None, :] - rates[:, :, None] * before[:, None, :]).max(axis=2)
        pushes = np.linalg.norm(metrics @ self._pushes, axis=1).sum(axis=1)
        offsets = np.maximum(offsets, 0.0) + pushes[:, None]
        radii = self._needed(metrics, goal, rates, offsets, before.max(axis=1)[:, None])
        best = np.arange(len(radii)), radii.argmin(axis=1)
        hopeless = goal.own_region & ~(ratio < 1 - 1e-9)
        return np.where(hopeless, _HOPELESS * (1 + ratio), radii[best]), rates[best]

    def _needed(
        self, metrics: Array, goal: Goal, rates: Array, offsets: Array, reach: Array
    ) -> Array:
        """The lesser of the radii by one step's exact tail and by the drift over many steps."""
        noise = metrics @ self._noise
        std = _norms(noise)[:, None]
        freedom = np.square(noise).sum(axis=(1, 2))[:, None] / (std**2 + 1e-300)
        step_risk = goal.risk / (goal.horizon or 1)
        by_one_step = offsets + chi_radius(self._noisy, step_risk) * std
        by_one_step = by_one_step / (1 - rates) if goal.own_region else by_one_step + rates * reach

        nats, floor = -math.log(step_risk), offsets / (1 - rates)
        chernoff = np.sqrt(freedom + 2 * np.sqrt(freedom * nats) + 1.7 * nats)
        settled = chernoff * std / np.sqrt(1 - rates**2)
        if goal.start is None:
            from_edge = math.sqrt(-1.1 * math.log(goal.risk)) * std / (1 - rates)
            return np.minimum(by_one_step, floor + (from_edge**3 + settled**3) ** (1 / 3))
        gauges = metrics @ self._inverse
        shift = np.linalg.norm(gauges @ (goal.start.center - self._center), axis=1)
        start = (_norms(gauges @ goal.start.hull) + shift)[:, None]
        by_drift = floor + np.hypot(np.maximum(start - floor, 0.0), settled)
        return np.maximum(np.minimum(by_one_step, by_drift), start)


def _norms(matrices: Array) -> Array:
    return np.linalg.norm(matrices, 2, axis=(1, 2))
