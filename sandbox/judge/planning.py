"""How much memory an evaluation gets, and how many calls fit in a round."""

import torch

from agent_env.records import Device
from agent_env.sandbox.contract.arena import round_up
from agent_env.sandbox.contract.messages import ArenaPlan
from agent_env.sandbox.judge.admission import AdmissionResult
from agent_env.sandbox.judge.reference import Reference

# The judge's own cost is measured for each of these, so there are few.
CALLS_PER_ROUND = {"cuda": (1, 4, 8, 16, 32, 128), "cpu": (1, 8, 32, 128)}
SMALL_ROUND_BYTES = {"cuda": 1536 << 20, "cpu": 64 << 20}
# A round on the GPU varies by some 15 µs whatever its length, so large calls too must be timed several at once.
LARGE_ROUND_SHARE_OF_GPU, MAX_CALLS_IN_A_LARGE_ROUND = 0.11, 32
# Large rounds take up to half of the GPU, which a model with large weights or intermediates may need for itself.
MAX_MODEL_SHARE_FOR_LARGE_ROUNDS = 0.1
MANY_CALL_ROUNDS, LARGE_ROUNDS, CHECKED_PER_ROUND = 8, 4, 2
MAX_ROUND_DRAW_S = 0.15
MAX_CALLS_FOR_EACH_SHAPE = 32
BATCHES_SHARE_OF_GPU, BATCHES_HOST_BYTES = 1 / 32, 256 << 20
SPARE_HEAP_BYTES = 256 << 20
MAX_HEAP_SHARE_OF_GPU = 0.25


def plan_arena(reference: Reference, profile: AdmissionResult) -> ArenaPlan:
    outputs, gpu_bytes = sum(profile.output_bytes), torch.cuda.mem_get_info()[1] if reference.device == "cuda" else 0
    parameters = reference.weights.packed_bytes()
    calls = most_calls(profile, reference.device, gpu_bytes, parameters)
    # Intermediates share the heap. When it is full, outputs land outside and are copied in at the submission's cost.
    if reference.device == "cuda":
        wanted = calls * outputs * 9 // 8 + max(profile.workspace_bytes, outputs) + SPARE_HEAP_BYTES
        heap = min(wanted, int(gpu_bytes * MAX_HEAP_SHARE_OF_GPU))
    else:
        heap = (calls + 8) * outputs + 8 * profile.input_bytes + SPARE_HEAP_BYTES
    # The parameters pass through the same memory before anything else is in it.
    heap = max(heap, parameters - calls * (profile.input_bytes + outputs))
    return ArenaPlan(
        calls=calls,
        input_bytes=profile.input_bytes,
        written_bytes=profile.written_bytes,
        output_bytes=profile.output_bytes,
        heap_bytes=round_up(heap),
    )


def most_calls(profile: AdmissionResult, device: Device, gpu_bytes: int, weight_bytes: int) -> int:
    leaves_room = profile.workspace_bytes + weight_bytes <= MAX_MODEL_SHARE_FOR_LARGE_ROUNDS * gpu_bytes

    def fit(calls: int) -> bool:
        round_bytes = calls * (profile.input_bytes + sum(profile.output_bytes))
        may_be_large = leaves_room and calls <= MAX_CALLS_IN_A_LARGE_ROUND and len(profile.shapes) == 1
        return (
            round_bytes <= max(SMALL_ROUND_BYTES[device], may_be_large * LARGE_ROUND_SHARE_OF_GPU * gpu_bytes)
            and calls * profile.draw_s <= MAX_ROUND_DRAW_S
            and (len(profile.shapes) == 1 or calls <= MAX_CALLS_FOR_EACH_SHAPE)
        )

    return max(filter(fit, CALLS_PER_ROUND[device]), default=1)


def round_sizes(plan: ArenaPlan, device: Device) -> list[int]:
    return [calls for calls in CALLS_PER_ROUND[device] if calls <= plan.calls]


def small_round_sizes(plan: ArenaPlan, device: Device) -> list[int]:
    """The others cost so much to draw that few of them are timed, and none is traced."""
    fitting = SMALL_ROUND_BYTES[device] // (plan.input_bytes + sum(plan.output_bytes))
    return [calls for calls in round_sizes(plan, device) if calls <= max(1, fitting)]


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
