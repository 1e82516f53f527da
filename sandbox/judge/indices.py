"""Keeps indices that came from a submission, or from our noise, from ending the judge."""

from collections.abc import Iterator
from typing import Any

import torch

from agent_env.sandbox.contract.operators import OperatorMode, name_of

INDEXED_ALONG_A_DIMENSION = {"gather", "index_select", "index_add", "index_copy", "index_fill", "index_reduce"}
INDEXED_ALONG_A_DIMENSION |= {"scatter", "scatter_add", "scatter_reduce"}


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
