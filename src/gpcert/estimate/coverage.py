"""Where the log has little data. This is an estimate, and no proof rests on it.

It goes by distance from the logged rows. The fitted standard deviation would not do: a log that
looks linear drives it to zero everywhere, however little of the domain the log has seen.
"""

import numpy as np

from gpcert._base.values import Array, BoolArray
from gpcert.model.dynamics import Model
from gpcert.model.loop import Loop
from gpcert.model.problem import Problem
from gpcert.proof.enclosure.band.zones import band_support

_MAX_POINTS = 1000
_NEAR = 0.1  # a share of each variable's logged range


def has_log(model: Model) -> bool:
    return bool(len(model.logged_rows)) or model.extent is not None


def thin_data_share(loop: Loop, points: Array) -> float:
    """The share of these states that, with the controller's inputs, have no logged row near."""
    model, rows = loop.model, loop.rows(points[:_MAX_POINTS])
    is_thin = _counts_near(model, rows) == 0 if len(model.logged_rows) else _is_beyond(model, rows)
    return float(is_thin.mean()) if len(rows) else 0.0


def rows_near(loop: Loop, point: Array) -> int | None:
    """How many of the model's logged rows lie near this state and its inputs, if it holds any."""
    if not len(loop.model.logged_rows):
        return None
    return round(_counts_near(loop.model, loop.rows(point[None]))[0])


def _counts_near(model: Model, rows: Array) -> Array:
    from scipy.spatial.distance import cdist

    logged = model.logged_rows
    counts = model.record.counts if model.record else np.ones(len(logged))
    low, high, count = logged.min(axis=0), logged.max(axis=0), logged.shape[1]
    # A variable that never moved is known at that value alone.
    ranges = np.maximum(high - low, 1e-6 * np.abs(high) + 1e-100)
    logged, rows = (logged - low) / ranges, (rows - low) / ranges
    # Among more variables even a good log's rows lie far apart. That never excuses extrapolation.
    radius = _NEAR * min(count, 3 * np.sqrt(count))
    is_within = ((rows >= -_NEAR) & (rows <= logged.max(axis=0) + _NEAR)).all(axis=1)
    return is_within * ((cdist(rows, logged) <= radius) @ counts)


def _is_beyond(model: Model, rows: Array) -> BoolArray:
    """A model that keeps no rows remembers only the range of the states in its log."""
    if model.extent is None:
        return np.zeros(len(rows), dtype=bool)
    offsets = np.abs(rows[:, : len(model.states)] - model.extent.center)
    return np.asarray((offsets > (0.5 + _NEAR) * model.extent.widths).any(axis=1))


def unlogged_share(problem: Problem) -> float:
    """The share of the domain that, with the controller's inputs, lies beyond the log's support."""
    rows = problem.loop.rows(problem.domain.sample(_MAX_POINTS, np.random.default_rng(0)))
    return float(np.mean(~band_support(problem.model).contains(rows)))


def unlogged_sentences(problem: Problem) -> list[str]:
    share = unlogged_share(problem)
    if share < 0.05:
        return []
    points = problem.domain.sample(_MAX_POINTS, np.random.default_rng(0))
    return [
        f"About {share:.0%} of the domain lies where the model has no data, so nothing is proved "
        f"there: {beyond_the_log(problem.loop, points)}"
    ]


def beyond_the_log(loop: Loop, points: Array) -> str:
    """A sentence on the variables that, at these states, leave the log's support; or nothing."""
    model, support, rows = loop.model, band_support(loop.model), loop.rows(points)
    rows, logged, texts = rows[np.isfinite(rows).all(axis=1)], model.logged_rows, []
    for at in np.flatnonzero(((rows < support.low) | (rows > support.high)).any(axis=0)):
        low, high = rows[:, at].min(), rows[:, at].max()
        needed = f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"
        texts.append(
            f"{model.variables[at]} is needed at {needed}, but was logged only from "
            f"{logged[:, at].min():.3g} to {logged[:, at].max():.3g}"
        )
    return "; ".join(texts) + "." * bool(texts)


def thin_data_sentence(share: float) -> str:
    # A few hundred samples tell a middling share only to the nearest tenth.
    shown = round(share, 1) if 0.1 < share < 0.9 else share
    return f"About {shown:.0%} of the region lies where the model has little data" + (
        "; log runs there before relying on it." if share >= 0.05 else "."
    )
