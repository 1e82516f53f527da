"""An added tool in an `Episode`."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import Field

from agent_env import KernelEnv, SetupError
from agent_env.tools import Tool, ToolArguments
from tests.kernels import behaviour, drift_task
from tests.runs.samples import TASK
from tests.tools.check_kernel import CheckKernel
from tests.trainers.scripts import paid


class EchoArguments(ToolArguments):
    text: str = Field(description="What to say.")


class Echo(Tool):
    name, description, arguments, budget = "echo", "Say it back.", EchoArguments, 1

    def feedback(self, arguments, result):
        if arguments.text == "bug":
            raise KeyError("a secret")
        return arguments.text


@pytest.fixture
def episode(scorer):
    with KernelEnv(device="cpu", submissions=1, tools=[CheckKernel, Echo]) as env:
        yield env.reset(TASK)


def check(episode, code, **more):
    return episode.call("check_kernel", {"kernel_code": code, **more})


@pytest.mark.slow
def test_its_job_runs_in_a_real_worker():
    with KernelEnv(device="cpu", sandbox="local", reuse="builds", tools=[CheckKernel]) as env:
        episode = env.reset(drift_task())
        assert check(episode, behaviour()).observation == "It is correct.\nCalls of this tool left: 1."
        assert (episode.submissions_left, episode.reward) == (4, 0)


def test_the_prompt_states_each_budget(episode):
    system = episode.messages[0]["content"]
    assert "You may call `check_kernel` 2 times. That spends no submission and earns nothing.\n" in system
    assert "You may call `echo` once." in system and "only way to compile" not in system


def test_it_spends_its_own_budget_and_earns_nothing(episode, scorer):
    first, lost, late = (check(episode, code, show="speedup") for code in ("correct 9", "infra_error", "correct"))
    assert first.observation == "It is correct, at 9.0x.\nCalls of this tool left: 1."
    assert (first.verdict, first.is_error, lost.is_error, late.is_error) == (None, False, False, True)
    assert "No calls of check_kernel are left" in late.observation and "correct" not in scorer.scored
    assert (episode.calls_left, episode.submissions, episode.reward) == ({"check_kernel": 0, "echo": 1}, (), 0)
    episode.call("submit_kernel", {"kernel_code": "correct 2"})
    assert episode.reward == pytest.approx(paid(2))


def test_nothing_runs_once_the_episode_is_over(episode, scorer):
    episode.call("submit_kernel", {"kernel_code": "incorrect"})
    step = check(episode, "correct")
    assert (step.done, step.is_error, scorer.scored) == (True, True, ["incorrect"])


def test_parallel_calls_cannot_overspend(episode, scorer):
    with ThreadPoolExecutor(8) as pool:
        steps = list(pool.map(check, [episode] * 8, ["correct"] * 8))
    assert sum(not step.is_error for step in steps) == len(scorer.scored) == 2


@pytest.mark.parametrize(
    ("name", "arguments", "says"),
    [
        ("check_kernel", None, 'kernel_code: Field required). Call it as check_kernel({"kernel_code": ...}).'),
        ("check_kernel", '{"kernel_code": "x", "show": "ptx"}', "show: Input should be 'speedup' or 'cause'"),
        ("check_kernel", '{"kernel_code": "cut of', "not valid JSON"),
        ("check_kernel", {"kernel_code": " "}, "kernel_code is empty."),
        ("check", {}, "The tools are get_gpu_specs, submit_kernel, check_kernel and echo."),
    ],
)
def test_a_bad_call_is_answered_and_spends_nothing(episode, name, arguments, says):
    step = episode.call(name, arguments)
    assert says in step.observation and step.is_error
    assert (episode.calls_left["check_kernel"], episode.submissions_left) == (2, 1)


def test_the_name_in_a_call_is_never_imported(episode, tmp_path, monkeypatch):
    (tmp_path / "named_in_a_call.py").write_text("from tests.tools.check_kernel import CheckKernel")
    monkeypatch.syspath_prepend(tmp_path)
    assert "no tool named" in episode.call("named_in_a_call:CheckKernel").observation
    assert "named_in_a_call" not in sys.modules


def test_feedback_is_short_and_plain(episode):
    observation = episode.call("echo", {"text": "\x1b[2J\ud800" + "x" * 9999}).observation
    assert observation.startswith(r"[2J\ud800x") and len(observation) <= 2000


def test_a_bug_in_a_tool_is_logged_and_is_no_way_out_of_a_zero(episode, caplog):
    step = episode.call("echo", {"text": "bug"})
    assert (step.observation, episode.reward) == ("Error: echo failed on this call. No submission was spent.", 0)
    assert "KeyError: 'a secret'" in caplog.text


def test_a_broken_scorer_is_raised_as_for_a_submission(episode):
    with pytest.raises(SetupError, match="the scorer is gone"):
        check(episode, "raise")
    assert episode.calls_left["check_kernel"] == 2
