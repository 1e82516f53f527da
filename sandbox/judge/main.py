"""A judge: one process that holds one task, and evaluates one runner at a time."""

import gc
import os
import pickle
import socket
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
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
    MeasureRates,
    PauseBuilds,
    Rest,
    Stalled,
    Trying,
)
from agent_env.sandbox.contract.models import describe_error, seed_everything
from agent_env.sandbox.contract.stages import EvaluationStage
from agent_env.sandbox.contract.trees import TASK_MODULE
from agent_env.sandbox.judge.admission import admit
from agent_env.sandbox.judge.admitted import AdmittedTask
from agent_env.sandbox.judge.attribution import TracedRounds
from agent_env.sandbox.judge.bound.rates import measure_rates
from agent_env.sandbox.judge.bound.roofline import bound_of
from agent_env.sandbox.judge.deadlines import RunnerTime
from agent_env.sandbox.judge.errors import UnfitTask
from agent_env.sandbox.judge.evaluation import RunnerEvaluation
from agent_env.sandbox.judge.gpu_memory import GpuMemory
from agent_env.sandbox.judge.input_generator import InputGenerator
from agent_env.sandbox.judge.planning import plan_arena
from agent_env.sandbox.judge.reference import Reference, init_args_of, load_task, secret_seed
from agent_env.sandbox.judge.rounds import Clock
from agent_env.sandbox.judge.tensor_file import receive_tensors

KEPT_BARE_ROUNDS = 80
GRADIENTS_ARE_OFF = (
    "\nGradients are off. Use autograd inside `with torch.enable_grad():`, on `x.detach().requires_grad_()`. Or leave "
    "it out, and set BACKWARD = True to have the task's own backward pass checked."
)
LIED = "The submission interfered with the messages between its process and the judge."


def serve(supervisor: Channel) -> None:
    """Any failure ends the process, since it may have ended the CUDA context."""
    # A judge uses one stream, and with one queue its CUDA context starts and ends in half the time.
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
    request = supervisor.receive(Describe, MeasureRates, Admit)
    try:
        if isinstance(request, Describe):
            supervisor.send(Described(pickled_init_args=init_args_of(load_task(request.source))))
            return
        if isinstance(request, MeasureRates):
            supervisor.send(measure_rates(request.device))
            return
        judge = Judge(request, supervisor)
        supervisor.send(Admitted())
        while True:
            if isinstance(evaluation := supervisor.receive(Evaluate, Rest), Rest):
                judge.rest()
                supervisor.send(evaluation)
                continue
            runner = Channel(socket.socket(fileno=supervisor.receive_fds(1)[0]), MAX_UNTRUSTED_FRAME_BYTES)
            with closing(runner):
                supervisor.send(judge.evaluate(evaluation, runner))
    except UnfitTask as error:
        supervisor.send(JudgeFailed(failure=error))
    except torch.OutOfMemoryError:
        supervisor.send(JudgeFailed.because("it doesn't fit in the free memory of this GPU", out_of_memory=True))
    except (Exception, SystemExit) as error:
        advice = GRADIENTS_ARE_OFF if "does not require grad" in str(error) else ""
        supervisor.send(JudgeFailed.because(describe_error(error, TASK_MODULE) + advice))


class Judge:
    def __init__(self, request: Admit, supervisor: Channel) -> None:
        self.device, self.supervisor = request.device, supervisor
        stored = receive_tensors(request.source, supervisor)
        if request.admission:
            self.admitted: AdmittedTask = pickle.loads(request.admission)
            reference = Reference(request.source, request.device, request.tf32, self.admitted.traits, stored)
        else:
            reference = Reference(request.source, request.device, request.tf32, stored=stored)
            profile = admit(reference, request.fatal_draws, lambda draw: supervisor.send(Trying(draw=draw)))
            self.admitted = AdmittedTask(reference.traits, profile, plan_arena(reference, profile))
        self.bound = bound_of(self.admitted.profile.work, request.rates, self.device, self.admitted.plan.calls)
        self.bare_us = deque[float](maxlen=KEPT_BARE_ROUNDS)
        self.generator = InputGenerator(reference, self.admitted.profile)
        self.memory = GpuMemory(self.admitted, self.generator) if self.device == "cuda" else None
        if request.admission and self.memory:
            # Libraries keep a workspace from their first call, which must not land inside the reservation and pin it.
            reference.answer(self.generator.new_draw(self.generator.kind(0)).arguments)
        self.rest()

    def rest(self) -> None:
        if self.memory:
            self.memory.release()

    def evaluate(self, request: Evaluate, runner: Channel) -> EvaluationResult:
        admitted = self.admitted
        seeds = Seeds(weights=admitted.traits.weights_seed, inputs=secret_seed())
        seed_everything(seeds.inputs)
        # A collection in the middle of a round would be charged to the kernel.
        gc.disable()
        with closing(Arena(self.device, admitted.plan.total_bytes)) as arena:
            if self.memory:
                self.memory.reserve(request.may_pool_inputs)
            scarce = bool(self.memory and self.memory.is_scarce())
            runner_time = RunnerTime(runner, request.deadlines, admitted.reference_s, self._stalled_s)
            clock = Clock(runner, request.runner_pid, self.device, admitted.plan, arena, runner_time)
            evaluation = RunnerEvaluation(
                self.generator, arena, clock, admitted.copying_us, self.bare_us, self._pause_builds
            )
            result = self._run_stages(evaluation, request)
            learnt: dict[str, object] = {
                "seeds": seeds,
                "bound": self.bound,
                "accuracy": evaluation.checks.accuracy,
                "memory_was_scarce": scarce,
                "memory_was_pooled": bool(self.memory and self.memory.has_large_pools),
            }
            del clock, evaluation
        gc.enable()
        self.generator.next_runner(
            may_have_leaked=not request.is_reference and bool(result.failure or result.runner_gone)
        )
        if request.is_reference and "time" in request.stages:
            admitted.reference_s = admitted.reference_s or runner_time.used_s
            if self.memory:
                self.memory.note_working_bytes()
            learnt["admission"] = pickle.dumps(admitted)
        if self.memory:
            self.memory.end_evaluation()
        return result.model_copy(update=learnt)

    def _run_stages(self, evaluation: RunnerEvaluation, request: Evaluate) -> EvaluationResult:
        measured: dict[str, Any] = {}
        try:
            evaluation.connect()
            if "time" in request.stages:
                evaluation.measure_own_cost()
            for stage in request.stages:
                measured |= self._run_stage(evaluation, stage, measured, request.is_reference)
            if "timing" in measured:
                evaluation.clock.runner_time.require_time_was_timed(measured["timing"])
            return EvaluationResult(**measured)
        except UnfitTask:
            raise  # as a result it would leave the submission unmeasured
        except Failure as failure:
            # A copy, since its traceback would keep the arena's tensors alive.
            return EvaluationResult(failure=replace(failure, phase="run"))
        except PeerGone:
            return EvaluationResult(runner_gone=True)
        except PeerLate as late:
            return EvaluationResult(failure=Failure("timeout", str(late), "run"))
        except PeerGarbled:
            return EvaluationResult(failure=Failure("rejected", LIED, "run"))

    def _run_stage(
        self, evaluation: RunnerEvaluation, stage: EvaluationStage, measured: dict[str, Any], is_reference: bool
    ) -> dict[str, Any]:
        """The fields of the result that it measures."""
        match stage:
            case "check":
                with evaluation.clock.runner_time.warming_up():
                    evaluation.first_calls()
                return {}
            case "time":
                return {"timing": evaluation.measure(), "bytes_moved": self.admitted.profile.bytes_moved}
            case "attribute":
                reference = None if is_reference else self.admitted.account
                traced = TracedRounds(evaluation, self.supervisor, self.bound, measured["timing"], reference)
                if is_reference:
                    self.admitted.account = account = traced.account()
                    return {"trace_failed": not account.is_whole}
                attribution, timing, is_whole = traced.judge()
                return {"attribution": attribution, "timing": timing, "trace_failed": not is_whole}
            case "profile":
                return {"kernels": evaluation.profile()}

    def _stalled_s(self) -> float:
        self.supervisor.send(Stalled())
        return self.supervisor.receive(Stalled).seconds

    @contextmanager
    def _pause_builds(self) -> Iterator[None]:
        self.supervisor.send(PauseBuilds(on=True))
        self.supervisor.receive(PauseBuilds)
        try:
            yield
        finally:
            self.supervisor.send(PauseBuilds(on=False))
