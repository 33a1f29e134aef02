"""Results as pandas tables. Users' names go in the index, so they cannot clash with a column's."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gpcert.proof.claims.certificate import Certificate
from gpcert.proof.claims.invariance.certificate import InvariantCertificate
from gpcert.proof.claims.reach.certificate import ReachCertificate
from gpcert.report.outlines import grid

_GRID_POINTS = 10_000


def frame(section: str, answer: object) -> pd.DataFrame:
    """The table of the certificate or the estimate that answers a section."""
    return _BY_SECTION[section](answer)


def _on_grid(result: Any) -> pd.DataFrame:
    """A row for each point of a grid over the domain, or of a sample if there are many states."""
    domain = result.problem.domain
    side = round(_GRID_POINTS ** (1 / domain.dimension))
    if side < 5:
        points = domain.sample(_GRID_POINTS, np.random.default_rng(0))
    else:
        points = grid(domain, tuple(range(domain.dimension)), domain.center, side)
    columns: dict[str, np.ndarray]
    if isinstance(result, ReachCertificate):
        bounds = zip(("lower", "estimate", "upper"), result.stored_bounds(points), strict=True)
        columns = {"inside": result.contains(points), **dict(bounds)}
    elif isinstance(result, Certificate):
        columns = {"inside": result.contains(points)}
    else:
        columns = result.query(points)
    index = pd.MultiIndex.from_arrays(list(points.T), names=result.problem.states)
    return pd.DataFrame(columns, index).astype({"inside": bool})


def _ellipsoid(result: InvariantCertificate) -> pd.DataFrame:
    """A row for each state, with that row of the shape. No rows if nothing is proved."""
    names = result.problem.states
    columns = ["center", "half_width", *(f"shape_{name}" for name in names)]
    if result.ellipsoid is None or result.half_widths is None:
        return pd.DataFrame(columns=columns, index=pd.Index([], name="state"), dtype=float)
    rows = np.column_stack([result.ellipsoid.center, result.half_widths, result.ellipsoid.shape])
    return pd.DataFrame(rows, pd.Index(names, name="state"), columns)


def _by_step(result: Any) -> pd.DataFrame:
    steps, dt = pd.RangeIndex(len(result.escaped), name="step"), result.problem.model.step_seconds
    columns = {"seconds": steps * dt} if dt else {}
    for state, name in enumerate(result.problem.states):
        columns |= {f"{name}_mean": result.mean[:, state], f"{name}_std": result.std[:, state]}
    return pd.DataFrame(columns | {"escaped": result.escaped}, steps)


def _by_state(result: Any) -> pd.DataFrame:
    index = pd.Index(result.problem.states, name="state")
    return pd.DataFrame({"mean": result.mean, "std": result.std}, index)


_BY_SECTION: dict[str, Callable[[Any], pd.DataFrame]] = {
    "stability": _on_grid,
    "reach": _on_grid,
    "invariant": _ellipsoid,
    "propagate": _by_step,
    "stationary": _by_state,
}
