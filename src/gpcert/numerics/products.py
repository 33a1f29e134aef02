"""‖W k‖² for many vectors k, where the rows of W end in zeros, as a triangular matrix's do.

A general matrix product would multiply the zeros, and write W k out only to read it back.
"""

import numpy as np

from gpcert.numerics.compiled import entry, summing_row
from gpcert.values import Array, IntArray

# A block of W stays in registers while a tile of vectors goes past. A panel of them fits the cache.
_HEIGHT, _WIDTH = 4, 5
_TILE, _PANEL = 128, 250
_ALIGNMENT = 8


class SquaredNorms:
    """Called with a matrix K, gives the squared norm of each column of `matrix`·K."""

    def __init__(self, matrix: Array) -> None:
        rows, columns = matrix.shape
        self.matrix = np.zeros((rows + -rows % _HEIGHT, columns + -columns % _WIDTH))
        self.matrix[:rows, :columns] = matrix
        used = (self.matrix != 0).reshape(-1, _HEIGHT, self.matrix.shape[1]).any(axis=1)
        self._lengths = used.shape[1] - used[:, ::-1].argmax(axis=1)

    def __call__(self, vectors: Array) -> Array:
        norms = np.zeros(vectors.shape[1])
        panel, sums = aligned(_PANEL * _TILE), aligned(len(self.matrix) * _TILE)
        _add_norms(self.matrix, self._lengths, np.ascontiguousarray(vectors), panel, sums, norms)
        return norms


def aligned(size: int) -> Array:
    """Space that starts on a cache line, so that no vector load straddles two."""
    space = np.empty(size + _ALIGNMENT)
    return space[-space.ctypes.data // space.itemsize % _ALIGNMENT :][:size]


@entry
def _add_norms(
    matrix: Array, lengths: IntArray, vectors: Array, panel: Array, sums: Array, norms: Array
) -> None:
    for first in range(0, len(norms), _TILE):
        count = min(_TILE, len(norms) - first)
        for p in range(len(matrix) * _TILE):
            sums[p] = 0.0
        for left in range(0, matrix.shape[1], _PANEL):
            for k in range(min(_PANEL, matrix.shape[1] - left)):
                copied = count if left + k < len(vectors) else 0
                source = vectors[min(left + k, len(vectors) - 1), first:]
                _copy_padded(source, copied, panel[k * _TILE :])
            for block in range(len(lengths)):
                top = block * _HEIGHT
                for k in range(left, min(left + _PANEL, lengths[block]), _WIDTH):
                    _add_block(matrix, top, k, panel[(k - left) * _TILE :], sums[top * _TILE :])
        for i in range(len(matrix)):
            _add_squares(sums[i * _TILE :], count, norms[first:])


@summing_row
def _copy_padded(source: Array, count: int, target: Array) -> None:
    for p in range(count):
        target[p] = source[p]
    for p in range(count, _TILE):
        target[p] = 0.0


@summing_row
def _add_squares(values: Array, count: int, totals: Array) -> None:
    for p in range(count):
        totals[p] += values[p] * values[p]


@summing_row
def _add_block(matrix: Array, top: int, left: int, tile: Array, sums: Array) -> None:
    first, second = _five(matrix[top], left, 1), _five(matrix[top + 1], left, 1)
    third, fourth = _five(matrix[top + 2], left, 1), _five(matrix[top + 3], left, 1)
    for p in range(_TILE):
        x = _five(tile, p, _TILE)
        sums[p] = _plus_dot(sums[p], first, x)
        sums[p + _TILE] = _plus_dot(sums[p + _TILE], second, x)
        sums[p + 2 * _TILE] = _plus_dot(sums[p + 2 * _TILE], third, x)
        sums[p + 3 * _TILE] = _plus_dot(sums[p + 3 * _TILE], fourth, x)


@summing_row
def _five(x: Array, at: int, step: int) -> tuple[float, ...]:
    return x[at], x[at + step], x[at + 2 * step], x[at + 3 * step], x[at + 4 * step]


@summing_row
def _plus_dot(total: float, w: tuple[float, ...], x: tuple[float, ...]) -> float:
    return total + w[0] * x[0] + w[1] * x[1] + w[2] * x[2] + w[3] * x[3] + w[4] * x[4]
