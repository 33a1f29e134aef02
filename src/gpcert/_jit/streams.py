"""Random numbers for compiled code. Each run has its own stream, so threads change no result.

A stream is SplitMix64 (Steele, Lea and Flood, 2014): a counter, and a hash of it.
"""

import math

import numpy as np

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled, compiled_inline

Stream = np.uint64

_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST_FACTOR, _SECOND_FACTOR = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def stream_key(*seeds: int) -> int:
    """A key for `new_stream`, which numbers the streams under each key."""
    return int(np.random.default_rng(seeds).integers(2**63))


@compiled_inline
def new_stream(key: int, number: int) -> Stream:
    return _hash(np.uint64(key) + np.uint64(number) * _STEP)


@compiled_inline
def uniform_pair(stream: Stream) -> tuple[Stream, float, float]:
    """The stream moved on, and two numbers in (−1, 1) that are never zero."""
    stream += _STEP
    bits = _hash(stream)
    high, low = np.int64(bits >> np.uint64(32)), np.int64(bits & np.uint64(2**32 - 1))
    return stream, (high + 0.5) * 2.0**-31 - 1.0, (low + 0.5) * 2.0**-31 - 1.0


@compiled
def draw_normals(stream: Stream, block: Array, column: int) -> Stream:
    """Fill a column of the block by Marsaglia's polar method, and return the stream moved on."""
    filled = 0
    while filled < len(block):
        stream, x, y = uniform_pair(stream)
        square = x * x + y * y
        if square < 1.0:
            scale = math.sqrt(-2.0 * math.log(square) / square)
            block[min(filled + 1, len(block) - 1), column] = y * scale
            block[filled, column] = x * scale
            filled += 2
    return stream


@compiled_inline
def _hash(bits: Stream) -> Stream:
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_FACTOR
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_FACTOR
    return bits ^ (bits >> np.uint64(31))
