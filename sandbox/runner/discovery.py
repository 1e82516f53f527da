"""A first pass over a submission, with no GPU, to find its builds before it holds the device."""

import ast
import pickle

from agent_env.sandbox.backends.base import BuildLog
from agent_env.sandbox.backends.dry_run import pretend_to_have_a_gpu
from agent_env.sandbox.backends.registry import install_all
from agent_env.sandbox.contract.channel import Channel
from agent_env.sandbox.contract.messages import Program
from agent_env.sandbox.contract.models import import_source
from agent_env.sandbox.contract.trees import SUBMISSION_MODULE, TASK_MODULE
from agent_env.sandbox.runner.loading import load_class, report_of
from agent_env.sandbox.runner.no_inductor import compile_eagerly


def serve(supervisor: Channel) -> None:
    program = supervisor.receive(Program)
    backends = install_all(builds := BuildLog(program.builds, loads=False))
    compile_eagerly()
    if program.device == "cuda":
        pretend_to_have_a_gpu(program.capability)
    raised, needs_gpu, to_precompile = None, False, []
    try:
        source = _parse(program.code)
        needs_gpu = any(backend.needs_gpu(source) for backend in backends)
        to_precompile = [backend.name for backend in backends if backend.precompiles(source)]
        _import(program)
    except BaseException as error:
        raised = error
    supervisor.send(report_of(builds, raised, needs_gpu).model_copy(update={"to_precompile": tuple(to_precompile)}))


def _import(program: Program) -> None:
    if program.task:
        # A file that is only to be compiled needs no model.
        if factory := getattr(import_source(SUBMISSION_MODULE, program.code), program.class_name, None):
            factory(*import_source(TASK_MODULE, program.task).get_init_inputs() or ())
        return
    factory = load_class(program)
    if program.pickled_init_args is not None:
        factory(*pickle.loads(program.pickled_init_args))


def _parse(code: str) -> ast.Module:
    try:
        return ast.parse(code, f"{SUBMISSION_MODULE}.py")
    except ValueError as error:  # how Python before 3.11.4 refuses a null byte
        raise SyntaxError(str(error)) from error
