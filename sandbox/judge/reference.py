"""A task file, loaded: its model, its inputs and its answers."""

import copy
import inspect
import io
import pickle
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from agent_env.records import Device
from agent_env.sandbox.contract.models import build_model, import_source, seed_everything
from agent_env.sandbox.contract.trees import flatten_output, map_leaves, tensors_in

TASK_MODULE = "task"
WIDER = {torch.float16: torch.float64, torch.bfloat16: torch.float64, torch.float32: torch.float64}


class UnfitTask(Exception):
    pass


@dataclass(frozen=True)
class Output:
    structure: str
    leaves: list[torch.Tensor]


@dataclass(frozen=True)
class Origin:
    """What a model is built from."""

    pickled_init_args: bytes
    weights_seed: int


def load_task(source: str) -> ModuleType:
    module = import_source(TASK_MODULE, source)
    if missing := [name for name in ("Model", "get_inputs", "get_init_inputs") if not hasattr(module, name)]:
        raise UnfitTask(f"it doesn't define {' or '.join(missing)}")
    return module


def pickle_init_args(module: ModuleType) -> bytes:
    pickled = io.BytesIO()
    _InitArgsPickler(pickled).dump(list(module.get_init_inputs() or ()))
    return pickled.getvalue()


class _InitArgsPickler(pickle.Pickler):
    """A runner never sees the task, so an object of one of its classes, such as a config, travels as its attributes."""

    def reducer_override(self, value: Any) -> Any:
        if type(value).__module__ != TASK_MODULE:
            return NotImplemented
        attributes = {name: getattr(value, name) for name in dir(value) if not name.startswith("_")}
        return SimpleNamespace, (), {name: each for name, each in attributes.items() if not inspect.ismethod(each)}


def secret_seed() -> int:
    # Small enough to survive JSON readers that hold numbers as doubles.
    return secrets.randbits(53)


class Reference:
    def __init__(self, source: str, device: Device, origin: Origin | None = None) -> None:
        self.device = device
        self.module = load_task(source)
        seed_everything(secret_seed())
        self.origin = origin = origin or Origin(pickle_init_args(self.module), secret_seed())
        self.model = build_model(self.module.Model, pickle.loads(origin.pickled_init_args), origin.weights_seed, device)
        self.mutated: set[int] = set()
        """Positions, among the input tensors, of those that the reference writes to."""
        # The runner learns the weights' seed, so the inputs must not follow from it.
        seed_everything(secret_seed())
        self._draw_on: Device = device
        try:
            self.draw_inputs()
        except (RuntimeError, TypeError) as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            # Tasks are written for the CPU, and one that hands a tensor to numpy can only draw there.
            self._draw_on = "cpu"

    def draw_inputs(self) -> list[Any]:
        if self._draw_on == "cpu":
            return list(self.module.get_inputs())
        with torch.device(self._draw_on):
            return list(self.module.get_inputs())

    def fixed_inputs(self, arguments: Sequence[Any]) -> set[int]:
        """Positions, among the input tensors, of those that the task names in `FIXED_INPUTS`."""
        declared = getattr(self.module, "FIXED_INPUTS", ())
        declared = {declared} if isinstance(declared, str) else set(declared)
        if not declared:
            return set()
        given = inspect.signature(self.model.forward).bind(*arguments).arguments
        if unknown := declared - given.keys():
            raise UnfitTask(f"FIXED_INPUTS names {min(map(repr, unknown))}, which is not an argument of forward")
        fixed = {id(tensor) for name in declared for tensor in tensors_in(given[name])}
        return {position for position, tensor in enumerate(tensors_in(arguments)) if id(tensor) in fixed}

    def answer(self, arguments: Sequence[Any]) -> Output:
        spared = {id(tensor) for position, tensor in enumerate(tensors_in(arguments)) if position in self.mutated}
        copies = map_leaves(arguments, torch.Tensor, lambda tensor: tensor.clone() if id(tensor) in spared else tensor)
        output = self._call(self.model, copies)
        kept = {tensor.untyped_storage().data_ptr() for tensor in _state_of(self.model)}
        # A reference that reuses its output buffer would overwrite this answer with the next.
        leaves = [leaf.clone() if leaf.untyped_storage().data_ptr() in kept else leaf for leaf in output.leaves]
        return Output(output.structure, leaves)

    def answer_in_float64(self, arguments: Sequence[Any]) -> Output | None:
        """None where that doesn't fit in memory, or the reference is tied to its own dtypes."""
        try:
            wide = map_leaves(arguments, torch.Tensor, lambda t: t.to(WIDER.get(t.dtype, t.dtype), copy=True))
            return self._call(copy.deepcopy(self.model).double(), wide)
        except Exception:
            return None

    def _call(self, model: Any, arguments: Sequence[Any]) -> Output:
        leaves: list[torch.Tensor] = []
        structure = flatten_output(model(*arguments), leaves)
        if not leaves or "a " in structure or any(leaf.layout != torch.strided for leaf in leaves):
            raise UnfitTask(f"its reference must return dense tensors or numbers, and returns {structure}")
        return Output(structure, [leaf.to(self.device) for leaf in leaves])


def _state_of(model: torch.nn.Module) -> list[torch.Tensor]:
    attributes = [value for module in model.modules() for value in vars(module).values()]
    return [*model.buffers(), *(value for value in attributes if isinstance(value, torch.Tensor))]
