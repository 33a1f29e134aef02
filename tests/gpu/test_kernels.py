"""Every kernel is built for an H100, launched through numba-cuda, and run on a stand-in for one."""

import re

import numba
import numpy as np
import pytest
from gpu_workloads import WORKLOADS

from gpcert._base.errors import InputError
from gpcert._jit import ranges
from gpcert._jit.gpu import devices

pytest.importorskip("numba_cuda")
if numba.config.ENABLE_CUDASIM:
    pytest.skip("the simulator has no compiler", allow_module_level=True)

from numba import cuda
from stand_in_gpu import H100, StandIn

from gpcert._jit.gpu import kernels
from gpcert._jit.gpu.functions import device_function
from gpcert._jit.gpu.memory import to_device


def forget_kernels():
    for function in (kernels._kernel, kernels.cached_kernel, devices._working_launcher):
        function.cache_clear()


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    monkeypatch.setattr(ranges, "SMALLEST_GPU_BATCH", 1)
    yield StandIn(monkeypatch)
    forget_kernels()


def assert_agrees_with_the_cpu(name):
    work = WORKLOADS[name]()
    expected = work()
    with devices.using_device("cuda"):
        found = work()
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-11)


@pytest.mark.parametrize("name", WORKLOADS)
def test_agrees_with_the_cpu_in_strict_double_precision(name, gpu):
    assert_agrees_with_the_cpu(name)
    ptx = "".join(library.get_asm_str() for library in gpu.libraries)
    assert "fma.rn.f64" in ptx
    assert not re.search(r"\.extern \.func|(div|sqrt)\.(approx|full)", ptx)


def test_a_kernel_is_loaded_from_the_cache(monkeypatch):
    assert_agrees_with_the_cpu("prediction")
    forget_kernels()
    monkeypatch.setattr(cuda.dispatcher, "compile_cuda", None)
    assert_agrees_with_the_cpu("prediction")


def test_records_are_not_read_by_the_byte(gpu):
    assert_agrees_with_the_cpu("prediction")
    assert not re.search(r"ld\.global\.[ub]8", gpu.libraries[-1].get_asm_str())


def test_records_of_any_layout_make_the_round_trip():
    records = np.zeros(3, [("flag", "?"), ("pair", "f8", 2), ("inner", [("a", "i2"), ("b", "i8")])])
    records["pair"], records["inner"]["b"] = [1.5, 2.5], [7, 8, 9]
    copy, back = to_device(records[::-1]), np.zeros_like(records)
    back[...] = copy.copy_to_host()
    assert copy.dtype.isalignedstruct
    assert np.array_equal(back, records[::-1])


def test_a_gpu_that_cannot_run_the_kernels_is_one_line(monkeypatch):
    def refuse(*_):
        raise RuntimeError("CUDA_ERROR_NO_BINARY_FOR_GPU\nin cuLaunchKernel")

    monkeypatch.setattr(cuda.dispatcher, "launch", refuse)
    with pytest.raises(
        InputError, match=r"driver for CUDA 13.*NO_BINARY_FOR_GPU in cuLaunchKernel"
    ):
        devices.launcher_for("cuda")


@pytest.mark.parametrize("function", [lambda x, y: max(x, 0.0), lambda x, y: min(x, y)])
def test_a_nan_in_the_first_place_is_kept(function):
    signature = numba.float64, numba.float64
    ours, cudas = (
        cuda.compile_ptx(each, signature, device=True, cc=H100)[0]
        for each in (device_function(function).py_func, function)
    )
    drops_nan = re.compile(r"\b(max|min)\.f64")
    assert drops_nan.search(cudas)
    assert not drops_nan.search(ours)
