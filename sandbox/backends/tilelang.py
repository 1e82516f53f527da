"""TileLang, which lowers a kernel to CUDA and has nvcc compile that."""

import gc
import io
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch

from agent_env.records import Device
from agent_env.sandbox.backends.jit import CompiledKernels, JitBackend, error_inside
from agent_env.sandbox.builder.assembly import assembly_in
from agent_env.sandbox.builder.job import BuildJob
from agent_env.sandbox.builder.resources import REPORT_FLAG, parse_resources
from agent_env.sandbox.contract.builds import Diagnostic

KERNEL_NAME = re.compile(r"__global__ void (?:__launch_bounds__\([^)]*\) )?(\w+)\(")
COMPILING = ("compile", "prim_func", "parse_args", "get_tir", "_infer_jit_mode")


class TileLang(JitBackend):
    package, cache = "tilelang", ".tilelang/cache"

    @staticmethod
    def compile_only(job: BuildJob) -> CompiledKernels:
        import tilelang
        from tilelang.contrib import nvcc

        kernels, stock = CompiledKernels(), nvcc.compile_cuda

        def compile_cuda(code: str, form: str, arch: Any, options: list[str], verbose: bool) -> Any:
            with redirect_stdout(io.StringIO()) as log:
                binary = stock(code, form, arch, options=[*options, REPORT_FLAG], verbose=True)
            kernels.count += 1
            kernels.resources += parse_resources(log.getvalue(), job.capability)
            if job.request.assembly:
                path = Path("kernel.ptx" if job.request.assembly == "ptx" else "kernel.cubin")
                path.write_bytes(stock(code, path.suffix[1:], arch, options=options))
                kernels.assembly = assembly_in(path, job) | kernels.assembly
            return binary

        nvcc.compile_cuda, tilelang.JITKernel.__call__ = compile_cuda, _outputs_without_data
        return kernels

    @staticmethod
    def compile_error(error: BaseException, lines: Sequence[str]) -> Diagnostic | None:
        return error_inside(error, "/tilelang/", COMPILING)

    def has_kernel(self, device: Device) -> bool:
        return bool(self.jit_kernels())

    def jit_kernels(self) -> set[str]:
        if not (module := sys.modules.get("tilelang.jit.kernel")):
            return set()
        kernels = [each for each in gc.get_objects() if issubclass(type(each), module.JITKernel)]
        sources = [each.get_kernel_source() for each in kernels if getattr(each, "adapter", None)]
        return {name for source in sources for name in KERNEL_NAME.findall(source)}


def _outputs_without_data(kernel: Any, *_: object) -> Any:
    wanted = [kernel.params[at] for at in kernel.adapter.result_idx]
    outputs = [torch.empty([*map(int, each.shape)], dtype=each.torch_dtype(), device="meta") for each in wanted]
    return outputs[0] if len(outputs) == 1 else outputs
