"""Looking through a set for the start, and the tactic, that come nearest to breaking a claim."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special

from campaign.oracle import axes_of, holds
from campaign.units import log_uniform
from gpcert.model.sets.box import Box

# The chance that one confirmation finds a true claim false.
FALSE_ALARM = 1e-10
# What the oracle's own rounding may add to a share of an allowance.
TOLERANCE = 1e-5
_SUSPICIOUS, _CONFIRMING_RUNS, _RUNS_PER_BATCH = 0.02, 60_000, 4000
# For each heat of a race: the starts that are kept, the children added to them, and the runs.
_HEATS = ((96, 0, 16), (12, 24, 48), (8, 0, 300), (3, 0, 1000), (1, 0, 4000))
# After this many runs from each start, a race ends if the claim has room to spare.
_TELLING_RUNS = 300


class Finding(NamedTuple):
    """`closeness` is the share of the claim's allowance that the worst case found uses up."""

    claim: str
    closeness: float
    violation: str = ""


class Area(NamedTuple):
    """A set of starts: its test, points in it, and a matrix that gives its rough shape."""

    contains: Callable
    points: np.ndarray
    axes: np.ndarray


def area_of(region, random, count=96):
    """Of a finite box or an ellipsoid. Most points are on its corners or its boundary."""
    size = region.dimension
    if isinstance(region, Box):
        center, axes = region.center, np.diag(region.widths / 2)
        points = center + region.widths * random.uniform(-1.5, 1.5, (count, size))
        points = np.clip(points, region.low, region.high)
    else:
        center, axes = region.center, axes_of(region)
        directions = random.standard_normal((count, size))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        lengths = np.minimum(random.uniform(0, 4, (count, 1)), 1 - 1e-7)
        points = center + lengths * directions @ axes.T
    points = np.vstack([center, points])
    return Area(lambda x: holds(region, x), points[holds(region, points)], axes)


def furthest(contains, inside, towards):
    """Each point of `towards`, or where the way to it from a point inside meets the boundary."""
    inside = np.where(contains(towards)[:, None], towards, inside)
    for _ in range(14):
        middle = 0.5 * inside + 0.5 * towards
        is_in = contains(middle)[:, None]
        inside, towards = np.where(is_in, middle, inside), np.where(is_in, towards, middle)
    return inside


def climb(claim, used, area, adversary, rounds=4):
    """Maximise `used(starts, tactics)`, the share of its allowance that a sure claim needs."""
    starts, tactics = area.points, adversary.tactics(len(area.points))
    scores = used(starts, tactics)
    for _ in range(rounds):
        best = np.argsort(-np.nan_to_num(scores, nan=np.inf))[:12]
        starts, tactics = _with_children(starts[best], tactics[best], 72, area, adversary)
        scores = np.append(scores[best], used(starts[len(best) :], tactics[len(best) :]))
    worst = scores.argmax()
    if scores[worst] <= 1 + TOLERANCE:
        return Finding(claim, float(scores[worst]))
    return Finding(
        claim, 1.0, f"{starts[worst].tolist()} needs {scores[worst]:.7g} of what is allowed"
    )


def race(claim, successes, bound, area, adversary, *, upper=False, breeds=True):
    """Test that the probability from each start is at least, or at most, `bound(starts)`.

    `successes(starts, tactics)` has a row for each run. If it has several columns, the claim is
    about the least of their probabilities. Each heat gives more runs to fewer starts, and only a
    last test of one start, on fresh runs, can find a violation.
    """

    def surprises(starts, tactics, runs):
        """The runs that go against the claim, the share that may, and the columns that count."""
        counts, batch = 0, min(runs, _RUNS_PER_BATCH)
        for _ in range(runs // batch):
            won = successes(np.repeat(starts, batch, axis=0), adversary.for_runs(tactics, batch))
            counts = counts + won.reshape(len(starts), batch, -1).sum(axis=1)
        least, bounds = counts.min(axis=1), bound(starts)
        return (least, bounds, 1) if upper else (runs - least, 1 - bounds, counts.shape[1])

    starts = adversary.random.permutation(area.points)
    tactics = adversary.tactics(len(starts))
    for kept, children, runs in _HEATS:
        starts, tactics = starts[:kept], tactics[:kept]
        if children and breeds:
            starts, tactics = _with_children(starts, tactics, children, area, adversary)
        seen, allowed, _ = surprises(starts, tactics, runs)
        excess = (seen - 0.5 - runs * allowed) / np.sqrt(runs * allowed * (1 - allowed) + 1e-30)
        order = np.argsort(-excess, kind="stable")
        starts, tactics = starts[order], tactics[order]
        if runs >= _TELLING_RUNS and (seen <= 0.3 * runs * allowed).all():
            break
    seen, allowed = seen[order[0]], allowed[order[0]]
    if _tail(seen, runs, allowed) < _SUSPICIOUS:
        runs = _CONFIRMING_RUNS
        (seen,), (allowed,), columns = surprises(starts[:1], tactics[:1], runs)
        if _tail(seen, runs, allowed) * columns < FALSE_ALARM:
            outcome = f"{seen} of {runs} runs {'succeed' if upper else 'fail'}"
            return Finding(claim, 1.0, f"from {starts[0].tolist()}, {outcome}; {allowed:.7g} may")
    # A bound that allows everything is met exactly, but says nothing.
    return Finding(claim, min(seen / runs / max(allowed, 1e-300), 1.0) * float(allowed < 0.999))


def volume_finding(result, random):
    """Test the stated lower bound on a region's volume by counting points."""
    domain, count = result.problem.domain, 20_000
    outside = count - int(result.contains(domain.sample(count, random)).sum())
    share = result.volume / domain.volume
    if share > 1 or _tail(outside, count, 1 - share) < FALSE_ALARM:
        return Finding("volume", 1.0, f"{outside} of {count} points miss a share of {share:.7g}")
    return Finding("volume", min(share * count / max(count - outside, 1), 1.0))


def cell_points(cells, contains, random, count):
    """Corners of accepted cells or, where those are cut off, points of the cutting planes."""
    accepted = np.flatnonzero(cells.accepted)
    if not len(accepted):
        return np.zeros((0, cells.domain.dimension))
    chosen = random.choice(accepted, count)
    low, high = cells.layout.low[chosen], cells.layout.high[chosen]
    inside = low + (high - low) * random.random(low.shape)
    corners, kept = np.where(random.random(low.shape) < 0.5, low, high), contains(inside)
    return furthest(contains, inside[kept], corners[kept])


def _tail(seen, runs, share):
    """The exact binomial probability of so many or more."""
    return scipy.special.bdtrc(seen - 1, runs, share)


def _with_children(starts, tactics, count, area, adversary):
    random = adversary.random
    parents = random.integers(len(starts), size=count)
    moves = random.standard_normal((count, len(area.axes))) @ area.axes.T
    moved = starts[parents] + log_uniform(random, 3e-3, 0.7, (count, 1)) * moves
    changed = random.random((count, tactics.shape[1], 1)) < 0.25
    return (
        np.vstack([starts, furthest(area.contains, starts[parents], moved)]),
        np.vstack([tactics, np.where(changed, adversary.tactics(count), tactics[parents])]),
    )
