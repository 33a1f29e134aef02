import pytest

from gpcert.search import workers as crew


@pytest.fixture(autouse=True)
def every_batch_is_sent(monkeypatch):
    monkeypatch.setattr(crew, "_LEAST_TASK_SECONDS", 1e-12)
