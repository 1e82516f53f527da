"""Imports a submission, and words its failures."""

from typing import Any

from agent_env.records import Failure
from agent_env.sandbox.backends.base import BuildFailed, BuildLog
from agent_env.sandbox.contract.messages import Discovered, Program
from agent_env.sandbox.contract.models import describe_error, import_source
from agent_env.sandbox.contract.trees import SUBMISSION_MODULE


def load_class(program: Program) -> Any:
    module = import_source(SUBMISSION_MODULE, program.code)
    if not callable(found := getattr(module, program.class_name, None)):
        raise Failure("rejected", f"The file must define a class named {program.class_name}.")
    return found


def report_of(builds: BuildLog, error: BaseException | None, needs_gpu: bool = False) -> Discovered:
    requests = tuple(builds.requests.values())
    return Discovered(
        requests=requests,
        needs_gpu=needs_gpu or any(request.with_cuda for request in requests),
        failure=None if error is None else _failure_of(error),
        failed_build=error.key if isinstance(error, BuildFailed) else "",
    )


def _failure_of(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    own_syntax = isinstance(error, SyntaxError) and (error.filename or "").endswith(f"{SUBMISSION_MODULE}.py")
    is_syntax = own_syntax or (isinstance(error, SyntaxError) and not error.filename)
    return Failure("compile_error" if is_syntax else "runtime_error", describe_error(error, SUBMISSION_MODULE))
