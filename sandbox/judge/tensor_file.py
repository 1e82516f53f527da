"""Reads the safetensors file that a task brings."""

import hashlib
from dataclasses import dataclass, field

import torch

from agent_env.sandbox.contract.arena import dtype_name
from agent_env.sandbox.contract.channel import Channel
from agent_env.sandbox.judge.errors import UnfitTask
from agent_env.tensor_file import INPUT_PREFIX, tensor_file_of

MAX_ERROR_CHARS = 200


@dataclass(frozen=True)
class StoredTensors:
    weights: dict[str, torch.Tensor] = field(default_factory=dict)
    inputs: dict[str, torch.Tensor] = field(default_factory=dict)
    """By the argument's name. The first dimension counts the recorded calls."""


def receive_tensors(source: str, supervisor: Channel) -> StoredTensors:
    """Follows the request to admit the task. The file is read and not mapped, so it can't change after its check."""
    if not (file := tensor_file_of(source)):
        return StoredTensors()
    # An extra, which other tasks do without.
    from safetensors import SafetensorError
    from safetensors.torch import load

    with open(supervisor.receive_fds(1)[0], "rb") as opened:
        opened.seek(0)
        content = opened.read()
    if hashlib.sha256(content).hexdigest() != file.sha256:
        raise UnfitTask(f"its tensor file changed while it was read: {file.name}")
    try:
        tensors = load(content)
    except (SafetensorError, KeyError, ValueError) as error:  # the last two for a dtype that torch lacks
        raise UnfitTask(f"its tensor file is not valid safetensors: {str(error)[:MAX_ERROR_CHARS]}") from None
    if not tensors:
        raise UnfitTask("its tensor file holds no tensor")
    stored = StoredTensors()
    for name in sorted(tensors):
        kind = stored.inputs if name.startswith(INPUT_PREFIX) else stored.weights
        kind[name.removeprefix(INPUT_PREFIX)] = tensors[name]
    return stored


def require_alike(name: str, stored: torch.Tensor, own: torch.Tensor) -> None:
    if (stored.shape, stored.dtype) != (own.shape, own.dtype):
        found, wanted = (f"{dtype_name(each.dtype)} {list(each.shape)}" for each in (stored, own))
        raise UnfitTask(f"its tensor file doesn't fit it: {name} is {found} in the file, and {wanted} in the task")
