"""Other ways to run a reference, which show what a kernel could as rightly have said."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from agent_env.sandbox.contract.operators import OperatorMode
from agent_env.sandbox.contract.trees import map_leaves, tensors_in
from agent_env.sandbox.judge.draws import jittered

WIDER = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}
NARROWING = {torch.Tensor.half, torch.Tensor.bfloat16, torch.Tensor.float}
CASTS = NARROWING | {torch.Tensor.double, torch.Tensor.to, torch.Tensor.type, torch.Tensor.type_as}
# They compute nothing, so the operator that reads their result is where noise belongs.
MOVES = {"index", "index_select", "gather", "take", "embedding", "cat", "stack", "clone", "copy", "_to_copy"}
MOVES |= {"_unsafe_view", "_local_scalar_dense", "index_put", "index_copy", "scatter"}
# Kernels compute these from terms near 1, or with intrinsics whose error is absolute, even where the result is tiny.
LOSE_SMALL_RESULTS = {"sigmoid", "tanh", "sin", "cos", "log", "log2", "log10", "log1p", "expm1", "erf", "erfc", "acos"}
LOSE_SMALL_RESULTS |= {"softplus", "log_sigmoid_forward", "elu", "celu", "_log_softmax", "logaddexp"}
SCALED_BY_THEIR_INPUT = {"gelu", "silu", "mish"}
ABSOLUTE_ERROR = 2e-6
INDEXED_ALONG_A_DIMENSION = {"gather", "index_select", "index_add", "index_copy", "index_fill", "index_reduce"}
INDEXED_ALONG_A_DIMENSION |= {"scatter", "scatter_add", "scatter_reduce"}


def name_of(operator: Any) -> str:
    """The same for its form that works in place."""
    return str(operator.overloadpacket.__name__).removesuffix("_")


@contextmanager
def without_rounding() -> Iterator[None]:
    """Casts to a narrower float give float64. Those to float8 or an integer stay, since they are the task."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Widening():
            yield
    finally:
        torch.set_default_dtype(default)


class _Widening(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.Tensor.view:
            args = [_wider(each) for each in args]
            kwargs = {name: _wider(each) for name, each in (kwargs or {}).items()}
        result = (torch.Tensor.double if func in NARROWING else func)(*args, **(kwargs or {}))
        # The reference may count on a cast to copy, and go on in place.
        return result.clone() if func in CASTS and result is args[0] and result.is_floating_point() else result


def _wider(argument: Any) -> Any:
    return WIDER.get(argument, argument) if isinstance(argument, torch.dtype) else argument


class CheckedIndices(OperatorMode):
    """On a GPU an index that is out of range ends the CUDA context. Here it raises, as it does on the CPU."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for index, lowest, end in _index_ranges(name_of(func), args):
            if index.is_cuda and index.numel() and not lowest <= index.min() <= index.max() < end:
                raise IndexError(f"an index is out of range for a size of {end}")
        return func(*args, **(kwargs or {}))


def _index_ranges(name: str, args: Any) -> Iterator[tuple[torch.Tensor, int, int]]:
    if name in INDEXED_ALONG_A_DIMENSION:
        yield args[2], 0, args[0].shape[args[1]] if args[0].dim() else 1
    elif name == "embedding":
        yield args[1], 0, len(args[0])
    elif name == "take":
        yield args[1], -args[0].numel(), args[0].numel()
    elif name in ("index", "index_put", "_index_put_impl"):
        dimension = 0
        for index in args[1]:
            is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
            if index is not None and not is_mask:
                yield index, -args[0].shape[dimension], args[0].shape[dimension]
            dimension += index.dim() if is_mask else 1


class Noisy(CheckedIndices):
    """Moves every operand by up to `share` of itself. How far a result then moves is the scale of what it came from."""

    def __init__(self, share: float, deadline: float) -> None:
        super().__init__()
        self.share, self.deadline = share, deadline

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if time.monotonic() > self.deadline:
            raise TimeoutError  # a loop that waits for convergence may never end
        if func.is_view or (name := name_of(func)) in MOVES or name.endswith("_like") or name.startswith("new_"):
            return super().__torch_dispatch__(func, types, args, kwargs)
        pairs = zip(args, func._schema.arguments, strict=False)
        moved = [each if formal.alias_info else map_leaves(each, torch.Tensor, self._move) for each, formal in pairs]
        weight = args[0].abs() if name in SCALED_BY_THEIR_INPUT else 1.0
        result = super().__torch_dispatch__(func, types, moved, kwargs)
        if name in LOSE_SMALL_RESULTS or name in SCALED_BY_THEIR_INPUT:
            first = tensors_in(result)[0]
            first.add_(torch.empty_like(first).uniform_(-ABSOLUTE_ERROR, ABSOLUTE_ERROR).mul_(weight))
        return result

    def _move(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dtype not in WIDER and tensor.dtype not in WIDER.values():
            return tensor
        moved = jittered(tensor, max(self.share, torch.finfo(tensor.dtype).eps))
        return moved.where(tensor.isfinite() & moved.isfinite(), tensor)
