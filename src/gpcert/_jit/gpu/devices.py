"""Choosing where large batches run."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from gpcert._base.errors import InputError
from gpcert._base.values import require_known
from gpcert._jit.ranges import gpu_launcher

DEVICES = "cpu", "cuda"


@contextmanager
def using_device(device: str | None) -> Iterator[None]:
    """Inside, the large batches that can run on `device` do so. None changes nothing."""
    token = gpu_launcher.set(gpu_launcher.get() if device is None else launcher_for(device))
    try:
        yield
    finally:
        gpu_launcher.reset(token)


def launcher_for(device: str) -> Callable[..., None] | None:
    """None for the CPU. Raises InputError if the device cannot be used."""
    require_known(device, DEVICES, "device")
    if device == "cpu":
        return None
    # Numba has an older `numba.cuda` of its own, which this package replaces.
    if find_spec("numba_cuda") is None:
        raise InputError("the device cuda needs an extra: pip install 'gpcert[cuda]'")
    from numba import cuda

    if not cuda.is_available():
        raise InputError("the device cuda needs an NVIDIA GPU and its driver, and none was found")
    return _working_launcher()


@functools.cache
def _working_launcher() -> Callable[..., None]:
    from gpcert._jit.gpu.launching import launch, try_launch

    try:
        try_launch()
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            "the device cuda needs compute capability 7.5 or later and a driver for CUDA 13, and "
            f"a trial on it failed: {cause}"
        ) from error
    return launch
