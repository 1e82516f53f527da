"""Gets a submission's builds made, and explains a failure by the build that caused it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from agent_env.records import Failure, Phase
from agent_env.sandbox.builder.diagnostics import missing_toolkit_part
from agent_env.sandbox.contract.builds import BuildRequest, BuildResult
from agent_env.sandbox.contract.messages import Discovered
from agent_env.sandbox.worker.compile_report import describe_errors
from agent_env.sandbox.worker.job_state import NO_GPU, JobState
from agent_env.sandbox.worker.stages.discover import discover


def compile_all(
    state: JobState, discovered: Discovered, init_args: bytes | None = None, with_task: bool = False
) -> Discovered:
    """Discovery is told that every new build worked. If one didn't, the next pass sees what the file does then."""
    while True:
        if discovered.failure and (discovered.failure.status == "compile_error" or discovered.failed_build):
            raise explained(state, discovered, "import")
        if all(result.outcome == "built" for result in compile_new(state, discovered.requests)):
            break
        discovered = discover(state, init_args, with_task)
    # An exception may be due to the stand-ins, and a missing class to the missing GPU.
    runs_on_a_gpu = state.device == "cuda" and state.machine.gpu
    if discovered.failure and discovered.failure.status == "rejected" and not runs_on_a_gpu:
        raise explained(state, discovered, "import")
    return discovered


def compile_new(state: JobState, requests: Sequence[BuildRequest]) -> list[BuildResult]:
    """The results of those that the job has not asked for before."""
    new = {key: request for request in requests if (key := request.key) not in state.requests}
    state.requests |= new
    if len(state.requests) > state.limits.builds:
        raise Failure("rejected", f"It asks for more than {state.limits.builds} different builds.", "build")
    if any(request.backend not in state.worker.builds.backends for request in new.values()):
        raise Failure("rejected", "It asks for a build in a language that this machine doesn't have.", "build")
    if any(request.with_cuda for request in new.values()):
        if state.device == "cpu":
            raise Failure("rejected", "The target is the CPU. Pass C++ in cpp_sources, and no CUDA.", "build")
        if not state.machine.cuda:
            raise Failure("not_run", f"{NO_GPU} It has no nvcc either, so the CUDA code was not compiled.", "build")
    # In a dry run the submission could hand back any library's bytes as its build, and they would count as its own.
    wanted = [request.model_copy(update={"assembly": state.assembly, "dry_run": False}) for request in new.values()]
    with state.running("compile"), ThreadPoolExecutor(max(1, len(new))) as pool:
        state.results |= dict(zip(new, pool.map(state.worker.builds.get, wanted), strict=True))
    return [state.results[key] for key in new]


def explained(state: JobState, discovered: Discovered, phase: Phase) -> Failure:
    """The failure that the submission's own process has reported."""
    assert discovered.failure
    if (result := state.results.get(discovered.failed_build)) and result.errors:
        return build_failure(state, discovered.failed_build)
    return with_caught_build_error(state, replace(discovered.failure, phase=phase))


def build_failure(state: JobState, key: str) -> Failure:
    errors = state.results[key].errors
    # Where there is a GPU this is an ordinary error, or a submission could choose to go unmeasured.
    if state.lacks_device and (part := missing_toolkit_part(list(errors))):
        return Failure("not_run", f"{NO_GPU} Its CUDA toolkit lacks {part}, so the code was not compiled.", "build")
    return Failure("compile_error", describe_errors(errors, state.requests[key], state.code), "build")


def with_caught_build_error(state: JobState, failure: Failure) -> Failure:
    for key, result in state.results.items():
        if result.errors:
            caught = f"The file caught the error of a failed build:\n{build_failure(state, key).cause}"
            return replace(failure, cause=f"{failure.cause}\n{caught}")
    return failure
