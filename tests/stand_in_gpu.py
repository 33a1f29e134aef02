"""A stand-in for an H100's driver, so that all of numba-cuda above the driver runs without one.

Kernels are compiled and linked for the H100 as usual. Then their LLVM code, as NVIDIA's compiler
was given it, runs on the CPU, with the arguments that a launch would pass. The threads run one
after another, or a block at a time if they meet. The device's memory starts as rubbish.
"""

import contextlib
import ctypes
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import llvmlite.binding as llvm
import numpy as np
from cuda.core._kernel_arg_handler import ParamHolder
from numba import cuda
from numba.cuda import codegen, dispatcher
from numba.cuda.cudadrv import devices, driver, nvvm, runtime

H100 = (9, 0)

_PRELUDE = """
define i32 @isnand(double %x) {{ %c = fcmp uno double %x, %x %v = zext i1 %c to i32 ret i32 %v }}
define double @powi(double %x, i32 %n) {{
  %y = sitofp i32 %n to double %v = call double @pow(double %x, double %y) ret double %v
}}
declare double @pow(double, double)
declare void @"{kernel}"({types})
define void @run(ptr %arguments) {{
  {loads}
  call void @"{kernel}"({values})
  ret void
}}
"""
_LOAD = """
  %at{n} = getelementptr ptr, ptr %arguments, i64 {n}
  %address{n} = load ptr, ptr %at{n}
  %value{n} = load {kind}, ptr %address{n}
"""

_C_LIBRARY = ctypes.CDLL(None)
_thread = threading.local()
_CALLBACKS = {
    name: ctypes.CFUNCTYPE(ctypes.c_int)(function)
    for name, function in {
        "register.ctaid.x": lambda: _thread.block,
        "register.nctaid.x": lambda: _thread.config.grid[0],
        "register.tid.x": lambda: _thread.lane,
        "register.ntid.x": lambda: _thread.config.block[0],
        **{f"register.tid.{axis}": lambda: 0 for axis in "yz"},
        **{f"register.ntid.{axis}": lambda: 1 for axis in "yz"},
        "meet": lambda: _thread.barrier.wait(60),
    }.items()
}
for _name, _callback in _CALLBACKS.items():
    llvm.add_symbol(_name, ctypes.cast(_callback, ctypes.c_void_p).value)


class StandIn:
    """Keeps the kernels' libraries, and counts launches and the bytes copied."""

    def __init__(self, patch):
        self.libraries, self.launches, self.copied = [], 0, 0
        device = SimpleNamespace(compute_capability=H100, id=0)
        context = SimpleNamespace(device=device, memalloc=_allocate)
        patch.setattr(devices._runtime, "get_or_create_context", lambda _: context)
        patch.setattr(devices._runtime, "ensure_context", contextlib.nullcontext)
        patch.setattr(cuda, "is_available", lambda: True)
        patch.setattr(runtime.runtime, "get_version", lambda: (13, 0))
        for name in ("cuMemcpyHtoD", "cuMemcpyDtoH", "cuMemcpyDtoD"):
            patch.setitem(vars(driver.driver), name, self._copy)
        patch.setattr(driver, "_to_core_stream", lambda stream: stream)
        patch.setattr(dispatcher, "LaunchConfig", SimpleNamespace)
        patch.setattr(dispatcher, "launch", self._launch)
        patch.setattr(codegen.CUDACodeLibrary, "get_cufunc", lambda library: self._load(library))

    def _copy(self, target, source, size):
        self.copied += size
        ctypes.memmove(target, source, size)

    def _load(self, library):
        if not library._cufunc_cache:
            library.get_cubin()
            self.libraries.append(library)
            module = SimpleNamespace(initialized=True)
            library._cufunc_cache[0] = SimpleNamespace(module=module, kernel=_on_cpu(library))
        return library._cufunc_cache[0]

    def _launch(self, stream, config, kernel, *arguments):
        held, (blocks, *_), (size, *_) = ParamHolder(arguments), config.grid, config.block
        barrier = threading.Barrier(size)

        def run(block, lane):
            vars(_thread).update(config=config, block=block, lane=lane, barrier=barrier)
            kernel(held.ptr)

        self.launches += 1
        with ThreadPoolExecutor(size) as pool:
            for block in reversed(range(blocks)):
                list((pool.map if kernel.meets else map)(run, [block] * size, range(size)))


def _allocate(size):
    memory = np.full(size, 0xFF, np.uint8)
    return driver.MemoryPointer(None, ctypes.c_void_p(memory.ctypes.data), size, owner=memory)


def _on_cpu(library):
    module, *others = map(_host_module, dict.fromkeys(library.llvm_strs))
    for other in others:
        module.link_in(other)
    kinds = [str(argument.type) for argument in module.get_function(library._entry_name).arguments]
    prelude = _PRELUDE.format(
        kernel=library._entry_name,
        types=", ".join(kinds),
        loads="".join(_LOAD.format(n=n, kind=kind) for n, kind in enumerate(kinds)),
        values=", ".join(f"{kind} %value{n}" for n, kind in enumerate(kinds)),
    )
    module.link_in(llvm.parse_assembly(prelude))
    for name in (each.name for each in module.functions if each.is_declaration):
        is_known = name in _CALLBACKS or name.startswith("llvm.") or hasattr(_C_LIBRARY, name)
        assert is_known, f"the stand-in lacks {name}"
    machine = llvm.Target.from_default_triple().create_target_machine(opt=0, jit=True)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("run"))
    kernel.engine, kernel.meets = engine, any(each.name == "meet" for each in module.functions)
    return kernel


def _host_module(text):
    """The C library stands in for NVIDIA's."""
    text = re.sub(r"(?m)^(target |!nvvm).*", "", nvvm.llvm_replace(text))
    text = text.replace("llvm.nvvm.read.ptx.sreg", "register").replace("__nv_", "")
    return llvm.parse_assembly(re.sub(r"llvm\.nvvm\.bar[\w.]*", "meet", text))
