"""A runner: one process that holds one model, and makes the calls that the judge asks for."""

import ctypes
import gc
import os
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import torch

from agent_env.sandbox.contract.arena import Arena, synchronize, tensors_at
from agent_env.sandbox.contract.channel import Channel
from agent_env.sandbox.contract.messages import (
    Armed,
    Failure,
    Load,
    Loaded,
    Program,
    Round,
    RoundReport,
    Scouted,
    Setup,
)
from agent_env.sandbox.contract.numerics import allow_tf32, apply_numeric_policy
from agent_env.sandbox.contract.trees import renewed
from agent_env.sandbox.runner.authorship import Replay
from agent_env.sandbox.runner.extensions import Extensions
from agent_env.sandbox.runner.loading import failure_of, load_class
from agent_env.sandbox.runner.outputs import Outputs
from agent_env.sandbox.runner.profiling import profile_kernels
from agent_env.sandbox.runner.weights import build_with_weights


def warm_up(on_gpu: bool) -> bool:
    """Before it has a submission, and while the device is not being timed. False if the GPU can't be used just now."""
    try:
        torch.zeros(1, device="cuda" if on_gpu else "cpu").neg_().item()
    except RuntimeError:
        return False
    return True


def serve(supervisor: Channel, judge: Channel) -> None:
    program = supervisor.receive(Program)
    extensions = Extensions(program, scouting=False)

    def leave(failure: Failure | None = None) -> NoReturn:
        # The supervisor only listens once the judge is done, and this may not fit in the socket's buffer.
        judge.close()
        supervisor.send(Scouted(requests=tuple(extensions.requests.values()), failure=failure))
        os._exit(0)

    extensions.on_missing_build = leave  # type: ignore[method-assign]
    try:
        runner = Runner(program, extensions, judge)
        while True:
            order = judge.receive(Round, Load)
            runner.load(order) if isinstance(order, Load) else runner.play(order)
    except BaseException as error:
        leave(failure_of(error))


class Runner:
    def __init__(self, program: Program, extensions: Extensions, judge: Channel) -> None:
        self.program, self.device, self.extensions, self.judge = program, program.device, extensions, judge
        # Global, with the libraries of torch that it links: the fast path links against none of them.
        ctypes.CDLL(str(program.support_library), os.RTLD_GLOBAL)
        apply_numeric_policy(program.tf32)
        self.plan = judge.receive(Setup).plan
        self.arena = Arena(self.device, self.plan.total_bytes, judge.receive_fds(1)[0])
        self.outputs = Outputs(self.arena, self.plan, self.device)
        self.replay = Replay(self.device)
        self.spare = torch.zeros(1, device=self.device)
        self.factory: Any = None
        self.model: Any = None
        self._views: dict[int, tuple[bytes, Any]] = {}
        # Between rounds too: a core that has slept comes back with cold caches, which a short call would pay for.
        judge.spin = self.device == "cuda"
        judge.send(Armed())

    def load(self, order: Load) -> None:
        """Again if the judge has another way to match the weights. The file is imported once."""
        self.factory = self.factory or load_class(self.program)
        self.loaded, self.outputs.replaced, self.model = order, order.replaced, None
        self.model, unmatched = build_with_weights(self.factory, order, self.arena.memory, self.device)
        if self.program.class_name == "Model":
            allow_tf32(self.program.tf32)  # as for the judge's copy of the reference
        if self.program.compiled:
            # Its pool of compilers would still be starting when the rounds do.
            os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
            self.model = torch.compile(self.model)
        synchronize(self.device)
        self.judge.send(Loaded(unmatched=unmatched))

    def play(self, order: Round) -> None:
        if order.mode == "timed":
            self.outputs.allocate_in_heap(self.program.support_library)
        if order.mode == "traced":
            self._views.clear()  # or the replay would keep a shadow of every earlier input
        calls = [self._arguments(call, places) for call, places in enumerate(order.pickled_arguments)]
        modes = {"empty": self._do_nothing, "traced": self._trace, "profiled": self._profile}
        work = modes.get(order.mode, self._call)
        self.report: dict[str, Any] = {}
        synchronize(self.device)
        gc.disable()
        self.judge.send(Armed())
        self.judge.receive_bytes()
        if self.device == "cuda":
            # The switch to this process takes longer than a launch, and so hides how cold the first one is.
            self.spare.neg_()
        offsets = work(calls)
        synchronize(self.device)
        self.judge.send_bytes(offsets)
        self.judge.receive_bytes()
        gc.enable()
        layouts, layout_of_call = self.outputs.layouts()
        self.outputs.release()
        # The judge's kernels would otherwise have to wait for these.
        synchronize(self.device)
        launch_error = self.extensions.launch_error()
        self.judge.send(
            RoundReport(layouts=layouts, layout_of_call=layout_of_call, launch_error=launch_error, **self.report)
        )

    def _arguments(self, call: int, pickled_places: bytes) -> Any:
        if not pickled_places:
            return ()
        if self._views.get(call, (b"",))[0] != pickled_places:
            views = tensors_at(self.arena.memory, pickle.loads(pickled_places), call * self.plan.input_bytes)
            self._views[call] = pickled_places, views
        # New values come in new tensor objects, since an honest model may key a cache on those.
        return renewed(self._views[call][1])

    def _call(self, calls: list[Any]) -> bytes:
        model, keep = self.model, self.outputs.keep
        for arguments in calls:
            keep(model(*arguments), arguments)
        return self.outputs.offsets()

    def _do_nothing(self, calls: list[Any]) -> bytes:
        return self._placeholders(len(calls))

    def _trace(self, calls: list[Any]) -> bytes:
        if "torch._dynamo" in sys.modules:
            torch.compiler.set_stance("force_eager")
        # Replaying can't see inside a CUDA graph, or go on when memory runs out. This much is known regardless.
        contribute = self.extensions.has_kernel(self.device) or any(Path.home().glob(".triton/cache/*"))
        with suppress(Exception):
            contribute = contribute and self.replay.own_kernels_contribute(self.model, calls[0], self.loaded)
        self.report = {"own_kernels_contribute": contribute, "library_us": self.replay.library_us}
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
