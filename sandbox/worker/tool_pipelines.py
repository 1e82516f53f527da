"""The stages of the jobs that earn nothing. Each fills in the fields of its result, or raises a `Failure`."""

from dataclasses import replace
from itertools import islice

from agent_env.backward import has_backward
from agent_env.records import MAX_KERNELS, Failure
from agent_env.sandbox.contract.rules import script_limit_s
from agent_env.sandbox.worker.compile_report import describe_diagnostic
from agent_env.sandbox.worker.exits import with_last_output
from agent_env.sandbox.worker.job_state import NO_GPU, JobState
from agent_env.sandbox.worker.stages.admit import admit, known_profile
from agent_env.sandbox.worker.stages.compile import build_failure, compile_all
from agent_env.sandbox.worker.stages.discover import discover
from agent_env.sandbox.worker.stages.locate import with_its_place
from agent_env.sandbox.worker.stages.precompile import precompile, require_no_compile_error
from agent_env.sandbox.worker.stages.script import run_once, run_script

MAX_WARNINGS, MAX_ASSEMBLY_CHARS = 8, 200_000


def compile_file(state: JobState) -> None:
    """Never holds the device."""
    discovered = compile_all(state, discover(state, with_task=True), with_task=True)
    for key, result in state.results.items():
        if result.outcome != "built":
            raise build_failure(state, key)
    precompile(state, discovered)
    require_no_compile_error(state)
    results, ahead = state.results, list(state.precompiled.values())
    warnings = [(warning, state.requests[key]) for key, result in results.items() for warning in result.warnings]
    kernels = (kernel for result in (*results.values(), *ahead) for kernel in result.assembly.items())
    stops = [result.stopped_by for result in ahead] or [discovered.failure.cause if discovered.failure else ""]
    state.measured = {
        "compiled": len(results) + sum(result.kernels for result in ahead),
        "warnings": [describe_diagnostic(*each, state.code) for each in warnings[:MAX_WARNINGS]],
        "resources": state.all_resources,
        "assembly": {name: text[:MAX_ASSEMBLY_CHARS] for name, text in islice(kernels, MAX_KERNELS)},
        "stopped_by": stops[0],
    }


def run_python(state: JobState) -> None:
    _require_device(state)
    run = run_script(state)
    state.measured = {"output": run.output}
    if run.failure:
        raise with_its_place(state, run.failure)


def profile(state: JobState) -> None:
    _require_device(state)
    precompile(state, compile_all(state, discover(state)))
    state.measured = {"bound": (known_profile(state) or admit(state)).bound}
    run = run_script(state, "profiler")
    if run.failure:
        raise with_last_output(with_its_place(state, run.failure), run.output)
    state.measured |= {"call_us": run.report.call_us, "times": run.report.times, "resources": state.all_resources}
    if state.device == "cuda":
        state.measured |= _counters(state)


def sanitize(state: JobState) -> None:
    _require_device(state)
    if "compute-sanitizer" not in state.worker.processes.observers:
        raise Failure("not_run", "compute-sanitizer is not installed, or the sandbox has no namespaces.", "run")
    precompile(state, compile_all(state, discover(state)))
    # The sanitizer's program can't ask for a build, so a plain call first finds those that only a call asks for.
    plain = run_script(state)
    run = run_once(state, "compute-sanitizer", state.results, script_limit_s(state.limits.run_s))
    if fault := run.report.fault:
        state.measured = {"found_a_fault": True}
        found = Failure("runtime_error", "An illegal memory access:", "run")
        placed = with_its_place(state, found)
        raise replace(found, cause=f"{found.cause}\n{fault.message}") if placed is found else placed
    if failure := plain.failure or run.failure:
        raise failure
    if run.report.observer_error:
        raise Failure("not_run", f"compute-sanitizer: {run.report.observer_error}", "run")
    if has_backward(state.task.source):
        raise Failure("not_run", "It found nothing in the forward pass, and does not call the backward pass.", "run")


def _counters(state: JobState) -> dict[str, object]:
    if "ncu" not in state.worker.processes.observers:
        return {"no_counters_because": "it is not installed"}
    run = run_once(state, "ncu", state.results, script_limit_s(state.limits.run_s))
    why_not = run.failure.cause.partition("\n")[0] if run.failure else run.report.observer_error
    return {"counters": run.report.counters, "no_counters_because": why_not}


def _require_device(state: JobState) -> None:
    if state.lacks_device:
        raise Failure("not_run", NO_GPU, "run")
