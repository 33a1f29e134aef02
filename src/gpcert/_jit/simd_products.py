"""The product W·k for SIMD vectors k, where the rows of W end in zeros, as in a triangular matrix.

W is cut into strips of six rows. A strip's six sums stay in registers during one pass over k.
"""

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert._jit.compiled import compiled
from gpcert._jit.simd import Simd, broadcast, load, prefetch

HEIGHT = 6
# A large W does not fit the processor's cache, so it is prefetched this many entries ahead.
_AHEAD = 512
# Entries this far below the largest change nothing, and would make slow subnormal products.
_NEGLIGIBLE = 1e-50


def strips(matrix: Array) -> tuple[Array, IntArray]:
    """The strips' columns in turn, less the zeros at their ends, and each strip's length."""
    floor = _NEGLIGIBLE * max(matrix.max(initial=0.0), -matrix.min(initial=0.0))
    parts = []
    # The first strip is filled up with zeros, since in a triangle it is the shortest.
    for stop in range(len(matrix) % HEIGHT or HEIGHT, len(matrix) + 1, HEIGHT):
        part = matrix[max(stop - HEIGHT, 0) : stop]
        part = np.where(np.abs(part) > floor, part, 0.0)
        length = np.flatnonzero(part.any(axis=0)).max(initial=-1) + 1
        parts.append(np.vstack([np.zeros((HEIGHT - len(part), length)), part[:, :length]]).T)
    entries = np.concatenate([np.zeros(0), *(part.ravel() for part in parts)])
    return entries, np.array([len(part) for part in parts], np.int64)


@compiled
def multiply(
    entries: Array, lengths: IntArray, vectors: Array, mixture: Array
) -> tuple[Simd, Simd]:
    """‖Wk‖² and mixture·Wk, for the block `vectors`. The block `mixture` may be empty."""
    squares, mixed, at = broadcast(0.0), broadcast(0.0), 0
    for strip in range(len(lengths)):
        a = b = c = d = e = f = broadcast(0.0)
        for j in range(lengths[strip]):
            prefetch(entries, at + HEIGHT * j + _AHEAD)
            x, w = load(vectors, j), _six(entries, np.uint64(at + HEIGHT * j))
            a, b, c = a + w[0] * x, b + w[1] * x, c + w[2] * x
            d, e, f = d + w[3] * x, e + w[4] * x, f + w[5] * x
        at += HEIGHT * lengths[strip]
        squares += (a * a + b * b + c * c) + (d * d + e * e + f * f)
        if len(mixture):
            m = mixture[HEIGHT * strip :]
            mixed += a * load(m, 0) + b * load(m, 1) + c * load(m, 2)
            mixed += d * load(m, 3) + e * load(m, 4) + f * load(m, 5)
    return squares, mixed


@compiled
def _six(x: Array, at: np.uint64) -> tuple[float, ...]:
    """Six consecutive entries. With unsigned indices, Numba omits its test for negative ones."""
    u = np.uint64
    return x[at], x[at + u(1)], x[at + u(2)], x[at + u(3)], x[at + u(4)], x[at + u(5)]
