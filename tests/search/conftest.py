import pytest

from gpcert.search import workers


@pytest.fixture(autouse=True)
def every_batch_is_sent(monkeypatch):
    monkeypatch.setattr(workers, "_LEAST_TASK_SECONDS", 1e-12)
