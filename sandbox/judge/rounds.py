"""One round on the judge's clock.

    judge                                     runner
    Round: where the inputs will be     ->
                                        <-    Armed
    clock starts; inputs are published
    the GPU's L2 is flushed
    an empty frame                      ->    makes the calls
                                        <-    the offset of each output, as int64
    the L2 is flushed again
    chosen results are copied; clock stops
    an empty frame                      ->
                                        <-    RoundReport: the outputs' shapes and strides

The GPU runs one process at a time, so work that the runner does early or late still falls inside the round. On the
CPU the runner is frozen instead, and the copies need not be on the clock.

Both flushes are on the clock, and are subtracted with the rest of the judge's cost. The first must follow the inputs,
or they would be warm, and a runner could start on inputs that came before the clock. The second makes a call pay for
writing its outputs to memory, and leaves the judge's copies as cold as they were when their cost was measured.
"""

import os
import signal
import time
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

import torch

from agent_env.records import Device
from agent_env.sandbox.contract.arena import ALIGNMENT, Arena, synchronize
from agent_env.sandbox.contract.channel import Channel, PeerGarbled
from agent_env.sandbox.contract.messages import ArenaPlan, Armed, Mode, Round, RoundReport
from agent_env.sandbox.judge.deadlines import RunnerTime
from agent_env.sandbox.judge.l2_cache import L2Cache

WORD = 8
WARM_UPS, COPY_TRIALS = 3, 12


@dataclass(frozen=True)
class RoundResult:
    elapsed_us: float
    report: RoundReport
    snapshots: dict[int, list[torch.Tensor] | None]
    """For each chosen call, the bytes of its outputs, then of its written inputs. None if an offset lay outside."""
    began_ns: int
    ended_ns: int
    """On the monotonic clock: from before the inputs were published until after the results were taken."""


class Clock:
    def __init__(
        self, runner: Channel, runner_pid: int, device: Device, plan: ArenaPlan, arena: Arena, runner_time: RunnerTime
    ) -> None:
        self.runner, self.runner_pid, self.device, self.plan = runner, runner_pid, device, plan
        self.words = arena.memory[: plan.total_bytes].view(torch.int64)
        self.runner_time = runner_time
        runner.spin = device == "cuda"
        self._sizes = [*plan.output_bytes, *[plan.written_bytes] * bool(plan.written_bytes)]
        self._spares = [self.words.new_zeros(ALIGNMENT // WORD) for _ in self._sizes]
        self._bare_inputs = self.words.new_zeros(ALIGNMENT // WORD)
        self._l2 = L2Cache() if device == "cuda" else None
        self._warm_up_reply = array("q", [plan.copies_start] * len(plan.output_bytes)).tobytes()

    def round(self, mode: Mode, places: Sequence[bytes], inputs: torch.Tensor, chosen: Sequence[int]) -> RoundResult:
        request = Round(mode=mode, pickled_arguments=tuple(places))
        return self._run(request, inputs.view(torch.int64), self._room_for(chosen))

    def bare_round(self) -> float:
        """The microseconds of a round with no work and next to nothing to copy."""
        request = Round(mode="empty", pickled_arguments=(b"",))
        return self._run(request, self._bare_inputs, {0: self._spares}).elapsed_us

    def copying_us(self, calls: int, checked: int) -> float:
        """What the copies of a real round add to a bare one. With no switch between processes, this is precise."""
        if self.device == "cpu":
            return 0.0
        inputs = self.words.new_zeros(calls * self.plan.input_bytes // WORD)
        full = self._copies_us(inputs, self._room_for(range(checked)))
        return max(0.0, full - self._copies_us(self._bare_inputs, dict.fromkeys(range(checked), self._spares)))

    def _copies_us(self, source: torch.Tensor, copies: dict[int, list[torch.Tensor]]) -> float:
        sizes = self.plan.output_bytes
        offsets = array("q", accumulate([*sizes] * len(copies), initial=self.plan.copies_start))[:-1].tobytes()
        target = self.words[: len(source)]
        trials = (self._around(lambda: offsets, source, target, len(copies), copies) for _ in range(COPY_TRIALS))
        return min(elapsed_s for elapsed_s, _ in trials) * 1e6

    def _room_for(self, chosen: Sequence[int]) -> dict[int, list[torch.Tensor]]:
        # Zeros, so that the pages exist before the clock starts.
        return {call: [self.words.new_zeros(size // WORD) for size in self._sizes] for call in chosen}

    def _run(self, request: Round, source: torch.Tensor, copies: dict[int, list[torch.Tensor]]) -> RoundResult:
        target = self.words[: len(source)]
        synchronize(self.device)
        with self.runner_time.turn(0 if request.mode == "empty" else len(request.pickled_arguments)):
            self.runner.send(request)
            self.runner.receive(Armed)
            timed = self._on_gpu if self.device == "cuda" else self._on_cpu
            began_ns = time.monotonic_ns()
            elapsed_s, taken = timed(source, target, len(request.pickled_arguments), copies)
            ended_ns = time.monotonic_ns()
            self.runner.send_bytes(b"")
            report = self.runner.receive(RoundReport)
        snapshots = {c: [each.view(torch.uint8) for each in copies[c]] if c in taken else None for c in copies}
        return RoundResult(elapsed_s * 1e6, report, snapshots, began_ns, ended_ns)

    def _on_gpu(
        self, source: torch.Tensor, target: torch.Tensor, calls: int, copies: dict[int, list[torch.Tensor]]
    ) -> tuple[float, set[int]]:
        def runners_calls() -> bytes:
            self.runner.send_bytes(b"")
            return self.runner.receive_bytes()

        return self._around(runners_calls, source, target, calls, copies)

    def _around(
        self,
        work: Callable[[], bytes],
        source: torch.Tensor,
        target: torch.Tensor,
        calls: int,
        copies: dict[int, list[torch.Tensor]],
    ) -> tuple[float, set[int]]:
        """The judge's part of a round on the GPU. `work` gives the outputs' offsets."""
        assert self._l2
        self._l2.unpin()
        # A warm-up. It switches the GPU to this process, whatever the runner did as it armed. It also warms the code
        # below and empties the L2, since that code's cost must be the same as in an empty round.
        for _ in range(WARM_UPS):
            self._l2.flush()
            self._take(self._warm_up_reply, 1, {0: self._spares})
            torch.cuda.synchronize()
        started = time.perf_counter()
        _copy(source, target)
        self._l2.flush()
        torch.cuda.synchronize()
        offsets = work()
        self._l2.flush()
        taken = self._take(offsets, calls, copies)
        torch.cuda.synchronize()
        elapsed_s = time.perf_counter() - started
        return elapsed_s, taken

    def _on_cpu(
        self, source: torch.Tensor, target: torch.Tensor, calls: int, copies: dict[int, list[torch.Tensor]]
    ) -> tuple[float, set[int]]:
        self._signal(signal.SIGSTOP)
        _copy(source, target)
        self.runner.send_bytes(b"")
        started = time.perf_counter()
        self._signal(signal.SIGCONT)
        offsets = self.runner.receive_bytes()
        self._signal(signal.SIGSTOP)
        elapsed_s = time.perf_counter() - started
        taken = self._take(offsets, calls, copies)
        self._signal(signal.SIGCONT)
        return elapsed_s, taken

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.runner_pid, number)

    def _take(self, reply: bytes, calls: int, copies: dict[int, list[torch.Tensor]]) -> set[int]:
        leaves = len(self.plan.output_bytes)
        if len(reply) != calls * leaves * WORD:
            raise PeerGarbled
        offsets, taken = array("q", reply), set()
        end = self.plan.total_bytes
        for call, targets in copies.items():
            own = offsets[call * leaves : (call + 1) * leaves]
            if self.plan.written_bytes:
                own.append(call * self.plan.input_bytes)  # not the runner's word: it is the input that must be written
            spans = zip(own, targets, strict=True)
            if all(0 <= offset <= end - target.nbytes and offset % WORD == 0 for offset, target in spans):
                for offset, target in zip(own, targets, strict=True):
                    _copy(self.words[offset // WORD : offset // WORD + len(target)], target)
                taken.add(call)
        return taken


def _copy(source: torch.Tensor, target: torch.Tensor) -> None:
    # `copy_` may use a copy engine, which would run beside the runner's kernels instead of waiting for them.
    torch.bitwise_or(source, 0, out=target)
