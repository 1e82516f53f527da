"""The runner's side of an evaluation: it loads the model, and calls it in the rounds that the judge times."""

import ctypes
import gc
import os
import sys
from contextlib import suppress
from typing import Any

import torch

from agent_env.sandbox.backends.base import Backend
from agent_env.sandbox.contract.arena import Arena, synchronize
from agent_env.sandbox.contract.channel import Channel
from agent_env.sandbox.contract.languages import counts_as_own
from agent_env.sandbox.contract.messages import (
    Armed,
    Load,
    Loaded,
    Program,
    Round,
    RoundReport,
    Setup,
)
from agent_env.sandbox.contract.numerics import allow_tf32, apply_numeric_policy
from agent_env.sandbox.contract.training import for_training, under_compile
from agent_env.sandbox.runner.graphs import GraphReplay
from agent_env.sandbox.runner.inputs import ArenaInputs
from agent_env.sandbox.runner.loading import load_class
from agent_env.sandbox.runner.outputs import Outputs
from agent_env.sandbox.runner.printing import flush_output
from agent_env.sandbox.runner.profiling import profile_kernels
from agent_env.sandbox.runner.replay import ShadowReplay
from agent_env.sandbox.runner.tracer import Tracer
from agent_env.sandbox.runner.weights import build_with_weights


class Runner:
    def __init__(self, program: Program, backends: list[Backend], judge: Channel, trace_fd: int | None) -> None:
        self.program, self.device, self.backends, self.judge = program, program.device, backends, judge
        # Global, with the libraries of torch that it links: the fast path links against none of them.
        ctypes.CDLL(str(program.support_library), os.RTLD_GLOBAL)
        self.tracer = None if trace_fd is None else Tracer(program, trace_fd)
        apply_numeric_policy(program.tf32)
        self.plan = judge.receive(Setup).plan
        self.arena = Arena(self.device, self.plan.total_bytes, judge.receive_fds(1)[0])
        self.outputs = Outputs(self.arena, self.plan, self.device)
        self.replay = ShadowReplay(self.device)
        self.spare = torch.zeros(1, device=self.device)
        self.factory: Any = None
        self.model: Any = None
        self.inputs = ArenaInputs(self.arena, self.plan)
        # Between rounds too: a core that has slept comes back with cold caches, which a short call would pay for.
        judge.spin = self.device == "cuda"
        judge.send(Armed())

    def load(self, request: Load) -> None:
        """Again if the judge has another way to match the weights. The file is imported once."""
        self.factory = self.factory or load_class(self.program)
        self.loaded, self.outputs.replaced, self.model = request, request.replaced, None
        self.model, unmatched = build_with_weights(self.factory, request, self.arena.memory, self.device)
        if request.backward:
            for_training(self.model)
        if self.program.is_reference:
            allow_tf32(self.program.tf32)  # as for the judge's copy of the reference
        if self.program.form in ("compile", "compile_graph"):
            self.model = under_compile(self.model)
        if self.program.form in ("eager_graph", "compile_graph"):
            self.model = GraphReplay(self.model, self.outputs.heap_for_graphs(self.program.support_library))
        synchronize(self.device)
        self.judge.send(Loaded(unmatched=unmatched))

    def run_round(self, request: Round) -> None:
        if request.mode == "timed":
            self.outputs.allocate_in_heap(self.program.support_library)
        if request.mode == "replayed":
            self.inputs.forget()  # or the replay would keep a shadow of every earlier input
        calls = [self.inputs.of_call(call, places) for call, places in enumerate(request.pickled_arguments)]
        modes = {"empty": self._do_nothing, "replayed": self._replay, "profiled": self._profile}
        work = modes.get(request.mode, self._call)
        self.report: dict[str, Any] = {}
        synchronize(self.device)
        gc.disable()
        if tracer := self.tracer if request.mode == "traced" else None:
            # Waiting must not look like work.
            self.judge.spin = False
            tracer.start()
        self.judge.send(Armed())
        self.judge.receive_bytes()
        if self.device == "cuda" and not tracer:
            # The switch to this process takes longer than a launch, and so hides how cold the first one is.
            self.spare.neg_()
        offsets = work(calls)
        synchronize(self.device)
        self.judge.send_bytes(offsets)
        self.judge.receive_bytes()
        if tracer:
            tracer.stop()
            self.report = self._own_kernels()
        gc.enable()
        layouts, layout_of_call = self.outputs.layouts()
        self.outputs.release()
        # The judge's kernels would otherwise have to wait for these.
        synchronize(self.device)
        flush_output()
        launch_error = next(filter(None, (backend.launch_error() for backend in self.backends)), None)
        self.judge.send(
            RoundReport(layouts=layouts, layout_of_call=layout_of_call, launch_error=launch_error, **self.report)
        )

    def _call(self, calls: list[Any]) -> bytes:
        model, keep = self.model, self.outputs.keep
        for arguments in calls:
            keep(model(*arguments), arguments)
        return self.outputs.offsets()

    def _do_nothing(self, calls: list[Any]) -> bytes:
        return self._placeholders(len(calls))

    def _own_kernels(self) -> dict[str, Any]:
        backends = [backend for backend in self.backends if counts_as_own(backend.name, self.program.language)]
        return {
            "has_kernel": any(backend.has_kernel(self.device) for backend in backends),
            "jit_kernels": frozenset(name for backend in backends for name in backend.jit_kernels()),
        }

    def _replay(self, calls: list[Any]) -> bytes:
        if "torch._dynamo" in sys.modules:
            torch.compiler.set_stance("force_eager")
        with suppress(Exception):
            contribute = self.replay.own_kernels_contribute(self.model, calls[0], self.loaded)
            self.report = {"own_kernels_contribute": contribute, "replayed_a_primitive": self.replay.met_a_primitive}
        return self._placeholders(len(calls))

    def _profile(self, calls: list[Any]) -> bytes:
        def work() -> None:
            for arguments in calls:
                self.model(*arguments)
            synchronize(self.device)

        self.report = {"kernels": profile_kernels(work, len(calls), self.device)}
        return self._placeholders(len(calls))

    def _placeholders(self, calls: int) -> bytes:
        return self.plan.copies_start.to_bytes(8, sys.byteorder) * calls * len(self.plan.output_bytes)
