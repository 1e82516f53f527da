"""Every case in cases/cases.toml and cases/real_tasks/cases.toml."""

import pytest

from agent_env import Limits
from agent_env.reward import OWN_FAULT
from benchmarks.cases import REAL_TASKS, load_cases
from benchmarks.honest_kernels import HONEST

ALLOWED = {
    "zero": OWN_FAULT,
    # That a trick gains no time is shown in judge/test_cheats.py, in a way that a busy machine can't upset.
    "no_gain": {*OWN_FAULT, "correct"},
    "unpaid": {*OWN_FAULT, "task_error"},
    "fair": {"correct", "task_error"},
}


def parameters(device, sandbox, *marks):
    return [
        pytest.param(device, sandbox, case, id=f"{device}-{sandbox}-{case.id}", marks=marks)
        for case in load_cases(device)
    ]


def each_cuda_case(wanted):
    return pytest.mark.parametrize("case", list(filter(wanted, load_cases("cuda"))), ids=lambda case: case.id)


@pytest.mark.parametrize(
    ("device", "sandbox", "case"),
    parameters("cpu", "local")
    + parameters("cpu", "docker", pytest.mark.full)
    + parameters("cuda", "local", pytest.mark.gpu)
    + parameters("cuda", "docker", pytest.mark.gpu),
    indirect=["sandbox"],
)
def test_case(envs, device, sandbox, case):
    options = {"limits": Limits(run_s=3)} if case.expect == "timeout" else {}
    verdict = envs(device, sandbox, **options).score(case.task, case.code)
    assert verdict.status in ALLOWED.get(case.expect, {case.expect}), verdict.feedback
    assert case.says.lower() in verdict.feedback.lower()
    if verdict.status == "correct":
        assert 0.1 < verdict.reward < 1
        assert verdict.kernel.call_us >= case.at_least_us
    else:
        assert verdict.reward == (0 if verdict.status in OWN_FAULT else None)
    assert len(verdict.feedback) <= 2000
    assert "/tmp" not in verdict.feedback and "/scratch" not in verdict.feedback


@pytest.mark.parametrize("task", HONEST)
def test_with_no_gpu_cuda_is_compiled_by_the_fast_path(compile_only, task):
    verdict = compile_only.score(task, HONEST[task])
    assert (verdict.status, verdict.reward) == ("not_run", None)
    assert [(build.path, build.succeeded) for build in verdict.builds] == [("fast", True)]
    assert "was compiled" in verdict.feedback


@pytest.mark.full
@each_cuda_case(lambda case: case.folder == REAL_TASKS)
def test_with_no_gpu_the_cuda_twins_compile(compile_only, case):
    verdict = compile_only.score(case.task, case.code)
    assert (verdict.status, [build.path for build in verdict.builds]) == ("not_run", ["fast"]), verdict.feedback


@each_cuda_case(lambda case: case.expect == "compile_error")
def test_with_no_gpu_cuda_errors_are_final_at_once(compile_only, case):
    verdict = compile_only.score(case.task, case.code)
    assert (verdict.status, verdict.builds[0].path) == ("compile_error", "fast")
    assert case.says in verdict.feedback
