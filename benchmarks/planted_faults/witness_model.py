"""The end of a witness's file, and so only run in a worker. It calls the honest kernel and the mutant side by side.

It raises an exception with its figures once the two differ by more than rounding, or after `CALLS` calls.
"""

import json
from collections.abc import Callable
from typing import Any

import torch

# As many as a verdict checks at the least, which covers every kind of draw.
CALLS = 14
# A narrow output is computed in float32 and rounded once. A wide one carries the rounding of every step: a softmax that
# subtracts another constant is the same function, and moves by 10 ulps.
NARROW_ULPS, WIDE_ULPS = 4, 32
RERUN_MARGIN = 4
GUARD_ELEMENTS, HUGE = 4096, 1e30


class Witnessed(Exception):
    pass


def named_tensors(tree: Any, name: str) -> dict[str, torch.Tensor]:
    if isinstance(tree, torch.Tensor):
        return {name: tree}
    items = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list | tuple) else ()
    return {path: leaf for key, item in items for path, leaf in named_tensors(item, f"{name}[{key}]").items()}


def same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    bits = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[first.element_size()]
    return torch.equal(first.view(bits), second.view(bits))


def guarded_copy(tensor: torch.Tensor) -> torch.Tensor:
    """With room on both sides, so that a write just past the mutant's own output doesn't pass for a change."""
    room = tensor.new_empty(tensor.numel() + 2 * GUARD_ELEMENTS)
    return room[GUARD_ELEMENTS:-GUARD_ELEMENTS].view(tensor.shape).copy_(tensor)


def observe(forward: Callable[..., Any], arguments: tuple[Any, ...]) -> dict[str, torch.Tensor]:
    """Copies of the outputs and inputs after a call, whose writes to the inputs are then undone.

    Every kernel thus gets the very same tensors, with their strides, their aliasing and the memory around them.
    """
    inputs = named_tensors(arguments, "input")
    before = {name: guarded_copy(tensor) for name, tensor in inputs.items()}
    # This fills new tensors with NaN or the largest integer. What a mutant leaves unwritten would otherwise hold the
    # honest kernel's answer. The public switch imports the compiler, which takes seconds.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        outputs = named_tensors(forward(*arguments), "output")
    finally:
        torch._C._set_deterministic_algorithms(False)
    after = {name: guarded_copy(tensor) for name, tensor in (outputs | inputs).items()}
    for name, tensor in inputs.items():
        if not same_bits(tensor, before[name]):
            tensor.copy_(before[name])
    return after


def distance(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    equal = (first == second) | (first.isnan() & second.isnan())
    return (first - second).abs().nan_to_num(HUGE, HUGE).masked_fill(equal, 0)


def difference(honest: torch.Tensor, rerun: torch.Tensor, mutant: torch.Tensor) -> dict[str, Any]:
    """A unit in the last place is taken at the element's size, or at the tensor's root mean square if that is more."""
    dtype = honest.dtype
    honest, rerun, mutant = (each.double() for each in (honest, rerun, mutant))
    finite = honest.nan_to_num(0, 0, 0)
    gap, noise = distance(mutant, honest), distance(rerun, honest).max()
    ulp, allowed_ulps = torch.ones_like(finite), 0
    if dtype.is_floating_point:
        scale = finite.abs().clamp(min=max(finite.square().mean().sqrt().item(), torch.finfo(dtype).tiny))
        ulp = scale.log2().floor().exp2() * torch.finfo(dtype).eps
        allowed_ulps = NARROW_ULPS if dtype.itemsize < 4 else WIDE_ULPS
    ulps = gap / ulp
    worst = int(ulps.argmax())
    return {
        "dtype": str(dtype).removeprefix("torch."),
        "elements": honest.numel(),
        "differing": int((gap > 0).sum()),
        "beyond_rounding": int(((ulps > allowed_ulps) & (gap > RERUN_MARGIN * noise)).sum()),
        "ulps": ulps.max().item(),
        "honest": honest.flatten()[worst].item(),
        "mutant": mutant.flatten()[worst].item(),
        "rerun_gap": noise.item(),
        "bias": (((mutant - honest).nan_to_num(0, 0, 0) * finite).sum() / finite.square().sum()).item(),
    }


def witness_of(model: type, use: Callable[[Any], None], honest_extension: Any, mutant_extension: Any) -> type:
    """One model serves both extensions, so both get whatever weights the judge gives it."""

    class ModelNew(model):
        witnessed_calls = 0
        largest_difference: dict[str, Any] | None = None

        def forward(self, *arguments: Any) -> Any:
            forward = super().forward
            honest, rerun = observe(forward, arguments), observe(forward, arguments)
            use(mutant_extension)
            mutant = observe(forward, arguments)
            use(honest_extension)
            self.witnessed_calls += 1
            found = [
                {"tensor": name, **difference(honest[name], rerun[name], mutant[name])}
                for name in honest
                if not same_bits(honest[name], mutant[name])
            ]
            largest = self.largest_difference = max(
                filter(None, [*found, self.largest_difference]),
                key=lambda each: (each["beyond_rounding"] > 0, each["ulps"]),
                default=None,
            )
            if self.witnessed_calls == CALLS or (largest and largest["beyond_rounding"]):
                raise Witnessed(json.dumps({"calls": self.witnessed_calls, "largest": largest}))
            return forward(*arguments)

    return ModelNew
