"""A judge: one process that holds one task, and evaluates one runner at a time."""

import gc
import os
import pickle
import socket
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import torch

from agent_env.records import Failure, Seeds
from agent_env.sandbox.contract.arena import Arena
from agent_env.sandbox.contract.channel import MAX_UNTRUSTED_FRAME_BYTES, Channel, PeerGarbled, PeerGone, PeerLate
from agent_env.sandbox.contract.messages import (
    Admit,
    Admitted,
    Describe,
    Described,
    Evaluate,
    EvaluationResult,
    JudgeFailed,
    PauseBuilds,
    Timed,
    Trying,
)
from agent_env.sandbox.contract.models import describe_error, seed_everything
from agent_env.sandbox.contract.stages import NEEDS, EvaluationStage, Need, need_of
from agent_env.sandbox.contract.trees import TASK_MODULE
from agent_env.sandbox.judge.admission import admit
from agent_env.sandbox.judge.admitted import AdmittedTask
from agent_env.sandbox.judge.errors import Failed, UnfitTask
from agent_env.sandbox.judge.examination import Examination
from agent_env.sandbox.judge.planning import loop_bytes, plan_arena
from agent_env.sandbox.judge.reference import Reference, init_args_of, load_task, secret_seed
from agent_env.sandbox.judge.rounds import Clock
from agent_env.sandbox.judge.supply import Supply

# Between examinations a judge may keep this much, which saves allocating it again.
IDLE_GPU_BYTES = 1 << 30
# Pooled draws that lie inside the reservation keep all of it from being freed. Past this they are not worth it.
PINNED_GPU_BYTES = 2 << 30
COMPARISON_BYTES = 512 << 20
# With this many times what the reference needs, a kernel that runs out of memory would do so anyway.
AMPLE_MEMORY_FACTOR = 4
KEPT_BARE_ROUNDS = 80
LIED = "The submission interfered with the messages between its process and the judge."


def serve(supervisor: Channel) -> None:
    """Any failure ends the process, since it may have ended the CUDA context."""
    # A judge uses one stream, and with one queue its CUDA context starts and ends in half the time.
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
    request = supervisor.receive(Describe, Admit)
    try:
        if isinstance(request, Describe):
            supervisor.send(Described(pickled_init_args=init_args_of(load_task(request.source))))
            return
        judge = Judge(request, supervisor)
        supervisor.send(Admitted())
        while True:
            evaluation = supervisor.receive(Evaluate)
            runner = Channel(socket.socket(fileno=supervisor.receive_fds(1)[0]), MAX_UNTRUSTED_FRAME_BYTES)
            with closing(runner):
                supervisor.send(judge.evaluate(evaluation, runner))
    except UnfitTask as error:
        supervisor.send(JudgeFailed.because(str(error)))
    except torch.OutOfMemoryError:
        supervisor.send(JudgeFailed.because("it doesn't fit in the free memory of this GPU", out_of_memory=True))
    except (Exception, SystemExit) as error:
        supervisor.send(JudgeFailed.because(describe_error(error, TASK_MODULE)))


class Judge:
    def __init__(self, request: Admit, supervisor: Channel) -> None:
        self.device, self.supervisor = request.device, supervisor
        if request.admission:
            self.admitted: AdmittedTask = pickle.loads(request.admission)
            reference = Reference(request.source, request.device, request.tf32, self.admitted.traits)
        else:
            reference = Reference(request.source, request.device, request.tf32)
            profile = admit(reference, request.fatal_draws, lambda draw: supervisor.send(Trying(draw=draw)))
            self.admitted = AdmittedTask(reference.traits, profile, plan_arena(reference, profile))
        self.bare_us = deque[float](maxlen=KEPT_BARE_ROUNDS)
        self.supply = Supply(reference, self.admitted.profile)
        if request.admission and self.device == "cuda":
            # Libraries keep a workspace from their first call, which must not land inside the reservation and pin it.
            reference.answer(self.supply.new_draw(self.supply.kind(0)).arguments)
        self._release_memory()

    def evaluate(self, request: Evaluate, runner: Channel) -> EvaluationResult:
        admitted = self.admitted
        seeds = Seeds(weights=admitted.traits.weights_seed, inputs=secret_seed())
        seed_everything(seeds.inputs)
        # A collection in the middle of a round would be charged to the kernel.
        gc.disable()
        with closing(Arena(self.device, admitted.plan.total_bytes)) as arena:
            self._reserve_memory()
            scarce = self._memory_is_scarce()
            clock = Clock(runner, request.runner_pid, self.device, admitted.plan, arena, request.run_s)
            examination = Examination(self.supply, arena, clock, admitted.copying_us, self.bare_us, self._pause_builds)
            result = self._run_stages(examination, request)
            learnt: dict[str, object] = {
                "seeds": seeds,
                "accuracy": examination.checks.accuracy,
                "memory_was_scarce": scarce,
            }
            del clock, examination
        gc.enable()
        self.supply.next_runner(may_have_leaked=not request.is_reference and bool(result.failure or result.runner_gone))
        if request.is_reference and "time" in request.stages:
            if self.device == "cuda":
                working_bytes = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
                admitted.working_bytes = max(admitted.working_bytes, working_bytes)
            learnt["admission"] = pickle.dumps(admitted)
        self._release_memory()
        return result.model_copy(update=learnt)

    def _run_stages(self, examination: Examination, request: Evaluate) -> EvaluationResult:
        measured: dict[str, Any] = {}
        try:
            examination.connect()
            if "time" in request.stages:
                examination.measure_own_cost()
            for number, stage in enumerate(request.stages, 1):
                measured |= self._run_stage(examination, stage, measured)
                if NEEDS[stage] is Need.WHOLE and need_of(request.stages[number:]) < Need.WHOLE:
                    self.supervisor.send(Timed())
            return EvaluationResult(**measured)
        except Failed as failure:
            return EvaluationResult(failure=Failure(failure.outcome, failure.cause, "run"))
        except PeerGone:
            return EvaluationResult(runner_gone=True)
        except PeerLate:
            return EvaluationResult(
                failure=Failure("timeout", f"Running it took more than {request.run_s:g} s.", "run")
            )
        except PeerGarbled:
            return EvaluationResult(failure=Failure("rejected", LIED, "run"))

    def _run_stage(self, examination: Examination, stage: EvaluationStage, measured: dict[str, Any]) -> dict[str, Any]:
        """The fields of the result that it measures."""
        match stage:
            case "check":
                examination.first_calls()
                return {}
            case "time":
                return {"timing": examination.measure(), "bytes_moved": self.admitted.profile.bytes_moved}
            case "attribute":
                library_us = examination.library_us()
                share = None if library_us is None else min(1.0, library_us / measured["timing"].call_us)
                return {"library_share": share}
            case "profile":
                return {"kernels": examination.profile()}

    @contextmanager
    def _pause_builds(self) -> Iterator[None]:
        self.supervisor.send(PauseBuilds(on=True))
        self.supervisor.receive(PauseBuilds)
        try:
            yield
        finally:
            self.supervisor.send(PauseBuilds(on=False))

    def _reserve_memory(self) -> None:
        """Torch keeps what is freed, so a runner that then takes all free memory can't starve the judge."""
        if self.device == "cuda":
            if working_bytes := self.admitted.working_bytes:
                wanted = working_bytes + loop_bytes(self.admitted.plan, self.device) + COMPARISON_BYTES
                torch.empty(wanted, dtype=torch.uint8, device="cuda")
            torch.cuda.reset_peak_memory_stats()

    def _memory_is_scarce(self) -> bool:
        needed = self.admitted.profile.workspace_bytes + self.admitted.plan.total_bytes
        return self.device == "cuda" and torch.cuda.mem_get_info()[0] < AMPLE_MEMORY_FACTOR * needed

    def _release_memory(self) -> None:
        if self.device == "cuda" and _idle_gpu_bytes() > IDLE_GPU_BYTES:
            torch.cuda.empty_cache()
            if _idle_gpu_bytes() > PINNED_GPU_BYTES:
                self.supply.draws.clear()
                torch.cuda.empty_cache()


def _idle_gpu_bytes() -> int:
    return torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
