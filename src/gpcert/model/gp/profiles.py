"""The kernel families, as functions φ of s = r²/2, where r is the distance in length scales.

Every family is a mixture of Gaussians, φ(s) = E exp(−λs) over a random rate λ ≥ 0. So
|φ⁽ᵏ⁾(s)| = E λᵏ exp(−λs), the signs alternate, and every bound follows from the moments of λ.
"""

import math
from typing import Any

import numpy as np

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled, compiled_inline, entry_point

SQUARED_EXPONENTIAL, RATIONAL_QUADRATIC, GAMMA_EXPONENTIAL, MATERN32, MATERN52, MATERN = range(6)

# The absolute error of `matern_profile` in |φ⁽ᵏ⁾|, over E λᵏ. The closed forms need no allowance
# beyond rounding.
MATERN_ERROR = 2e-13
# A Matérn kernel's Taylor polynomial has degree k only if ν exceeds k by this much, since
# E λᵏ grows without bound as ν falls to k.
MATERN_MARGIN = 0.25


@compiled_inline
def closed_profile(code: int, shape: float, s: Any) -> tuple[Any, Any, Any, Any]:
    """|φ|, |φ′|, |φ″|, |φ‴| at s, a number or an array. Zero for a derivative that is not used."""
    if code == SQUARED_EXPONENTIAL:
        value = np.exp(-s)
        return value, value, value, value
    if code == RATIONAL_QUADRATIC:
        value, ratio = np.exp(-shape * np.log1p(s / shape)), 1.0 / (shape + s)
        first = value * shape * ratio
        second = first * (shape + 1.0) * ratio
        return value, first, second, second * (shape + 2.0) * ratio
    if code == GAMMA_EXPONENTIAL:
        exponent = (2.0 * s) ** (0.5 * shape)
        value = np.exp(-exponent)
        if shape == 2.0:
            return value, 2.0 * value, 4.0 * value, 8.0 * value
        return value, shape * exponent * value / (2.0 * s + 1e-300), 0.0 * s, 0.0 * s
    a = np.sqrt((6.0 if code == MATERN32 else 10.0) * s)
    decay = np.exp(-a)
    if code == MATERN32:
        return (1.0 + a) * decay, 3.0 * decay, 0.0 * s, 0.0 * s
    return (1.0 + a + a * a / 3.0) * decay, 5 / 3 * (1.0 + a) * decay, 25 / 3 * decay, 0.0 * s


@compiled_inline
def derivative_ratio(code: int, shape: float, s: Any, order: int) -> Any:
    """|φ⁽ᵏ⁺¹⁾/φ⁽ᵏ⁾| for k = `order`, for the closed forms that have every derivative."""
    if code == RATIONAL_QUADRATIC:
        return (shape + order) / (shape + s)
    return 2.0 if code == GAMMA_EXPONENTIAL else 1.0


@compiled
def matern_profile(nu: float, s: float) -> tuple[float, float, float, float]:
    """The same for any ν, where λ = exp(−t) and ν/λ is Gamma(ν), by the trapezoid rule in t.

    The integrand is analytic for |Im t| < π/2, so the rule converges exponentially.
    """
    step = 0.5 / math.sqrt(nu + 6.0)
    scale = step * math.exp(nu * math.log(nu) - nu - math.lgamma(nu))
    top = max(1, min(3, int(nu - MATERN_MARGIN)))
    value = first = second = third = 0.0
    for index in range(int(math.log(2.0 + 60.0 / nu) / step) + 1, int(-690.0 / step), -1):
        t = index * step
        rate, log_weight = math.exp(-t), nu * (t - math.expm1(t))
        if t < 0 and (rate * s > 60.0 - top * t or log_weight - top * t < -45.0):
            break
        weight = scale * math.exp(log_weight - rate * s)
        value += weight
        first += weight * rate
        if top >= 2:
            second += weight * rate * rate
        if top >= 3:
            third += weight * rate * rate * rate
    return value, first, second, third


@compiled
def profile(code: int, shape: float, s: float) -> tuple[float, float, float, float]:
    """|φ| and the sizes of its first three derivatives, for any family."""
    if code == MATERN:
        return matern_profile(shape, s)
    return closed_profile(code, shape, s)


@entry_point
def _matern_profiles(nu: float, s: Array, out: Array) -> None:
    for i in range(len(s)):
        out[0, i], out[1, i], out[2, i], out[3, i] = matern_profile(nu, s[i])


def profiles(code: int, shape: float, s: Array) -> tuple[Array, ...]:
    """`profile` on an array."""
    if code != MATERN:
        return closed_profile(code, shape, s)
    out = np.empty((4, s.size))
    _matern_profiles(float(shape), np.ascontiguousarray(s).ravel(), out)
    return tuple(out.reshape(4, *s.shape))
