"""Calls a submission's model on the task's own inputs.

Nsight Compute and the sanitizer must start the program that they watch, and this package is hidden from a sandboxed
process. So this file is also written out and run by itself, and may import nothing of the package.
"""

import ctypes
import importlib
import importlib.machinery
import importlib.util
import inspect
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree, cpp_extension

PLAN_FILE = "plan.json"
# This program makes the file once it is ready, and may use the device once that has been removed.
WAITING_FILE, LOOK_EVERY_S = "waiting", 0.01


def call_of(factory: Callable[..., torch.nn.Module], task: Any, device: str) -> Callable[[], object]:
    """After a first call, in which the model may compile and tune."""
    model = factory(*on_device(lambda: task.get_init_inputs() or (), device)).to(device)
    inputs = on_device(task.get_inputs, device)
    model(*inputs)
    return lambda: model(*inputs)


def on_device(make: Callable[[], Any], device: str) -> Any:
    """Tasks are written for the CPU, and one that hands a tensor to NumPy can only draw there."""
    made = None
    with suppress(RuntimeError, TypeError), torch.device(device):
        made = make()
    return _pytree.tree_map_only(torch.Tensor, lambda each: each.to(device), list(make() if made is None else made))


def import_library(path: Path, name: str, built_name: str) -> Any:
    try:
        # A submission's own PYBIND11_MODULE may spell out the name instead of using TORCH_EXTENSION_NAME.
        entry = built_name if hasattr(ctypes.CDLL(str(path)), f"PyInit_{built_name}") else name
    except OSError as error:
        raise ImportError(str(error).removeprefix(f"{path}: ")) from None
    # Python and pybind11 remember extension modules by their full name.
    loader = importlib.machinery.ExtensionFileLoader(f"built_{path.stem}.{entry}", str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec
    module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def key_tritons_cache_by_version() -> None:
    """Triton hashes its own library, hundreds of megabytes, in case the cache is another version's. Ours never is."""
    import triton

    triton.runtime.cache.triton_key = lambda: triton.__version__


def _serving(stock: Callable[..., Any], plan: dict[str, Any]) -> Callable[..., Any]:
    """A stand-in for `load_inline` or `load`, which knows a build by its sources."""

    def serve(*arguments: Any, **keywords: Any) -> Any:
        given = inspect.signature(stock).bind(*arguments, **keywords).arguments
        cpp, cuda, files = (
            [value] if isinstance(value := given.get(name) or [], str) else value
            for name in ("cpp_sources", "cuda_sources", "sources")
        )
        wanted = ["\n".join(cpp), "\n".join(cuda), [Path(file).name for file in files]]
        path = next(path for path, sources in plan["libraries"].items() if sources == wanted)
        if given.get("is_python_module", True):
            return import_library(Path(path), given["name"], plan["built_name"])
        torch.ops.load_library(path)
        return path

    return serve


def main() -> None:
    plan = json.loads(Path(PLAN_FILE).read_text())
    ctypes.CDLL(plan["support_library"], os.RTLD_GLOBAL)
    vars(cpp_extension).update({name: _serving(vars(cpp_extension)[name], plan) for name in ("load_inline", "load")})
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = plan["tf32"]
    torch.set_grad_enabled(False)
    if "triton" in plan["caches"]:
        key_tritons_cache_by_version()  # or it would find none of the builder's kernels
    (waiting := Path(WAITING_FILE)).touch()
    while waiting.exists():
        time.sleep(LOOK_EVERY_S)
    call = call_of(importlib.import_module("submission").ModelNew, importlib.import_module("task"), plan["device"])
    if plan["device"] == "cuda":
        with torch.cuda.profiler.profile():
            call()
            torch.cuda.synchronize()


if __name__ == "__main__":
    main()
