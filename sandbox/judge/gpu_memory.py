"""What a judge holds of the GPU's memory, while it has the device and while it rests."""

import torch

from agent_env.sandbox.judge.admitted import AdmittedTask
from agent_env.sandbox.judge.allocator import prevent_fragmentation
from agent_env.sandbox.judge.input_generator import InputGenerator
from agent_env.sandbox.judge.planning import loop_bytes

# At rest a judge may keep this much, which saves allocating it again.
IDLE_BYTES = 1 << 30
# Pooled inputs that lie inside the reservation keep all of it from being freed. Past this they are not worth it.
PINNED_BYTES = 2 << 30
COMPARISON_BYTES = 512 << 20
# With this many times what the reference needs, a kernel that runs out of memory would do so anyway.
AMPLE_FACTOR = 4
# A judge pools a group's inputs only as long as it then holds no more than this.
SHARE_OF_FREE = 2 / 3
# Smaller pools are no reason to give a kernel that runs out of memory a second try.
LARGE_POOL_BYTES = 1 << 30


class GpuMemory:
    def __init__(self, admitted: AdmittedTask, generator: InputGenerator) -> None:
        self._admitted, self._generator = admitted, generator
        self._pooled_bytes = 0
        prevent_fragmentation(admitted.profile.workspace_bytes)

    @property
    def has_large_pools(self) -> bool:
        return self._pooled_bytes > LARGE_POOL_BYTES

    def reserve(self, may_pool: bool) -> None:
        """Torch keeps what is freed, so a runner that then takes all free memory can't starve the judge."""
        if not self._pooled_bytes:
            admitted = self._admitted
            working = admitted.working_bytes or 2 * admitted.profile.workspace_bytes
            wanted = working + loop_bytes(admitted.plan, "cuda") + COMPARISON_BYTES
            if may_pool:
                model_bytes = admitted.profile.workspace_bytes + self._generator.reference.weights.packed_bytes()
                room = room_for_pools(torch.cuda.mem_get_info()[0], wanted, model_bytes)
                self._pooled_bytes = self._generator.widen_pools(room, admitted.plan.calls)
            if admitted.working_bytes or self._pooled_bytes:
                torch.empty(wanted + self._pooled_bytes, dtype=torch.uint8, device="cuda")
        torch.cuda.reset_peak_memory_stats()

    def is_scarce(self) -> bool:
        needed = self._admitted.profile.workspace_bytes + self._admitted.plan.total_bytes
        return torch.cuda.mem_get_info()[0] < AMPLE_FACTOR * needed

    def note_working_bytes(self) -> None:
        working_bytes = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        self._admitted.working_bytes = max(self._admitted.working_bytes, working_bytes)

    def end_evaluation(self) -> None:
        if not self._pooled_bytes:
            self.release()

    def release(self) -> None:
        self._pooled_bytes = 0
        self._generator.narrow_pools()
        if _idle_bytes() > IDLE_BYTES:
            torch.cuda.empty_cache()
        for clear in (self._generator.draws.clear, self._generator.cases.clear):
            if _idle_bytes() > PINNED_BYTES:
                clear()
                torch.cuda.empty_cache()


def room_for_pools(free_bytes: int, judge_bytes: int, model_bytes: int) -> int:
    """A runner must still find ample memory, since one that runs the reference gets no second try without the pools."""
    return max(0, min(int(SHARE_OF_FREE * free_bytes), free_bytes - AMPLE_FACTOR * model_bytes) - judge_bytes)


def _idle_bytes() -> int:
    return torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
