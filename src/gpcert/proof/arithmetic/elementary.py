"""The range of each elementary function over an interval is enclosed, as is its gap from a line.

Derivation: docs/proofs/enclosures.md.

An interval may be unbounded. Outside a function's domain the bounds are NaN or infinite, which
fails any proof step.
"""

import math

import numpy as np

from gpcert._jit.compiled import compiled
from gpcert.model.formula.graph import COS, EXP, LOG, SIN, TANH
from gpcert.proof.arithmetic.rounding import LIBRARY_ERROR, TINY, UNIT, UP, gamma, midpoint_radius

Interval = tuple[float, float]
# A function lies within error of slope·t + bias: (slope, bias, error).
Line = tuple[float, float, float]

_LARGE = 1e300
_VALUE_ERROR = 4 * LIBRARY_ERROR
# Derivatives of powers also bear the rounding of the exponents p − 1 and p − 2, times |log t|.
_DERIVATIVE_ERROR = 2.0**-40


@compiled
def _hull(one: float, other: float, error: float) -> Interval:
    """The interval between two numbers of this relative error. Signs are kept, and so is NaN.

    Either may have underflowed, even to a signed zero, and a later root would magnify that.
    """
    if math.isnan(one) or math.isnan(other):
        return math.nan, math.nan
    # A number that overflowed is large, but not infinite.
    low, high = min(one, other, _LARGE), max(one, other, -_LARGE)
    low, high = low - error * abs(low) - TINY, high + error * abs(high) + TINY
    signs = math.copysign(1.0, one) + math.copysign(1.0, other)
    return max(low, 0.0) if signs > 0 else low, min(high, 0.0) if signs < 0 else high


@compiled
def _times(one: float, other: float) -> float:
    """An infinite end stands for large numbers, whose product with zero is zero."""
    product = one * other
    return 0.0 if math.isnan(product) and not math.isnan(one + other) else product


@compiled
def interval_product(left: Interval, right: Interval) -> Interval:
    first = _hull(_times(left[0], right[0]), _times(left[0], right[1]), 4 * UNIT)
    second = _hull(_times(left[1], right[0]), _times(left[1], right[1]), 4 * UNIT)
    if math.isnan(first[0] + second[0]):
        return math.nan, math.nan
    return min(first[0], second[0]), max(first[1], second[1])


@compiled
def _scaled_power(factor: float, low: float, high: float, power: float, error: float) -> Interval:
    """The range of factor·t^power, which is monotone on each side of zero."""
    if power < 0 and low <= 0 <= high:
        return -math.inf, math.inf
    least, most = _hull(factor * np.power(low, power), factor * np.power(high, power), error)
    if power > 0 and low < 0 < high and least <= most:
        return min(least, 0.0), max(most, 0.0)
    return least, most


@compiled
def _wave_range(value: float, slope: float, radius: float) -> Interval:
    """The range of a sine wave within `radius` of a point where it has this value and slope."""
    reach = (abs(slope) * radius + 0.5 * radius * radius) * UP + _VALUE_ERROR * abs(value)
    if math.isnan(value + reach):
        return math.nan, math.nan
    return max(value - reach, -1.0), min(value + reach, 1.0)


@compiled
def ranges(op: int, power: float, low: float, high: float) -> tuple[Interval, Interval, Interval]:
    """The ranges of a smooth function, its slope and its curvature, over [low, high]."""
    if op == SIN or op == COS:  # noqa: SIM109
        middle, radius = midpoint_radius(low, high)
        sine, cosine = np.sin(middle), np.cos(middle)
        value, slope = (sine, cosine) if op == SIN else (cosine, -sine)
        values = _wave_range(value, slope, radius)
        return values, _wave_range(slope, -value, radius), (-values[1], -values[0])
    if op == TANH:
        values = _hull(np.tanh(low), np.tanh(high), _VALUE_ERROR)
        nearest = 0.0 if low < 0 < high else min(abs(values[0]), abs(values[1]))
        farthest = max(abs(values[0]), abs(values[1]))
        slopes = (1.0 - farthest * farthest - 8 * UNIT, 1.0 - nearest * nearest + 8 * UNIT)
        return values, slopes, interval_product((-2.0 * values[1], -2.0 * values[0]), slopes)
    if op == EXP:
        values = _hull(np.exp(low), np.exp(high), _VALUE_ERROR)
        return values, values, values
    if op == LOG:
        values = _hull(np.log(low), np.log(high), _VALUE_ERROR)
        factor, exponent = 1.0, -1.0
    else:
        values = _scaled_power(1.0, low, high, power, _VALUE_ERROR)
        factor, exponent = power, power - 1.0
    error = _DERIVATIVE_ERROR * (1.0 + abs(exponent))
    slopes = _scaled_power(factor, low, high, exponent, error)
    return values, slopes, _scaled_power(factor * exponent, low, high, exponent - 1.0, error)


@compiled
def smooth_line(op: int, power: float, low: float, high: float) -> tuple[Line, Interval]:
    """The tangent at the midpoint, or a level line if that is closer; and the function's range."""
    values, _, curvatures = ranges(op, power, low, high)
    level, half_height = midpoint_radius(values[0], values[1])
    middle, radius = midpoint_radius(low, high)
    bend = 0.5 * radius * radius * UP
    shift, bow = midpoint_radius(min(curvatures[0], 0.0) * bend, max(curvatures[1], 0.0) * bend)
    if not (curvatures[0] <= curvatures[1] and bow <= half_height + TINY):
        return (0.0, level, half_height), values
    at_middle, slopes, _ = ranges(op, power, middle, middle)
    value, value_error = midpoint_radius(at_middle[0], at_middle[1])
    slope, slope_error = midpoint_radius(slopes[0], slopes[1])
    rounding = gamma(4) * (abs(value) + abs(slope * middle) + abs(shift))
    error = (bow + value_error + slope_error * radius) * UP + rounding
    return (slope, value + shift - slope * middle, error), values


@compiled
def clip_line(floor: float, ceiling: float, low: float, high: float) -> tuple[Line, Interval]:
    """The chord of a clip, moved to halfway between its kinks; and the clip's range."""
    least, most = min(max(low, floor), ceiling), min(max(high, floor), ceiling)
    if floor <= low and high <= ceiling:
        return (1.0, 0.0, 0.0), (least, most)
    if least == most:
        return (0.0, least, 0.0), (least, most)
    slope = (most - least) / (high - low)
    # The clip less the chord is piecewise linear: falling to the first kink, rising to the second.
    below = min(least - slope * least, most - slope * high)
    above = max(most - slope * most, least - slope * low)
    bias, error = midpoint_radius(below, above)
    return (slope, bias, error + gamma(8) * max(abs(low), abs(high))), (least, most)
