"""Small cases in Numba's CUDA simulator, against the CPU's answers.

The simulator must be chosen before Numba is imported, so one other process runs these tests.
"""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from gpu_workloads import CENTERS, DOMAIN, WORKLOADS
from loops import random_loop
from support import write_scalar_problem

from gpcert._jit import ranges
from gpcert._jit.gpu.devices import launcher_for, using_device
from gpcert.app.cli.process import run_command
from gpcert.proof.enclosure.closed_loop import Enclosure

pytest.importorskip("numba_cuda")

SIMULATED = numba.config.ENABLE_CUDASIM
simulated = pytest.mark.skipif(not SIMULATED, reason="test_in_the_simulator runs it")
# The simulator runs rows as Python, in which NumPy warns when a hash wraps round.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.skipif(SIMULATED, reason="this is the simulator")
def test_in_the_simulator():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "passed, 1 skipped" in done.stdout


@pytest.fixture
def launches(monkeypatch):
    """The entries that were launched. Every batch goes to the device, to three threads."""
    from gpcert._jit.gpu import kernels, launching, memory

    launcher_for("cuda")
    entries, kernel_for = [], launching.kernel_for
    monkeypatch.setattr(ranges, "SMALLEST_GPU_BATCH", 1)
    monkeypatch.setattr(memory, "_FILLING_THREADS", 1)
    for module in (launching, kernels):
        monkeypatch.setattr(module, "BLOCK", 2)
    for name in ("_MAX_THREADS", "TEMPORARY_LINES"):
        monkeypatch.setattr(launching, name, 3)
    monkeypatch.setattr(
        launching,
        "kernel_for",
        lambda entry, *rest: entries.append(entry) or kernel_for(entry, *rest),
    )
    return entries


@simulated
@pytest.mark.parametrize("name", WORKLOADS)
def test_agrees_with_the_cpu(name, launches):
    work = WORKLOADS[name]()
    expected = work()
    assert not launches
    with using_device("cuda"):
        found = work()
    assert launches
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-11)


@simulated
@pytest.mark.parametrize("memory_bytes", [2**20, 2**10])
def test_the_shared_table_serves_later_launches_and_survives_filling(
    memory_bytes, launches, monkeypatch
):
    from gpcert._jit.gpu import memory

    monkeypatch.setattr(
        "gpcert.proof.enclosure.closed_loop._CACHE_BYTES",
        memory_bytes * numba.config.NUMBA_NUM_THREADS,
    )
    enclosure = Enclosure(random_loop(np.random.default_rng(1)), DOMAIN)
    centers = np.repeat(CENTERS, 2, axis=0)
    expected, counts = enclosure.at(centers, 1e-8), []
    for _ in range(2):
        with using_device("cuda"):
            np.testing.assert_allclose(enclosure.at(centers, 1e-8).value, expected.value, 1e-12)
        slots = memory._residents[id(enclosure.workspace(0).cache.memo.lines)]._slots.copy_to_host()
        counts.append(slots[-1])
    # Each of two GPs has a line for each of four places, unless the table had to start afresh.
    assert counts == ([8, 8] if memory_bytes > 2**10 else [0, 0])


@simulated
def test_the_command_predicts_on_the_device(tmp_path, launches, capsys):
    points = tmp_path / "points.csv"
    np.savetxt(points, np.linspace(-2, 2, 64), header="x", comments="")
    command, tables = ["predict", str(write_scalar_problem(tmp_path)), str(points)], []
    for device in ("cpu", "cuda"):
        assert run_command([*command, "--device", device]) == 0
        assert len(launches) == (device == "cuda")
        tables.append(np.loadtxt(capsys.readouterr().out.splitlines()[1:], delimiter=","))
    np.testing.assert_allclose(*tables, rtol=1e-7, atol=1e-11)


@simulated
def test_a_thread_that_does_not_finish_fails_the_run(launches, monkeypatch):
    from gpcert._jit.gpu import launching

    monkeypatch.setattr(launching, "on_threads", lambda kernel, threads: kernel[1, threads - 1])
    with using_device("cuda"), pytest.raises(RuntimeError, match="failed on the GPU"):
        WORKLOADS["prediction"]()()
