"""Runs a task on tensors that have shapes and no memory, and counts the bytes that real ones would take."""

import weakref
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
# Tensors up to this size keep their values, since those may decide a shape or the length of a loop.
REAL_ELEMENTS = 1 << 14


class Footprint(NamedTuple):
    input_bytes: int
    parameter_bytes: int
    output_bytes: int
    working_bytes: int
    operators: int
    dtypes: frozenset
    outputs: list


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _bytes(tree):
    return sum(tensor.nbytes for tensor in _tensors(tree))


def _layout(tensor):
    return tensor.shape, tensor.stride(), tensor.dtype


def _new_hollow(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _hollow(tensor):
    return tensor if tensor.is_meta else _new_hollow(tensor)


def _largest_result(operator, args, kwargs):
    """For operators whose result's shape depends on values."""
    if operator is aten.bincount.default:
        weights = args[1] if len(args) > 1 else None
        return (args[0].long() if weights is None else weights).new_empty(args[2] if len(args) > 2 else 0)
    if operator is aten.nonzero.default:
        return args[0].new_empty(args[0].numel(), args[0].dim(), dtype=torch.long)
    return operator(*args, **kwargs)


class _Counting(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.held = self.peak = self.operators = 0
        self._storages, self._results = weakref.WeakSet(), {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = self._run(operator, args, kwargs or {})
        self.operators += not operator.is_view
        for storage in (tensor.untyped_storage() for tensor in _tensors(result) if tensor.layout == torch.strided):
            if storage not in self._storages:
                self._storages.add(storage)
                self._hold(storage.nbytes())
                weakref.finalize(storage, self._hold, -storage.nbytes())
        return result

    def _hold(self, size):
        self.held += size
        self.peak = max(self.peak, self.held)

    def _run(self, operator, args, kwargs):
        real = not any(tensor.is_meta for tensor in _tensors((args, kwargs))) and str(kwargs.get("device")) != "meta"
        changes_its_argument = operator._schema.is_mutable
        if real and (operator.is_view or changes_its_argument or torch.Tag.data_dependent_output in operator.tags):
            return operator(*args, **kwargs)
        if real and torch.Tag.dynamic_output_shape in operator.tags and operator is not aten.index.Tensor:
            return operator(*args, **kwargs)
        hollow_args, hollow_kwargs = tree_map_only(torch.Tensor, _hollow, (args, kwargs))
        if any(argument.name == "device" for argument in operator._schema.arguments):
            hollow_kwargs["device"] = torch.device("meta")
        result = self._hollow_result(operator, hollow_args, hollow_kwargs)
        if real and all(tensor.numel() <= REAL_ELEMENTS for tensor in _tensors(result)):
            return operator(*args, **kwargs)
        return args[0] if changes_its_argument else result

    def _hollow_result(self, operator, args, kwargs):
        """Working out a shape is slow, and a loop asks for the same ones again and again."""
        if operator.is_view:
            return operator(*args, **kwargs)
        call = repr((operator, tree_map_only(torch.Tensor, _layout, (args, kwargs))))
        if call not in self._results:
            self._results[call] = _largest_result(operator, args, kwargs)
        return tree_map_only(torch.Tensor, _new_hollow, self._results[call])


def model_and_inputs(task):
    module = {"__name__": "task"}
    exec(compile(task.source, task.id, "exec"), module)
    return module["Model"](*module["get_init_inputs"]()), module["get_inputs"]()


def footprint(task):
    with torch.no_grad(), _Counting() as counting:
        model, inputs = model_and_inputs(task)
        state = [*model.parameters(), *model.buffers()]
        before, counting.peak, counting.operators = counting.held, counting.held, 0
        outputs = _tensors(model(*inputs))
    dtypes = frozenset(tensor.dtype for tensor in _tensors((inputs, state, outputs)))
    return Footprint(
        _bytes(inputs), _bytes(state), _bytes(outputs), counting.peak - before, counting.operators, dtypes, outputs
    )
