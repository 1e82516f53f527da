"""Writes a captured task's weights and recorded inputs to a safetensors file."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_flatten

from agent_env.errors import InputError, SetupError
from agent_env.tensor_file import FILE_NAME, SUFFIX, TensorFile

Call = tuple[Sequence[Any], Mapping[str, Any] | None]


def check_can_write(path: Path) -> None:
    """For before the model is traced."""
    if not find_spec("safetensors"):
        raise SetupError('safetensors is not installed. Install the extra: pip install ".[safetensors]" in a clone.')
    if not FILE_NAME.fullmatch(path.name):
        raise InputError(f"the name of {path} must end in {SUFFIX}, and have no quote or backslash")


def as_arguments(args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return (args,) if isinstance(args, torch.Tensor) else tuple(args), dict(kwargs or {})


def leaves_of_calls(example: tuple[tuple[Any, ...], dict[str, Any]], calls: Iterable[Call]) -> list[list[Any]]:
    """For each call, its leaves in the order of the example's. A traced model holds for no other shape or constant."""
    expected, structure = tree_flatten(example)
    found = []
    for number, call in enumerate(calls):
        is_pair = isinstance(call, tuple | list) and len(call) == 2 and isinstance(call[1], Mapping | None)
        if not is_pair or not isinstance(call[0], tuple | list | torch.Tensor):
            raise InputError(f"recorded call {number} must be a pair (args, kwargs)")
        args, kwargs = as_arguments(*call)
        leaves, its_structure = tree_flatten(
            (args, {name: kwargs[name] for name in example[1] if name in kwargs} | kwargs)
        )
        if its_structure != structure:
            raise InputError(f"recorded call {number} has other arguments than the example")
        for leaf, wanted in zip(map(_described, leaves), map(_described, expected), strict=True):
            if leaf != wanted:
                raise InputError(f"recorded call {number} has {leaf} where the example has {wanted}")
        # The graph reads only one of the arguments that are the same tensor in the example.
        first: dict[int, Any] = {}
        for leaf, its_example in zip(leaves, expected, strict=True):
            other = first.setdefault(id(its_example), leaf)
            if isinstance(leaf, torch.Tensor) and other is not leaf and not leaf.equal(other):
                raise InputError(f"recorded call {number} has two tensors where the example passes one twice")
        # Copies, since whoever yields the calls may reuse their memory.
        found.append([_on_the_cpu(leaf) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves])
    return found


def write_tensor_file(path: Path, tensors: Mapping[str, torch.Tensor]) -> TensorFile:
    """The file appears whole or not at all."""
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    if not tensors:
        raise InputError(f"there is nothing to write to {path}: no weight is kept, and no input is recorded")
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            save_file({name: _on_the_cpu(each) for name, each in tensors.items()}, draft)
            with draft.open("rb") as written:
                digest = hashlib.file_digest(written, "sha256").hexdigest()
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except (OSError, SafetensorError) as error:
        raise InputError(f"can't write {path}: {getattr(error, 'strerror', None) or error}") from error
    return TensorFile(path.name, digest)


def _on_the_cpu(tensor: torch.Tensor) -> torch.Tensor:
    """In memory of its own, since safetensors refuses tensors that share any."""
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)


def _described(leaf: Any) -> str:
    return f"a tensor of {leaf.dtype} {list(leaf.shape)}" if isinstance(leaf, torch.Tensor) else repr(leaf)
