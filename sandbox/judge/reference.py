"""A task file, loaded: its model, its inputs and its answers."""

import copy
import inspect
import pickle
import secrets
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import torch

from agent_env.backward import has_backward
from agent_env.records import Device
from agent_env.sandbox.contract.models import construct, import_source, seed_everything
from agent_env.sandbox.contract.numerics import allow_tf32, apply_numeric_policy
from agent_env.sandbox.contract.pickling import pickle_init_args
from agent_env.sandbox.contract.training import Wanted, for_training
from agent_env.sandbox.contract.trees import (
    TASK_MODULE,
    Path,
    flatten_results,
    leaves_by_path,
    map_leaves,
    part_at,
    tensors_in,
)
from agent_env.sandbox.judge.draws import map_storages
from agent_env.sandbox.judge.errors import UnfitTask
from agent_env.sandbox.judge.exact import WIDER, in_float64, noting_finfo, repeating_finfo, without_rounding
from agent_env.sandbox.judge.gradients import TrainingInputs, find_wanted
from agent_env.sandbox.judge.indices import CheckedIndices
from agent_env.sandbox.judge.input_sampler import InputSampler
from agent_env.sandbox.judge.recordings import RecordedInputs
from agent_env.sandbox.judge.results import NamedLeaf, Output, ResultTensor, name_leaves, replaced_parts
from agent_env.sandbox.judge.tensor_file import StoredTensors
from agent_env.sandbox.judge.tensors import same_bytes
from agent_env.sandbox.judge.weights import WeightConstraint, Weights

NORMAL_FORM = "normal_form"


class UnknownWrite(Exception):
    """The reference wrote to inputs that it had left alone so far. The draw is spoilt."""

    def __init__(self, positions: set[int]) -> None:
        self.positions = positions


@dataclass
class Traits:
    """What a model is built from, and what admission has learnt of it. Inputs go by their tensor's position."""

    pickled_init_args: bytes
    weights_seed: int
    constraints: dict[str, WeightConstraint] = field(default_factory=dict)
    written: list[int] = field(default_factory=list)
    """The inputs that a submission must write too."""
    returned: dict[int, int] = field(default_factory=dict)
    """The written inputs that are also returned, each with the number of its output. A fresh output will do."""
    replaced: dict[str, Path] = field(default_factory=dict)
    """By name, the parts of the arguments in which it puts other objects."""
    finfo_dtypes: dict[str, torch.dtype] = field(default_factory=dict)
    """What it asks `torch.finfo` about, by the place in its file."""
    widens_casts: bool = True
    """Whether its exact answer does without the roundings that it spells out."""
    has_choices: bool = False
    """Whether it calls an operator that has several right answers."""
    gradients: Wanted | None = None
    """For a task with a backward pass."""


def load_task(source: str) -> ModuleType:
    module = import_source(TASK_MODULE, source)
    if missing := [name for name in ("Model", "get_inputs", "get_init_inputs") if not hasattr(module, name)]:
        raise UnfitTask(f"it doesn't define {' or '.join(missing)}")
    return module


def init_args_of(module: ModuleType) -> bytes:
    return pickle_init_args(list(module.get_init_inputs() or ()))


def secret_seed() -> int:
    # Small enough to survive JSON readers that hold numbers as doubles.
    return secrets.randbits(53)


class Reference:
    def __init__(
        self, source: str, device: Device, tf32: bool, traits: Traits | None = None, stored: StoredTensors | None = None
    ) -> None:
        stored = stored or StoredTensors()
        self.device, self.tf32 = device, tf32
        self._dtypes: dict[str, torch.dtype] = {}
        """Of its outputs, as it first returned them."""
        self.skipped_dropouts: set[str] = set()
        apply_numeric_policy(tf32, self.skipped_dropouts)
        self.module = load_task(source)
        seed_everything(secret_seed())
        self.traits = traits = traits or Traits(init_args_of(self.module), secret_seed())
        model, made = construct(self.module.Model, pickle.loads(traits.pickled_init_args), traits.weights_seed, device)
        self.weights = Weights(model, made, traits.weights_seed, device)
        self.model = model.to(device)
        allow_tf32(tf32)  # whatever the file has set
        # The runner learns the weights' seed, so the inputs must not follow from it.
        seed_everything(secret_seed())
        self.sampler = InputSampler(self.module.get_inputs, device)
        arguments = self.sampler.draw()
        self._roots = _argument_names(self.model, len(arguments))
        self._name_inputs(arguments)
        self.recorded: RecordedInputs | None = None
        if stored.inputs:
            self.recorded = RecordedInputs(self.module.get_inputs, self.input_names, stored.inputs, device)
            self.sampler = InputSampler(self.recorded, device)
            arguments = self.sampler.draw()
        if self.weights.lazy_modules:
            self.model(*map_leaves(arguments, torch.Tensor, lambda tensor: tensor.to(device)))
        self.weights.finish(traits.constraints, stored.weights)
        if has_backward(source):
            self._add_backward_pass(arguments)

    def _name_inputs(self, arguments: list[Any]) -> None:
        self.input_paths = [path for path, leaf in leaves_by_path(arguments) if isinstance(leaf, torch.Tensor)]
        self.input_names = [self._name_of(path) for path in self.input_paths]

    def _add_backward_pass(self, arguments: list[Any]) -> None:
        if hasattr(self.model, NORMAL_FORM):
            raise UnfitTask("it has no backward pass, since each of its several right answers has other gradients")
        wanted = self.traits.gradients = self.traits.gradients or find_wanted(
            self.model, arguments, self.input_names, self.fixed_inputs(), self.device
        )
        for_training(self.model)
        self.sampler = InputSampler(
            TrainingInputs(self.recorded or self.module.get_inputs, self.model, wanted, self.device), self.device
        )
        self._roots[f"[{len(arguments)}]"] = "grad_outputs"
        self._name_inputs(self.sampler.draw())

    def fixed_inputs(self) -> set[int]:
        """Those that the task names in `FIXED_INPUTS`."""
        declared = getattr(self.module, "FIXED_INPUTS", ())
        declared = {declared} if isinstance(declared, str) else set(declared)
        arguments = [self._roots[path[0]].partition("[")[0] for path in self.input_paths]
        if unknown := declared - {root.partition("[")[0] for root in self._roots.values()}:
            raise UnfitTask(f"FIXED_INPUTS names {min(map(repr, unknown))}, which is not an argument of forward")
        return {position for position, argument in enumerate(arguments) if argument in declared}

    def find_writes(self, arguments: Sequence[Any]) -> None:
        given = map_storages(arguments, range(len(self.input_names)), torch.clone)
        self.traits.returned.clear()
        containers, tensors = map_leaves(given, torch.Tensor, lambda tensor: tensor), tensors_in(given)
        found: dict[str, torch.Tensor] = {}
        with noting_finfo(self.traits.finfo_dtypes):
            name_leaves(self.model(*given), "output", found)
        self.traits.replaced = {self._name_of(path): path for path in replaced_parts(containers, given)}
        for at, (tensor, original) in enumerate(zip(tensors, tensors_in(arguments), strict=True)):
            # An in-place ReLU changes nothing on this draw if it is all positive, and will on others.
            if tensor._version or not same_bytes(tensor, original):
                if numbers := [number for number, leaf in enumerate(found.values()) if _is_same(leaf, tensor)]:
                    self.traits.returned[at] = numbers[0]
                elif at not in self.traits.written:
                    self.traits.written.append(at)

    def answer(
        self, arguments: Sequence[Any], mode: AbstractContextManager[Any] | None = None, model: Any = None
    ) -> Output:
        """The arguments are left as they are."""
        known = [*self.traits.written, *self.traits.returned]
        given = map_storages(arguments, known, torch.clone)
        inputs = tensors_in(given)
        output = self._call(self.model if model is None else model, given, arguments, mode)
        if unknown := {at for at, each in enumerate(inputs) if each._version and at not in known}:
            raise UnknownWrite(unknown)
        return output

    def exact_answer(self, arguments: Sequence[Any]) -> Output | None:
        """In float64. None where that doesn't fit in memory, or the reference is tied to its own dtypes."""
        try:
            everything = range(len(self.input_names))
            wide = map_storages(arguments, everything, lambda t: t.to(WIDER.get(t.dtype, t.dtype), copy=True))
            mode = without_rounding(self.traits.widens_casts)
            with repeating_finfo(self.traits.finfo_dtypes):
                return self._call(in_float64(copy.deepcopy(self.model)), wide, arguments, mode)
        except Exception:
            return None

    def results_of(
        self, template: Any, returned: dict[str, torch.Tensor], written: list[torch.Tensor], arguments: Sequence[Any]
    ) -> list[ResultTensor]:
        """What is compared of a call on these arguments, whoever made it."""
        inputs, traits = tensors_in(arguments), self.traits
        names = list(returned)
        before = {names[number]: inputs[at] for at, number in traits.returned.items()}
        if hasattr(self.model, NORMAL_FORM):
            returned, written = self._in_normal_form(template, returned, written, arguments)
        return [ResultTensor.of(name, tensor, before.get(name)) for name, tensor in returned.items()] + [
            ResultTensor.of(f"the input `{self.input_names[at]}`", tensor, inputs[at])
            for at, tensor in zip(traits.written, written, strict=True)
        ]

    def _call(
        self, model: Any, given: list[Any], arguments: Sequence[Any], mode: AbstractContextManager[Any] | None
    ) -> Output:
        traits, inputs = self.traits, tensors_in(given)
        # Over the same memory, in case the reference reshapes its own in place.
        written = [inputs[at].data for at in traits.written]
        with mode or nullcontext():
            output = model(*given)
        returned: dict[str, torch.Tensor] = {}
        template = name_leaves(output, "output", returned)
        for name, path in traits.replaced.items():
            name_leaves(part_at(given, path), name, returned)
        if not returned and not written:
            raise UnfitTask("its reference returns no tensor or number, and writes to none of its inputs")
        kept = {tensor.untyped_storage().data_ptr() for tensor in _state_of(model)}
        for name, leaf in returned.items():
            # A reference that reuses its output buffer would overwrite this answer with the next.
            returned[name] = leaf.to(self.device, copy=leaf.untyped_storage().data_ptr() in kept)
        structure = flatten_results(output, given, traits.replaced, [])
        return Output(structure, returned, template, self.results_of(template, returned, written, arguments))

    def _in_normal_form(
        self, template: Any, returned: dict[str, torch.Tensor], written: list[torch.Tensor], arguments: Sequence[Any]
    ) -> tuple[dict[str, torch.Tensor], list[torch.Tensor]]:
        """The method gets copies of the written inputs as the call left them, and may change those."""
        rest, given = dict(returned), map_storages(arguments, self.traits.written, torch.clone)
        inputs = tensors_in(given)
        written = [inputs[at].copy_(tensor) for at, tensor in zip(self.traits.written, written, strict=True)]

        def value_of(leaf: NamedLeaf) -> Any:
            tensor = rest.pop(leaf.name)
            # The exact answer too must look as a submission's would.
            tensor = tensor.to(self._dtypes.setdefault(leaf.name, tensor.dtype), copy=True)
            return tensor.item() if leaf.is_number else tensor

        output, found = map_leaves(template, NamedLeaf, value_of), dict[str, torch.Tensor]()
        with CheckedIndices():
            normal = getattr(self.model, NORMAL_FORM)(output, *given)
        name_leaves(normal, f"{NORMAL_FORM}(output)", found)
        return {name: tensor.to(self.device) for name, tensor in found.items()} | rest, written

    def _name_of(self, path: Path) -> str:
        return "".join([self._roots[path[0]], *path[1:]])


def _argument_names(model: Any, count: int) -> dict[str, str]:
    """By the first step of a path. Those that `*args` collects are numbered."""
    try:
        bound = inspect.signature(model.forward).bind(*range(count)).arguments
    except ValueError:  # a TorchScript method has no signature
        bound = {"inputs": tuple(range(count))}
    names = []
    for name, value in bound.items():
        names += [f"{name}[{at}]" for at in range(len(value))] if isinstance(value, tuple) else [name]
    return {f"[{at}]": name for at, name in enumerate(names)}


def _is_same(first: torch.Tensor, second: torch.Tensor) -> bool:
    return len({(each.data_ptr(), each.shape, each.stride(), each.dtype) for each in (first, second)}) == 1


def _state_of(model: torch.nn.Module) -> list[torch.Tensor]:
    attributes = [value for module in model.modules() for value in vars(module).values()]
    tensors = [*model.buffers(), *(value for value in attributes if isinstance(value, torch.Tensor))]
    return [each for each in tensors if each.layout == torch.strided and not torch.nn.parameter.is_lazy(each)]
