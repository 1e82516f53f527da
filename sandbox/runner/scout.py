"""A first pass over a submission, with no GPU, to find its builds before it holds the device."""

import ast
import pickle
from types import SimpleNamespace

import torch

from agent_env.sandbox.contract.channel import Channel
from agent_env.sandbox.contract.messages import Program, Scouted
from agent_env.sandbox.contract.trees import SUBMISSION_MODULE
from agent_env.sandbox.runner.extensions import Extensions
from agent_env.sandbox.runner.loading import failure_of, load_class


def serve(supervisor: Channel) -> None:
    program = supervisor.receive(Program)
    extensions = Extensions(program, scouting=True)
    if program.device == "cuda":
        _pretend_to_have_a_gpu(*map(int, program.capability.split(".")))
    failure, uses_triton = None, False
    try:
        uses_triton = _imports_triton(_parse(program.code))
        factory = load_class(program)
        if program.pickled_init_args is not None:
            factory(*pickle.loads(program.pickled_init_args))
    except BaseException as error:
        failure = failure_of(error)
    supervisor.send(Scouted(requests=tuple(extensions.requests.values()), uses_triton=uses_triton, failure=failure))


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


def _imports_triton(tree: ast.Module) -> bool:
    """Only chooses a target where none was named. Triton itself may not be installed."""
    names = [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    return any(name.partition(".")[0] == "triton" for name in names)
