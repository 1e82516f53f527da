"""Runs a reference with noise on its operands, to see how far rounding could move its results."""

import time
from typing import Any

import torch

from agent_env.sandbox.contract.operators import name_of, takes_only_the_shape
from agent_env.sandbox.contract.trees import map_leaves, tensors_in
from agent_env.sandbox.judge.draws import jittered, kept_in_range
from agent_env.sandbox.judge.indices import CheckedIndices

# They compute nothing, so the operator that reads their result is where noise belongs.
MOVES = {"index", "index_select", "gather", "take", "embedding", "cat", "stack", "clone", "copy", "_to_copy"}
MOVES |= {"_unsafe_view", "_local_scalar_dense", "index_put", "index_copy", "scatter"}
# Kernels compute these from terms near 1, or with intrinsics whose error is absolute, even where the result is tiny.
LOSE_SMALL_RESULTS = {"sigmoid", "tanh", "sin", "cos", "log", "log2", "log10", "log1p", "expm1", "erf", "erfc", "acos"}
LOSE_SMALL_RESULTS |= {"softplus", "log_sigmoid_forward", "elu", "celu", "_log_softmax", "logaddexp"}
# In a task of low precision, kernels get these from an approximate tanh.
GATES = {"sigmoid", "gelu", "silu", "mish"}
SCALED_BY_THEIR_INPUT = {"gelu", "silu", "mish"}
MAX_NOISY_RUN_S = 20.0
ABSOLUTE_ERROR, GATE_ERROR_SHARE = 2e-6, 1 / 8


class NoiseMode(CheckedIndices):
    """Moves every operand by up to `share` of itself. How far a result then moves is the scale of what it came from."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share, self.deadline = share, time.monotonic() + MAX_NOISY_RUN_S

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if time.monotonic() > self.deadline:
            raise TimeoutError  # a loop that waits for convergence may never end
        if func.is_view or (name := name_of(func)) in MOVES or takes_only_the_shape(name):
            return super().__torch_dispatch__(func, types, args, kwargs)
        pairs = zip(args, func._schema.arguments, strict=False)
        moved = [each if formal.alias_info else map_leaves(each, torch.Tensor, self._move) for each, formal in pairs]
        weight = args[0].abs() if name in SCALED_BY_THEIR_INPUT else 1.0
        result = super().__torch_dispatch__(func, types, moved, kwargs)
        if name in LOSE_SMALL_RESULTS or name in SCALED_BY_THEIR_INPUT:
            first, size = tensors_in(result)[0], max(ABSOLUTE_ERROR, GATE_ERROR_SHARE * self.share * (name in GATES))
            if first.is_floating_point():
                first.copy_(
                    kept_in_range(torch.empty_like(first).uniform_(-size, size).mul_(weight).add_(first), first)
                )
        return result

    def _move(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point() or tensor.element_size() == 1:
            return tensor
        return jittered(tensor, max(self.share, torch.finfo(tensor.dtype).eps))
