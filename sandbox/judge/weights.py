"""The reference's weights. Those that start as constants get other values, or a kernel could ignore them."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import nn

from agent_env.records import Device
from agent_env.sandbox.contract.arena import place_at, round_up, tensor_at
from agent_env.sandbox.contract.messages import Weight
from agent_env.sandbox.contract.models import constant_of, weights_in_order
from agent_env.sandbox.judge.errors import UnfitTask
from agent_env.sandbox.judge.tensor_file import require_alike
from agent_env.tensor_file import INPUT_PREFIX

# Below 1, so that a decay or a momentum stays one.
FACTORS = (0.5, 0.9)
MAGNITUDES = (0.2, 0.5)
RUNNING_STATISTICS = {"running_mean", "running_var"}

WeightConstraint = Literal["positive", "constant"]
"""For a weight with whose usual new values the reference is not finite."""


class Weights:
    """Made before the model's first call, and finished after it if it has lazy modules."""

    def __init__(self, model: nn.Module, made: list[torch.Tensor], seed: int, device: Device) -> None:
        self.model, self.made, self.seed, self.device = model, made, seed, device
        self.lazy_modules: list[Any] = [
            module
            for module in model.modules()
            if isinstance(module, nn.modules.lazy.LazyModuleMixin) and module.has_uninitialized_params()
        ]
        self._generator_state = torch.get_rng_state()
        self.constants: dict[str, float] = {}
        self.constraints: dict[str, WeightConstraint] = {}
        self._stored: set[str] = set()
        """The names of those whose values come from the task's tensor file."""

    def finish(
        self, constraints: dict[str, WeightConstraint], stored: Mapping[str, torch.Tensor] | None = None
    ) -> None:
        with torch.random.fork_rng(devices=[]):
            # As a model with the sizes spelt out would draw them, and the same in each of the task's judges.
            torch.set_rng_state(self._generator_state)
            for module in self.lazy_modules:
                if hasattr(module, "reset_parameters") and not any(map(nn.parameter.is_lazy, module.parameters())):
                    module.cpu().reset_parameters()
                    module.to(self.device)
        if stored:
            self._load(stored)
        tensors = self.tensors()
        fixed = self._buffers_that_are_weights()
        candidates = {
            name: each for name, each in tensors.items() if isinstance(each, nn.Parameter) or id(each) in fixed
        }
        self.constants = {name: value for name, each in candidates.items() if (value := constant_of(each)) is not None}
        self.vary(constraints)

    def vary(self, constraints: dict[str, WeightConstraint]) -> None:
        self.constraints, tensors, generator = constraints, self.tensors(), torch.Generator().manual_seed(self.seed + 1)
        for name, constant in self.constants.items():
            values = _other_values(tensors[name].shape, constant, generator)
            if name not in constraints:
                tensors[name].copy_(values)
            elif constraints[name] == "positive":
                tensors[name].copy_(values if constant else values.abs())
            else:
                tensors[name].fill_(constant)

    def tensors(self) -> dict[str, torch.Tensor]:
        """Those that a runner is given. A lazy module would start afresh if its buffers were missing."""
        given = self._buffers_that_are_weights() | {id(b) for each in self.lazy_modules for b in each.buffers()}
        return {
            name: each
            for name, each in weights_in_order(self.model, self.made).items()
            if (isinstance(each, nn.Parameter) or id(each) in given or name in self._stored)
            and not nn.parameter.is_lazy(each)
        }

    def packed_bytes(self) -> int:
        return sum(round_up(each.nbytes) for each in self.tensors().values())

    def publish(self, memory: torch.Tensor) -> dict[str, Weight]:
        offset, weights = 0, {}
        for name, tensor in self.tensors().items():
            constant = None if self.constraints.get(name) == "constant" else self.constants.get(name)
            weights[name] = Weight(place=place_at(offset, tensor), constant=constant)
            tensor_at(memory, weights[name].place).copy_(tensor)
            offset += round_up(tensor.nbytes)
        return weights

    def _load(self, stored: Mapping[str, torch.Tensor]) -> None:
        """A tied weight may be stored under any of its names."""
        own: dict[str, torch.Tensor] = dict(self.model.named_buffers(remove_duplicate=False))
        own |= self.model.named_parameters(remove_duplicate=False)
        for name, values in stored.items():
            if name not in own or nn.parameter.is_lazy(own[name]):
                raise UnfitTask(
                    f"its tensor file doesn't fit it: {name} is no parameter or buffer of its Model, and a recorded "
                    f"input's name starts with {INPUT_PREFIX}"
                )
            require_alike(name, values, own[name])
            own[name].copy_(values)
        loaded = {id(own[name]) for name in stored}
        self._stored = {name for name, each in own.items() if id(each) in loaded}

    def _buffers_that_are_weights(self) -> set[int]:
        """A frozen norm reads its running statistics. Any other constant buffer is part of the formula."""
        norms = [each for each in self.model.modules() if each._buffers.keys() >= RUNNING_STATISTICS]
        frozen = [each for each in norms if not (isinstance(each, nn.modules.batchnorm._NormBase) and each.training)]
        return {id(buffer) for each in frozen for buffer in each.buffers(recurse=False) if buffer.is_floating_point()}


def _other_values(shape: torch.Size, constant: float, generator: torch.Generator) -> torch.Tensor:
    # A matrix, such as an adapter's, is summed over its inputs.
    spread = math.sqrt(math.prod(shape[1:])) if len(shape) > 1 and shape[0] > 1 else 1.0
    if abs(constant) >= MAGNITUDES[0] / spread:
        return torch.empty(shape, dtype=torch.float64).uniform_(*FACTORS, generator=generator) * constant
    # Zero, or so near it that the branch which it scales wouldn't show.
    signs = math.copysign(1, constant) if constant else torch.empty(shape).random_(0, 2, generator=generator) * 2 - 1
    return torch.empty(shape).uniform_(*MAGNITUDES, generator=generator) * signs / spread
