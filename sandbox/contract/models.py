"""How a model is loaded and built. The reference and the submission get the same treatment."""

import importlib.util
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

FUNCTIONAL_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
ATTENTION = nn.functional.scaled_dot_product_attention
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
        return f"{type(error).__name__}: {error.msg[:MAX_MESSAGE_CHARS]}{where}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).name == f"{module_name}.py"]
    lines = [f"  line {frame.lineno}, in {frame.name[:80]}: {(frame.line or '')[:200]}" for frame in frames[-3:]]
    # What follows these marks is torch's C++ backtrace and its advice on debugging.
    message = str(error).split("\nException raised from")[0].split("\nSearch for `cudaError")[0].strip()
    text = "\n".join([f"{type(error).__name__[:80]}: {message[:MAX_MESSAGE_CHARS]}", *lines])
    return text.replace(f"{os.environ.get('HOME')}/", "").encode(errors="replace").decode()


def apply_numeric_policy() -> None:
    """Float32 means float32, there are no gradients, and dropout is off."""
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.set_grad_enabled(False)
    for name in FUNCTIONAL_DROPOUTS:
        setattr(nn.functional, name, _no_dropout)
    nn.functional.scaled_dot_product_attention = _attention_without_dropout


def _no_dropout(input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> torch.Tensor:
    return input


def _attention_without_dropout(
    query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0.0, *rest: Any, **keywords: Any
) -> torch.Tensor:
    return ATTENTION(query, key, value, attn_mask, 0.0, *rest, **keywords)


def seed_everything(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    numpy.random.seed(seed % 2**32)


def build_model(factory: Callable[..., Any], init_args: Any, seed: int, device: Device) -> Any:
    """Built on the CPU and then moved, as KernelBench does: submissions rely on drawing the same weights."""
    init_args = map_leaves(init_args, torch.Tensor, lambda tensor: tensor.to(device))
    seed_everything(seed)
    model = factory(*init_args)
    if not isinstance(model, nn.Module):
        raise TypeError(f"{factory.__name__} must be a torch.nn.Module")
    for module in model.modules():
        if isinstance(module, nn.modules.dropout._DropoutNd):
            module.eval()
        elif isinstance(module, nn.MultiheadAttention | nn.RNNBase):
            module.dropout = 0.0
    return model.to(device)
