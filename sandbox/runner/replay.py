"""Finds out whether a submission's own kernels contribute to its result.

Every torch operator that a call makes, from Python or C++, is repeated on a shadow of its tensors. The submission's
own kernels never touch the shadows. So if the output's shadow equals the output, those kernels added nothing.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from agent_env.records import Device
from agent_env.sandbox.attribution.primitives import kind_of_operator
from agent_env.sandbox.contract.accounts import PRIMITIVES
from agent_env.sandbox.contract.arena import dtype_name, synchronize
from agent_env.sandbox.contract.messages import Load
from agent_env.sandbox.contract.operators import OperatorMode, name_of
from agent_env.sandbox.contract.rules import TOLERANCE_FLOOR
from agent_env.sandbox.contract.trees import flatten_results, map_leaves, tensors_in

# Listed on import, before a submission can register operators of its own.
LIBRARIES = {name.partition("::")[0] for name in torch._C._dispatch_get_all_op_names()}
FILLS = ("full", "new_full", "fill", "scalar_tensor")
MAX_NOTED_VALUES = 256
ALLOCATIONS = ("empty", "new_empty", "zeros", "new_zeros")
TOKEN_SHARE_OF_A_ROW = 0.25
LATEST_SHADOWS, COMPARED_SHADOWS = 32, 5
CHUNK = 1 << 24


class ShadowReplay(OperatorMode):
    """Lives across calls. A buffer that the model keeps then has a shadow from before its kernels last wrote to it."""

    def __init__(self, device: Device) -> None:
        super().__init__()
        self.device = device
        self.shadows: dict[StorageWeakRef, torch.UntypedStorage] = {}
        self.calls = 0
        self.diverged = False
        self.constants: set[str] = set()
        """The numbers that a call put into tensors."""
        self.read_a_number = self.met_a_primitive = False
        self._tidied_at = 0

    def own_kernels_contribute(self, model: Callable[..., Any], arguments: Sequence[Any], request: Load) -> bool:
        earlier_constants = self.constants
        self.diverged, self.constants, self.read_a_number = False, set(), False
        self._forget_freed()
        inputs = tensors_in(arguments)
        for tensor in inputs:
            self.shadows[StorageWeakRef(tensor.untyped_storage())] = tensor.untyped_storage().clone()
        leaves = [inputs[position] for position in request.written]
        with self:
            flatten_results(model(*arguments), arguments, request.replaced, leaves)
        synchronize(self.device)
        # A write to an input may be meant for a few of its elements.
        agree = (_close(leaf, self._shadow(leaf, plain_copies=True), not request.written) for leaf in leaves)
        contribute = self.diverged or not all(agree)
        self.calls += 1
        # A number that changes with the inputs, and that no operator gave, was computed by the submission's own code.
        is_a_few_numbers = sum(leaf.numel() for leaf in leaves) <= MAX_NOTED_VALUES
        return contribute or (is_a_few_numbers and self.constants != earlier_constants and not self.read_a_number)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace not in LIBRARIES:
            # Past the dispatcher's hook for this mode, and then in it again, to follow what a custom operator calls.
            with self:
                on_gpu = any(tensor.is_cuda for tensor in tensors_in((args, kwargs)))
                key = torch._C.DispatchKey.CUDA if on_gpu else torch._C.DispatchKey.CPU
                return func.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)
        self.met_a_primitive |= kind_of_operator(name_of(func)) in PRIMITIVES
        if func.is_view and (view := self._view(func, args, kwargs)) is not None:
            return view
        kinds = (float, int) if func.__name__.startswith(FILLS) else float
        self.constants |= {repr(value) for value in args if isinstance(value, kinds)}
        shadow_args, shadow_kwargs = map_leaves((args, kwargs), torch.Tensor, lambda t: self._shadow(t, True))
        # Only now, since an argument may be a plain copy of a tensor that has just been freed.
        self._forget_freed()
        allocates = func.__name__.startswith(ALLOCATIONS)
        result = func(*args, **kwargs)
        if not self.diverged:
            try:
                self._follow(result, func(*shadow_args, **shadow_kwargs), allocates)
            except RuntimeError:
                self.diverged = True
        return result

    def _view(self, func: Any, args: Any, kwargs: Any) -> Any:
        """None if it made a copy after all, as `reshape` and `contiguous` may."""
        # torch.tensor(...) announces a constant that was written without any operator.
        if constant := func is torch.ops.aten.lift_fresh.default:
            self.constants.add(repr(args[0].reshape(-1)[:MAX_NOTED_VALUES].tolist()))
        for tensor in tensors_in(args):
            self._shadow(tensor, known=constant)
        result = func(*args, **kwargs)
        known = (
            t.layout != torch.strided or StorageWeakRef(t.untyped_storage()) in self.shadows for t in tensors_in(result)
        )
        return result if all(known) else None

    def _follow(self, result: Any, shadow_result: Any, allocates: bool) -> None:
        # A number that leaves the tensors steers the rest of the call, which the shadows can't follow.
        if isinstance(result, bool | int | float):
            self.read_a_number = True
            self.diverged |= result != shadow_result
        for real, shadow in zip(tensors_in(result), tensors_in(shadow_result), strict=True):
            self.diverged |= real.shape != shadow.shape
            if real.layout == torch.strided:
                self.shadows[StorageWeakRef(real.untyped_storage())] = shadow.untyped_storage()
                if allocates:
                    shadow.zero_()

    def _shadow(self, tensor: torch.Tensor, plain_copies: bool = False, known: bool = False) -> torch.Tensor:
        if tensor.layout != torch.strided or tensor.is_meta:
            return tensor
        storage = tensor.untyped_storage()
        if (key := StorageWeakRef(storage)) not in self.shadows:
            # After the first call, memory that no operator has ever seen can only be a kernel's own.
            self.shadows[key] = storage.clone() if known or not self.calls else storage.clone().fill_(0)
        if plain_copies and not _same(storage, self.shadows[key]):
            # A kernel that only copied a tensor has computed nothing.
            copied = (shadow for shadow in self._latest(storage.nbytes()) if shadow is not self.shadows[key])
            if original := next((shadow for shadow in copied if _same(storage, shadow)), None):
                self.shadows[key].copy_(original)
        view = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        return view.set_(self.shadows[key], tensor.storage_offset(), tensor.shape, tensor.stride())

    def _latest(self, size: int) -> list[torch.UntypedStorage]:
        """A loop may keep thousands alive, and to look at them all for each operator would take minutes."""
        latest = islice(reversed(self.shadows.values()), LATEST_SHADOWS)
        return [shadow for shadow in latest if shadow.nbytes() == size][:COMPARED_SHADOWS]

    def _forget_freed(self) -> None:
        if len(self.shadows) <= LATEST_SHADOWS or len(self.shadows) > self._tidied_at * 9 // 8:
            self.shadows = {key: shadow for key, shadow in self.shadows.items() if not key.expired()}
            self._tidied_at = len(self.shadows)


def _same(first: torch.UntypedStorage, second: torch.UntypedStorage) -> bool:
    if (first.nbytes(), first.device) != (second.nbytes(), second.device):
        return False
    a, b = (torch.empty(0, dtype=torch.uint8, device=each.device).set_(each) for each in (first, second))
    return all(torch.equal(x, y) for x, y in zip(a.split(CHUNK * 16), b.split(CHUNK * 16), strict=True))


def _close(output: torch.Tensor, shadow: torch.Tensor, tolerant: bool) -> bool:
    """Not exactly: atomics vary, and a kernel that only rewrites what a library computed changes the last bits.

    Nor need every element be. A kernel that mends a few has done less than one that sets a matrix's diagonal.
    """
    floor, differing = TOLERANCE_FLOOR.get(dtype_name(output.dtype)), 0
    for real, replayed in zip(output.reshape(-1).split(CHUNK), shadow.reshape(-1).split(CHUNK), strict=True):
        if floor:
            typical = real.nan_to_num(0.0, 0.0, 0.0).abs().float().mean().nan_to_num().item()
            differing += int((~torch.isclose(real, replayed, rtol=floor, atol=floor * typical, equal_nan=True)).sum())
        else:
            differing += int((real.float() != replayed.float() if real.is_floating_point() else real != replayed).sum())
    most = TOKEN_SHARE_OF_A_ROW * output.numel() ** 0.5 if tolerant else 0
    return not differing or (differing <= most and not _is_a_fill(shadow))


def _is_a_fill(shadow: torch.Tensor) -> bool:
    """Then the few elements that a kernel set are all that there is to the result."""
    values = shadow.reshape(-1).contiguous().view(torch.uint8).view(-1, shadow.element_size())
    return all(bool((part == values[0]).all()) for part in values.split(CHUNK))
