"""Predicting at many points: mean = weights·k and variance = k(x, x) − ‖W k‖², k = k(rows, x)."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert._jit.compiled import compiled, entry_point
from gpcert._jit.ragged import span
from gpcert._jit.ranges import PerThread, for_ranges, read_only
from gpcert._jit.simd import WIDTH, Simd, broadcast, load, new_block, simd_width, store
from gpcert._jit.simd_products import multiply, strips
from gpcert.model.gp.covariances import NO_KERNEL, PackedKernel, fill_covariances, pack_kernel
from gpcert.model.gp.kernels import Kernel

# The cost, in multiplications, of one kernel value and of a thread's chunk (about a millisecond).
_KERNEL_COST, _CHUNK_COST = 32, 2**26


class PackedPredictor(NamedTuple):
    """A `Predictor`, flattened to arrays for compiled code."""

    kernel: PackedKernel
    weights: Array
    entries: Array  # W, as `simd_products.strips` gives it
    lengths: IntArray

    @property
    def cost(self) -> int:
        """About how many products a point takes."""
        return _KERNEL_COST * len(self.weights) + len(self.entries)


NO_PREDICTOR = PackedPredictor(NO_KERNEL, np.zeros(0), np.zeros(0), np.zeros(0, np.int64))


class PredictionBlocks(NamedTuple):
    """The blocks in which a SIMD vector of points is predicted."""

    points: Array
    coordinates: Array
    covariances: Array


def new_prediction_blocks(
    gps: Sequence[PackedPredictor], variables: int, width: int
) -> PredictionBlocks:
    coordinates = max(len(gp.kernel.coordinates) for gp in gps)
    sizes = variables, coordinates, max(len(gp.weights) for gp in gps)
    return PredictionBlocks(*(new_block(size, width) for size in sizes))


class Predictor:
    """Predicts from `rows`, with a weight for each, and the matrix W as `whitener`."""

    def __init__(self, kernel: Kernel, rows: Array, weights: Array, whitener: Array) -> None:
        self.kernel = kernel
        self.packed = PackedPredictor(
            pack_kernel(kernel, rows), np.array(weights), *strips(whitener)
        )
        self.packed_mean = NO_PREDICTOR._replace(
            kernel=self.packed.kernel, weights=self.packed.weights
        )

    def mean(self, points: Array) -> Array:
        return _predict(self.packed_mean, points)[0]

    def predict(self, points: Array) -> tuple[Array, Array]:
        return _predict(self.packed, points)


def _predict(gp: PackedPredictor, points: Array) -> tuple[Array, Array]:
    count, variables = points.shape
    means, variances = np.empty(count), np.empty(count)
    blocks = PerThread(cache(lambda _: new_prediction_blocks([gp], variables, simd_width(count))))
    arguments = gp, blocks, read_only(points), means, variances
    chunk = WIDTH * (1 + _CHUNK_COST // (WIDTH * gp.cost))
    for_ranges(_predict_points, arguments, count, chunk, constant=gp)
    return means, variances


@entry_point
def _predict_points(
    gp: PackedPredictor,
    blocks: PredictionBlocks,
    points: Array,
    means: Array,
    variances: Array,
    start: int,
    stop: int,
) -> None:
    block = blocks.points
    for first in range(start, stop, block.shape[1]):
        count = min(block.shape[1], stop - first)
        for point in range(count):
            for axis in range(len(block)):
                block[axis, point] = points[first + point, axis]
        mean, variance, explained, _ = predict_simd(gp, blocks, block[:0])
        store(block, 0, mean)
        for point in range(count):
            means[first + point] = block[0, point]
        store(block, 0, max(variance - explained, 0.0))
        for point in range(count):
            variances[first + point] = block[0, point]


@compiled
def predict_simd(
    gp: PackedPredictor, blocks: PredictionBlocks, mixture: Array
) -> tuple[Simd, Simd, Simd, Simd]:
    """weights·k, k(x, x), ‖Wk‖² and mixture·Wk at `blocks.points`."""
    covariances, mean = blocks.covariances[: len(gp.weights)], broadcast(0.0)
    variance = fill_covariances(gp.kernel, blocks.points, blocks.coordinates, covariances)
    for j in range(len(covariances)):
        mean += gp.weights[j] * load(covariances, j)
    explained, mixed = multiply(gp.entries, gp.lengths, covariances, mixture)
    return mean, variance, explained, mixed


@compiled
def predictor_at(gps: Any, index: int) -> PackedPredictor:
    """One of several predictors that `ragged.joined` has put end to end."""
    (factors, coordinates, rows, cubics), weights, entries, lengths = gps
    kernel = PackedKernel(
        factors.values[span(factors, index)],
        coordinates.values[span(coordinates, index)],
        rows.values[span(rows, index)],
        cubics.values[span(cubics, index)],
    )
    return PackedPredictor(
        kernel,
        weights.values[span(weights, index)],
        entries.values[span(entries, index)],
        lengths.values[span(lengths, index)],
    )
