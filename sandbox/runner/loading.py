"""Imports a submission, and words its failures."""

from typing import Any

from agent_env.sandbox.contract.messages import Failure, Program
from agent_env.sandbox.contract.models import describe_error, import_source
from agent_env.sandbox.contract.trees import SUBMISSION_MODULE
from agent_env.sandbox.runner.extensions import BuildFailed


class NoClass(Exception):
    pass


def load_class(program: Program) -> Any:
    module = import_source(SUBMISSION_MODULE, program.code)
    if not callable(found := getattr(module, program.class_name, None)):
        raise NoClass(f"The file must define a class named {program.class_name}.")
    return found


def failure_of(error: BaseException) -> Failure:
    if isinstance(error, NoClass):
        return Failure(kind="no_class", text=str(error))
    if isinstance(error, BuildFailed):
        return Failure(kind="build", text="", build_key=error.key)
    own_syntax = isinstance(error, SyntaxError) and (error.filename or "").endswith(f"{SUBMISSION_MODULE}.py")
    kind = "syntax" if own_syntax or (isinstance(error, SyntaxError) and not error.filename) else "exception"
    return Failure.model_validate({"kind": kind, "text": describe_error(error, SUBMISSION_MODULE)})
