"""From what is needed of an operator's results to what it needs of its operands. In doubt, that is less."""

import re
from collections.abc import Callable
from typing import Any

import torch

from agent_env.sandbox.judge.bound.demand import Mask, Reads, any_over, both, compact_copy
from agent_env.sandbox.judge.bound.indexing import INDEXING, note_indices
from agent_env.sandbox.judge.bound.products import HIDING, PRODUCTS
from agent_env.sandbox.judge.bound.trace import Operation, View
from agent_env.sandbox.judge.bound.windows import axes_of, for_each_axis, inputs_under
from agent_env.sandbox.judge.tensors import is_float8

# Operators that read all of an operand, however small their result. Any other may only be looking something up.
REDUCES = re.compile(
    "sum|mean|max|min|norm|var|std|prod|loss|entropy|pool|reduce|hist|bincount|median|mode|kthvalue|topk|sort|unique"
    "|nonzero|dist|fft|linalg|rnn|glu"
)
POOLS = re.compile(r"(?:max|avg)_pool(\d)d")
# With each, what an element of one operand must be for the other's to matter.
GATES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    **dict.fromkeys(("mul", "bitwise_and", "logical_and"), lambda gate: gate != 0),
    "add": lambda gate: gate > HIDING,
}


def take_notes(op: Operation, given: dict[str, Any]) -> dict[str, Any]:
    if op.name in PRODUCTS:
        return PRODUCTS[op.name].note(op, given)
    if op.name in INDEXING:
        return note_indices(op, given)
    if op.name in ("where", "masked_fill"):
        return {"condition": compact_copy(given["condition" if op.name == "where" else "mask"])}
    if op.name == "segment_reduce":
        return {"lengths": given["offsets"].diff() if given["lengths"] is None else given["lengths"].clone()}
    if gate := _gate_of(op):
        is_open = GATES[op.name](given[gate])
        return {"open": None if is_open.all() else is_open}
    return {}


def reads_of(op: Operation, needed: list[Mask | None]) -> Reads:
    """`needed` has an entry for each result, and not all are None."""
    first = next(mask for mask in needed if mask is not None)
    if op.name in PRODUCTS:
        return PRODUCTS[op.name].reads(op, first)
    if rule := INDEXING.get(op.name) or RULES.get(op.name):
        return rule(op, first)
    if op.is_pointwise:
        return _pointwise(op, first)
    if POOLS.match(op.name):
        return _pool(op, first)
    if "dim" in op.arguments and REDUCES.search(op.name) and "cum" not in op.name:
        return _along_dimensions(op, first)
    return _unknown(op, needed)


def _gate_of(op: Operation) -> str | None:
    """The operand that may switch the other off: a mask, a constant, or the one that is broadcast."""
    if op.name not in GATES or len(op.operands) != 2 or op.operands[0].buffer is op.operands[1].buffer:
        return None
    ranks = {
        name: (view.varies and not view.is_mask, view.distinct)
        for name, view in zip(("self", "other"), op.operands, strict=True)
    }
    name = min(ranks, key=ranks.__getitem__)
    dtype = op.arguments[name].dtype
    is_comparable = dtype.is_floating_point and not is_float8(dtype) if op.name == "add" else not is_float8(dtype)
    return name if is_comparable and (not ranks[name][0] or ranks["self"] != ranks["other"]) else None


def _pointwise(op: Operation, mask: Mask) -> Reads:
    if not (gate := _gate_of(op)):
        yield from ((each, mask) for each in op.operands)
        return
    yield op.arguments[gate], mask
    is_open = op.notes["open"]
    yield op.arguments["self" if gate == "other" else "other"], mask if is_open is None else both(mask, is_open)


def _choice(op: Operation, mask: Mask) -> Reads:
    names = ("condition", "self", "other") if op.name == "where" else ("mask", "value", "self")
    condition, if_set, if_clear = (op.arguments[name] for name in names)
    yield condition, mask
    if isinstance(if_set, View):
        yield if_set, both(mask, op.notes["condition"])
    if isinstance(if_clear, View):
        yield if_clear, both(mask, ~op.notes["condition"])


def _along_dimensions(op: Operation, mask: Mask) -> Reads:
    source, dim = op.operands[0], op.arguments["dim"]
    if mask is True or dim is None or dim == []:
        yield source, True
        return
    dimensions = sorted(each % len(source.shape) for each in ([dim] if isinstance(dim, int) else dim))
    for at in dimensions if mask.dim() < len(source.shape) else ():
        mask = mask.unsqueeze(at)
    yield source, any_over(mask, dimensions)


def _layer_norm(op: Operation, mask: Mask) -> Reads:
    yield op.operands[0], any_over(mask, range(-len(op.arguments["normalized_shape"]), 0))
    yield from ((each, mask) for each in op.operands[1:])


def _pool(op: Operation, mask: Mask) -> Reads:
    taps = for_each_axis(op.arguments["kernel_size"], int(POOLS.findall(op.name)[0]))
    yield op.operands[0], inputs_under(axes_of(op, taps), mask)


def _join(op: Operation, mask: Mask) -> Reads:
    parts, dim = [each for each in op.operands if each.numel], op.arguments["dim"]
    if mask is True:
        yield from ((each, True) for each in parts)
    else:
        masks = mask.unbind(dim) if op.name == "stack" else mask.split([each.shape[dim] for each in parts], dim)
        yield from zip(parts, masks, strict=True)


def _pad(op: Operation, mask: Mask) -> Reads:
    """The copies that reflection makes are passed over."""
    widths = op.arguments.get("pad") or op.arguments["padding"]
    if mask is True and min(widths) < 0:
        mask = torch.ones(op.written[0].shape, dtype=torch.bool)
    yield op.operands[0], mask if mask is True else torch.constant_pad_nd(mask, [-each for each in widths])


def _fold(op: Operation, mask: Mask) -> Reads:
    settings = (op.arguments[name] for name in ("kernel_size", "dilation", "padding", "stride"))
    yield op.operands[0], mask if mask is True else torch.ops.aten.im2col(mask.half(), *settings).bool()


def _segments(op: Operation, mask: Mask) -> Reads:
    data = op.arguments["data"]
    yield data, mask if mask is True else mask.repeat_interleave(op.notes["lengths"], op.arguments["axis"])


def _triangle(op: Operation, mask: Mask) -> Reads:
    square = torch.ones(op.written[0].shape[-2:], dtype=torch.bool)
    yield op.operands[0], both(mask, getattr(square, op.name)(op.arguments["diagonal"]))


def _reorder(op: Operation, mask: Mask) -> Reads:
    if mask is not True:
        dims, shifts = op.arguments["dims"], op.arguments.get("shifts")
        mask = mask.flip(dims) if shifts is None else mask.roll([-each for each in shifts], dims)
    yield op.operands[0], mask


def _search(op: Operation, mask: Mask) -> Reads:
    """A binary search looks at few of its boundaries."""
    if isinstance(values := op.arguments["self"], View):
        yield values, mask


def _unknown(op: Operation, needed: list[Mask | None]) -> Reads:
    results = [(view, mask) for view, mask in zip(op.written, needed, strict=True) if mask is not None]
    largest, mask = max(results, key=lambda result: result[0].numel)
    reduces = REDUCES.search(op.name)
    for operand in op.operands:
        if same_shape := [each for view, each in results if view.shape == operand.shape]:
            yield operand, same_shape[0]
        elif mask is True and (reduces or operand.numel <= largest.numel):
            yield operand, True


RULES: dict[str, Callable[[Operation, Mask], Reads]] = {
    **dict.fromkeys(("where", "masked_fill"), _choice),
    **dict.fromkeys(("native_layer_norm", "_fused_rms_norm"), _layer_norm),
    **dict.fromkeys(("cat", "stack"), _join),
    **dict.fromkeys(("tril", "triu"), _triangle),
    **dict.fromkeys(("flip", "roll"), _reorder),
    **dict.fromkeys(("searchsorted", "bucketize"), _search),
    **{f"{kind}_pad{count}d": _pad for kind in ("reflection", "replication") for count in (1, 2, 3)},
    "constant_pad_nd": _pad,
    "col2im": _fold,
    "segment_reduce": _segments,
}
