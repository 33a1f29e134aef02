"""A tube's cross-section holds the state, and every measurement of it errs to the safe side.

Derivation: docs/proofs/tubes.md. The state is center + Σ ε_k·generators[k] + e + n, with every
|ε_k| ≤ 1. The error e lies in a sum of ellipsoids, and the noise n is called *confined* while it is
within `radius` standard deviations. An ellipsoid is given by one generator for each axis.
"""

import math
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert._jit.compiled import compiled, compiled_inline
from gpcert._jit.scratch import scratch
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma
from gpcert.proof.arithmetic.zonotope import (
    Axes,
    fold_into_ellipsoid,
    measure_spans,
    reach_along,
    squared_length,
)

# The entries of `CrossSection.status`. INCOMPLETE is 1 once a table lacked a bound that was needed.
STEP, GENERATORS, INCOMPLETE = range(3)


class CrossSection(NamedTuple):
    """The set that one thread is following. The first six fields are its settings."""

    axes: Axes
    columns: Axes  # One step adds this many generators: one for each state and input.
    memory: int  # The errors of this many steps keep generators of their own.
    radius: float
    metric: Array  # It compares sizes when sets are merged. Any matrix is sound.
    pieces: int  # If above 1, a step's error is bounded on pieces of the set.
    status: IntArray
    center: Array
    generators: Array  # The start's, then the recent errors', then the ellipsoid of `measure`.
    ellipsoids: Array  # One for all older errors, then any for the recent steps' bands.
    noise: Array  # The ellipsoid of one standard deviation. It is empty if noise is left out.
    # What `measure` finds along each axis. Only `std` includes the noise.
    errors: Array  # How far all but the start's generators reach from the centre.
    extent: Array  # How far the whole set reaches.
    low: Array
    high: Array
    std: Array


def new_cross_section(
    columns: Axes,
    metric: Array,
    memory: int,
    radius: float = 0.0,
    *,
    has_bands: bool = False,
    pieces: int = 1,
) -> CrossSection:
    """With a `radius` of zero, it carries no noise."""
    size = len(metric)
    settings = tuple(range(size)), columns, int(memory), float(radius), metric, int(pieces)
    ellipsoids, has_noise = 1 + memory * has_bands, radius > 0 or has_bands
    rows = 2 * size + memory * len(columns), size * ellipsoids, size * has_noise
    return CrossSection(
        *settings,
        np.zeros(3, np.int64),
        np.zeros(size),
        *(np.zeros((count, size)) for count in rows),
        *(np.zeros(size) for _ in range(5)),
    )


@compiled_inline
def measure(section: CrossSection) -> bool:
    """Bound the set along each axis, and put one ellipsoid around e and the confined n.

    That ellipsoid follows the generators that are in use. False if the set is not finite.
    """
    axes, size, count = section.axes, len(section.axes), section.status[GENERATORS]
    generators, spans, finite = section.generators, scratch(section.axes), True
    measure_spans(axes, generators[size:], count - size, count - size, section.errors)
    for first in range(0, len(section.ellipsoids), size):
        measure_spans(axes, section.ellipsoids[first:], 0, size, spans)
        for i in range(size):
            section.errors[i] += spans[i]
    measure_spans(axes, generators, size, size, spans)
    for i in range(size):
        section.errors[i] *= UP
        extent = (spans[i] + section.errors[i]) * UP + gamma(2) * abs(section.center[i])
        section.extent[i], finite = extent, finite and extent < math.inf
        section.low[i], section.high[i] = section.center[i] - extent, section.center[i] + extent
    if len(section.noise):
        _confine_noise(section)
    else:
        for k in range(size):
            for i in range(size):
                generators[count + k, i] = section.ellipsoids[k, i]
    return finite


@compiled_inline
def _confine_noise(section: CrossSection) -> None:
    axes, size = section.axes, len(section.axes)
    merged = section.generators[section.status[GENERATORS] :]
    measure_spans(axes, section.noise, 0, size, section.std)
    for k in range(size):
        for i in range(size):
            merged[k, i] = section.radius * section.noise[k, i]
    fold_into_ellipsoid(axes, section.metric, section.ellipsoids, merged, size)


@compiled_inline
def covering_ellipsoid(section: CrossSection, cover: Array) -> None:
    """The generators of one ellipsoid that holds the whole set, with its confined noise."""
    axes, count = section.axes, section.status[GENERATORS]
    for k in range(len(axes)):
        for i in range(len(axes)):
            cover[k, i] = section.generators[count + k, i]
    fold_into_ellipsoid(axes, section.metric, section.generators[:count], cover)


@compiled
def project(section: CrossSection, direction: Array, origin: Array) -> tuple[float, float, float]:
    """direction·(x − origin) is the first result ± the second, plus noise of at most the third."""
    axes, size, count = section.axes, len(section.axes), section.status[GENERATORS]
    middle = magnitude = noise_magnitude = 0.0
    for i in range(size):
        offset = section.center[i] - origin[i]
        middle += direction[i] * offset
        magnitude += abs(direction[i]) * (abs(offset) + section.extent[i])
        noise_magnitude += abs(direction[i]) * section.std[i]
    reach = reach_along(axes, direction, section.generators, count, count)
    for first in range(0, len(section.ellipsoids), size):
        reach += reach_along(axes, direction, section.ellipsoids[first:], 0, size)
    std = reach_along(axes, direction, section.noise, 0, len(section.noise))
    rounding = gamma(count + len(section.ellipsoids) + size + 6)
    reach, std = reach + rounding * magnitude, std + rounding * noise_magnitude
    return middle, reach * UP + TINY, std * UP + TINY


@compiled_inline
def level_upper(section: CrossSection, center: Array, metric: Array, ceiling: float) -> float:
    """A bound on ‖metric·(x − center)‖ while the noise is confined.

    It is infinite, at no further cost, if the set's own centre is not below `ceiling`.
    """
    axes, size, count = section.axes, len(section.axes), section.status[GENERATORS]
    generators, offset = section.generators, scratch(section.axes)
    for i in range(size):
        offset[i] = section.center[i] - center[i]
    level = math.sqrt(squared_length(axes, metric, offset))
    if not level < ceiling:
        return math.inf
    # The start's generators reach no further than the sum of their lengths, nor than their box.
    lengths = squares = magnitude = 0.0
    for k in range(size):
        lengths += math.sqrt(squared_length(axes, metric, generators[k]))
        squares += reach_along(axes, metric[k], generators, size, size) ** 2
        for i in range(size):
            magnitude += abs(metric[k, i]) * (abs(offset[i]) + section.extent[i])
    level += min(lengths, math.sqrt(squares)) + gamma(size + 2) * magnitude + TINY
    for k in range(size, count):
        level += math.sqrt(squared_length(axes, metric, generators[k]))
    return (level + longest_axis(axes, metric, generators[count:])) * UP


@compiled
def longest_axis(axes: Axes, metric: Array, ellipsoid: Array) -> float:
    """A bound on ‖metric·d‖ over an ellipsoid, by its trace or by Gershgorin's discs."""
    size, images = len(axes), scratch(axes, axes)
    magnitude = trace = largest = 0.0
    for i in range(size):
        for k in range(size):
            images[i, k] = 0.0
            for j in range(size):
                images[i, k] += metric[i, j] * ellipsoid[k, j]
                magnitude += abs(metric[i, j] * ellipsoid[k, j])
            trace += images[i, k] ** 2
    for i in range(size):
        disc = 0.0
        for j in range(size):
            product = 0.0
            for k in range(size):
                product += images[i, k] * images[j, k]
            disc += abs(product)
        largest = max(largest, disc)
    # `min` and `max` may drop a NaN, but `magnitude` keeps it.
    return math.sqrt(min(largest, trace)) * UP + gamma(size) * magnitude + TINY
