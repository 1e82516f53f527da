"""A first pass over a submission, with no GPU, to find its builds before it holds the device."""

import ast
import pickle
from types import SimpleNamespace

import torch

from agent_env.sandbox.backends.base import BuildLog
from agent_env.sandbox.backends.registry import install_all
from agent_env.sandbox.contract.channel import Channel
from agent_env.sandbox.contract.messages import Program
from agent_env.sandbox.contract.trees import SUBMISSION_MODULE
from agent_env.sandbox.runner.loading import load_class, report_of


def serve(supervisor: Channel) -> None:
    program = supervisor.receive(Program)
    backends = install_all(builds := BuildLog(program.builds, loads=False))
    if program.device == "cuda":
        _pretend_to_have_a_gpu(*map(int, program.capability.split(".")))
    raised, needs_gpu = None, False
    try:
        source = _parse(program.code)
        needs_gpu = any(backend.needs_gpu(source) for backend in backends)
        factory = load_class(program)
        if program.pickled_init_args is not None:
            factory(*pickle.loads(program.pickled_init_args))
    except BaseException as error:
        raised = error
    supervisor.send(report_of(builds, raised, needs_gpu))


def _parse(code: str) -> ast.Module:
    try:
        return ast.parse(code, f"{SUBMISSION_MODULE}.py")
    except ValueError as error:  # how Python before 3.11.4 refuses a null byte
        raise SyntaxError(str(error)) from error


def _pretend_to_have_a_gpu(major: int, minor: int) -> None:
    """As far as a file asks in order to choose its compiler flags."""
    vars(torch.cuda).update(
        is_available=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        get_device_capability=lambda device=None: (major, minor),
        get_device_properties=lambda device=None: SimpleNamespace(major=major, minor=minor),
    )
