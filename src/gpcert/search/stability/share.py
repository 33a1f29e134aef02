"""An estimate of the share of the basin that a region holds. It proves nothing.

The starts are drawn once the search has ended, so it cannot have been tuned to them. They come from
the leaves that are not wholly proved, and each counts for the volume that it stands for.
"""

from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray, IntArray
from gpcert.model.sets.ellipsoid import sample_ball
from gpcert.proof.claims.stability.basin import Basin
from gpcert.proof.enclosure.step import Step
from gpcert.search.stability.pilot_runs import UNDECIDED, arrival_times

# An estimate that may be further off than this is not given.
_MAX_ERROR = 0.1
# The shares of the starts that are drawn from all unproved leaves, from those that may converge,
# and in proportion to the search's priority.
_MIXTURE = (0.1, 0.6, 0.3)
# Volume that no start has hit is, at 95% confidence, under that of three starts (the rule of
# three).
_UNSEEN = 3
# A start is drawn for every so many steps of the search, within these numbers.
_STEPS_PER_START, _STARTS = 400, (2048, 2**17)
# Their runs may take this share of the search's steps, or so many if that is more.
_WORK_SHARE, _LEAST_STEPS = 0.1, 2**20
_REGION_POINTS = 600


class Share(NamedTuple):
    """The share, and how far off it may be at about 95% confidence; or None for both."""

    value: float | None
    error: float | None


def estimate_share(
    step: Step, basin: Basin, is_lost: BoolArray, priority: Array, search_steps: int
) -> Share:
    """Estimate with a small part of the work that the search took.

    For each node, `is_lost` says that its whole tube went elsewhere, and `priority` guesses how
    much of it converges and is not proved. They decide where the starts go, which biases nothing.
    """
    cells = basin.cells
    volumes = _volumes(basin)
    is_whole = cells.accepted & (np.diff(cells.cut_starts) == 0)
    rest = volumes * ((cells.children == 0) & ~is_whole)
    if not rest.any():
        return Share(1.0, 0.0)
    parts = zip(_MIXTURE, (rest, rest * ~is_lost, rest * priority), strict=True)
    odds = np.sum([weight * part / part.sum() for weight, part in parts if part.any()], axis=0)
    count = int(np.clip(search_steps // _STEPS_PER_START, *_STARTS))
    leaves, starts = _draw(basin, odds, count)
    weights = volumes[leaves] * odds.sum() / (odds[leaves] * count)
    steps = max(_WORK_SHARE * search_steps, _LEAST_STEPS)
    times = arrival_times(step, basin.core, starts, basin.contains, steps)

    known = basin.volume_lower / cells.domain.volume
    held = np.maximum(volumes[is_whole].sum() + _total(weights * (times == 0)), known)
    missed = _total(weights * (times > 0))
    missed[2] += _total(weights * (times == UNDECIDED))[2]
    missed[2] += _UNSEEN * weights[~is_lost[leaves]].max(initial=0.0)
    low, share, high = held / np.maximum(held + missed[::-1], np.finfo(float).tiny)
    error = float(max(share - low, high - share))
    return Share(float(share), error) if share > 0 and error <= _MAX_ERROR else Share(None, None)


def region_points(basin: Basin) -> Array:
    """Points spread evenly over the region's cells or, if that is larger, over its core."""
    core = basin.core
    if basin.cells.volume_lower > core.volume_lower:
        points = _draw(basin, _volumes(basin) * basin.cells.accepted, _REGION_POINTS)[1]
        return points[basin.contains(points)]
    ball = sample_ball(_REGION_POINTS, core.frame.dimension, np.random.default_rng(0))
    return core.frame.points(core.radius * ball)


def _volumes(basin: Basin) -> Array:
    """Each node's share of the domain."""
    _, low, high, _ = basin.cells.layout
    return np.prod((high - low) / basin.cells.domain.widths, axis=1)


def _draw(basin: Basin, odds: Array, count: int) -> tuple[IntArray, Array]:
    """Leaves drawn with these odds, and a point in each."""
    random = np.random.default_rng(1)
    _, low, high, _ = basin.cells.layout
    leaves = random.choice(len(odds), count, p=odds / odds.sum())
    return leaves, random.uniform(low[leaves], high[leaves])


def _total(terms: Array) -> Array:
    """A sum of independent terms: two standard errors below it, the sum, and two above."""
    spread = 2 * terms.std() * np.sqrt(len(terms))
    return np.maximum(terms.sum() + np.array([-spread, 0.0, spread]), 0.0)
