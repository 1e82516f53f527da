"""What a failed submission is told beyond its status."""

import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from agent_env import SetupError
from agent_env.env import run_job
from agent_env.jobs import SanitizeJob
from agent_env.records import Failure, ScoringOptions
from agent_env.sandbox.contract.builds import Diagnostic
from agent_env.sandbox.contract.control import control_code, control_task
from agent_env.sandbox.contract.scripts import ScriptReport
from agent_env.sandbox.worker.cpu_specs import data_caches, instruction_sets
from agent_env.sandbox.worker.errors import WorkerBroken
from agent_env.sandbox.worker.job_state import JobState
from agent_env.sandbox.worker.stages import locate
from agent_env.sandbox.worker.stages.script import ScriptRun
from tests.kernels import solution, task

DOUBLE = task("return x * 2")
NULL_POINTER = control_code("cpu").replace(
    "    return out;", "    *static_cast<volatile int*>(nullptr) = 1;\n    return out;"
)
ILLEGAL_ADDRESS = Failure("runtime_error", "CUDA error: an illegal memory access was encountered", "run")
PRINTF = "import ctypes; ctypes.CDLL(None).printf(b'from C\\n')"


def test_a_crash_on_the_cpu_has_its_line(cpu):
    verdict = cpu.score(control_task(), NULL_POINTER)
    assert (verdict.status, verdict.reward) == ("runtime_error", 0)
    assert "\nline 10: an access through a null pointer, in run\n    *static_cast<" in verdict.feedback


def test_a_wrong_kernel_is_told_its_pattern_and_its_prints(envs, device):
    forward = f"print('from Python'); {PRINTF}; y = affine(x, 2); y[60:] *= 3; return y"
    feedback = envs(device).score(DOUBLE, solution(forward, device=device)).feedback
    assert "They are all in the last 4 rows, from 60. Each is 3 times the expected value." in feedback
    assert "\nIts last output:\nfrom Python\nfrom C" in feedback


def test_a_fallback_that_is_rejected_is_told_why_its_build_failed(cpu):
    code = """
import torch
from torch.utils.cpp_extension import load_inline

try:
    double = load_inline("ext", "torch::Tensor run(torch::Tensor x) { return typo; }", functions=["run"]).run
except Exception:
    double = lambda x: x * 2

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return double(x)
"""
    verdict = cpu.score(DOUBLE, code)
    assert verdict.status == "rejected"
    assert "The file caught the error of a failed build:\nline 6: 'typo' was not declared" in verdict.feedback


@pytest.mark.parametrize(("forward", "status"), [("return affine(x, 2)", "correct"), ("return x * 2", "rejected")])
def test_prints_are_not_shown_where_the_judge_may_use_the_inputs_again(cpu, forward, status):
    verdict = cpu.score(DOUBLE, solution(f"print('seen'); {forward}"))
    assert (verdict.status, "seen" in verdict.model_dump_json()) == (status, False)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("language", "right", "wrong", "line"),
    [("cuda", "out[i] =", "out[i + (1l << 36)] =", 7), ("triton", "tl.store(out + ", "tl.store(out + 2**36 + ", 10)],
)
def test_the_sanitizer_names_the_line_of_an_overrun(envs, language, right, wrong, line):
    env = envs("cuda")
    verdict = env.score(control_task(), code := control_code(language).replace(right, wrong))
    print(env.machine().observers, f"{verdict.total_s:.1f} s", verdict.feedback, sep="\n")
    assert verdict.status == "runtime_error"
    place = re.search(f"\nline {line}: an invalid global write of .* in square_plus_one, by thread", verdict.feedback)
    # A verdict doesn't say why the sanitizer found nothing.
    assert place, run_job(env, SanitizeJob(task=control_task(), kernel_code=code))
    assert env.score(control_task(), control_code(language)).status == "correct"


def located(monkeypatch, outcome, failure=ILLEGAL_ADDRESS):
    """The failure with its place, the limit of each run of the sanitizer, and the work left to the background."""
    limits, later = [], []

    def run_once(state, observer, builds, limit_s):
        limits.append(limit_s)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    monkeypatch.setattr(locate, "run_once", run_once)
    worker = SimpleNamespace(
        machine=None,
        processes=SimpleNamespace(observers={"compute-sanitizer": "path"}),
        background=SimpleNamespace(start=lambda key, work: later.append(work)),
    )
    state = JobState(worker, ScoringOptions(), DOUBLE, "first\ntl.store(out)", 0)
    return locate.with_its_place(state, failure), limits, later


@pytest.mark.parametrize("cause", [ILLEGAL_ADDRESS.cause, "CUBLAS_STATUS_EXECUTION_FAILED when calling cublasSgemm"])
def test_by_default_an_illegal_address_gets_its_place(monkeypatch, cause):
    report = ScriptReport(fault=Diagnostic(message="an invalid write", file="submission.py", line=2))
    failure, limits, _ = located(monkeypatch, ScriptRun(report, None, ""), replace(ILLEGAL_ADDRESS, cause=cause))
    assert (failure.status, failure.cause) == ("runtime_error", f"{cause}\nline 2: an invalid write\n    tl.store(out)")
    assert limits == [20]


def test_another_exception_starts_no_sanitizer(monkeypatch):
    assert located(monkeypatch, None, replace(ILLEGAL_ADDRESS, cause="NameError: x"))[1] == []


@pytest.mark.parametrize("status", ["timeout", "rejected", "runtime_error"])
def test_a_failed_run_of_the_sanitizer_changes_nothing(monkeypatch, status):
    failure, _, later = located(monkeypatch, ScriptRun(ScriptReport(), Failure(status, "failed", "run"), ""))
    assert failure is ILLEGAL_ADDRESS and not later


@pytest.mark.parametrize("error", [WorkerBroken("stuck"), SetupError("stuck"), OSError("stuck")])
def test_a_worker_that_the_sanitizer_breaks_gives_its_verdict_before_it_ends(monkeypatch, error):
    monkeypatch.setattr(locate, "DELIVERY_S", 0)
    failure, _, (end,) = located(monkeypatch, error)
    assert failure is ILLEGAL_ADDRESS
    with pytest.raises(WorkerBroken, match="stuck"):
        end()


def test_the_cpus_specs_are_read_from_linux(tmp_path):
    assert instruction_sets("model name : x\nflags\t\t: fpu avx2 pae fma amx_bf16\n") == ("avx2", "fma", "amx_bf16")
    for number, values in enumerate([("1", "Data", "48K"), ("1", "Instruction", "32K"), ("2", "Unified", "2048K")]):
        (folder := tmp_path / f"cache/index{number}").mkdir(parents=True)
        for name, value in zip(("level", "type", "size"), values, strict=True):
            (folder / name).write_text(f"{value}\n")
    assert data_caches(tmp_path) == ("L1 48 KiB", "L2 2048 KiB")
