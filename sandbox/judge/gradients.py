"""Finds which gradients a task with a backward pass asks for, and draws the gradients of its outputs."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from cachetools import LRUCache

from agent_env.records import Device
from agent_env.sandbox.contract.training import Wanted, gradients_of, outputs_of, recorded_call
from agent_env.sandbox.contract.trees import map_leaves, tensors_in
from agent_env.sandbox.judge.draws import is_continuous
from agent_env.sandbox.judge.errors import UnfitTask
from agent_env.sandbox.judge.shapes import Signature, signature_of

KEPT_SHAPES = 256
Layouts = dict[int, tuple[torch.Size, torch.dtype]]


def find_wanted(
    model: torch.nn.Module, inputs: list[Any], names: Sequence[str], fixed: Collection[int], device: Device
) -> Wanted:
    """What gets no gradient from the reference, or zeros, is left out.

    Fixed inputs are mostly tables and targets, which training leaves alone. They count only if nothing else does.
    """
    inputs = map_leaves(inputs, torch.Tensor, lambda tensor: tensor.to(device, copy=True))
    tensors = tensors_in(inputs)
    versions = [tensor._version for tensor in tensors]
    model(*inputs)
    if versions != [tensor._version for tensor in tensors]:
        raise UnfitTask("it has no backward pass, since its reference writes to an input")
    parameters = tuple(name for name, each in model.named_parameters() if each.requires_grad)
    for left_out in (fixed, ()):
        measured = {name: at for at, name in enumerate(names) if at not in left_out and is_continuous(tensors[at])}
        if any(reached := _reached(model, inputs, Wanted(measured, parameters), device)):
            return reached
    raise UnfitTask("it has no backward pass, since no output has a gradient by an input or a parameter")


def _reached(model: torch.nn.Module, inputs: list[Any], wanted: Wanted, device: Device) -> Wanted:
    try:
        output, leaves = recorded_call(model, model, inputs, wanted)
        grad_outputs = _drawn(_layouts_of(output), device)
        grads = gradients_of(output, leaves, grad_outputs) if grad_outputs and leaves else {}
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise UnfitTask(f"it has no backward pass, since autograd fails on its reference: {str(error)[:300]}") from None
    reached = {name for name, grad in grads.items() if grad is not None and grad.any()}
    return Wanted(
        {name: at for name, at in wanted.inputs.items() if name in reached},
        tuple(name for name in wanted.parameters if f"self.{name}" in reached),
    )


class TrainingInputs:
    """Stands for `get_inputs`, and adds the two arguments of a `TrainingCall`."""

    def __init__(self, get_inputs: Callable[[], Any], model: torch.nn.Module, wanted: Wanted, device: Device) -> None:
        self._get_inputs, self._model, self._wanted, self._device = get_inputs, model, wanted, device
        self._forward = model.forward
        """As it is before anything compiles it."""
        self._layouts = LRUCache[Signature, Layouts](KEPT_SHAPES)

    def __call__(self) -> list[Any]:
        inputs = list(self._get_inputs())
        if (signature := signature_of(inputs)) not in self._layouts:
            given = map_leaves(inputs, torch.Tensor, lambda tensor: tensor.to(self._device))
            output, _ = recorded_call(self._model, self._forward, given, self._wanted)
            self._layouts[signature] = _layouts_of(output)
        return [*inputs, _drawn(self._layouts[signature], self._device), tuple(self._wanted)]


def _layouts_of(output: Any) -> Layouts:
    return {at: (each.shape, each.dtype) for at, each in enumerate(outputs_of(output)) if each.requires_grad}


def _drawn(layouts: Layouts, device: Device) -> dict[int, torch.Tensor]:
    return {at: torch.randn(shape, device=device, dtype=dtype) for at, (shape, dtype) in layouts.items()}
