"""`for_ranges` on a GPU: take the arguments there, launch, and bring back what may have changed."""

import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba.cuda.core.errors import NumbaPerformanceWarning

from gpcert._jit.gpu.kernels import BLOCK, WORKER, Own, kernel_for, on_threads
from gpcert._jit.gpu.memo import TEMPORARY_LINES, DeviceMemo
from gpcert._jit.gpu.memory import copies, resident, to_device
from gpcert._jit.memo import Memo
from gpcert._jit.ranges import PerTeam, PerThread

_SCRATCH_BYTES = 2**31
# About as many as an H100 runs at once.
_MAX_THREADS = 2**17

_turn = threading.Lock()


def launch(entry: Callable[..., None], arguments: tuple, count: int, constant: Any) -> None:
    with _turn, warnings.catch_warnings():
        # Numba warns of each launch that does not fill the GPU.
        warnings.simplefilter("ignore", NumbaPerformanceWarning)
        transfer = _Transfer(arguments, count, constant)
        kernel, values = kernel_for(entry, transfer.arguments, transfer.members)
        threads, finished = transfer.workers * transfer.members, to_device(np.zeros(1, np.int64))
        on_threads(kernel, threads)(finished, transfer.workers, count, *values)
        if finished.copy_to_host()[0] != threads:
            raise RuntimeError(f"{entry.__name__} failed on the GPU")
        transfer.finish()


def try_launch() -> None:
    """Raises whatever keeps this GPU, driver and compiler from working together."""
    marks = np.zeros(2)
    launch(_mark, (marks,), len(marks), ())
    if not marks.all():
        raise RuntimeError("a trial gave the wrong answer")


def _mark(marks: Any, start: int, stop: int) -> None:
    marks[start] = stop


class _Transfer:
    """One launch's `arguments`, as they are on the device.

    Each of the `workers` takes an item at a time, and is a team of so many `members`, often one.
    """

    def __init__(self, arguments: tuple, count: int, constant: Any) -> None:
        self._constant = {id(array) for array in _arrays(constant)}
        self._copies: dict[int, tuple[np.ndarray, Any]] = {}
        self._tables: list[DeviceMemo] = []
        self._in_teams = any(isinstance(argument, PerTeam) for argument in arguments)
        patterns = {
            place: _mapped(self._with_shared_table, argument.make(0))
            for place, argument in enumerate(arguments)
            if isinstance(argument, PerThread)
        }
        size = sum(array.nbytes for array in _arrays(tuple(patterns.values())))
        self.members = BLOCK if self._in_teams else 1
        most = TEMPORARY_LINES if self._tables else _MAX_THREADS // self.members
        self.workers = min(count, most, _SCRATCH_BYTES // (size + 1) + 1)
        self.arguments = tuple(
            self._scratch(patterns[place]) if place in patterns else _mapped(self._copy, argument)
            for place, argument in enumerate(arguments)
        )

    def finish(self) -> None:
        for array, copy in self._copies.values():
            if array.flags.writeable:
                array[...] = copy.copy_to_host()
        for table in self._tables:
            table.publish()

    def _copy(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        if id(value) in self._constant:
            return resident(value, lambda: to_device(value))
        if id(value) not in self._copies:
            self._copies[id(value)] = value, to_device(value)
        return self._copies[id(value)][1]

    def _with_shared_table(self, value: Any) -> Any:
        if not isinstance(value, Memo):
            return value
        self._tables.append(resident(value.lines, lambda: DeviceMemo(value)))
        return self._tables[-1].open(WORKER)

    def _scratch(self, pattern: Any) -> Any:
        """A copy for each worker. An array that is a view of another's rows stays such a view."""
        arrays = {id(array): array for array in _arrays(pattern)}
        owners = {key: arrays.get(id(array.base), array) for key, array in arrays.items()}
        stacks = {key: self._stack(array) for key, array in arrays.items() if owners[key] is array}

        def own(value: Any) -> Any:
            if not isinstance(value, np.ndarray):
                return value
            owner = owners[id(value)]
            assert (value.strides, value.shape[1:]) == (owner.strides, owner.shape[1:])
            first = (value.ctypes.data - owner.ctypes.data) // max(owner.strides[0], 1)
            return Own(stacks[id(owner)], first, first + len(value))

        return _mapped(own, pattern)

    def _stack(self, array: np.ndarray) -> Any:
        if not self._in_teams:
            return copies(array, self.workers, interleaved=True)
        # Teams' launches are short and many, so their scratch space is kept.
        kept = resident(array, dict)
        if self.workers not in kept:
            kept[self.workers] = copies(array, self.workers, interleaved=False)
        return kept[self.workers]


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `change` applied to all that is in it, tuples included, from the inside out."""
    if isinstance(value, tuple):
        items = [_mapped(change, item) for item in value]
        value = tuple(items) if type(value) is tuple else type(value)(*items)
    return change(value)


def _arrays(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _arrays(item)
