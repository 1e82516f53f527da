"""Matrix products, convolutions and attention: what they read, and the multiplications that can't be skipped."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from agent_env.sandbox.judge.bound.demand import Mask, Reads, any_over, both, share_of, without_repeats
from agent_env.sandbox.judge.bound.trace import Operation
from agent_env.sandbox.judge.bound.windows import axes_of, inputs_under, products_of
from agent_env.sandbox.judge.tensors import computable

# What is added to a score to hide it.
HIDING = -1e4


@dataclass(frozen=True)
class Product:
    factors: tuple[str, ...]
    """The names of the arguments that are multiplied."""
    note: Callable[[Operation, dict[str, Any]], dict[str, Any]]
    reads: Callable[[Operation, Mask], Reads]
    multiplications: Callable[[Operation], float]
    """If all of its result is needed."""


def _nonzero(tensor: torch.Tensor) -> torch.Tensor:
    return tensor != 0 if tensor.is_complex() else computable(tensor) != 0


def _note_matrices(op: Operation, given: dict[str, Any]) -> dict[str, Any]:
    """For each position along the summed dimension, how many elements of each factor are not zero."""
    left, right = (given[name] for name in PRODUCTS[op.name].factors)
    if left.layout != torch.strided or right.layout != torch.strided:
        return {}
    left, right = left[None] if left.dim() == 1 else left, right[:, None] if right.dim() == 1 else right
    return {"left": _nonzero(left).sum(-2, dtype=torch.int32), "right": _nonzero(right).sum(-1, dtype=torch.int32)}


def _matrix_reads(op: Operation, mask: Mask) -> Reads:
    left, right = (op.arguments[name] for name in PRODUCTS[op.name].factors)
    if op.arguments.get("beta") != 0:
        yield from ((each, mask) for each in op.operands if each is not left and each is not right)
    in_left, in_right = op.notes["left"], op.notes["right"]
    rows = columns = mask
    if mask is not True:
        mask = mask if len(right.shape) > 1 else mask.unsqueeze(-1)
        rows, columns = any_over(mask, [-1]), any_over(mask, [-2])
    # The zeros of one factor spare reading the other. The sparser one must be read to find them.
    if not (in_left.all() and in_right.all()):
        if in_left.sum() / left.numel < in_right.sum() / right.numel:
            columns = both(columns, (in_left > 0).unsqueeze(-1))
        else:
            rows = both(rows, (in_right > 0).unsqueeze(-2))
    yield left, rows
    yield right, columns if columns is True or len(right.shape) > 1 else columns.squeeze(-1)


def _matrix_multiplications(op: Operation) -> float:
    return float((op.notes["left"].long() * op.notes["right"]).sum())


def _note_convolution(op: Operation, given: dict[str, Any]) -> dict[str, Any]:
    return {"density": math.prod(share_of(_nonzero(given[name])) for name in ("input", "weight"))}


def _convolution_reads(op: Operation, mask: Mask) -> Reads:
    source, weight, groups = (op.arguments[name] for name in ("input", "weight", "groups"))
    axes = axes_of(op, weight.shape[2:])
    if mask is True:
        yield from ((each, True) for each in op.operands[1:])
        yield source, inputs_under(axes, True)
        return
    if not op.arguments["transposed"]:
        yield weight, mask.any((0, *range(2, mask.dim()))).view(-1, *[1] * (mask.dim() - 1))
    needed = inputs_under(axes, mask.unflatten(1, (groups, -1)).any(2))
    yield source, needed if needed is True or groups == 1 else needed.repeat_interleave(source.shape[1] // groups, 1)


def _convolution_multiplications(op: Operation) -> float:
    source, weight = op.arguments["input"], op.arguments["weight"]
    pairs_of_channels = weight.shape[0] * weight.shape[1]
    dense = source.shape[0] * pairs_of_channels * products_of(axes_of(op, weight.shape[2:]))
    return float(dense * op.notes["density"])


def _note_attention(op: Operation, given: dict[str, Any]) -> dict[str, Any]:
    """The share of all pairs of a query and a key that are visible, and the keys that any query sees."""
    query, key = given["query"], given["key"]
    bias = given.get("attn_mask", given.get("attn_bias"))
    queries, keys = query.shape[-2], key.shape[-2]
    if bias is None and not given["is_causal"]:
        return {"visible": 1.0}
    if bias is None:
        square = min(queries, keys)
        pairs = square * (square + 1) / 2 + (queries - square) * keys
        return {"visible": pairs / (queries * keys), "seen": torch.arange(keys, device=key.device)[:, None] < queries}
    bias = without_repeats(bias)
    visible = bias if bias.dtype == torch.bool else bias > HIDING
    if given["is_causal"]:
        visible = visible.expand(*visible.shape[:-2], queries, keys).tril()
    seen = visible.any(-2).unsqueeze(-1)
    if seen.dim() > 2 and seen.shape[-3] > key.shape[-3]:
        seen = seen.unflatten(-3, (key.shape[-3], -1)).any(-3)
    return {"visible": share_of(visible), "seen": seen}


def _attention_reads(op: Operation, mask: Mask) -> Reads:
    query, key, value = (op.arguments[name] for name in ("query", "key", "value"))
    yield query, any_over(mask, [-1])
    if mask is not True:
        # Which keys a part of the queries sees was not kept, so only heads that are needed whole count.
        whole = mask.any(-1, keepdim=True) if op.notes["visible"] < 1 else mask.any((-2, -1), keepdim=True)
        mask = whole.all(-2, keepdim=True).unflatten(-3, (key.shape[-3], -1)).any(-3)
    seen = both(mask, op.notes["seen"]) if "seen" in op.notes else mask
    yield from ((key, seen), (value, seen))


def _attention_multiplications(op: Operation) -> float:
    query, key, value = (op.arguments[name].shape for name in ("query", "key", "value"))
    return float(math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1]) * op.notes["visible"])


def _matrices(*factors: str) -> Product:
    return Product(factors, _note_matrices, _matrix_reads, _matrix_multiplications)


_CONVOLUTION = Product(("input", "weight"), _note_convolution, _convolution_reads, _convolution_multiplications)
_ATTENTION = Product(("query", "key", "value"), _note_attention, _attention_reads, _attention_multiplications)
_ATTENTIONS = ("flash_attention", "flash_attention_for_cpu", "efficient_attention", "cudnn_attention")
PRODUCTS: dict[str, Product] = {
    **dict.fromkeys(("mm", "bmm", "_int_mm", "_scaled_mm"), _matrices("self", "mat2")),
    **dict.fromkeys(("addmm", "_addmm_activation"), _matrices("mat1", "mat2")),
    "baddbmm": _matrices("batch1", "batch2"),
    "mv": _matrices("self", "vec"),
    "addmv": _matrices("mat", "vec"),
    "dot": _matrices("self", "tensor"),
    **dict.fromkeys(("convolution", "_convolution"), _CONVOLUTION),
    **{f"_scaled_dot_product_{kind}": _ATTENTION for kind in _ATTENTIONS},
}
