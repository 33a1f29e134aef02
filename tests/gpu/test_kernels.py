"""Every kernel compiles to PTX, with the types that a real launch would give it."""

import re
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from gpu_workloads import WORKLOADS

from gpcert.numerics import ranges

pytest.importorskip("numba_cuda")

from numba import cuda

from gpcert.gpu import launching
from gpcert.gpu.functions import device_function
from gpcert.gpu.kernels import kernel_for

pytestmark = pytest.mark.skipif(numba.config.ENABLE_CUDASIM, reason="the simulator has no compiler")
H100 = (9, 0)


class Unallocated:
    """Stands for an array on the device."""

    def __init__(self, shape, dtype=np.float64):
        self.ndim = len(shape)
        self._numba_type_ = numba.types.Array(numba.from_dtype(np.dtype(dtype)), self.ndim, "C")

    def copy_to_device(self, other):
        pass


class Launched(Exception):
    """Carries the first launch's kernel and its arguments."""


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    device = SimpleNamespace(compute_capability=H100)
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    monkeypatch.setattr(cuda, "device_array", Unallocated)
    monkeypatch.setattr(cuda, "to_device", lambda array: Unallocated(array.shape, array.dtype))
    monkeypatch.setattr(
        launching._Transfer, "_stack", lambda _, array: Unallocated((*array.shape, 1), array.dtype)
    )
    monkeypatch.setattr(ranges, "SMALLEST_GPU_BATCH", 1)


def ptx_of(kernel, *arguments):
    return cuda.compile_ptx(kernel.py_func, tuple(map(numba.typeof, arguments)), cc=H100)[0]


def stop_at_launch(entry, arguments, count, constant):
    kernel, values = kernel_for(entry, launching._Transfer(arguments, count, constant).arguments)
    raise Launched(kernel, Unallocated((1,), np.int64), count, count, *values)


@pytest.mark.parametrize("name", [name for name in WORKLOADS if name != "monte_carlo"])
def test_compiles_in_strict_double_precision(name):
    work, token = WORKLOADS[name](), ranges.gpu_launcher.set(stop_at_launch)
    try:
        with pytest.raises(Launched) as launched:
            work()
    finally:
        ranges.gpu_launcher.reset(token)
    ptx = ptx_of(*launched.value.args)
    assert ".visible .entry" in ptx
    assert "fma.rn.f64" in ptx
    assert not re.search(r"\.extern \.func|(div|sqrt)\.(approx|full)", ptx)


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


def test_scratch_is_filled_by_a_kernel_that_compiles():
    assert "st.global" in ptx_of(launching._fill_columns, Unallocated((1, 1)), Unallocated((1,)))
