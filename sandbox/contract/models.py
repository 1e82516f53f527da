"""How a model is loaded and built. The reference and the submission get the same treatment."""

import importlib.util
import math
import os
import random
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy
import torch
from torch import nn

from agent_env.records import Device
from agent_env.sandbox.contract.trees import map_leaves

MAX_MESSAGE_CHARS = 1200


def import_source(name: str, source: str) -> ModuleType:
    """From a real file in the working folder, since `triton.jit` and `torch.jit` read their functions' text."""
    path = Path(f"{name}.py").absolute()
    path.write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def describe_error(error: BaseException, module_name: str) -> str:
    """The exception, then the lines of the module's own file that led to it."""
    if isinstance(error, SyntaxError):
        where = f"\n  line {error.lineno}: {(error.text or '').strip()[:200]}" if error.lineno else ""
        return f"{type(error).__name__}: {str(error.msg)[:MAX_MESSAGE_CHARS]}{where}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).name == f"{module_name}.py"]
    lines = [f"  line {frame.lineno}, in {frame.name[:80]}: {(frame.line or '')[:200]}" for frame in frames[-3:]]
    # What follows these marks is torch's C++ backtrace and its advice on debugging.
    message = str(error).split("\nException raised from")[0].split("\nSearch for `cudaError")[0].strip()
    text = "\n".join([f"{type(error).__name__[:80]}: {message[:MAX_MESSAGE_CHARS]}", *lines])
    return text.replace(f"{os.environ.get('HOME')}/", "").encode(errors="replace").decode()


def seed_everything(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    numpy.random.seed(seed % 2**32)


def construct(factory: Callable[..., Any], init_args: Any, seed: int, device: Device) -> tuple[Any, list[torch.Tensor]]:
    """The model, and every parameter that was made on the way, in that order.

    It is made on the CPU, as KernelBench does it: submissions rely on drawing the same weights. The caller moves it.
    """
    init_args = map_leaves(init_args, torch.Tensor, lambda tensor: tensor.to(device))
    made: list[torch.Tensor] = []
    seed_everything(seed)
    with nn.modules.module.register_module_parameter_registration_hook(lambda _, __, each: made.append(each)):
        model = factory(*init_args)
    if not isinstance(model, nn.Module):
        raise TypeError(f"{factory.__name__} must be a torch.nn.Module")
    for module in model.modules():
        if isinstance(module, nn.modules.dropout._DropoutNd):
            module.eval()
        elif isinstance(module, nn.MultiheadAttention | nn.RNNBase):
            module.dropout = 0.0
    return model, made


def weights_in_order(model: nn.Module, made: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    """Its parameters in the order in which they were made, and then its buffers."""
    order = {id(each): at for at, each in reversed(list(enumerate(made)))}
    parameters = sorted(model.named_parameters(), key=lambda named: order.get(id(named[1]), len(made)))
    return dict([*parameters, *model.named_buffers()])


def constant_of(tensor: torch.Tensor) -> float | None:
    """The finite value that fills a float tensor, if one does."""
    plain = not nn.parameter.is_lazy(tensor) and tensor.layout == torch.strided and not tensor.is_meta
    if not plain or not tensor.is_floating_point() or tensor.element_size() == 1 or not tensor.numel():
        return None
    lowest, highest = (each.item() for each in tensor.aminmax())
    return float(lowest) if lowest == highest and math.isfinite(lowest) else None
