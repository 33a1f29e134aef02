"""Proved bounds on one step, over the cells of one ellipsoid, measured in the gauge of another."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpcert._base.errors import ModelError
from gpcert._base.values import Array
from gpcert._jit.threads import in_threads
from gpcert.model.problem import Problem
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.gauge import Gauge
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma, length_upper, norm_upper
from gpcert.proof.claims.invariance.cells import Cells
from gpcert.proof.enclosure.band.zones import PlantBand
from gpcert.proof.enclosure.closed_loop import Enclosure, Linearisation
from gpcert.proof.enclosure.deviation.bounds import Deviation
from gpcert.proof.enclosure.global_bounds import GlobalBound, global_bound
from gpcert.search.uncertainty import planned_step


class Images(NamedTuple):
    """For each cell, in the gauge's coordinates, with |ε| ≤ 1.

    The state before + before_sides·ε goes to a mean within `slack` of after + after_sides·ε. That
    mean's level is also at most gain·V + intercept + slack, and V is at most `highest`.
    """

    before: Array
    before_sides: Array
    after: Array
    after_sides: Array
    slack: Array
    gain: Array
    intercept: Array
    highest: Array

    def excess_upper(self, rate: float) -> Array:
        """For each cell, an upper bound on V(next mean) − rate·V(x), for a rate from 0 to 1."""
        with np.errstate(all="ignore"):
            outward = self.before / length_upper(self.before)[:, None]
            level, tilt = np.sum(outward * self.before, axis=1), _along(outward, self.before_sides)
            lowest = np.maximum(level - np.abs(tilt).sum(axis=1), 0.0)
            worst = np.where(self.gain > rate, self.highest, lowest)
            by_gain = (self.gain - rate) * worst + self.intercept
            bounds = [by_gain, self._by_tangents(rate, level, tilt), self._by_squares(rate, lowest)]
            excess = np.fmin.reduce(bounds) + self.slack
        return np.where(np.isnan(excess), np.inf, excess)

    def offset_upper(self, rate: float) -> float:
        return float(self.excess_upper(rate).max(initial=0.0) * UP)

    def _by_tangents(self, rate: float, level: Array, tilt: Array) -> Array:
        """V lies above its tangent plane, and the next level below a paraboloid."""
        top = np.hypot(length_upper(self.after), _box_length(self.after_sides)) * UP
        rise = _along(self.after / top[:, None], self.after_sides)
        return top - rate * level + np.abs(rise - rate * tilt).sum(axis=1)

    def _by_squares(self, rate: float, lowest: Array) -> Array:
        """In the difference of the squares, a slow loop's curvatures cancel."""
        before, sides, size = rate * self.before, rate * self.before_sides, self.before.shape[1]
        bends = _gram(self.after_sides) - _gram(sides)
        bends = np.where(np.eye(size, dtype=bool), np.maximum(bends, 0.0), np.abs(bends))
        slopes = _along(self.after, self.after_sides) - _along(before, sides)
        gap = np.sum(self.after**2 - before**2 + 2 * np.abs(slopes) + bends.sum(axis=2), axis=1)
        farthest, top = _farthest(before, sides), _farthest(self.after, self.after_sides)
        gap += gamma(size * (8 * size + 32)) * (farthest**2 + top**2)
        nearest = rate * lowest
        return np.where(gap < 0, gap / (2 * farthest), np.sqrt(nearest**2 + gap) - nearest)


class LocalBounds:
    """A problem's loop, prepared for bounding.

    For one fixed plant, the GPs' doubt is no noise: it is a band, which joins the mean's error.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.loop = problem, problem.loop
        self._drawn = {} if problem.is_about_fixed_plant else dict(problem.model.learned)
        self.noisy_states = max(1, len({*np.flatnonzero(self.loop.noise_std), *self._drawn}))

    @cached_property
    def enclosure(self) -> Enclosure:
        return Enclosure(self.loop, self.problem.domain)

    @cached_property
    def _global_bound(self) -> GlobalBound | None:
        try:
            return global_bound(self.loop)
        except ModelError:
            return None

    @cached_property
    def _band(self) -> PlantBand | None:
        return planned_step(self.problem, self.enclosure).uncertainty.band

    @cached_property
    def _deviations(self) -> dict[int, Deviation]:
        return {state: Deviation(posterior) for state, posterior in self._drawn.items()}

    def at(self, points: Array) -> Linearisation:
        return self._banded(self.enclosure.at(points))

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The next state's mean and standard deviation, as computed: for searches only."""
        if self._drawn:
            return self.loop.predict(points)
        return self.loop.mean(points), np.tile(self.loop.noise_std, (len(points), 1))

    def images(self, region: Gauge, cells: Cells, gauge: Gauge, stretch: Array) -> Images:
        """The next means are multiplied by `stretch`, once they are in the gauge's coordinates."""
        points, sides, found = self._enclose(region, cells)
        frame, size = gauge.frame, len(gauge.center)
        stretched, spans = Frame(frame.center, stretch @ frame.metric), np.abs(sides).sum(axis=2)
        with np.errstate(all="ignore"):
            before, before_sides = (points - frame.center) @ frame.metric.T, frame.metric @ sides
            after = (found.value - frame.center) @ stretched.metric.T
            slope = stretched.metric @ found.slope
            after_sides, turn = slope @ sides, slope @ frame.basis
            gain = norm_upper(turn)
            intercept = length_upper(after - _apply(turn, before))
            intercept += _box_length(after_sides - turn @ before_sides)

            sizes = np.abs(found.value - frame.center) + _apply(np.abs(found.slope), spans)
            sizes += np.abs(found.spread).sum(axis=2) + found.error
            sizes += (1 + size * gain[:, None]) * (np.abs(points - frame.center) + spans)
            magnitudes = (np.eye(size) + np.abs(stretch)) @ np.abs(frame.metric)
            slack = gamma(size * (16 * size + 64)) * length_upper(sizes @ magnitudes.T)
            slack += length_upper(np.swapaxes(stretched.metric @ found.spread, 1, 2)).sum(axis=1)
            slack = (slack + stretched.box_level_upper(found.error)) * UP
            highest = np.minimum(_farthest(before, before_sides), gauge.reach_upper(region))
        return Images(before, before_sides, after, after_sides, slack, gain, intercept, highest)

    def std_upper(self, region: Gauge, cells: Cells) -> Array:
        """For each cell, an upper bound on each next state's standard deviation."""
        return self.std_bounds(self._enclose(region, cells)[2])[1]

    def std_bounds(self, found: Linearisation) -> tuple[Array, Array]:
        """A lower and an upper bound on each next state's standard deviation, for each set."""
        bounds = np.zeros((2, *found.value.shape))
        deviations = list(self._deviations.values())
        by_state = in_threads(lambda each: each.bounds(found.low, found.high), deviations)
        for state, sides in zip(self._deviations, by_state, strict=True):
            bounds[:, :, state] = sides
        lower, upper = np.hypot(bounds, self.loop.noise_std)
        return lower / UP, upper * UP

    def _enclose(self, region: Gauge, cells: Cells) -> tuple[Array, Array, Linearisation]:
        """Sets of states, points + sides·ε, that hold the region's cells; and their images."""
        hull, size = region.hull, len(region.center)
        blur = gamma(size + 4) * (np.abs(region.center) + 2 * np.abs(hull).sum(axis=1)) + TINY
        halves = (cells.halves + 2 * region.frame.box_level_upper(blur)) * UP
        points, sides = region.center + cells.centers @ hull.T, hull * halves[:, None, :]
        boxes = 0 if cells.whole else size
        found = self.enclosure.over(points, np.swapaxes(sides, 1, 2), boxes)
        return points, sides, self._banded(self._capped(found, points, sides))

    def _capped(self, found: Linearisation, points: Array, sides: Array) -> Linearisation:
        """On a cell many length scales wide, a state's global bound beats its Taylor remainder."""
        bound = self._global_bound
        if bound is None:
            return found
        rounding = gamma(points.shape[1] + 2)
        matrix_error = bound.matrix_error + rounding * np.abs(bound.matrix)
        error = bound.radius + np.abs(bound.spread).sum(axis=1) + rounding * np.abs(bound.offset)
        error = (error + (np.abs(points) + np.abs(sides).sum(axis=2)) @ matrix_error.T) * UP
        better = error < found.error
        return found._replace(
            value=np.where(better, points @ bound.matrix.T + bound.offset, found.value),
            slope=np.where(better[:, :, None], bound.matrix, found.slope),
            spread=np.where(better[:, :, None], 0.0, found.spread),
            error=np.where(better, error, found.error),
        )

    def _banded(self, found: Linearisation) -> Linearisation:
        if self._band is None:
            return found
        return found._replace(error=(found.error + self._band.widths(found.low, found.high)) * UP)


def _apply(matrices: Array, vectors: Array) -> Array:
    return np.einsum("nij,nj->ni", matrices, vectors)


def _along(directions: Array, sides: Array) -> Array:
    return np.einsum("ni,nij->nj", directions, sides)


def _gram(sides: Array) -> Array:
    return np.swapaxes(sides, 1, 2) @ sides


def _farthest(centers: Array, sides: Array) -> Array:
    return length_upper(centers) + _box_length(sides)


def _box_length(sides: Array) -> Array:
    """An upper bound on ‖sides·ε‖ over |ε| ≤ 1, for each matrix in a stack."""
    return np.sqrt(np.abs(_gram(sides)).sum(axis=(1, 2))) * UP + TINY
