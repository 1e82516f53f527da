"""A model with no tool calls, whose submission is the last code block of each reply."""

import json

import pytest

from agent_env import InputError, KernelEnv, export_run, report_run, rescore
from agent_env.reports.episode_metrics import metrics_of
from agent_env.reports.episode_views import episode_view
from agent_env.runs.folder import RunReader
from agent_env.runs.rewards import stored_episode_reward
from tests.exports.samples import machine
from tests.rigs.scripted_model import call, chat, error, response, submit
from tests.rollouts.replies import DONE, PAID


def says(code, before="Here it is:\n", **fields):
    return chat(content=f"{before}```python\n{code}\n```\n", **fields)


WRONG, RIGHT = says("incorrect"), says("correct")


def test_each_reply_submits_a_block_and_a_user_message_answers(rig):
    episode = rig.play(WRONG, RIGHT, DONE, tool_calls=False)
    assert (rig.endings(), rig.scorer.scored) == ([("model_stopped", PAID)], ["incorrect\n", "correct\n"])
    assert [each["role"] for each in episode.messages] == ["system", *["user", "assistant"] * 3]
    assert episode.messages[3]["content"] == "Incorrect. as scripted\nSubmissions left: 3."
    assert [(each.message, each.call_id, each.draft) for each in episode.submissions] == [
        (2, None, False),
        (4, None, False),
    ]
    assert rig.model.bodies[-1] == {"model": "scripted", "messages": list(episode.messages[:-1])}


def test_the_prompt_states_the_rule_and_the_device_and_names_no_tool(rig):
    system = rig.play(DONE, tool_calls=False).messages[0]["content"]
    assert "The last code block of each reply is your submission" in system and "CPU: a test's" in system
    assert "submit_kernel" not in system and "get_gpu_specs" not in system


@pytest.mark.parametrize(
    "reply",
    [
        says("correct", before="A draft:\n```python\nincorrect\n```\nAnd mended:\n"),
        says("correct", before="<think>```python\nincorrect\n</think>\n"),
        says("correct", reasoning="```python\nincorrect\n```"),
        chat(content="```python\r\ncorrect\r\n```\r\nThat is all."),
        chat(content="```\ncorrect\n"),
        chat(content="~~~python\ncorrect\n~~~"),
        chat(submit("incorrect"), content="```python\ncorrect\n```"),
    ],
)
def test_only_the_last_block_of_the_answer_is_scored(rig, reply):
    episode = rig.play(reply, tool_calls=False, one_shot=True)
    assert (rig.endings(), rig.scorer.scored) == ([("budget_spent", PAID)], ["correct\n"])
    assert "tool_calls" not in episode.messages[2]


@pytest.mark.parametrize(
    ("reply", "ending"),
    [
        (chat(content="<think>```python\ncorrect\n```</think>I give up."), ("model_stopped", 0)),
        (chat(content="```python\ncorrect\n```\n</think>I give up."), ("model_stopped", 0)),
        (says("correct", before="<think>\n"), ("model_stopped", 0)),
        (chat(content='<tool_call>{"name": "submit_kernel", "arguments": {}}</tool_call>'), ("model_stopped", 0)),
        (chat(call("python")), ("empty_reply", 0)),
        (says("correct", finish="length"), ("cut_off", 0)),
        (says("correct", finish="content_filter"), ("refusal", 0)),
        (says("correct", finish="abort"), ("api_error", None)),
    ],
)
def test_replies_that_submit_nothing(rig, reply, ending):
    rig.play(reply, tool_calls=False)
    assert (rig.endings(), rig.scorer.scored) == ([ending], [])


def test_code_that_looks_cut_by_a_logger_is_scored_whole(rig):
    code = 'correct\nprint("... (truncated)")\nclass ModelNew: ...'
    rig.play(says(code), tool_calls=False, one_shot=True)
    assert rig.scorer.scored == [f"{code}\n"]


def test_our_failure_to_score_is_masked(rig):
    rig.play(RIGHT, says("infra_error"), tool_calls=False)
    assert rig.endings() == [("scorer_error", None)]


def test_through_the_responses_api(rig):
    first = response("```python\nincorrect\n```", call("python", id="a"))
    rig.play(first, response("```python\ncorrect\n```"), tool_calls=False, api="responses", submissions=2)
    assert rig.endings() == [("budget_spent", PAID)] and "tools" not in rig.model.bodies[1]
    assert [each["role"] for each in rig.model.bodies[1]["input"]] == ["system", "user", "assistant", "user"]


@pytest.mark.parametrize("option", [{"strict_tools": True}, {"tools": ["tests.tools.check_kernel:CheckKernel"]}])
def test_options_that_need_tool_calls_are_refused(rig, option):
    with pytest.raises(InputError, match=r"leave it out"):
        rig.run(DONE, tool_calls=False, **option)


def test_it_resumes_on_another_machine_but_not_with_tools(rig):
    options = {"samples": 2, "one_shot": True, "device": "cuda"}
    rig.run(RIGHT, error(400, "No."), tool_calls=False, **options)
    with pytest.raises(InputError, match="tool_calls was false"):
        rig.run(RIGHT, **options)
    rig.scorer.gpu = machine("H100").gpu
    summary = rig.run(RIGHT, tool_calls=False, **options)
    assert (summary.kept, rig.endings()) == (1, [("budget_spent", PAID)] * 2)
    assert "GPU: H100" in rig.model.bodies[0]["messages"][0]["content"]


@pytest.fixture
def played(rig):
    """One episode that is right at its second try, and one that is right at once."""
    rig.run(WRONG, RIGHT, DONE, says("correct too"), DONE, tool_calls=False, samples=2)
    return rig


def test_rescoring_pays_no_block_that_was_not_submitted(rig, tmp_path):
    code = "correct = 1\nclass ModelNew: ..."
    rig.run(says(code, finish="length"), says(code, before="<think>"), error(400, "No."), tool_calls=False, samples=3)
    rig.scorer.scored.clear()
    with KernelEnv(device="cpu") as env:
        rescore(env, rig.out, out=tmp_path / "again")
    with RunReader(tmp_path / "again") as again:
        assert ([stored_episode_reward(each) for each in again.episodes()], rig.scorer.scored) == ([0, 0, None], [])


def rows_of(run, format_name, **options):
    export_run(run, file := run.with_name(f"{format_name}.jsonl"), format_name, **options)
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_exports_hold_the_replies_as_they_were_written(played):
    episode = played.episodes()[0]
    row = next(row for row in rows_of(played.out, "sft") if row["episode_id"] == episode.id)
    assert (row["messages"], row["tools"], row["rebuilt"]) == (list(episode.messages[:5]), "[]", False)
    (pair,) = rows_of(played.out, "dpo")
    assert (pair["rejected"], pair["tools"]) == ([episode.messages[2]], "[]")
    assert "correct too" in pair["chosen"][0]["content"]


def test_the_report_counts_submissions_and_shows_each_feedback_once(played):
    assert report_run(played.out).runs[0].statuses == {"correct": 2, "incorrect": 1}
    blocks = episode_view(metrics_of(played.episodes()[0], None), None)["blocks"]
    assert [block["kind"] for block in blocks[2:]] == [*["turn", "prose", "submission"] * 2, "turn", "prose"]


@pytest.mark.parametrize("through_an_export", [False, True])
def test_rescoring_keeps_every_submission(played, tmp_path, through_an_export):
    def essence(episodes):
        return [
            ([(each.kernel_code, each.message, each.draft) for each in one.submissions], stored_episode_reward(one))
            for one in episodes
        ]

    rows_of(played.out, "reward", per="episode")
    with KernelEnv(device="cpu") as env:
        rescore(env, tmp_path / "reward.jsonl" if through_an_export else played.out, out=tmp_path / "again")
    with RunReader(tmp_path / "again") as again:
        assert essence(again.episodes()) == essence(played.episodes())
    assert {(row["tools"], row["rebuilt"]) for row in rows_of(tmp_path / "again", "sft")} == {("[]", False)}
