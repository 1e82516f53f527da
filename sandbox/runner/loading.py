"""Imports a submission, and words its failures."""

import linecache
import sys
from pathlib import Path
from typing import Any

from agent_env.records import Failure
from agent_env.sandbox.backends.base import BuildFailed, BuildLog
from agent_env.sandbox.backends.registry import backends
from agent_env.sandbox.contract.messages import Discovered, Program
from agent_env.sandbox.contract.models import describe_error, import_source
from agent_env.sandbox.contract.trees import SUBMISSION_MODULE


def load_class(program: Program) -> Any:
    # What was compiled of a reference belongs to the code objects of its first import.
    module = sys.modules.get(SUBMISSION_MODULE) or import_source(SUBMISSION_MODULE, program.code)
    if not callable(found := getattr(module, program.class_name, None)):
        raise Failure("rejected", f"The file must define a class named {program.class_name}.")
    return found


def report_of(
    builds: BuildLog, error: BaseException | None, needs_gpu: bool = False, module: str = SUBMISSION_MODULE
) -> Discovered:
    requests = tuple(builds.requests.values())
    return Discovered(
        requests=requests,
        needs_gpu=needs_gpu or any(request.with_cuda for request in requests),
        failure=None if error is None else _failure_of(error, module),
        failed_build=error.key if isinstance(error, BuildFailed) else "",
    )


def _failure_of(error: BaseException, module: str) -> Failure:
    if isinstance(error, Failure):
        return error
    if refusal := _compilers_refusal(error, module):
        return Failure("compile_error", refusal)
    own_syntax = isinstance(error, SyntaxError) and (error.filename or "").endswith(f"{module}.py")
    is_syntax = own_syntax or (isinstance(error, SyntaxError) and not error.filename)
    return Failure("compile_error" if is_syntax else "runtime_error", describe_error(error, module))


def _compilers_refusal(error: BaseException, module: str) -> str | None:
    """Of a kernel that is compiled when it is launched."""
    lines = linecache.getlines(str(Path.home() / f"{module}.py"))
    if not (found := next(filter(None, (kind.compile_error(error, lines) for kind in backends().values())), None)):
        return None
    return (
        f"line {found.line}: {found.message}\n    {lines[found.line - 1].strip()[:200]}"
        if 0 < found.line <= len(lines)
        else found.message
    )
