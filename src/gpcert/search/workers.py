"""A search's batches, shared among an executor's workers.

Each worker keeps a replica of what the search works with, because a large search's tree takes
longer to send than a task takes to run. A task brings only its rows and the tree's latest changes.
An executor does not say which worker will take a task, and workers come and go. So a worker that
cannot catch up from those changes hands the task back, and it is sent again with everything.
"""

import itertools
import os
import platform
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from gpcert.search.tasks import Tasks, decoded, encoded

Arrays = Sequence[np.ndarray]

# A shorter task costs more to send than it saves.
_LEAST_TASK_SECONDS = 0.03
_TASKS_PER_WORKER = 3
_RECENT_CHANGES = 2
_MAX_REPLICAS = 3


class _ReplicaUpdate(NamedTuple):
    """Brings a replica to `version`, by the latest changes (one for each version) or afresh."""

    search: str
    version: int
    changes: tuple[bytes, ...]
    start: bytes | None = None


class _BatchReply(NamedTuple):
    columns: Arrays
    seconds: float
    worker: str


class WorkerPool:
    """Runs batches here or on the executor, with the same result.

    `context` is what every batch needs, such as a prepared loop with its caches. It is not sent:
    each worker calls `rebuild` once to make its own.
    """

    def __init__(self, executor: Executor | None, context: Any, rebuild: Callable[[], Any]) -> None:
        self._tasks: Tasks[_BatchReply | None] = Tasks(executor)
        self._context, self._rebuild, self._search = context, rebuild, uuid.uuid4().hex
        self._shared, self._version = np.zeros(0), 0
        self._changes: deque[bytes] = deque(maxlen=_RECENT_CHANGES)
        self._workers: set[str] = set()
        self._row_seconds = 0.0

    def run(
        self, work: Callable[..., Arrays], rows: Arrays, shared: np.ndarray | None = None
    ) -> Arrays:
        """`work(context, *rows)`, or `work(context, shared, *rows)`, however the rows are divided.

        `work` returns arrays with a row for each of the given rows, which must depend on no other.
        `shared` is a vector that every row may read. Between batches it may change and grow.
        """
        count = len(rows[0])
        pieces = self._pieces(count)
        if pieces > 1:
            replies = self._distribute(work, rows, shared, pieces)
            seconds = sum(reply.seconds for reply in replies)
            parts = zip(*(reply.columns for reply in replies), strict=True)
            columns: Arrays = [np.concatenate(part) for part in parts]
        else:
            columns, seconds = _timed(work, self._context, shared, rows)
        self._row_seconds = seconds / max(count, 1)
        return columns

    def _pieces(self, count: int) -> int:
        """Into how many tasks to divide a batch. Timings decide this, but it changes no result."""
        if self._tasks.executor is None:
            return 1
        worthwhile = int(count * self._row_seconds / _LEAST_TASK_SECONDS)
        # There are always more tasks than known workers, so that others are found.
        return min(count, worthwhile, _TASKS_PER_WORKER * max(len(self._workers), 1))

    def _distribute(
        self, work: Callable[..., Arrays], rows: Arrays, shared: np.ndarray | None, pieces: int
    ) -> list[_BatchReply]:
        if shared is not None:
            if self._version:
                self._changes.append(encoded(_change(self._shared, shared)))
            self._shared, self._version = shared.copy(), self._version + 1
        recent = _ReplicaUpdate(self._search, self._version, tuple(self._changes))
        whole = cache(lambda: recent._replace(changes=(), start=encoded((self._rebuild, shared))))

        edges = itertools.pairwise(np.arange(pieces + 1) * len(rows[0]) // pieces)
        jobs = [encoded((work, [array[first:stop] for array in rows])) for first, stop in edges]
        for piece, job in enumerate(jobs):
            self._tasks.add(piece, partial(_work_on, recent if self._workers else whole(), job))
        replies = {}
        for piece, reply in self._tasks.answers():
            if reply is None:
                self._tasks.add(piece, partial(_work_on, whole(), jobs[piece]))
            else:
                replies[piece] = reply
                self._workers.add(reply.worker)
        return [replies[piece] for piece in range(pieces)]


def _timed(
    work: Callable[..., Arrays], context: Any, shared: np.ndarray | None, rows: Arrays
) -> tuple[Arrays, float]:
    started = time.perf_counter()
    columns = work(context, *rows) if shared is None else work(context, shared, *rows)
    return columns, time.perf_counter() - started


def _change(old: np.ndarray, new: np.ndarray) -> Arrays:
    """The gaps between the entries that differ, their values, and the entries that are added."""
    places = np.flatnonzero(old != new[: len(old)])
    return np.diff(places, prepend=0), new[places], new[len(old) :]


def _changed(old: np.ndarray, gaps: np.ndarray, values: np.ndarray, added: np.ndarray) -> Any:
    new = np.concatenate([old, added])
    new[np.cumsum(gaps)] = values
    return new


@dataclass
class _Replica:
    context: Any
    shared: Any
    version: int


# A worker's replicas, by search, with the latest used last.
_replicas: dict[str, _Replica] = {}
# A batch uses all of a process's threads and their scratch space, so batches take turns.
_batch_lock = threading.Lock()


def _work_on(update: _ReplicaUpdate, job: bytes) -> _BatchReply | None:
    work, rows = decoded(job)
    with _batch_lock:
        replica = _caught_up(update)
        if replica is None:
            return None
        columns, seconds = _timed(work, replica.context, replica.shared, rows)
    return _BatchReply(columns, seconds, f"{platform.node()}:{os.getpid()}")


def _caught_up(update: _ReplicaUpdate) -> _Replica | None:
    """This worker's replica at the update's version, or None if the update is not enough."""
    replica = _replicas.pop(update.search, None)
    if update.start is not None:
        rebuild, shared = decoded(update.start)
        replica = _Replica(replica.context if replica else rebuild(), shared, update.version)
    if replica is None:
        return None
    _replicas[update.search] = replica
    if len(_replicas) > _MAX_REPLICAS:
        del _replicas[next(iter(_replicas))]
    behind = update.version - replica.version
    if not 0 <= behind <= len(update.changes):
        return None
    for change in update.changes[len(update.changes) - behind :]:
        replica.shared = _changed(replica.shared, *decoded(change))
    replica.version = update.version
    return replica
