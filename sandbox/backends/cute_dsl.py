"""CuTe DSL. `cute.compile` keeps nothing on disk, so a builder finds its errors, and the runner compiles it again."""

import ctypes
import gc
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from agent_env.records import Device
from agent_env.sandbox.backends.jit import CompiledKernels, JitBackend, error_inside
from agent_env.sandbox.builder.assembly import assembly_in
from agent_env.sandbox.builder.job import BuildJob
from agent_env.sandbox.contract.builds import Diagnostic

COMPILING = ("generate_original_ir", "compile_and_cache", "run_preprocessor")
# As the tracer cuts them. A name here spells out the types of all arguments.
TRACED_NAME_CHARS = 400
# In DLPack's `DLTensor`, the kind of device follows the pointer to the data.
DEVICE_TYPE_OFFSET, DLPACK_CUDA = 8, 2


class CuteDsl(JitBackend):
    package, cache = "cutlass", ".cute_dsl"

    @staticmethod
    def compile_only(job: BuildJob) -> CompiledKernels:
        number = int(job.capability.replace(".", ""))
        os.environ["CUTE_DSL_ARCH"] = f"sm_{number}{'a' * (number >= 90)}"
        suffix = {None: "", "ptx": "ptx", "sass": "cubin"}[job.request.assembly]
        os.environ.update({"CUTE_DSL_KEEP": suffix} if suffix else {})
        from cutlass.base_dsl.jit_executor import JitCompiledFunction
        from cutlass.cutlass_dsl.cuda_jit_executor import CudaDialectJitCompiledFunction

        kernels, seen = CompiledKernels(), set[str]()

        def launch(function: Any, *_: object, **__: object) -> None:
            if not seen.issuperset(function.kernel_info):
                seen.update(function.kernel_info)
                kernels.count = len(seen)
                for path in Path().glob(f"*.{suffix}") if suffix else ():
                    kernels.assembly |= assembly_in(path, job)

        for kind in (JitCompiledFunction, CudaDialectJitCompiledFunction):
            kind.__call__ = kind.run_compiled_program = launch
        torch.Tensor.__dlpack__ = _as_if_on_the_gpu  # type: ignore[method-assign,assignment]
        vars(torch.cuda)["current_stream"] = lambda device=None: SimpleNamespace(cuda_stream=0)
        return kernels

    @staticmethod
    def compile_error(error: BaseException, lines: Sequence[str]) -> Diagnostic | None:
        return error_inside(error, "/cutlass/", COMPILING)

    def has_kernel(self, device: Device) -> bool:
        return bool(self.jit_kernels())

    def jit_kernels(self) -> set[str]:
        if not (module := sys.modules.get("cutlass.base_dsl.jit_executor")):
            return set()
        functions = [each for each in gc.get_objects() if issubclass(type(each), module.JitCompiledFunction)]
        return {name[:TRACED_NAME_CHARS] for function in functions for name in function.kernel_info or ()}


def _as_if_on_the_gpu(tensor: torch.Tensor, **_: object) -> Any:
    """A kernel is compiled for its tensors' address space. Nothing reads this memory, so it is never mapped."""
    capsule = torch._C._to_dlpack(torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype))
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_int32.from_address(address + DEVICE_TYPE_OFFSET).value = DLPACK_CUDA
    return capsule
