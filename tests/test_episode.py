import asyncio
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_env import InputError, KernelEnv, Limits, Task, load_task
from tests.kernels import ROOT, at_first_call, behaviour, case, drift_task

RIGHT = behaviour()
SLOW = behaviour("class ModelNew(Honest):\n    def forward(self, x): time.sleep(0.02); return super().forward(x)")
WRONG = behaviour("class ModelNew(Honest):\n    def forward(self, x): return super().forward(x) + 1")
BROKEN = "class ModelNew(:"


def submit(episode, code):
    return episode.call("submit_kernel", {"kernel_code": code})


def test_an_episode_pays_its_best_submission(cpu):
    episode = cpu.reset(drift_task())
    assert (episode.done, episode.reward) == (False, 0)
    steps = [submit(episode, code) for code in (BROKEN, RIGHT, SLOW, WRONG)]
    assert [step.status for step in steps] == ["compile_error", "correct", "correct", "incorrect"]
    assert [step.done for step in steps] == [False, False, False, True]
    assert steps[1].observation.startswith("Correct. Speedup")
    assert steps[1].observation.endswith("Submissions left: 2.")
    assert episode.reward == max(steps[1].verdict.reward, steps[2].verdict.reward)
    late = submit(episode, RIGHT)
    assert (late.status, late.done, len(episode.submissions)) == (None, True, 4)
    assert "no submissions are left" in late.observation


def test_pay_for_the_last_with_free_compile_errors(envs):
    episode = envs(submissions=2, pay="last", free_compile_errors=True).reset(drift_task())
    assert (
        "2 submissions. One that fails to compile doesn't count. You are paid for the last"
        in episode.messages[0]["content"]
    )
    assert [submit(episode, code).done for code in (BROKEN, BROKEN, RIGHT)] == [False] * 3
    assert episode.reward > 0
    assert submit(episode, WRONG).done
    assert episode.reward == 0


def test_one_shot_shows_the_model_nothing(envs):
    episode = envs(one_shot=True).reset(drift_task())
    step = submit(episode, RIGHT)
    assert (step.observation, step.done) == ("Submitted. The episode is over.", True)
    assert episode.reward == step.verdict.reward > 0


def test_an_unmeasured_submission_leaves_no_reward(compile_only):
    episode = compile_only.reset("edge_dot")
    assert "no GPU" in episode.call("get_gpu_specs").observation
    assert submit(episode, BROKEN).status == "compile_error"
    assert submit(episode, case("submissions", "cuda_edge_dot")).status == "not_run"
    assert episode.reward is None


@pytest.mark.parametrize(
    ("name", "arguments", "says"),
    [
        ("run_shell", {}, "get_gpu_specs and submit_kernel"),
        (None, {}, "no tool named"),
        ("submit_kernel", None, "kernel_code: Field required"),
        ("submit_kernel", {"code": "x"}, "kernel_code: Field required"),
        ("submit_kernel", {"kernel_code": 5}, "valid string"),
        ("submit_kernel", '{"kernel_code": "cut of', "not valid JSON"),
        ("submit_kernel", "[1]", "valid dictionary"),
        ("submit_kernel", "[" * 100_000, "not valid JSON"),
        ("x" * 10_000, {}, "no tool named"),
    ],
    ids=range(9),
)
def test_a_bad_call_is_answered_and_costs_nothing(cpu, name, arguments, says):
    episode = cpu.reset(drift_task())
    step = episode.call(name, arguments)
    assert says in step.observation and len(step.observation) < 500
    assert (step.status, step.done, episode.submissions_left) == (None, False, 4)


def test_parallel_async_calls_keep_their_order_and_the_budget(envs):
    episode = envs(submissions=2, pay="last", free_compile_errors=True).reset(drift_task())

    async def play():
        calls = [episode.acall("submit_kernel", json.dumps({"kernel_code": code})) for code in (WRONG, RIGHT, WRONG)]
        return await asyncio.gather(*calls)

    assert [step.status for step in asyncio.run(play())] == ["incorrect", "correct", None]
    assert episode.reward > 0


def test_the_prompt_and_the_tools(cpu):
    episode = cpu.reset("edge_dot")
    system, user = episode.messages
    assert (system["role"], user["role"]) == ("system", "user")
    assert load_task("edge_dot").source.strip() in user["content"]
    for rule in ("4 submissions", "only way to compile", "0.0001 for float32", "scaled by 8", "FIXED_INPUTS", "120 s"):
        assert rule in system["content"]
    specs, submit_kernel = (tool["function"] for tool in episode.tools)
    assert (specs["name"], specs["parameters"]["properties"]) == ("get_gpu_specs", {})
    assert submit_kernel["parameters"]["required"] == ["kernel_code"]
    assert submit_kernel["parameters"]["properties"]["kernel_code"]["type"] == "string"
    assert "one core" in episode.call("get_gpu_specs", "").observation


def test_a_tasks_text_stays_text_in_the_prompt(cpu):
    source = "# {{ 6 * 7 }}\n'''\n```\n'''"
    assert f"````python\n{source}\n````" in cpu.reset(Task(id="t", domain="d", source=source)).messages[1]["content"]


@pytest.mark.gpu
def test_the_gpus_specs_are_read_from_it(envs):
    env = envs("cuda")
    text, gpu = env.reset("edge_dot").call("get_gpu_specs").observation, env.machine().gpu
    assert gpu.name in text and f"(SMs): {gpu.multiprocessors}" in text and "GB/s" in text


@pytest.mark.slow
def test_with_no_gpu_an_episode_needs_a_device_and_a_score_does_not(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with KernelEnv(sandbox="local", reuse="builds") as env:
        with pytest.raises(InputError, match='device="cpu"'):
            env.reset("edge_dot")
        pairs = [(drift_task(), RIGHT), ("edge_dot", case("submissions", "cuda_edge_dot"))]
        assert [(v.device, v.status) for v in env.score_many(pairs)] == [("cpu", "correct"), ("cuda", "not_run")]


def test_an_episodes_target_never_follows_the_submission(cpu):
    verdict = cpu.score("edge_dot", case("submissions", "cuda_edge_dot"))
    assert (verdict.device, verdict.status) == ("cpu", "rejected")


def test_threads_share_an_environment_and_a_pickled_copy_has_its_own(cpu):
    codes = [RIGHT, WRONG, BROKEN] * 2
    with ThreadPoolExecutor(6) as pool:
        statuses = [verdict.status for verdict in pool.map(cpu.score, [drift_task()] * 6, codes)]
    assert statuses == ["correct", "incorrect", "compile_error"] * 2
    with pickle.loads(pickle.dumps(cpu)) as copy:
        assert copy.score(drift_task(), WRONG).status == "incorrect"
    assert cpu.score(drift_task(), RIGHT).status == "correct"


@pytest.mark.slow
def test_the_callers_process_stays_clean():
    program = """
import sys, agent_env
with agent_env.KernelEnv(device="cpu", sandbox="local", reuse="builds") as env:
    env.reset("edge_dot").call("get_gpu_specs")
assert not {"torch", "docker", "openai"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"device": "tpu"}, "device can't be 'tpu'"),
        ({"submissions": 0}, "submissions can't be 0"),
        ({"pay": "mean"}, "pay can't be 'mean'"),
        ({"one_shot": True, "submissions": 3}, "single submission"),
    ],
)
def test_a_wrong_option_is_named(options, says):
    with pytest.raises(InputError, match=says):
        KernelEnv(**options)


def test_a_mistyped_limit_is_not_ignored():
    with pytest.raises(ValueError, match="run_seconds"):
        Limits(run_seconds=3)


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("\ufeff" + RIGHT.replace("\n", "\r\n"), "correct"),
        ("", "rejected"),
        ("x = '\ud83d'", "compile_error"),
        ("x = 1\0", "compile_error"),
        ("(" * 5000, "compile_error"),
        ("import no_such_package", "runtime_error"),
        ("raise SystemExit(0)", "runtime_error"),
    ],
    ids=range(7),
)
def test_odd_text_gets_a_verdict(cpu, code, status):
    assert cpu.score(drift_task(), code).status == status


def test_feedback_is_short_and_plain(cpu):
    feedback = cpu.score(drift_task(), at_first_call(r"raise ValueError('\x1b[2J' + __file__ + 'x' * 99999)")).feedback
    assert feedback.startswith("Runtime error.\nValueError: [2Jsubmission.py")
    assert len(feedback) <= 2000
