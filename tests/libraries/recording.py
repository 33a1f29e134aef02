"""Record what an importer asks of a fitted object, and play it back without the library."""

import copy

import numpy as np

_MISSING = {"missing": True}


def stand_in(entries: dict, path: str, produce=None):
    """The value at `path`. With `produce` it is the real one, and is stored in `entries`."""
    value = None
    if produce is not None:
        try:
            value = produce()
            entries[path] = _encoded(value)
        except AttributeError:
            entries[path] = _MISSING
    assert path in entries, f"{path} was not recorded; run tests/libraries/run.sh --record"
    match entries[path]:
        case {"missing": True}:
            raise AttributeError(path)
        case {"plain": plain}:
            return plain
        case {"array": numbers, "dtype": dtype}:
            return np.array(numbers, dtype)
        case {"slice": bounds}:
            return slice(*bounds)
        case {"length": length}:
            return [
                stand_in(entries, f"{path}[{i}]", produce and (lambda i=i: value[i]))
                for i in range(length)
            ]
        case {"class": name}:
            return type(name, (_Object,), {})(entries, path, value)


def _encoded(value) -> dict:
    if isinstance(value, np.ndarray | np.generic):
        return {"array": np.asarray(value).tolist(), "dtype": str(value.dtype)}
    if isinstance(value, slice):
        return {"slice": [value.start, value.stop, value.step]}
    if _is_plain(value):
        return {"plain": value}
    if isinstance(value, list | tuple):
        return {"length": len(value)}
    return {"class": type(value).__name__}


def _is_plain(value) -> bool:
    if type(value) is list:
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)


class _Object:
    """Calls are answered in the order in which they were made, whatever their arguments."""

    def __init__(self, entries: dict, path: str, real) -> None:
        self._entries, self._path, self._real = entries, path, real
        self._calls = 0

    def _child(self, suffix: str, produce):
        is_live = self._real is not None
        return stand_in(self._entries, self._path + suffix, produce if is_live else None)

    def __getattr__(self, name: str):
        if name.startswith("__"):
            raise AttributeError(name)
        self.__dict__[name] = self._child(f".{name}", lambda: getattr(self._real, name))
        return self.__dict__[name]

    def __call__(self, *arguments, **options):
        self._calls += 1
        real = [item._real if isinstance(item, _Object) else item for item in arguments]
        return self._child(f"({self._calls})", lambda: self._real(*real, **options))

    def __array__(self, dtype=None, **_):
        return np.asarray(self._child(".array", lambda: np.array(self._real)), dtype)

    def __iter__(self):
        return iter(self._child(".items", lambda: tuple(self._real)))

    def __deepcopy__(self, memo):
        return self._child(".copy", lambda: copy.deepcopy(self._real))

    def __enter__(self):
        self._child(".enter", lambda: self._real.__enter__())

    def __exit__(self, *error):
        self._child(".exit", lambda: self._real.__exit__(*error))
