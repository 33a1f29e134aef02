"""Choosing the rows of a long log that a GP is given."""

import numpy as np

from gpcert._base.values import Array, IntArray

_MAX_CANDIDATES = 10_000


def evenly(total: int, count: int) -> IntArray:
    """At most `count` of the numbers below `total`, one from each of equal stretches.

    The place in each stretch is drawn, since a fixed stride could keep step with a periodic input.
    """
    if total <= count:
        return np.arange(total)
    edges = np.arange(count + 1) * total // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def representative(points: Array, count: int) -> IntArray:
    """At most `count` rows, in order: half spread over time, and half over the space visited.

    The first half follows where the plant spent its time, and the second keeps brief excursions.
    The choice never looks at the successors, so it does not bias the likelihood.
    """
    if len(points) <= count:
        return np.arange(len(points))
    candidates = _one_in_each_cell(points)
    spread = candidates[_farthest_first(points[candidates], count // 2)]
    others = np.delete(np.arange(len(points)), spread)
    return np.union1d(spread, others[evenly(len(others), count - len(spread))])


def _one_in_each_cell(points: Array) -> IntArray:
    """Thin the rows on ever coarser grids, which keeps those that lie alone."""
    kept, width = np.arange(len(points)), 0.02
    mixers = np.random.default_rng(0).integers(1, 2**62, points.shape[1])
    while len(kept) > _MAX_CANDIDATES:
        cells = np.rint(points[kept] / width).astype(np.int64)
        kept = kept[np.sort(np.unique(cells @ mixers, return_index=True)[1])]
        width *= 1.5
    return kept


def _farthest_first(points: Array, count: int) -> IntArray:
    columns = np.ascontiguousarray(points.T)
    # Rounding must not decide between equal distances, or a change of units would.
    preference = 1 + 1e-4 * np.random.default_rng(0).random(len(points))
    distances, chosen = np.full(len(points), np.inf), [0]
    while len(chosen) < count:
        latest = np.square(columns - columns[:, chosen[-1], None]).sum(axis=0)
        farthest = int((np.minimum(distances, latest, out=distances) * preference).argmax())
        if distances[farthest] == 0:
            break
        chosen.append(farthest)
    return np.array(chosen)
