"""A call of a task with a backward pass. The reference and the submission get the same treatment."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import nn

from agent_env.sandbox.contract.trees import map_leaves, tensors_in


class Wanted(NamedTuple):
    """The gradients that a call must give, by their names."""

    inputs: dict[str, int]
    """With each one's position among the input tensors."""
    parameters: tuple[str, ...]


class TrainingCall:
    """Mixed into a model's class, so that its parameters keep their names. Its `forward` stays as it is."""

    def __call__(self, *arguments: Any) -> dict[str, Any]:
        """The inputs are followed by the outputs' gradients, by position, and by the fields of `Wanted`."""
        *inputs, grad_outputs, (wanted_inputs, wanted_parameters) = arguments
        output, leaves = recorded_call(self, super().__call__, inputs, Wanted(wanted_inputs, wanted_parameters))  # type: ignore[misc]
        grads = gradients_of(output, leaves, grad_outputs)
        if missing := [name for name, grad in grads.items() if grad is None]:
            raise RuntimeError(f"no gradient reaches `{missing[0]}`. Pass it to your torch.autograd.Function")
        return {"forward": map_leaves(output, torch.Tensor, torch.Tensor.detach), "grad": grads}


def for_training(model: nn.Module) -> None:
    plain: type = type(model)
    model.__class__ = _training_class(plain)


@cache
def _training_class(plain: type) -> type:
    """The same one each time, since what `torch.compile` made holds for one class."""
    return type(plain.__name__, (TrainingCall, plain), {})


def under_compile(model: Any) -> Any:
    """Dynamo can't trace a call of autograd. Given only `forward`, it compiles the backward pass as in training."""
    if not isinstance(model, TrainingCall):
        return torch.compile(model)
    vars(model)["forward"] = torch.compile(model.forward)  # type: ignore[attr-defined]
    return model


def recorded_call(
    model: Any, call: Callable[..., Any], inputs: list[Any], wanted: Wanted
) -> tuple[Any, dict[str, torch.Tensor]]:
    """The output with its graph, and the tensors whose gradients are wanted."""
    tensors, own = tensors_in(inputs), dict(model.named_parameters()) if wanted.parameters else {}
    if missing := [name for name in wanted.parameters if name not in own or not own[name].requires_grad]:
        raise RuntimeError(f"the model needs a parameter named `{missing[0]}` that requires grad, as the reference has")
    leaves = {name: tensors[at].detach().requires_grad_() for name, at in wanted.inputs.items()}
    in_place_of = {id(tensors[at]): leaves[name] for name, at in wanted.inputs.items()}
    with torch.enable_grad():
        output = call(*map_leaves(inputs, torch.Tensor, lambda tensor: in_place_of.get(id(tensor), tensor)))
    return output, leaves | {f"self.{name}": own[name] for name in wanted.parameters}


def gradients_of(
    output: Any, leaves: dict[str, torch.Tensor], grad_outputs: dict[int, torch.Tensor]
) -> dict[str, torch.Tensor | None]:
    outputs = outputs_of(output)
    if any(at >= len(outputs) or not outputs[at].requires_grad for at in grad_outputs):
        raise RuntimeError("an output has no backward pass. Compute it in a torch.autograd.Function")
    roots = [outputs[at] for at in grad_outputs]
    # On a GPU autograd would use a thread of its own, whose outputs would not be allocated in the arena.
    with torch.autograd.set_multithreading_enabled(False):
        grads = torch.autograd.grad(roots, list(leaves.values()), list(grad_outputs.values()), allow_unused=True)
    return dict(zip(leaves, grads, strict=True))


def outputs_of(output: Any) -> list[torch.Tensor]:
    """In an order that doesn't depend on how a dict was filled."""
    if isinstance(output, dict):
        output = [output[key] for key in sorted(output, key=str)]
    if isinstance(output, list | tuple):
        return [tensor for each in output for tensor in outputs_of(each)]
    return tensors_in(output)
