"""What a call leaves behind: the tensors that it returns, and the inputs that it writes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from agent_env.sandbox.contract.trees import children_of, flatten_output
from agent_env.sandbox.judge.errors import UnfitTask
from agent_env.sandbox.judge.tensors import computable, is_finite


@dataclass(frozen=True)
class ResultTensor:
    """One tensor that is compared."""

    name: str
    """As the feedback says it."""
    values: torch.Tensor
    dtype: torch.dtype
    """Its own. That of `values` is one that torch can compute with."""
    before: torch.Tensor | None = None
    """What a written input held."""

    @classmethod
    def of(cls, name: str, tensor: torch.Tensor, before: torch.Tensor | None = None) -> "ResultTensor":
        return cls(name, computable(tensor), tensor.dtype, None if before is None else computable(before))


@dataclass(frozen=True)
class Output:
    structure: str
    returned: dict[str, torch.Tensor]
    """By name: the tensors that a runner hands over, in their order."""
    template: Any
    """What `forward` returned, with a name for each tensor or number."""
    results: list[ResultTensor]

    def held_bytes(self, inputs: torch.Tensor) -> int:
        """Besides the inputs' memory. A view keeps all of its base, and float8 is also kept in a wider type."""
        tensors = [*self.returned.values(), *(each.values for each in self.results)]
        tensors += [each.before for each in self.results if each.before is not None]
        sizes = {each.untyped_storage().data_ptr(): each.untyped_storage().nbytes() for each in tensors}
        sizes.pop(inputs.untyped_storage().data_ptr(), None)
        return sum(sizes.values())


def is_all_finite(output: Output) -> bool:
    return all(is_finite(result.values) for result in output.results)


@dataclass(frozen=True)
class NamedLeaf:
    name: str
    is_number: bool


def name_leaves(tree: Any, root: str, found: dict[str, torch.Tensor], path: str = "") -> Any:
    """Adds the tensors and numbers to `found`, in the order of `flatten_output`, and returns a tree of names."""
    if isinstance(tree, list | tuple):
        parts = [name_leaves(item, root, found, f"{path}[{at}]") for at, item in enumerate(tree)]
        return getattr(tree, "_make", tuple)(parts)
    if isinstance(tree, dict):
        return {key: name_leaves(tree[key], root, found, f"{path}[{key!r}]") for key in sorted(tree, key=str)}
    if tree is None:
        return None
    name = "the output" if (root, path) == ("output", "") else f"`{root}{path}`"
    leaves: list[torch.Tensor] = []
    kind = flatten_output(tree, leaves)
    if not leaves or leaves[0].layout != torch.strided:
        what = "sparse" if leaves else kind
        raise UnfitTask(f"its reference must return dense tensors or numbers, and {name} is {what}")
    found[name] = leaves[0]
    return NamedLeaf(name, kind != "Tensor")


def replaced_parts(before: Any, after: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Where a call put other objects into its arguments. `before` has the same leaves in containers of its own."""
    was, now = children_of(before), children_of(after)
    if was is None or now is None:
        if before is not after:
            yield path
    elif isinstance(before, list) and len(was) != len(now):
        yield path
    else:
        for step in was | now:
            yield from replaced_parts(was.get(step), now.get(step), (*path, step))
