"""Points as Python callers give them. Whatever carries names is read by name."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpcert._base.errors import first_few
from gpcert._base.values import as_array, require
from gpcert.model.labels import Label, Names, fitted_label

Points = ArrayLike | Mapping[str, ArrayLike] | Sequence[Mapping[str, float]]


def by_name(
    points: Any,
    names: Sequence[str],
    defaults: Mapping[str, float] | None = None,
    log_settings: str | None = None,
) -> Any:
    """Rows with a column for each of `names`. Points that carry no names are returned as they are.

    Other columns are ignored, and a name in `defaults` may be missing. Given a model's
    `log_settings`, names match as a log's headers do, and any units must be those of its log.
    """
    if isinstance(points, list | tuple) and points and _labels(points[0], names) is not None:
        rows = [by_name(point, names, defaults, log_settings) for point in points]
        require(all(np.shape(row) == (1, len(names)) for row in rows), "each row must be one point")
        return np.vstack(rows)
    labels, defaults = _labels(points, names), defaults or {}
    if labels is None:
        return points
    if _is_one_column(points, names):
        points = {points.name: points}
    elif hasattr(points, "_asdict"):
        points = points._asdict()
    matches = {name: _matching(labels, name, names, log_settings) for name in names}
    missing = [name for name in names if not matches[name] and name not in defaults]
    found = first_few([repr(label) for label in labels], 8) or "none"
    require(not missing, f"points are read by name, and lack {missing}; their names are {found}")
    columns = []
    for name in names:
        require(len(matches[name]) <= 1, f"points have more than one column {name!r}")
        given = points[matches[name][0]] if matches[name] else defaults[name]
        is_number = np.isscalar(given) or getattr(given, "ndim", 1) == 0
        shape = () if is_number else (None,)
        columns.append(as_array(f"the column {name!r}", given, shape, infinite=True))
    lengths = {len(column) for column in columns if column.ndim}
    require(len(lengths) <= 1, "the points' columns must be equally long")
    return np.column_stack(np.broadcast_arrays(*columns))


def _matching(
    labels: list[Any], name: str, names: Sequence[str], log_settings: str | None
) -> list[Any]:
    if name in labels or log_settings is None:
        return [label for label in labels if label == name]
    # If both T and t are states, neither stands for the other.
    others = Names(other for other in names if other != name)
    free = [label for label in labels if isinstance(label, str) and label not in names]
    found = [free[at] for at in Names(free).find(name)]
    if others.find(name):
        found = [label for label in found if label.startswith(name)]
    for label in found:
        Label.of(label).require_unit_of(fitted_label(log_settings, name), "the points have")
    return found


def _labels(points: Any, names: Sequence[str]) -> list[Any] | None:
    if _is_one_column(points, names):
        return [points.name]
    if hasattr(points, "keys"):  # a mapping, or a DataFrame or Series of pandas
        labels = list(points.keys())
        # pandas numbers the columns of a table that was given no names.
        is_numbered = not isinstance(points, Mapping) and labels == list(range(len(labels)))
        return None if is_numbered else labels
    for key in ("column_names", "columns", "_fields"):  # Arrow, Polars, a named tuple
        if hasattr(points, key):
            return list(getattr(points, key))
    fields = getattr(getattr(points, "dtype", None), "names", None)
    return list(fields) if fields else None


def _is_one_column(points: Any, names: Sequence[str]) -> bool:
    """Whether a Series holds one state's values, as `table["x"]` does, and not one point."""
    name = getattr(points, "name", None)
    is_named = getattr(points, "ndim", 0) == 1 and isinstance(name, str)
    return is_named and any(map(Names([str(name)]).find, names))
