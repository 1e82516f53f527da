"""What gathers and scatters read, given what is needed of their results."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from agent_env.sandbox.judge.bound.demand import Mask, Reads, compact_copy
from agent_env.sandbox.judge.bound.trace import Operation, View


def note_indices(op: Operation, given: dict[str, Any]) -> dict[str, Any]:
    """Those of a whole dimension come as `tensor[indices]` takes them, with no booleans among them."""
    if op.name in ("gather", "nll_loss_forward") or op.name.startswith("scatter"):
        return {"index": compact_copy(given["index"] if "index" in given else given["target"])}
    if "index" in given:
        listed = [*[None] * (given["dim"] % max(1, given["self"].dim())), given["index"].reshape(-1)]
    else:
        listed = list(given["indices"]) if isinstance(given["indices"], list | tuple) else [given["indices"]]
    device, indices = given["self" if "self" in given else "weight"].device, list[torch.Tensor | None]()
    for each in listed:
        if each is not None and each.dtype in (torch.bool, torch.uint8) and not op.name.startswith("_embedding"):
            indices += each.to(device).nonzero().unbind(1)
        else:
            indices.append(None if each is None else compact_copy(each.to(device)))
    return {"indices": indices}


def _marked(source: View, indices: list[torch.Tensor | None], mask: Mask) -> torch.Tensor:
    """Of `source`, the elements that `source[indices][mask]` picks."""
    device = next(each.device for each in indices if each is not None)
    if mask is not True:
        marks = torch.zeros(source.shape, dtype=torch.bool, device=device)
        torch.ops.aten.index_put_(marks, indices, mask.to(device), True)
        return marks
    # Whole rows are picked, so one mark for each is enough.
    shape = [size if at < len(indices) and indices[at] is not None else 1 for at, size in enumerate(source.shape)]
    marks = torch.zeros(shape, dtype=torch.bool, device=device)
    torch.ops.aten.index_put_(marks, indices, marks.new_ones(()))
    return marks


def _index(op: Operation, mask: Mask) -> Reads:
    source, *given = op.operands
    if mask is True:
        yield from ((each, True) for each in given)
    indices = op.notes["indices"]
    yield source, _marked(source, indices, mask)
    if mask is not True:
        used = [at for at, each in enumerate(indices) if each is not None]
        first = used[0] if used[-1] - used[0] < len(used) else 0
        last = first + max(indices[at].dim() for at in used)
        picked = mask.any((*range(first), *range(last, mask.dim()))) if mask.dim() > last - first else mask
        yield from ((each, True if each.dtype == torch.bool else picked) for each in given)


def _embedding_bag(op: Operation, mask: Mask) -> Reads:
    if mask is True:
        table, *rest = op.operands
        yield from ((each, True) for each in rest)
        yield table, _marked(table, op.notes["indices"], True)


def _gathered(source: View, dim: int, index: torch.Tensor, mask: Mask) -> torch.Tensor:
    shape, size = list(source.shape), source.shape[dim]
    shape[dim] += 1  # for the elements that are not needed
    index = index if mask is True else index.where(mask.to(index.device), size)
    marks = torch.zeros(shape, dtype=torch.bool, device=index.device)
    return marks.scatter_(dim, index.long(), True).narrow(dim, 0, size)


def _gather(op: Operation, mask: Mask) -> Reads:
    source, index = op.operands
    yield index, mask
    yield source, _gathered(source, op.arguments["dim"], op.notes["index"], mask)


def _nll_loss(op: Operation, mask: Mask) -> Reads:
    source, target = op.operands[:2]
    yield target, mask
    index = op.notes["index"].unsqueeze(-1)
    counted = index != op.arguments["ignore_index"]
    yield source, _gathered(source, -1, index, counted if mask is True else counted & mask.unsqueeze(-1))


def _index_put(op: Operation, mask: Mask) -> Reads:
    arguments = op.arguments
    target, values = arguments["self"], arguments.get("values") or arguments.get("source")
    yield from ((each, True) for each in op.operands[1:] if each is not values)
    if values:
        yield values, mask if mask is True else torch.ops.aten.index(mask, op.notes["indices"])
    if arguments.get("accumulate") or arguments.get("include_self") or op.name == "index_add":
        yield target, mask
    else:
        kept = ~_marked(target, op.notes["indices"], True)
        yield target, kept if mask is True else kept & mask


def _scatter(op: Operation, mask: Mask) -> Reads:
    arguments = op.arguments
    target, index, dim = arguments["self"], arguments["index"], arguments["dim"]
    yield index, True
    if source := arguments.get("src"):
        yield replace(source, shape=index.shape), mask if mask is True else mask.gather(dim, op.notes["index"])
    if op.name == "scatter_add" or (arguments.get("reduce") and arguments.get("include_self", True)):
        yield target, mask
    else:
        kept = ~_gathered(target, dim, op.notes["index"], True)
        yield target, kept if mask is True else kept & mask


INDEXING: dict[str, Callable[[Operation, Mask], Reads]] = {
    **dict.fromkeys(("index", "_unsafe_index", "index_select", "embedding"), _index),
    **dict.fromkeys(("_embedding_bag", "_embedding_bag_forward_only"), _embedding_bag),
    **dict.fromkeys(("index_put", "_index_put_impl", "index_add", "index_copy"), _index_put),
    **dict.fromkeys(("index_fill", "index_reduce"), _index_put),
    **dict.fromkeys(("scatter", "scatter_add", "scatter_reduce"), _scatter),
    "gather": _gather,
    "nll_loss_forward": _nll_loss,
}
