"""Exports of run folders that `rollout` and `rescore` wrote, with only the scorer replaced."""

import json

from agent_env import KernelEnv
from agent_env.exports.writing import export_run
from agent_env.rollouts.launch import rollout
from agent_env.rollouts.options import Endpoint, Policy
from agent_env.transcripts.rescoring import rescore
from tests.rigs.scripted_model import ScriptedModel, call, chat, in_order, submit
from tests.runs.samples import TASK
from tests.transcripts import samples


def rows_of(run, format, **options):
    export_run(run, out := run.parent / "out.jsonl", format, **options)
    return [json.loads(line) for line in out.read_text(encoding="utf-8").splitlines()]


def test_two_samples_that_ask_for_the_specs_in_other_words_make_a_pair(scorer, tmp_path):
    replies = [
        reply
        for code in ("incorrect kernel", "correct kernel")
        for reply in (chat(call("get_gpu_specs"), reasoning=f"Before the {code}"), chat(submit(code)))
    ]
    with ScriptedModel(in_order(*replies)) as model, KernelEnv(device="cpu", submissions=1) as env:
        endpoint = Endpoint(base_url=model.url, concurrency=1)
        rollout(env, TASK, endpoint=endpoint, policy=Policy(model="m"), samples=2, out=tmp_path / "run")
    [row] = rows_of(tmp_path / "run", "dpo")
    assert (row["chosen_info"]["kernel_code"], row["rejected_info"]["reward"]) == ("correct kernel", 0)
    assert row["prompt"][:2] == model.bodies[0]["messages"] and json.loads(row["tools"]) == model.bodies[0]["tools"]


def test_a_rebuilt_prompt_is_the_one_that_the_environment_serves(scorer, tmp_path):
    scorer.score = lambda task, _: scorer.validate(task)
    logs = samples.write_rows(tmp_path / "logs.jsonl", samples.submitting(samples.CODE, task_id="edge_dot"))
    with KernelEnv(device="cpu", baseline="compile") as env:
        rescore(env, logs, out=tmp_path / "run")
        [row] = rows_of(tmp_path / "run", "sft")
        assert row["messages"][:-1] == env.reset("edge_dot").messages


def test_one_episode_in_every_transcript_format_gives_one_example(scorer, tmp_path):
    scorer.score = lambda task, _: scorer.validate(task)
    logs = samples.write_rows(tmp_path / "logs.jsonl", *(row for _, row in samples.ROWS.values()))
    with KernelEnv(device="cpu") as env:
        rescore(env, logs, out=tmp_path / "run")
    function = {"name": "submit_kernel", "arguments": samples.ARGUMENTS}
    turn = {"role": "assistant", "content": "", "reasoning_content": samples.THOUGHT}
    expected = [samples.USER, turn | {"tool_calls": [{"id": "call00000", "type": "function", "function": function}]}]
    rows = rows_of(tmp_path / "run", "sft", dedup=False)
    assert [row["messages"] for row in rows] == [expected] * len(samples.ROWS)
    assert len(rows_of(tmp_path / "run", "sft")) == 1
