"""Counts the work that a task's call can't do without, by watching its reference."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from agent_env.sandbox.contract.rates import Precision
from agent_env.sandbox.contract.rules import TF32_TOLERANCE_FLOOR
from agent_env.sandbox.contract.trees import tensors_in
from agent_env.sandbox.judge.bound.backward import BackwardPass
from agent_env.sandbox.judge.bound.demand import Demand, share_of
from agent_env.sandbox.judge.bound.precision import narrowest
from agent_env.sandbox.judge.bound.reads import take_notes
from agent_env.sandbox.judge.bound.roofline import Work
from agent_env.sandbox.judge.bound.trace import OperatorTrace
from agent_env.sandbox.judge.draws import Variant, map_storages
from agent_env.sandbox.judge.reference import Reference
from agent_env.sandbox.judge.shapes import Shape
from agent_env.sandbox.judge.tensors import computable, is_float8
from agent_env.sandbox.judge.tolerance import Tolerance

BUDGET_S = 10.0
# Where the work depends on the values, the least of several draws counts.
MAX_DRAWS, REDRAW_BUDGET_S, AGREEMENT = 6, 0.5, 0.01
TRIED_VARIANTS = 2
# Zeros or padding that fill this much of an input may lie where a kernel knows them to be.
NOTABLE_FILLER_SHARE = 0.1
LEAST_SEARCHED_LENGTH = 64

DrawArguments = Callable[[Variant, Shape], list[Any]]


def count_work(
    reference: Reference,
    draw: DrawArguments,
    changing: Collection[int],
    shapes: Sequence[Shape],
    tolerances: dict[Variant, list[Tolerance]],
) -> tuple[Work, ...]:
    """For each shape. It never fails: what can't be counted, or not in time, is left out."""
    started, plain = time.monotonic(), next(iter(tolerances))
    found = []
    for number, shape in enumerate(shapes, 1):
        with suppress(Exception):
            deadline = started + BUDGET_S * number / len(shapes)
            redraws_end = time.monotonic() + REDRAW_BUDGET_S / len(shapes)
            work = _least_work(reference, partial(draw, plain, shape), changing, deadline, redraws_end)
            found.append(replace(work, share=shape.share))
    precision: Precision = 8
    with suppress(Exception):
        if used := [each for work in found for each, flops in work.flops.items() if flops]:
            trials = [(partial(draw, variant, shapes[0]), each) for variant, each in tolerances.items()]
            precision = narrowest(reference, max(used), trials[:TRIED_VARIANTS][::-1])
        else:
            precision = 16 if min(each.relative for each in tolerances[plain]) >= TF32_TOLERANCE_FLOOR else 64
    return tuple(work.narrowed(precision) for work in found)


def _least_work(
    reference: Reference, draw: Callable[[], list[Any]], changing: Collection[int], deadline: float, redraws_end: float
) -> Work:
    least = work_of_call(reference, draw(), changing, deadline)
    for number in range(1, MAX_DRAWS):
        if time.monotonic() > redraws_end:
            break
        work = work_of_call(reference, draw(), changing, deadline)
        agrees = abs(work.bytes - least.bytes) <= AGREEMENT * least.bytes
        agrees &= abs(work.all_flops - least.all_flops) <= AGREEMENT * least.all_flops
        least = min(least, work, key=lambda each: (each.bytes, each.all_flops))
        if agrees and number == 1:
            break
    return least


def work_of_call(reference: Reference, arguments: list[Any], changing: Collection[int], deadline: float) -> Work:
    """`changing` has the positions of the inputs that differ from draw to draw. The arguments are left as they are."""
    written = [*reference.traits.written, *reference.traits.returned]
    given = map_storages(arguments, written, torch.clone)
    before, inputs = tensors_in(arguments), [each.data for each in tensors_in(given)]
    weights = list(reference.weights.tensors().values())
    trace = OperatorTrace([inputs[at] for at in changing], take_notes, deadline)
    sources = {trace.view_of(each).buffer for each in (*inputs, *weights)}
    varying = {trace.view_of(inputs[at]).buffer for at in changing}
    with trace:
        output = reference.model(*given)
    demand = Demand(reference.device)
    # An output that is a view of an input takes no work, and one that never changes could be kept.
    for view in map(trace.view_of, tensors_in([output, given])):
        if view.buffer not in sources and (view.varies or not trace.is_complete):
            demand.add(view, True)
    del output
    for at in written:
        demand.add(trace.view_of(inputs[at]), _differs(inputs[at], before[at]))
    written_bytes = sum(map(demand.bytes_of, demand.masks))
    if not trace.is_complete:
        return Work(written_bytes=written_bytes)
    backward = BackwardPass(demand)
    backward.run(trace.operations, deadline)
    for tensor, values in zip((*inputs, *weights), (*before, *weights), strict=True):
        if (skipped := _skippable(values)) is not None:
            demand.drop(trace.view_of(tensor), skipped)
    return Work(
        read_bytes=0 if trace.operations and written else sum(map(demand.bytes_of, varying)),
        written_bytes=written_bytes,
        weight_bytes=_weight_bytes(backward, trace, weights),
        flops=dict(backward.flops),
    )


def _weight_bytes(backward: BackwardPass, trace: OperatorTrace, weights: list[torch.Tensor]) -> dict[int, int]:
    """The weights as they are, or what the reference makes of them alone, whichever is smaller."""
    stored = {trace.view_of(each).buffer for each in weights}
    forms = []
    for demand, buffers in ((backward.demand, stored), (backward.constants, set(backward.constants.masks))):
        forms.append(by_size := Counter[int]())
        for buffer in buffers:
            by_size[buffer.unit] += demand.bytes_of(buffer)
    return dict(min(forms, key=lambda form: form.total()))


def _differs(after: torch.Tensor, before: torch.Tensor) -> torch.Tensor:
    if not after.is_complex():
        after, before = computable(after), computable(before)
    return (after != before) & (before == before)


def _skippable(values: torch.Tensor) -> torch.Tensor | None:
    """The elements that a kernel may know without reading them."""
    if values.layout != torch.strided or not values.dim() or not values.numel() or values.is_complex():
        return None
    if values.is_floating_point():
        if values.element_size() == 1 and not is_float8(values.dtype):
            return None
        filler = computable(values) == 0
    elif not values.dtype.is_signed:
        return None
    elif values.shape[-1] >= LEAST_SEARCHED_LENGTH and (values[..., 1:] >= values[..., :-1]).all():
        return values.new_ones((), dtype=torch.bool)  # sorted keys can be searched
    else:
        filler = values == -1
    return filler if share_of(filler) >= NOTABLE_FILLER_SHARE else None
