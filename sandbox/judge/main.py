"""A judge: one process that holds one task, and examines one runner at a time."""

import gc
import os
import pickle
import socket
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager

import torch

from agent_env.records import Seeds
from agent_env.sandbox.contract.arena import Arena
from agent_env.sandbox.contract.channel import MAX_UNTRUSTED_FRAME_BYTES, Channel, PeerGarbled, PeerGone, PeerLate
from agent_env.sandbox.contract.messages import (
    Admit,
    Admitted,
    Describe,
    Described,
    Examine,
    Findings,
    Hush,
    Purpose,
    Timed,
    Trying,
    Unfit,
)
from agent_env.sandbox.contract.models import describe_error, seed_everything
from agent_env.sandbox.contract.trees import TASK_MODULE
from agent_env.sandbox.judge.admission import admit
from agent_env.sandbox.judge.dossier import Dossier
from agent_env.sandbox.judge.errors import Failed, UnfitTask
from agent_env.sandbox.judge.evaluator import Evaluator
from agent_env.sandbox.judge.input_generator import InputGenerator
from agent_env.sandbox.judge.planning import loop_bytes, plan_arena
from agent_env.sandbox.judge.reference import Reference, init_args_of, load_task, secret_seed
from agent_env.sandbox.judge.rounds import Clock

# Between evaluations a judge may keep this much, which saves allocating it again.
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
    order = supervisor.receive(Describe, Admit)
    try:
        if isinstance(order, Describe):
            supervisor.send(Described(pickled_init_args=init_args_of(load_task(order.source))))
            return
        judge = Judge(order, supervisor)
        supervisor.send(Admitted())
        while True:
            request = supervisor.receive(Examine)
            runner = Channel(socket.socket(fileno=supervisor.receive_fds(1)[0]), MAX_UNTRUSTED_FRAME_BYTES)
            with closing(runner):
                supervisor.send(judge.examine(request, runner))
    except UnfitTask as error:
        supervisor.send(Unfit(reason=str(error)))
    except torch.OutOfMemoryError:
        supervisor.send(Unfit(reason="it doesn't fit in the free memory of this GPU", out_of_memory=True))
    except (Exception, SystemExit) as error:
        supervisor.send(Unfit(reason=describe_error(error, TASK_MODULE)))


class Judge:
    def __init__(self, order: Admit, supervisor: Channel) -> None:
        self.device, self.supervisor = order.device, supervisor
        if order.dossier:
            self.dossier: Dossier = pickle.loads(order.dossier)
            reference = Reference(order.source, order.device, order.tf32, self.dossier.traits)
        else:
            reference = Reference(order.source, order.device, order.tf32)
            profile = admit(reference, order.fatal_draws, lambda draw: supervisor.send(Trying(draw=draw)))
            self.dossier = Dossier(reference.traits, profile, plan_arena(reference, profile))
        self.bare_us = deque[float](maxlen=KEPT_BARE_ROUNDS)
        self.generator = InputGenerator(reference, self.dossier.profile)
        if order.dossier and self.device == "cuda":
            # Libraries keep a workspace from their first call, which must not land inside the reservation and pin it.
            reference.answer(self.generator.new_draw(self.generator.kind(0)).arguments)
        self._release_memory()

    def examine(self, request: Examine, runner: Channel) -> Findings:
        dossier = self.dossier
        seeds = Seeds(weights=dossier.traits.weights_seed, inputs=secret_seed())
        seed_everything(seeds.inputs)
        # A collection in the middle of a round would be charged to the kernel.
        gc.disable()
        with closing(Arena(self.device, dossier.plan.total_bytes)) as arena:
            self._reserve_memory()
            scarce = self._memory_is_scarce()
            clock = Clock(runner, request.runner_pid, self.device, dossier.plan, arena, request.run_s)
            evaluator = Evaluator(self.generator, arena, clock, dossier.copying_us, self.bare_us, self._hush)
            findings = self._conduct(evaluator, request.purpose)
            learnt: dict[str, object] = {
                "seeds": seeds,
                "accuracy": evaluator.checks.accuracy,
                "memory_was_scarce": scarce,
            }
            del clock, evaluator
        gc.enable()
        self.generator.next_runner(may_have_leaked=request.purpose == "submission" and findings.outcome != "correct")
        if request.purpose == "baseline":
            if self.device == "cuda":
                working_bytes = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
                dossier.working_bytes = max(dossier.working_bytes, working_bytes)
            learnt["dossier"] = pickle.dumps(dossier)
        self._release_memory()
        return findings.model_copy(update=learnt)

    def _conduct(self, evaluator: Evaluator, purpose: Purpose) -> Findings:
        try:
            evaluator.connect()
            evaluator.measure_own_cost()
            if purpose == "profile":
                return Findings(outcome="correct", kernels=evaluator.profile())
            evaluator.first_calls()
            if purpose == "control":
                return Findings(outcome="correct")
            timing = evaluator.measure()
            self.supervisor.send(Timed())
            library_us = evaluator.library_us() if purpose == "submission" else None
            share = None if library_us is None else min(1.0, library_us / timing.call_us)
            bytes_moved = self.dossier.profile.bytes_moved
            return Findings(outcome="correct", timing=timing, library_share=share, bytes_moved=bytes_moved)
        except Failed as failure:
            return Findings(outcome=failure.outcome, cause=failure.cause)
        except PeerGone:
            return Findings(outcome="runner_gone")
        except PeerLate:
            return Findings(outcome="timeout")
        except PeerGarbled:
            return Findings(outcome="rejected", cause=LIED)

    @contextmanager
    def _hush(self) -> Iterator[None]:
        self.supervisor.send(Hush(on=True))
        self.supervisor.receive(Hush)
        try:
            yield
        finally:
            self.supervisor.send(Hush(on=False))

    def _reserve_memory(self) -> None:
        """Torch keeps what is freed, so a runner that then takes all free memory can't starve the judge."""
        if self.device == "cuda":
            if working_bytes := self.dossier.working_bytes:
                wanted = working_bytes + loop_bytes(self.dossier.plan, self.device) + COMPARISON_BYTES
                torch.empty(wanted, dtype=torch.uint8, device="cuda")
            torch.cuda.reset_peak_memory_stats()

    def _memory_is_scarce(self) -> bool:
        needed = self.dossier.profile.workspace_bytes + self.dossier.plan.total_bytes
        return self.device == "cuda" and torch.cuda.mem_get_info()[0] < AMPLE_MEMORY_FACTOR * needed

    def _release_memory(self) -> None:
        if self.device == "cuda" and _idle_gpu_bytes() > IDLE_GPU_BYTES:
            torch.cuda.empty_cache()
            if _idle_gpu_bytes() > PINNED_GPU_BYTES:
                self.generator.draws.clear()
                torch.cuda.empty_cache()


def _idle_gpu_bytes() -> int:
    return torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
