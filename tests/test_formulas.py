"""One formula pays the same wherever an environment is used."""

import json
import operator
import pickle
from functools import partial

import pytest

from agent_env import InputError, KernelEnv, export_run, report_run, rescore
from agent_env.env import settings_of, with_reward
from agent_env.formulas import FORMULAS, Formula
from agent_env.records import Payment
from agent_env.tools import ScoreJob, Tool
from tests.exports.samples import conversation, write_run
from tests.runs.samples import TASK, verdict
from tests.serving.rig import InThread
from tests.serving.test_nemo_protocol import Rollout
from tests.test_cli import run

BY_LENGTH = f"{__name__}:by_length"


def by_length(verdict, kernel_code):
    return len(kernel_code) if verdict.status == "correct" else -1


def capped(verdict, cap=1.5):
    return min(verdict.speedup, cap)


class Peek(Tool):
    name, description, budget = "peek", "Say what a fixed kernel earns.", 1

    def job(self, arguments):
        return ScoreJob(task=self.context.task, kernel_code="correct")

    def feedback(self, arguments, result):
        return f"It earns {result.reward}."


@pytest.fixture
def server():
    yield (server := InThread(reward=BY_LENGTH))
    server.stop()


def played(env, *codes):
    episode = env.reset(TASK)
    for code in codes:
        episode.call("submit_kernel", {"kernel_code": code})
    return episode


@pytest.mark.parametrize(
    ("function", "reward"),
    [
        (by_length, 4),
        (lambda verdict, code: len(code), 4),
        (lambda verdict, *, kernel_code="": len(kernel_code), 4),
        (capped, 1.5),
        (partial(capped, cap=1.25), 1.25),
        (operator.attrgetter("speedup"), 2),
    ],
)
def test_only_a_function_that_asks_for_the_code_gets_it(function, reward):
    assert Formula(function).reward(verdict(), "code") == reward


@pytest.mark.parametrize(
    ("reward", "says"), [(lambda: 1, r"must take \(verdict\)"), (7, "not a function"), ("x", "kevin")]
)
def test_a_wrong_formula_is_refused_before_anything_is_scored(reward, says):
    with pytest.raises(InputError, match=says):
        KernelEnv(reward=reward)


def test_a_function_has_the_name_that_the_command_line_would_give_it():
    given = by_length, BY_LENGTH, partial(by_length), FORMULAS["kevin"]
    assert [Formula(each).name for each in given] == [BY_LENGTH] * 3 + ["kevin"]


def test_a_formula_builds_on_the_default_reward_whatever_was_paid():
    paid = Formula("kevin").paid(verdict(), "")
    assert Formula(lambda each: 2 * each.reward).reward(paid, "") == 2 * verdict().reward != 2 * paid.reward


@pytest.mark.parametrize("reward", [by_length, BY_LENGTH])
def test_it_pays_verdicts_episodes_and_a_pickled_copy(scorer, reward):
    env = pickle.loads(pickle.dumps(KernelEnv(device="cpu", reward=reward, tools=[Peek])))
    verdicts = env.score_many((TASK, code) for code in ("correct", "timeout", "infra_error"))
    assert [each.reward for each in verdicts] == [7, -1, None]
    assert verdicts[0].payment == Payment(formula=BY_LENGTH, reward=7)
    episodes = [played(env, *codes) for codes in (["correct too", "correct"], ["timeout"], ["not_run"], [])]
    assert [each.reward for each in episodes] == [11, -1, None, 0]
    assert env.reset(TASK).call("peek").observation.startswith("It earns 7.0.")


def test_another_formula_shares_the_workers_and_leaves_the_environment_as_it_was(scorer):
    env = KernelEnv(device="cpu", reward="kevin")
    other = with_reward(env, by_length)
    assert with_reward(env, "default") is env and other._start() is env._start()
    assert [played(each, "correct").reward for each in (env, other, pickle.loads(pickle.dumps(other)))] == [2.3, 7, 7]


def test_code_that_breaks_a_formula_cannot_escape_its_zero(scorer, caplog):
    env = KernelEnv(device="cpu", reward=lambda verdict, kernel_code: int(kernel_code))
    assert played(env, "compile_error").reward == 0 and "ValueError" in caplog.text
    with pytest.raises(InputError, match="formula failed on a verdict that is correct: ValueError"):
        played(env, "correct")


def test_a_server_pays_by_its_formula_and_a_client_by_its_own(server):
    assert server.score("correct").json()["reward"] == 7
    episode = server.post("/v1/episodes", {"task": TASK.id}).json()["id"]
    call = {"name": "submit_kernel", "arguments": {"kernel_code": "incorrect"}}
    assert server.post(f"/v1/episodes/{episode}/calls", call).json()["reward"] == -1
    (rollout := Rollout(server)).submit("correct too")
    assert rollout.verify().json()["reward"] == 11
    for options, reward in (({"reward": "kevin"}, 2.3), ({}, verdict().reward)):
        with KernelEnv(server=server.url, **options) as env:
            assert env.score(TASK, "correct").reward == reward


def test_the_command_takes_it_and_its_help_lists_every_name(server, tmp_path):
    (kernel := tmp_path / "kernel.py").write_text("correct")
    options = "--server", server.url, "--sandbox", "none", "--reuse", "all", "--reward", "kevin"
    assert "Reward: 2.300" in run("score", "edge_dot", kernel, *options).stdout
    for command in ("score", "report"):
        shown = run(command, "--help").stdout
        assert [name for name in FORMULAS if name not in shown] == []


def test_a_run_keeps_its_rewards_without_the_function_and_can_be_read_with_another(scorer, tmp_path):
    source = write_run(
        tmp_path / "in", [conversation("a", 2.0, codes=["correct"]), conversation("b", 2.0, codes=["timeout"])]
    )
    env = KernelEnv(device="cpu", reward=lambda verdict, code: verdict.speedup and len(code))
    rescore(env, source, out=tmp_path / "run")

    def exported(**options):
        export_run(tmp_path / "run", tmp_path / "rows.jsonl", per="episode", **options)
        rows = map(json.loads, (tmp_path / "rows.jsonl").read_text().splitlines())
        return [(row["outcome"], row["reward"], row["reward_formula"]) for row in rows]

    name = settings_of(env).formula.name
    assert exported() == [("measured", 7, name), ("measured", None, name)]
    assert exported(reward=by_length) == [("measured", 7, BY_LENGTH), ("measured", -1, BY_LENGTH)]
    means = [report_run(tmp_path / "run", reward=each).runs[0].mean_reward.value for each in ("default", "kernel_work")]
    assert means == [7, verdict().reward / 2]
