"""A runner for a reference under `torch.compile`. It compiles before it meets a judge, and mostly without the device.

It gives the device back whenever Dynamo starts on a frame, and asks for it again to run or to tune what came of it. The
model that the judge then has it build passes the same guards, so nothing is compiled while the judge waits.
"""

import io
import os
import pickle
import tarfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from agent_env.sandbox.backends.base import BuildLog
from agent_env.sandbox.contract.arena import synchronize, tensors_at
from agent_env.sandbox.contract.channel import Channel
from agent_env.sandbox.contract.compiling import Compiled, CompileReference, UseDevice
from agent_env.sandbox.contract.messages import Program
from agent_env.sandbox.contract.models import construct
from agent_env.sandbox.contract.numerics import allow_tf32, apply_numeric_policy
from agent_env.sandbox.contract.training import for_training, under_compile
from agent_env.sandbox.contract.trees import renewed, tensors_in
from agent_env.sandbox.judge import draws
from agent_env.sandbox.judge.admitted import AdmittedTask
from agent_env.sandbox.judge.evaluation import CALLS_ON_ANY_SHAPE, FIRST_CALLS
from agent_env.sandbox.judge.gradients import TrainingInputs
from agent_env.sandbox.judge.input_sampler import InputSampler
from agent_env.sandbox.judge.reference import load_task
from agent_env.sandbox.judge.shapes import ANY_SHAPE, Shape, draw_shape
from agent_env.sandbox.runner import main as runner
from agent_env.sandbox.runner.loading import load_class, report_of

# As text it must fit in one message. Without it, the next runner only takes longer.
MAX_CACHE_BYTES = 32 << 20
INDUCTOR = "torch._inductor.compile_fx"
# Its pool of compilers would still be starting when the rounds do.
ONE_COMPILER = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}


class DeviceTurns:
    def __init__(self, supervisor: Channel, on_gpu: bool) -> None:
        self._supervisor, self._on_gpu, self._has_device = supervisor, on_gpu, False

    def take(self, *_: object) -> None:
        if not self._has_device:
            self._supervisor.send(UseDevice(on=True))
            self._has_device = self._supervisor.receive(UseDevice).on

    def give_back(self, *_: object) -> None:
        if self._has_device:
            if self._on_gpu:
                torch.cuda.synchronize()
                torch.cuda.empty_cache()
            self._has_device = False
            self._supervisor.send(UseDevice(on=False))

    def during(self, work: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        had_device = self._has_device
        self.take()
        try:
            return work(*arguments, **keywords)
        finally:
            if not had_device:
                self.give_back()


def preload_inductor() -> bool:
    """For a zygote. It takes 2 s, and 9 s where the packages have no bytecode, which a runner could not store.

    False if a fork of this process would be of no use. A runner then imports it by itself.
    """
    # It makes the folder of its cache as it is imported, so that is one which exists.
    os.environ.update(ONE_COMPILER, TORCHINDUCTOR_CACHE_DIR="/")
    try:
        import_module(INDUCTOR)
    except Exception:
        return False
    return not torch.cuda.is_initialized()


def serve(supervisor: Channel, meet_the_judge: Callable[[], Channel]) -> None:
    request = supervisor.receive(CompileReference)
    try:
        cache = _compile(request, DeviceTurns(supervisor, request.program.device == "cuda"))
    except BaseException as error:
        supervisor.send(report_of(BuildLog({}, loads=False), error))
        return
    supervisor.send(Compiled(cache=cache))
    runner.serve(supervisor, meet_the_judge())


def _compile(request: CompileReference, turns: DeviceTurns) -> bytes:
    program, folder = request.program, Path("compiled").absolute()
    os.environ.update(
        ONE_COMPILER, TORCHINDUCTOR_CACHE_DIR=str(folder / "inductor"), TRITON_CACHE_DIR=str(folder / "triton")
    )
    if request.cache:
        with tarfile.open(fileobj=io.BytesIO(request.cache)) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(folder)
    # Cores and niceness belong to a thread. This one keeps a runner's, and CUDA's own threads inherit them from it.
    with ThreadPoolExecutor(1, initializer=partial(_move_aside, request)) as aside:
        aside.submit(import_module, INDUCTOR).result()
        turns.take()
        runner.warm_up(program.device == "cuda")
        apply_numeric_policy(program.tf32)
        factory = load_class(program)
        aside.submit(_call_compiled, factory, program, pickle.loads(request.admission), turns).result()
    return b"" if request.cache else _archive_of(folder)


def _move_aside(request: CompileReference) -> None:
    os.sched_setaffinity(0, request.cores)
    os.nice(request.niceness)


@torch.no_grad()
def _call_compiled(factory: Any, program: Program, admitted: AdmittedTask, turns: DeviceTurns) -> None:
    from torch._dynamo.callback import callback_handler
    from torch._inductor import config
    from torch._inductor.runtime.benchmarking import benchmarker

    traits, shapes = admitted.traits, admitted.profile.shapes
    get_inputs = load_task(program.code).get_inputs
    model, _ = construct(factory, pickle.loads(traits.pickled_init_args), traits.weights_seed, program.device)
    model = model.to(program.device)
    if traits.gradients:
        get_inputs = TrainingInputs(get_inputs, model, traits.gradients, program.device)
        for_training(model)
    sampler, compiled = InputSampler(get_inputs, program.device), under_compile(model)
    allow_tf32(program.tf32)
    # The header is no part of the cache, and would be precompiled again though all else is found there.
    config.cpp_cache_precompile_headers = False
    # Inductor also times kernels in the middle of compiling, to decide whether to pad a matrix product.
    vars(benchmarker)["benchmark_gpu"] = partial(turns.during, benchmarker.benchmark_gpu)
    callback_handler.register_start_callback(turns.give_back)
    callback_handler.register_end_callback(turns.take)
    for shape in [*shapes, *[ANY_SHAPE] * (FIRST_CALLS - 1 if len(shapes) == 1 else CALLS_ON_ANY_SHAPE)]:
        compiled(*_arguments(sampler, shape, program))
    callback_handler.remove_start_callback(turns.give_back)
    callback_handler.remove_end_callback(turns.take)
    synchronize(program.device)


def _arguments(sampler: InputSampler, shape: Shape, program: Program) -> Any:
    """As a runner gets them from a judge, since the guards look at their types and strides."""
    drawn = draw_shape(sampler, shape)
    memory = torch.zeros(draws.packed_bytes(drawn), dtype=torch.uint8, device=program.device)
    draw = draws.pack(drawn, (draws.UNCHANGED,) * len(tensors_in(drawn)), memory)
    return renewed(tensors_at(memory, pickle.loads(draw.pickled_places)))


def _archive_of(folder: Path) -> bytes:
    folder.mkdir(exist_ok=True)
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.add(folder, ".")
    return packed.getvalue() if packed.tell() <= MAX_CACHE_BYTES else b""
