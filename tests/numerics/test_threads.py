import threading

import numba
import pytest

from gpcert._jit.threads import for_chunks, in_threads


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)


def test_answers_come_in_order():
    assert in_threads(str, range(50)) == [str(number) for number in range(50)]


def test_an_inner_loop_keeps_the_number_of_its_thread():
    together, pairs = threading.Barrier(2, timeout=60), set()

    def outer(thread, *_):
        together.wait()
        for_chunks(lambda inner, *_: pairs.add((thread, inner)), 100, 1)

    for_chunks(outer, 2, 1)
    assert pairs == {(0, 0), (1, 1)}
