"""The signals in MATLAB's variables: arrays, structs, tables, and what Simulink logs."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gpcert._base.values import require
from gpcert.io.logs.nested import Variable, nested_table
from gpcert.io.logs.table import Clock, LogTable, require_size
from gpcert.io.logs.units import seconds_in

MAX_PARTS = 100_000
MAX_NESTING = 32

# The properties in which Simulink's containers keep their contents. They add nothing to a name.
_CONTENTS = ("Data", "Storage", "Storage_", "Elements", "Elements_", "Values")

Route = tuple[str, ...]  # The names that lead to a value through structs and objects.


def workspace_table(variables: Mapping[str, Any], remark: str = "") -> LogTable:
    walk = _Walk()
    named = {name: value for name, value in variables.items() if not name.startswith("__")}
    found = list(walk.fields((), named))
    return nested_table(_with_sibling_times(found), remark or walk.remark)


class _Walk:
    def __init__(self) -> None:
        self.remark, self._parts, self._depth = "", 0, 0

    def fields(self, path: Route, fields: Mapping[str, Any]) -> Iterator[Variable]:
        for name, value in fields.items():
            yield from self._visit((*path, name), value)

    def _visit(self, path: Route, value: Any) -> Iterator[Variable]:
        self._parts += 1
        self._depth += 1
        require(self._parts <= MAX_PARTS, f"a MAT file has at most {MAX_PARTS:,} parts")
        require(self._depth <= MAX_NESTING, f"a MAT file is nested at most {MAX_NESTING} deep")
        if hasattr(value, "columns"):
            yield from _of_table(path, value)
        elif hasattr(value, "properties"):
            yield from self._of_object(path, value.classname, _fields(value))
        elif fields := _fields(value):
            yield from self._of_struct(path, fields)
        elif isinstance(value, np.ndarray) and value.size:
            yield from self._of_array(path, value)
        self._depth -= 1

    def _of_array(self, path: Route, array: np.ndarray) -> Iterator[Variable]:
        if array.dtype.kind not in "OV":
            yield Variable(path, array.squeeze())
        elif (column := _as_column(array)) is not None:
            yield Variable(path, column)
        elif (names := array.dtype.names) and all(
            _as_column(array[name]) is not None for name in names
        ):
            yield from self.fields(path, {name: array[name] for name in names})
        else:
            for number, item in enumerate(_items(array), 1):
                name = _text(_fields(item).get("Name")) or f"{path[-1]}_{number}"
                yield from self._visit(path if array.size == 1 else (*path, name), item)

    def _of_struct(self, path: Route, fields: dict[str, Any]) -> Iterator[Variable]:
        if "time" in fields and "values" in (_dtype_names(fields.get("signals"))):
            yield from _of_structure_with_time(path, fields)
        elif "LeafMarker" in fields and "Data" not in fields:
            return  # The values were streamed to another part of the file.
        elif {"Time", "Data"} <= fields.keys() and ({"TimeInfo", "TimeUnits"} & fields.keys()):
            yield from _of_timeseries(path, fields)
        else:
            yield from self.fields(path, fields)

    def _of_object(self, path: Route, kind: str, fields: dict[str, Any]) -> Iterator[Variable]:
        if kind == "timeseries":
            yield from _of_timeseries(path, fields)
        elif kind.startswith(("Simulink.SimulationOutput", "Simulink.SimulationData.")):
            for value in _contents(fields):
                yield from self._of_contents(path, value)
        elif not self.remark and "Metadata" not in kind:
            self.remark = f"{'.'.join(path):.80} is of the class {kind:.80}, which cannot be read"

    def _of_contents(self, path: Route, value: Any) -> Iterator[Variable]:
        """What a container holds. Each element of a Dataset has a name and values."""
        if not isinstance(value, np.ndarray) or value.dtype.kind != "O":
            yield from self._visit(path, value)
            return
        for number, element in enumerate(_items(value), 1):
            fields = _fields(element)
            fields = _fields(fields.get("any")) or fields
            name = _text(fields.get("Name")) or f"{path[-1]}_{number}"
            yield from self._visit((*path, name), fields.get("Values", element))


def _contents(fields: dict[str, Any]) -> list[Any]:
    """A container's contents, whether it was saved as properties or as a struct of them."""
    fields = _fields(fields.get("any")) or fields
    return [fields[name] for name in _CONTENTS if name in fields]


def _of_structure_with_time(path: Route, fields: dict[str, Any]) -> Iterator[Variable]:
    """Simulink's formats Structure and Structure With Time. In the first, the time is empty."""
    times = np.ravel(fields["time"]).astype(float)
    clock = Clock(".".join((*path, "time")), times, True, is_exact=True) if times.size else None
    if clock:
        yield Variable((*path, "time"), times, unit="s")
    signals = [_fields(signal) for signal in _items(fields["signals"])]
    for number, signal in enumerate(signals, 1):
        # A label that comes from further up the diagram is written <level>.
        label = _text(signal.get("label")).strip("<>") or _text(signal.get("title"))
        unnamed = path if len(signals) == 1 else (*path, f"{path[-1]}_{number}")
        values = _time_first(signal["values"], len(times))
        yield Variable((*path, label) if label else unnamed, values, clock, label=unnamed[-1])


def _of_timeseries(path: Route, fields: dict[str, Any]) -> Iterator[Variable]:
    timing = _fields(fields.get("TimeInfo"))
    data = _given(
        fields.get("Data_"), fields.get("Data"), _fields(fields.get("Storage_")).get("Data")
    )
    times = _given(fields.get("Time_"), fields.get("Time"), timing.get("Time_"))
    if times is None and _given(timing.get("Increment_")) is not None:
        count, start, step = (timing[name].item() for name in ("Length", "Start_", "Increment_"))
        require_size(rows=count)
        times = start + step * np.arange(count)
    if data is None or times is None or times.size == 1 < data.size:
        return
    unit = seconds_in(_text(timing.get("Units", _fields(fields.get("TimeUnits")).get("Value"))))
    clock = Clock(".".join((*path, "Time")), np.ravel(times) * (unit or 1.0), unit is not None)
    # It may hold measured times too. A solver shows itself by a few very short steps.
    if len(spans := np.diff(clock.times)) and spans.min() < 0.01 * np.median(spans):
        clock = clock._replace(is_exact=True)
    units = _fields(fields.get("DataInfo")).get("Units")
    stated = _text(units) or _text(_fields(units).get("Name"))
    yield Variable(path, _time_first(data, times.size), clock, stated, _text(fields.get("Name")))


def _of_table(path: Route, frame: Any) -> Iterator[Variable]:
    """A table, or a timetable, which has its times as the index."""
    index, clock = frame.index.to_numpy(), None
    if index.dtype.kind in "mM":
        origin = np.datetime64(0, "s") if index.dtype.kind == "M" else np.timedelta64(0, "s")
        times = (index - origin) / np.timedelta64(1, "s")
        clock = Clock(".".join((*path, str(frame.index.name))), times, True)
        yield Variable((*path, str(frame.index.name)), times, unit="s")
    units = frame.attrs.get("VariableUnits") or frame.attrs.get("varUnits") or []
    units = units if len(units) == frame.shape[1] else [""] * frame.shape[1]
    for (name, column), unit in zip(frame.items(), units, strict=True):
        yield Variable((*path, name), column.to_numpy(), clock, unit)


def _with_sibling_times(variables: list[Variable]) -> list[Variable]:
    """Give arrays the time beside them: tout, or each struct's own if several have one."""
    clocks = {
        item.path[:-1]: _as_clock(item)
        for item in variables
        if item.path[-1].lower() in ("tout", "time", "t", "timestamp")
        and item.values.ndim == 1
        and item.values.dtype.kind in "iuf"
        and not item.unit
        and (item.values[1:] >= item.values[:-1]).all()
    }
    if len(clocks) == 1:
        clocks = {path: clock for path, clock in clocks.items() if clock.in_seconds}

    def timed(item: Variable) -> Variable:
        beside = (clocks.get(item.path[:depth]) for depth in reversed(range(len(item.path))))
        fitting = (clock for clock in beside if clock and len(clock.times) in item.values.shape)
        return item._replace(clock=item.clock or next(fitting, None))

    return [timed(item) for item in variables]


def _as_clock(time: Variable) -> Clock:
    is_simulated = time.path[-1] == "tout"
    return Clock(".".join(time.path), time.values.astype(float), is_simulated, is_simulated)


def _time_first(values: Any, count: int) -> np.ndarray:
    """A row for each sample. Simulink puts time last if the signal is a matrix."""
    values = np.asarray(values)
    if values.ndim > 2 or (values.shape[-1] == count != len(values)):
        values = values.T.reshape(values.shape[-1], -1)
    return values.squeeze()


def _fields(value: Any) -> dict[str, Any]:
    """The properties of an object, or the fields of a single struct. Otherwise nothing."""
    if isinstance(properties := getattr(value, "properties", None), dict):
        return properties
    if (names := _dtype_names(value)) and value.size == 1:
        return {name: value.flat[0][name] for name in names}
    return {}


def _dtype_names(value: Any) -> tuple[str, ...]:
    return (value.dtype.names or ()) if isinstance(value, np.ndarray) else ()


def _items(array: np.ndarray) -> list[Any]:
    """The elements of a cell array or a struct array, in MATLAB's order."""
    require(array.size <= MAX_PARTS, f"a MAT file has at most {MAX_PARTS:,} parts")
    flat = np.asarray(array).ravel("F")
    return list(flat[:, None] if flat.dtype.names else flat)


def _as_column(cells: np.ndarray) -> np.ndarray | None:
    """A cell array as a column, if each cell is one number or one text."""
    is_single = cells.dtype.kind == "O" and all(
        isinstance(cell, np.ndarray) and cell.size <= 1 and cell.dtype.kind not in "OV"
        for cell in cells.flat
    )
    if not is_single:
        return None
    values = [cell.item() if cell.size else None for cell in cells.flat]
    return np.array(values, object).reshape(cells.shape).squeeze()


def _given(*arrays: Any) -> Any:
    """The first that is an array and not empty."""
    return next((array for array in arrays if isinstance(array, np.ndarray) and array.size), None)


def _text(value: Any) -> str:
    is_text = _given(value) is not None and value.dtype.kind in "UT"
    return " ".join(str(value.flat[0]).split()) if is_text else ""
