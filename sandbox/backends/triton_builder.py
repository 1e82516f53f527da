"""Has Triton fill its cache with no GPU."""

import io
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from agent_env.sandbox.backends.jit import CompiledKernels
from agent_env.sandbox.backends.standalone import key_tritons_cache_by_version
from agent_env.sandbox.builder.assembly import assembly_in
from agent_env.sandbox.builder.job import BuildJob
from agent_env.sandbox.builder.resources import parse_resources

CACHE = ".triton/cache"
WARP_SIZE = 32


def use_private_cache() -> None:
    import triton

    triton.knobs.cache.dir = str(Path.home() / CACHE)
    key_tritons_cache_by_version()


def compile_only(job: BuildJob) -> CompiledKernels:
    """The autotuner then compiles each of its configs."""
    import triton
    from triton.backends.nvidia import driver

    kernels, seen, stock = CompiledKernels(), set[str](), triton.runtime.JITFunction.run
    use_private_cache()
    # The C modules that load and launch kernels link against the driver, which this machine may lack.
    kernels.beside.submit(driver.CudaUtils)
    triton.knobs.nvidia.dump_ptxas_log = True
    triton.runtime.driver.set_active(_driver_without_a_gpu(job))
    triton.runtime.Autotuner.do_bench = staticmethod(_call_once)
    # With `cache_results` the runner would take these made-up times for real, and never tune.
    triton.runtime.Autotuner.check_disk_cache = lambda tuner, key, configs, benchmark: benchmark()

    def run(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        with redirect_stdout(io.StringIO()) as log:
            kernel = stock(function, *arguments, **keywords | {"warmup": True})
        if kernel.hash not in seen:
            seen.add(kernel.hash)
            _note(kernel, log.getvalue(), job, kernels)
            kernels.beside.submit(driver.CudaLauncher, kernel.src, kernel.metadata)
        return kernel

    triton.runtime.JITFunction.run = run
    return kernels


def _note(kernel: Any, ptxas_log: str, job: BuildJob, kernels: CompiledKernels) -> None:
    kernels.count += 1
    # All of Triton's shared memory is dynamic, so ptxas knows of none.
    shared = {"shared_bytes": kernel.metadata.shared}
    kernels.resources += [each.model_copy(update=shared) for each in parse_resources(ptxas_log, job.capability)]
    if job.request.assembly:
        suffix = {"ptx": ".ptx", "sass": ".cubin"}[job.request.assembly]
        path = next(Path(path) for name, path in kernel.metadata_group.items() if name.endswith(suffix))
        kernels.assembly = assembly_in(path, job) | kernels.assembly


def _call_once(launch: Callable[[], object], quantiles: tuple[float, ...]) -> list[float]:
    launch()
    return [1.0] * len(quantiles)


def _driver_without_a_gpu(job: BuildJob) -> SimpleNamespace:
    from triton.backends.compiler import GPUTarget

    target = GPUTarget("cuda", int(job.capability.replace(".", "")), WARP_SIZE)
    return SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: 0,
        get_current_stream=lambda device=None: 0,
        get_active_torch_device=lambda: torch.device("cuda", 0),
    )
