"""Checks, times and attributes a submission's calls. One runner serves all three, since each needs the loaded model."""

from agent_env.records import Advice, Failure, KernelTime
from agent_env.sandbox.contract.messages import EvaluationResult
from agent_env.sandbox.contract.stages import EvaluationStage
from agent_env.sandbox.worker.evaluations import Evaluated
from agent_env.sandbox.worker.job_state import JobState
from agent_env.sandbox.worker.stages.admit import ADMISSION_STAGES, baseline_fields
from agent_env.sandbox.worker.stages.compile import compile_new, explained, with_caught_build_error

SUBMISSION_STAGES: tuple[EvaluationStage, ...] = ("check", "time", "attribute")


def evaluate(state: JobState) -> None:
    """If the runner asks for another build, that is made while the device is free for others, and it starts again."""
    while True:
        with state.running(*ADMISSION_STAGES, *SUBMISSION_STAGES, "profile"):
            baseline = baseline_fields(state)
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
            state.measured |= {"kernel": result.timing, "library_share": result.library_share, **baseline}
            return
        if result.failure:
            raise (
                result.failure if result.failure.status == "timeout" else with_caught_build_error(state, result.failure)
            )
        if run.report and run.report.failure:
            raise explained(state, run.report, "run")
        if not (run.report and compile_new(state, run.report.requests)):
            raise run.exit


def _run_submission(state: JobState) -> Evaluated:
    """A failure is only returned as the submission's once the reference has run in its place."""
    judges, evaluator = state.worker.judges, state.worker.evaluator

    def once() -> Evaluated:
        return evaluator.run(judges.of(state.setup), state.program(), SUBMISSION_STAGES, state.limits.run_s)

    run = once()
    if run.judge_failed or (judges.warm > 1 and run.result.memory_was_scarce and run.says_out_of_memory):
        # A judge may fall by chance, and either side may have lacked the other judges' memory. So once more afresh.
        judges.dismiss_down_to(0)
        run = once()
    wants_build = run.report is not None and run.report.failure is None
    timed_out = run.result.failure is not None and run.result.failure.status == "timeout"
    if run.judge_failed or timed_out or (run.result.runner_gone and not wants_build):
        evaluator.run_control(judges.of(state.setup))
    return run


def _profile(state: JobState) -> tuple[KernelTime, ...]:
    """In a runner of its own: a profiler slows every later launch, and its failure must cost no verdict."""
    judge = state.worker.judges.of(state.setup)
    return state.worker.evaluator.run(judge, state.program(), ("profile",), state.limits.run_s).result.kernels


def _advice(state: JobState, result: EvaluationResult, kernels: tuple[KernelTime, ...]) -> Advice:
    share, gpu = None, state.machine.gpu
    if state.device == "cuda" and gpu and result.timing and result.bytes_moved:
        share = result.bytes_moved / (result.timing.call_us * 1e3) / gpu.bandwidth_gb_s
    return Advice(times=kernels, resources=state.resources, bytes_moved=result.bytes_moved, bandwidth_share=share)
