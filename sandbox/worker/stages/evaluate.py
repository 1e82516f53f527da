"""Checks, times and attributes a submission's calls. One runner serves all three, since each needs the loaded model."""

from functools import partial

from agent_env.records import Advice, Failure, KernelTime
from agent_env.sandbox.contract.messages import Deadlines, EvaluationResult
from agent_env.sandbox.contract.rules import stall_limit_s, warm_up_limit_s
from agent_env.sandbox.contract.stages import EvaluationStage
from agent_env.sandbox.worker.evaluations import Evaluated, WarmJudge
from agent_env.sandbox.worker.exits import with_last_output
from agent_env.sandbox.worker.job_state import JobState
from agent_env.sandbox.worker.probed_runs import repeated_if_disturbed
from agent_env.sandbox.worker.profiles import TaskProfile
from agent_env.sandbox.worker.stages.admit import ADMISSION_STAGES, admitted_profile
from agent_env.sandbox.worker.stages.attribute import attribution_fields, lack_of_kernel_work
from agent_env.sandbox.worker.stages.compile import compile_new, explained, with_caught_build_error

SUBMISSION_STAGES: tuple[EvaluationStage, ...] = ("check", "time", "attribute")


def evaluate(state: JobState) -> TaskProfile:
    """If the runner asks for another build, that is made while the device is free for others, and it starts again."""
    while True:
        with state.running(*ADMISSION_STAGES, *SUBMISSION_STAGES, "profile"):
            profile = admitted_profile(state)
            run = _run_submission(state)
            kernels = _profile(state) if run.is_correct and state.options.advice else ()
        if run.judge_failed:
            raise Failure("rejected", "The judge failed twice with this submission, and works without it.", "run")
        result = run.result
        state.measured = {"accuracy": result.accuracy, "seeds": result.seeds}
        state.measured["advice"] = _advice(state, result, kernels) if state.options.advice else None
        if run.exit.status == "rejected":
            raise run.exit
        if run.is_correct:
            assert result.attribution
            state.measured |= {"kernel": result.timing, **attribution_fields(result.attribution)}
            if refusal := lack_of_kernel_work(result.attribution):
                raise with_caught_build_error(state, refusal)
            return profile
        # After either of these the judge uses nothing again that the runner has seen, so its prints give nothing away.
        if failure := result.failure:
            failure = failure if failure.status == "timeout" else with_caught_build_error(state, failure)
            raise with_last_output(failure, run.output)
        if run.report and run.report.failure:
            raise with_last_output(explained(state, run.report, "run"), run.output)
        if not (run.report and compile_new(state, run.report.requests)):
            raise run.exit


def _run_submission(state: JobState) -> Evaluated:
    """A failure is only returned as the submission's once the reference has run in its place."""
    judges, evaluator = state.worker.judges, state.worker.evaluator

    def once(judge: WarmJudge) -> Evaluated:
        run = partial(evaluator.run, judge, state.program(), SUBMISSION_STAGES, _deadlines(state, judge.profile))
        return repeated_if_disturbed(evaluator.runners.probes, state.device, run)

    run = once(judges.of(state.setup))
    if run.judge_failed or (run.result.memory_was_scarce and run.says_out_of_memory):
        # A judge may fall by chance, and either side may have lacked the memory that judges keep. So once more afresh.
        run = once(judges.alone(state.setup))
    elif run.result.memory_was_pooled and run.says_out_of_memory:
        run = once(judges.without_pools(state.setup))
    # It wants a build, or a kernel that is compiled at its launch was refused. The device has no part in either.
    left_at_a_build = run.report and (not run.report.failure or run.report.failure.status == "compile_error")
    timed_out = run.result.failure is not None and run.result.failure.status == "timeout"
    if run.judge_failed or timed_out or (run.result.runner_gone and not left_at_a_build):
        evaluator.run_control(judges.of(state.setup))
    if run.result.trace_failed:
        judges.check_tracer(state.device)
    return run


def _profile(state: JobState) -> tuple[KernelTime, ...]:
    """In a runner of its own: a profiler slows every later launch, and its failure must cost no verdict."""
    judge = state.worker.judges.of(state.setup)
    deadlines = _deadlines(state, judge.profile)
    return state.worker.evaluator.run(judge, state.program(), ("profile",), deadlines).result.kernels


def _deadlines(state: JobState, profile: TaskProfile) -> Deadlines:
    run_s = state.limits.run_s
    return Deadlines(
        run_s=run_s,
        warm_up_s=warm_up_limit_s(run_s, state.compiles_at_launch),
        stall_s=max(stall_limit_s(run_s), profile.slow_call_s),
    )


def _advice(state: JobState, result: EvaluationResult, kernels: tuple[KernelTime, ...]) -> Advice:
    share, gpu = None, state.machine.gpu
    if state.device == "cuda" and gpu and result.timing and result.bytes_moved:
        share = result.bytes_moved / (result.timing.call_us * 1e3) / gpu.bandwidth_gb_s
    return Advice(times=kernels, resources=state.resources, bytes_moved=result.bytes_moved, bandwidth_share=share)
