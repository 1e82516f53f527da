"""Has kernels that are compiled at their first launch compiled beforehand, so that the device needn't wait for that.

A builder has to guess how they will be launched. So where a runner follows, nothing that it finds decides anything.
"""

from agent_env.records import Failure
from agent_env.sandbox.contract.builds import BuildRequest, BuildResult
from agent_env.sandbox.contract.messages import Discovered
from agent_env.sandbox.contract.modules import SUBMISSION_MODULE, TASK_MODULE
from agent_env.sandbox.worker.compile_report import describe_errors
from agent_env.sandbox.worker.job_state import JobState


def precompile(state: JobState, discovered: Discovered) -> None:
    files = {f"{SUBMISSION_MODULE}.py": state.code, f"{TASK_MODULE}.py": state.task.source}
    for backend in state.worker.builds.backends if state.device == "cuda" else ():
        if backend in discovered.to_precompile:
            request = BuildRequest(backend=backend, files=files, assembly=state.assembly, dry_run=True)
            with state.running("compile"):
                state.precompiled[backend] = _result_of(state, request)


def _result_of(state: JobState, request: BuildRequest) -> BuildResult:
    try:
        return state.worker.builds.get(request)
    except Failure as failure:
        return BuildResult.of().model_copy(update={"stopped_by": failure.cause})


def require_no_compile_error(state: JobState) -> None:
    """For a job that no runner will see."""
    for result in state.precompiled.values():
        if result.errors:
            raise Failure("compile_error", describe_errors(result.errors, BuildRequest(), state.code), "build")
