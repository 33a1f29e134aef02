"""Choosing a device, and being told when it cannot be used."""

import os
import subprocess
import sys

import pytest
from support import linear_problem

import gpcert
from gpcert._jit import ranges
from gpcert._jit.gpu import devices
from gpcert._jit.threads import for_chunks
from gpcert.app.cli.process import run_command

COMMANDS = [
    *([name, "absent.toml"] for name in ("stability", "reach", "invariant", "propagate")),
    ["run", "absent.toml", "--out", "absent"],
    ["predict", "absent.toml", "absent.csv"],
]


@pytest.fixture
def no_extra(monkeypatch):
    monkeypatch.setattr(devices, "find_spec", lambda name: None)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_missing_extra_is_one_line_before_any_work(command, no_extra, capsys):
    assert run_command([*command, "--device", "cuda"]) == 2
    message = "gpcert: the device cuda needs an extra: pip install 'gpcert[cuda]'\n"
    assert capsys.readouterr() == ("", message)


@pytest.mark.parametrize("name", ["run", "stability", "reach", "propagate", "stationary"])
def test_python_refuses_it_too(name, no_extra):
    with pytest.raises(gpcert.InputError, match="needs an extra"):
        getattr(gpcert, name)(linear_problem([[0.5]], 0.1), device="cuda")


def test_a_missing_gpu_is_one_line():
    pytest.importorskip("numba_cuda")
    command = [sys.executable, "-m", "gpcert", "reach", "absent.toml", "--device", "cuda"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": "0"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "needs an NVIDIA GPU" in done.stderr


def test_an_unknown_device_is_refused():
    problem = linear_problem([[0.5]], 0.1)
    with pytest.raises(gpcert.InputError, match="unknown device 'CUDA'; did you mean 'cuda'"):
        problem.predict([[1.0]], device="CUDA")
    assert problem.model.predict([[1.0]], device="cpu")[0] == 0.5


def test_the_choice_reaches_every_thread_and_ends_with_its_block(monkeypatch):
    monkeypatch.setattr(devices, "launcher_for", {"cuda": print, "cpu": None}.get)
    monkeypatch.setattr("gpcert._jit.threads.thread_count", lambda: 3)
    large, seen = ranges.SMALLEST_GPU_BATCH, set()
    with devices.using_device("cuda"), devices.using_device(None):
        for_chunks(lambda *_: seen.add(ranges.goes_to_gpu(large)), 100_000, 1)
        assert not ranges.goes_to_gpu(large - 1)
        with devices.using_device("cpu"):
            assert not ranges.goes_to_gpu(large)
    assert seen == {True}
    assert not ranges.goes_to_gpu(large)
