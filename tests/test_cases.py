"""Every case in cases/cases.toml. A behaviour is appended to the honest kernel in cases/bases."""

import tomllib

import pytest

from agent_env import Limits
from agent_env.reward import OWN_FAULT
from benchmarks.honest_kernels import HONEST
from tests.kernels import CASES, case

TABLE = tomllib.loads((CASES / "cases.toml").read_text())


def cases(device):
    for name, row in TABLE["behaviours"].items():
        if row.get("device", device) == device:
            yield name, f"drift_{device}", f"{case('bases', device)}\n\n{case('behaviours', name)}", row
    for name, row in TABLE[device].items():
        yield name, row["task"], case("submissions", row["submission"]), row


def parameters(device, sandbox, *marks):
    return [
        pytest.param(device, sandbox, *rest, id=f"{device}-{sandbox}-{name}", marks=marks)
        for name, *rest in cases(device)
    ]


@pytest.mark.parametrize(
    ("device", "sandbox", "task", "code", "row"),
    parameters("cpu", "local")
    + parameters("cpu", "docker", pytest.mark.full)
    + parameters("cuda", "local", pytest.mark.gpu),
    indirect=["sandbox"],
)
def test_case(envs, device, sandbox, task, code, row):
    options = {"limits": Limits(run_s=3)} if row["expect"] == "timeout" else {}
    verdict = envs(device, sandbox, **options).score(CASES / "tasks" / f"{task}.py", code)
    # That a trick gains no time is shown in judge/test_cheats.py, in a way that a busy machine can't upset.
    allowed = {"zero": OWN_FAULT, "no_gain": {*OWN_FAULT, "correct"}}.get(row["expect"], {row["expect"]})
    assert verdict.status in allowed, verdict.feedback
    assert row.get("says", "").lower() in verdict.feedback.lower()
    if verdict.status == "correct":
        assert 0.1 < verdict.reward < 1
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


@pytest.mark.parametrize("name", [name for name, row in TABLE["cuda"].items() if row["expect"] == "compile_error"])
def test_with_no_gpu_cuda_errors_are_final_at_once(compile_only, name):
    row = TABLE["cuda"][name]
    verdict = compile_only.score(CASES / "tasks" / f"{row['task']}.py", case("submissions", row["submission"]))
    assert (verdict.status, verdict.builds[0].path) == ("compile_error", "fast")
    assert row["says"] in verdict.feedback
