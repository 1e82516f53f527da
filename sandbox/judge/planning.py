"""How much memory an evaluation gets, and how many calls fit in a round."""

import torch

from agent_env.records import Device
from agent_env.sandbox.contract.arena import round_up
from agent_env.sandbox.contract.messages import ArenaPlan
from agent_env.sandbox.judge.admission import AdmissionResult
from agent_env.sandbox.judge.reference import Reference

# The judge's own cost is measured for each of these, so there are few.
CALLS_PER_ROUND = (1, 8, 32, 128)
MAX_ROUND_BYTES = {"cuda": 1536 << 20, "cpu": 64 << 20}
MANY_CALL_ROUNDS, CHECKED_PER_ROUND = 8, 2
MAX_ROUND_DRAW_S = 0.15
MAX_CALLS_FOR_EACH_SHAPE = 32
BATCHES_SHARE_OF_GPU, BATCHES_HOST_BYTES = 1 / 32, 256 << 20
SPARE_HEAP_BYTES = 256 << 20
MAX_HEAP_SHARE_OF_GPU = 0.25


def plan_arena(reference: Reference, profile: AdmissionResult) -> ArenaPlan:
    outputs = sum(profile.output_bytes)
    calls = max(
        calls
        for calls in CALLS_PER_ROUND
        if calls == 1
        or (
            calls * (profile.input_bytes + outputs) <= MAX_ROUND_BYTES[reference.device]
            and calls * profile.draw_s <= MAX_ROUND_DRAW_S
            and (len(profile.shapes) == 1 or calls <= MAX_CALLS_FOR_EACH_SHAPE)
        )
    )
    # Intermediates share the heap. When it is full, outputs land outside and are copied in at the submission's cost.
    if reference.device == "cuda":
        wanted = calls * outputs * 9 // 8 + max(profile.workspace_bytes, outputs) + SPARE_HEAP_BYTES
        heap = min(wanted, int(torch.cuda.mem_get_info()[1] * MAX_HEAP_SHARE_OF_GPU))
    else:
        heap = (calls + 8) * outputs + 8 * profile.input_bytes + SPARE_HEAP_BYTES
    parameters = reference.weights.packed_bytes()
    # The parameters pass through the same memory before anything else is in it.
    heap = max(heap, parameters - calls * (profile.input_bytes + outputs))
    return ArenaPlan(
        calls=calls,
        input_bytes=profile.input_bytes,
        written_bytes=profile.written_bytes,
        output_bytes=profile.output_bytes,
        heap_bytes=round_up(heap),
    )


def round_sizes(plan: ArenaPlan) -> list[int]:
    return [calls for calls in CALLS_PER_ROUND if calls <= plan.calls]


def rounds_at_once(plan: ArenaPlan, calls: int, device: Device) -> int:
    """How many rounds' inputs, answers and outputs the judge holds together."""
    room = (
        torch.cuda.get_device_properties(0).total_memory * BATCHES_SHARE_OF_GPU
        if device == "cuda"
        else BATCHES_HOST_BYTES
    )
    return max(1, int(room / _round_bytes(plan, calls)))


def loop_bytes(plan: ArenaPlan, device: Device) -> int:
    """What the judge needs for rounds of many calls, which a slow reference never ran."""
    rounds = min(MANY_CALL_ROUNDS, rounds_at_once(plan, plan.calls, device)) + 1
    return rounds * _round_bytes(plan, plan.calls) if plan.calls > 1 else 0


def _round_bytes(plan: ArenaPlan, calls: int) -> int:
    return calls * plan.input_bytes + 2 * min(calls, CHECKED_PER_ROUND) * (sum(plan.output_bytes) + plan.written_bytes)
