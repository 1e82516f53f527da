"""Makes a call's inputs from recorded ones. There are few of those, so none is ever handed on as it is."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from agent_env.records import Device
from agent_env.sandbox.contract.trees import tensors_in
from agent_env.sandbox.judge.draws import is_continuous, jittered, map_storages
from agent_env.sandbox.judge.errors import UnfitTask
from agent_env.sandbox.judge.tensor_file import require_alike
from agent_env.tensor_file import INPUT_PREFIX, JITTER


class RecordedInputs:
    """Stands for `get_inputs`, whose tensors keep their layout and get the values of one recorded call."""

    def __init__(
        self, get_inputs: Callable[[], Any], names: Sequence[str], stored: dict[str, torch.Tensor], device: Device
    ) -> None:
        if unknown := stored.keys() - set(names):
            raise UnfitTask(
                f"its tensor file doesn't fit it: {INPUT_PREFIX}{min(unknown)} is none of forward's tensors, which are "
                f"{', '.join(names)}"
            )
        counts = {len(each) if each.dim() else 0 for each in stored.values()}
        if len(counts) > 1 or 0 in counts:
            raise UnfitTask(
                "its tensor file doesn't fit it: the first dimension of an input counts the recorded calls, and must "
                "be the same for all inputs"
            )
        self.calls, self._get_inputs, self._names = counts.pop(), get_inputs, names
        self._recorded = {names.index(name): each.to(device) for name, each in stored.items()}
        self.varied = {at for at, each in self._recorded.items() if is_continuous(each)}
        self.replayed = self._recorded.keys() - self.varied
        """The positions of those that other values would break, such as indices and masks."""
        self._pinned: int | None = None

    def __call__(self) -> list[Any]:
        call = secrets.randbelow(self.calls) if self._pinned is None else self._pinned
        # Copies, since the task may keep the tensors that it gives.
        arguments = map_storages(list(self._get_inputs()), self._recorded, torch.clone)
        tensors = tensors_in(arguments)
        for at, recorded in self._recorded.items():
            require_alike(f"a call of {INPUT_PREFIX}{self._names[at]}", values := recorded[call], tensors[at])
            values = values if at in self.replayed else jittered(values, JITTER)
            # Along an expanded dimension all elements are one, and torch refuses to write to them.
            distinct = tuple(slice(None if step else 1) for step in tensors[at].stride())
            tensors[at][distinct].copy_(values[distinct])
        return arguments

    @contextmanager
    def pinned_to(self, call: int) -> Iterator[None]:
        self._pinned = call
        try:
            yield
        finally:
            self._pinned = None
