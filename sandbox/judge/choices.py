"""Operators that have several right answers: which of equal values wins, an order that is not promised, a sign."""

from collections.abc import Callable
from typing import Any

import torch

from agent_env.sandbox.contract.operators import OperatorMode, bind, name_of

Arguments = dict[str, Any]
OPERATORS = {"topk", "sort", "kthvalue", "median", "nanmedian", "mode", "index_copy", "scatter", "index_put"}
OPERATORS |= {"_linalg_eigh", "linalg_eig", "_linalg_svd", "linalg_qr"}


def _shuffled_input(func: Any, given: Arguments) -> Any:
    order = torch.randperm(given["self"].shape[given["dim"]], device=given["self"].device)
    values, indices = func(given["self"].index_select(given["dim"], order), **_without_self(given))
    indices = order[indices]
    if given.get("sorted", True):
        return values, indices
    order = torch.randperm(values.shape[given["dim"]], device=values.device)
    return values.index_select(given["dim"], order), indices.index_select(given["dim"], order)


def _signs(like: torch.Tensor) -> torch.Tensor:
    return torch.empty(like.shape, device=like.device).random_(0, 2).mul_(2).sub_(1).to(like.dtype)


def _eigenvectors(func: Any, given: Arguments) -> Any:
    values, vectors = func(*given.values())
    return values, vectors * _signs(values).unsqueeze(-2) if vectors.numel() else vectors


def _singular_vectors(func: Any, given: Arguments) -> Any:
    left, values, right = func(**given)
    if left.numel():
        signs, count = _signs(values), values.shape[-1]
        left[..., :count] *= signs.unsqueeze(-2)
        right[..., :count, :] *= signs.unsqueeze(-1)
    return left, values, right


def _qr(func: Any, given: Arguments) -> Any:
    q, r = func(**given)
    signs = _signs(r[..., 0])
    return q * signs.unsqueeze(-2) if q.numel() else q, r * signs.unsqueeze(-1)


def _scatter_backwards(func: Any, given: Arguments) -> Any:
    target, dim, index, source = given.values()
    if name_of(func) == "index_copy":
        return func(target, dim, index.flip(0), source.flip(dim))
    return func(target, dim, index.flip(dim), source[tuple(map(slice, index.shape))].flip(dim))


def _put_backwards(func: Any, given: Arguments) -> Any:
    target, indices, values = given["self"], given["indices"], given["values"]
    indexed = [dim for dim, index in enumerate(indices) if index is not None]
    spread = dict(zip(indexed, torch.broadcast_tensors(*(indices[dim] for dim in indexed)), strict=True))
    # The indices' dimensions stand in their place if they are neighbours, and otherwise first.
    first = indexed[0] if indexed[-1] - indexed[0] < len(indexed) else 0
    shape, block = [size for dim, size in enumerate(target.shape) if dim not in spread], spread[indexed[0]].shape
    shape[first:first] = block
    dims = list(range(len(block)))
    values = values.reshape(values.shape[-len(shape) :]).expand(shape).flip([first + dim for dim in dims])
    return func(target, [spread[dim].flip(dims) if dim in spread else None for dim in range(len(indices))], values)


def _without_self(given: Arguments) -> Arguments:
    return {name: value for name, value in given.items() if name != "self"}


def _open_choice(func: Any, given: Arguments) -> tuple[str, Callable[[Any, Arguments], Any]] | None:
    """What this call leaves open, and another way to answer it."""
    name = name_of(func)
    if name in ("topk", "sort", "kthvalue", "median", "nanmedian", "mode") and "dim" in given and given["self"].dim():
        if not given.get("sorted", True):
            return "topk(sorted=False) may return its results in any order", _shuffled_input
        return None if given.get("stable") else (f"{name} may choose any of equal values", _shuffled_input)
    if name in ("_linalg_eigh", "linalg_eig"):
        return "an eigenvector may have either sign", _eigenvectors
    if name == "_linalg_svd":
        return "a singular vector may have either sign", _singular_vectors
    if name == "linalg_qr":
        return "the columns of a QR factor may have either sign", _qr
    twice = "where two indices of a write are equal, either value may stay"
    if name == "index_copy" or (name == "scatter" and "src" in given and "reduce" not in given):
        return twice, _scatter_backwards
    if name == "index_put" and not given["accumulate"] and given["values"].numel() > 1:
        whole_numbers = all(each is None or each.dtype in (torch.int32, torch.int64) for each in given["indices"])
        return (twice, _put_backwards) if whole_numbers else None
    return None


class OtherChoices(OperatorMode):
    """Answers each such call in another right way."""

    def __init__(self) -> None:
        super().__init__()
        self.met: dict[str, None] = {}
        """What was left open, in the order in which it came."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if name_of(func) not in OPERATORS or any(formal.is_out for formal in func._schema.arguments):
            return func(*args, **kwargs)
        given = bind(func, args, kwargs)
        if not (choice := _open_choice(func, given)):
            return func(*args, **kwargs)
        self.met[choice[0]] = None
        return choice[1](func, given)
