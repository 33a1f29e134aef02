"""A `Predictor`'s sums, taken for one point at a time, which is how a GPU can share them out."""

from typing import Any, NamedTuple

import numpy as np

from gpcert.gp.kernels import Kernel
from gpcert.gp.profiles import profile
from gpcert.numerics.compiled import entry, row
from gpcert.numerics.ranges import PerThread, for_ranges
from gpcert.values import Array, IntArray

# A term is a run of factors. Its last one has its variance, and the others have −1.
_FACTOR = np.dtype([("code", "i8"), ("shape", "f8"), ("variance", "f8")])


class Pointwise(NamedTuple):
    factors: Any
    scales: Array  # (factors, variables): 1/ℓ
    origin: Array  # of the linear term
    slope_variances: Array
    rows: Array
    weights: Array
    whitener: Array
    lengths: IntArray  # of the whitener's rows, less the zeros at their ends

    def mean(self, points: Array) -> Array:
        return self._replace(lengths=self.lengths[:0]).sums(points)[0]

    def sums(self, points: Array) -> tuple[Array, Array]:
        """weights·k and ‖whitener·k‖² at each point."""
        means, explained = np.zeros((2, len(points)))
        covariances = PerThread(lambda _: np.zeros(len(self.rows)))
        arguments = self, covariances, np.array(points, float, order="C"), means, explained
        for_ranges(_sum_points, arguments, len(points), 256, constant=self)
        return means, explained


def pointwise(kernel: Kernel, rows: Array, weights: Array, whitener: Array) -> Pointwise:
    forms, scales = [], []
    for term in kernel.terms:
        for left, factor in enumerate(term.factors, 1 - len(term.factors)):
            forms.append((*factor.form, -1.0 if left else term.signal_std**2))
            scales.append(1 / factor.lengthscales)
    size, linear = rows.shape[1], kernel.linear
    origin, slope_std = np.zeros((2, size)) if linear is None else (linear.origin, linear.slope_std)
    lengths = whitener.shape[1] - (whitener != 0)[:, ::-1].argmax(axis=1)
    factors, table = np.array(forms, _FACTOR), np.reshape(scales, (-1, size))
    return Pointwise(factors, table, origin, slope_std**2, rows, weights, whitener, lengths)


@entry
def _sum_points(
    gp: Pointwise,
    covariances: Array,
    points: Array,
    means: Array,
    explained: Array,
    start: int,
    stop: int,
) -> None:
    for index in range(start, stop):
        mean = squares = 0.0
        for j in range(len(gp.rows)):
            covariances[j] = _covariance(gp, points[index], gp.rows[j])
            mean += gp.weights[j] * covariances[j]
        for i in range(len(gp.lengths)):
            whitened = 0.0
            for j in range(gp.lengths[i]):
                whitened += gp.whitener[i, j] * covariances[j]
            squares += whitened * whitened
        means[index], explained[index] = mean, squares


@row
def _covariance(gp: Pointwise, left: Array, right: Array) -> float:
    total, product = 0.0, 1.0
    for axis in range(len(left)):
        origin = gp.origin[axis]
        total += gp.slope_variances[axis] * (left[axis] - origin) * (right[axis] - origin)
    for number in range(len(gp.factors)):
        factor, squares = gp.factors[number], 0.0
        for axis in range(len(left)):
            squares += ((left[axis] - right[axis]) * gp.scales[number, axis]) ** 2
        product *= profile(factor["code"], factor["shape"], 0.5 * squares)[0]
        if factor["variance"] >= 0:
            total, product = total + factor["variance"] * product, 1.0
    return total
