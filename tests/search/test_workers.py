import itertools
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from support import scalar_gp_problem

import gpcert
from gpcert.search import tasks, workers
from gpcert.search.tasks import Tasks
from gpcert.search.workers import WorkerPool


class Pretended(Executor):
    """Workers with separate memories, in one process. `turns` says which takes each task."""

    def __init__(self, turns):
        self.turns, self.memories, self.sizes = turns, {}, []

    def submit(self, function, *arguments):
        self.sizes.append(len(arguments[-1]))
        future = Future()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(workers, "_replicas", self.memories.setdefault(next(self.turns), {}))
            future.set_result(function(*arguments))
        return future


def look_up(tool, shared, places):
    return tool[0] * shared[places], places


def search(executor, rounds=12):
    """Batches that read a vector, which changes and grows between them."""
    random = np.random.default_rng(0)
    pool, shared = WorkerPool(executor, [3], partial(list, [3])), random.random(20_000)
    for _ in range(rounds):
        changed = random.integers(len(shared), size=5)
        shared[changed] = random.random(5)
        shared = np.append(shared, random.random(3))
        places = np.append(changed, random.integers(len(shared), size=40))
        places = np.append(places, len(shared) - 1)
        values, order = pool.run(look_up, [places], shared)
        np.testing.assert_array_equal(order, places)
        np.testing.assert_array_equal(values, 3 * shared[places])


@pytest.mark.parametrize(
    "turns",
    [itertools.count(), itertools.cycle([0] * 4 + [1]), itertools.cycle([0] * 14 + [1, 2])],
    ids=["always new", "a round behind", "far behind"],
)
def test_workers_see_the_latest_shared_vector(turns):
    search(Pretended(turns))


def test_after_the_first_round_only_changes_are_sent():
    executor = Pretended(itertools.repeat(0))
    search(executor)
    assert len(executor.sizes) == 33
    assert min(executor.sizes[:3]) > 100_000 and max(executor.sizes[3:]) < 2000


def test_a_worker_keeps_few_searches():
    executor = Pretended(itertools.repeat(0))
    for _ in range(5):
        search(executor, rounds=2)
    assert len(executor.memories[0]) == 3


def test_short_batches_stay_here(monkeypatch):
    monkeypatch.setattr(workers, "_LEAST_TASK_SECONDS", 1e6)
    executor = Pretended(itertools.repeat(0))
    search(executor)
    assert not executor.sizes


def test_a_search_outlives_its_executor():
    executor = ThreadPoolExecutor(1)
    executor.shutdown()
    with pytest.warns(UserWarning, match="goes on alone"):
        search(executor)


def test_a_worker_of_another_version_is_not_used():
    class Older(ThreadPoolExecutor):
        def submit(self, function, version, request):
            return super().submit(function, "0.0", request)

    with Older(1) as executor, pytest.warns(UserWarning, match="a worker has gpcert"):
        search(executor)


def test_an_error_in_a_call_is_raised_here():
    with ThreadPoolExecutor(1) as executor:
        calls = Tasks(executor)
        calls.add(0, partial(divmod, 1, 0))
        with pytest.warns(UserWarning), pytest.raises(ZeroDivisionError):
            list(calls.answers())


def test_a_value_travels_without_its_caches():
    problem = scalar_gp_problem()
    fresh = tasks.encoded(problem)
    expected = problem.predict([[0.3]])
    assert tasks.encoded(problem) == fresh
    np.testing.assert_array_equal(tasks.decoded(fresh).predict([[0.3]]), expected)


def test_only_an_executor_is_taken():
    with pytest.raises(gpcert.InputError, match="get_executor"):
        gpcert.sweep({}, executor="tcp://127.0.0.1:8786")
