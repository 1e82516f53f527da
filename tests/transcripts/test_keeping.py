"""Rescoring and resuming neither lose an episode, nor double one, nor change whether it counts."""

import gzip
import json
import random
import shutil
import threading
from typing import get_args

import pytest

from agent_env import KernelEnv, report_run
from agent_env.exports.writing import export_run
from agent_env.rollouts.stops import StopReason
from agent_env.runs.records import NOT_THE_MODELS_FAULT, StoredSubmission, Turn
from agent_env.runs.rewards import stored_episode_reward
from agent_env.transcripts.rescoring import rescore
from tests.exports.samples import write_run
from tests.rollouts.named_scorer import NamedScorer
from tests.runs.samples import TASK, episode, verdict
from tests.transcripts.samples import CODE, HERMES, USER, block, call, earning, reply, saying, submitting, write_rows

STATUSES = ["correct"] * 4 + ["incorrect", "compile_error", "timeout", "not_run", "infra_error"]
NAMED_CODE = f"correct = 1\n{CODE}"
LAST_WORDS = [
    reply(content="I give up."),
    reply(content=block(NAMED_CODE)),
    reply(content=HERMES.replace('"kernel_code": "', '"kernel_code": "correct = 1\\n')),
    reply(call({"kernel_code": "correct but never run"})),
]


def any_episode(name, chance):
    """As a rollout stores it."""
    statuses, stop = chance.choices(STATUSES, k=chance.choice([0, 0, 1, 2, 3])), chance.choice(get_args(StopReason))
    messages, submissions = [USER], []
    for status in statuses:
        code = f"{status} {chance.random()}"
        submissions.append(StoredSubmission(kernel_code=code, verdict=verdict(status), message=len(messages)))
        messages += [reply(call({"kernel_code": code})), {"role": "tool", "tool_call_id": "c1", "content": status}]
    messages += chance.sample(LAST_WORDS, chance.randint(0, 1))
    masked = stop in NOT_THE_MODELS_FAULT or {"not_run", "infra_error"} & set(statuses)
    return episode(
        name,
        messages=messages,
        turns=[Turn(message=at) for at, each in enumerate(messages) if each["role"] == "assistant"],
        submissions=submissions,
        stop_reason=stop,
        pay=chance.choice(["best", "last"]),
        outcome="unmeasured" if masked else "measured",
    )


def results(episodes):
    return [(each.outcome, each.stop_reason, stored_episode_reward(each)) for each in episodes]


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 20))])
def test_rescoring_any_run_keeps_every_outcome_zero_and_null(rescored, tmp_path, seed):
    chance = random.Random(seed)
    played = [any_episode(f"{number:03}", chance) for number in range(80)]
    assert {0, None} < {reward for *_, reward in results(played)}
    once = rescored(paths=write_run(tmp_path / "played", played, [TASK]))
    twice = rescored(paths=tmp_path / "run", out=tmp_path / "twice")
    assert results(once) == results(twice) == results(played)

    export_run(tmp_path / "played", tmp_path / "episodes.jsonl", per="episode")
    from_export = rescored(paths=tmp_path / "episodes.jsonl", out=tmp_path / "from_export")
    assert results(sorted(from_export, key=lambda each: each.source_line)) == results(played)


def test_rescoring_a_run_of_transcripts_keeps_what_was_skipped(rescored, tmp_path):
    cut = {"messages": [USER, reply(call({"kernel_code": "correct ("}))], "finish_reason": "length"}
    first = rescored(earning("correct"), saying("No."), submitting(NAMED_CODE, task_id="unknown"), {"loss": 1}, cut)
    assert [each.outcome for each in first] == ["measured", *["skipped"] * 4]
    assert sorted(results(rescored(paths=tmp_path / "run", out=tmp_path / "second"))) == sorted(results(first))
    named = rescored(paths=tmp_path / "run", out=tmp_path / "third", task="edge_dot")
    assert [each.outcome for each in named].count("measured") == 2


def test_the_pass_rate_of_a_run_stays(rescored, tmp_path):
    solved = episode("a", submissions=[StoredSubmission(kernel_code="correct", verdict=verdict())])
    idle = [episode(name, stop_reason="model_stopped", messages=[USER, LAST_WORDS[1]]) for name in "bcd"]
    rescored(paths=write_run(tmp_path / "played", [solved, *idle], [TASK]))
    (before,), (after,) = (report_run(tmp_path / name).runs for name in ("played", "run"))
    assert before.pass_at_k == after.pass_at_k and after.pass_at_k[1].value == 0.25


@pytest.mark.parametrize(("stop", "outcome"), [("budget_spent", "measured"), ("api_error", "unmeasured")])
def test_an_episode_that_lacked_only_a_gpu_is_measured(rescored, tmp_path, stop, outcome):
    submission = StoredSubmission(kernel_code="correct", verdict=verdict("not_run"))
    unmeasured = episode("a", submissions=[submission], stop_reason=stop, outcome="unmeasured")
    played = write_run(tmp_path / "played", [unmeasured], [TASK])
    assert [(each.outcome, each.submissions[0].verdict.status) for each in rescored(paths=played)] == [
        (outcome, "correct")
    ]


def log_of(path, *names):
    return write_rows(path, *(earning(f"correct {name}") for name in names))


def measured(episodes):
    return sorted(each.submissions[0].kernel_code.split()[1] for each in episodes if each.outcome == "measured")


@pytest.mark.parametrize("old_log", [None, "a.jsonl.1", "a.jsonl-20260131.gz"])
def test_a_rotated_log_loses_nothing_and_nothing_is_scored_again(rescored, scorer, tmp_path, old_log):
    log = log_of(tmp_path / "logs/a.jsonl", *"abc")
    rescored(paths=log.parent)
    if old_log:
        log.with_name(old_log).write_bytes(gzip.compress(log.read_bytes()) if "gz" in old_log else log.read_bytes())
    log_of(log, *"de")
    assert measured(rescored(paths=log.parent)) == [*"abcde"] and sorted(scorer.scored) == ["correct d", "correct e"]
    log_of(log, *"f")
    assert measured(once := rescored(paths=log.parent)) == [*"abcdef"] and rescored(paths=log.parent) == once


@pytest.mark.parametrize("seed", range(5))
def test_whatever_is_done_to_a_log_each_transcript_is_in_the_run_once(rescored, scorer, tmp_path, seed):
    chance, names, fresh, seen = random.Random(seed), [], map(str, range(1000)), set()
    for _ in range(6):
        kept = chance.choice([[], names, names[2:], names[::-1]])
        names = [*kept, *(new := [next(fresh) for _ in range(chance.randint(1, 4))])]
        seen.update(names)
        assert measured(rescored(paths=log_of(tmp_path / "a.jsonl", *names))) == sorted(seen)
        assert len(scorer.scored) == len(new)


def test_a_text_log_that_grew_is_one_episode_and_one_that_was_replaced_is_two(rescored, tmp_path):
    log = tmp_path / "agent.log"
    for text, count in [
        (block(NAMED_CODE), 1),
        (f"{block(NAMED_CODE)}\nDone.\nuser\nMore.", 1),
        (f"A\n{block(NAMED_CODE)}", 2),
    ]:
        log.write_text(f"user\nGo.\nassistant\n{text}", encoding="utf-8")
        assert [each.outcome for each in rescored(paths=log)] == ["measured"] * count


@pytest.mark.parametrize(("name", "format_name"), [("a.jsonl", "reward"), ("a.parquet", "sft"), ("a.jsonl", "dpo")])
def test_an_export_among_the_inputs_doubles_nothing(rescored, tmp_path, caplog, name, format_name):
    logs = write_rows(tmp_path / "logs/log.jsonl", earning("correct"), earning("incorrect")).parent
    first = rescored(paths=logs)
    export_run(tmp_path / "run", logs / name, format_name)
    shutil.copytree(tmp_path / "run", logs / "earlier_run")
    assert rescored(paths=logs) == first == rescored(paths=logs, out=tmp_path / "second")
    assert f"from {logs / name}" in caplog.text
    shutil.rmtree(logs / "earlier_run")
    (logs / "log.jsonl").rename(logs / "renamed.jsonl")
    assert [each.outcome for each in rescored(paths=logs)].count("measured") == 2


def test_an_export_of_other_logs_is_read_beside_them(rescored, tmp_path):
    rescored(earning("correct theirs"))
    logs = log_of(tmp_path / "inputs/ours.jsonl", "ours").parent
    export_run(tmp_path / "run", logs / "theirs.jsonl")
    assert measured(both := rescored(paths=logs, out=tmp_path / "second")) == ["ours", "theirs"] and len(both) == 2


@pytest.mark.parametrize("per", ["submission", "episode"])
def test_a_rows_own_step_and_score_reach_the_export(rescored, tmp_path, per):
    sides = {side: [reply(call({"kernel_code": "correct"}))] for side in ("chosen", "rejected")}
    rescored(
        earning("correct", step=0, score=0),
        earning("correct", extra_info={"global_step": 12.0}, reward="0.5"),
        earning("correct", step="warm-up", score=float("nan")),
        {"prompt": [USER], **sides, "score_chosen": 2, "score_rejected": 1},
    )
    export_run(tmp_path / "run", tmp_path / "out.jsonl", per=per)
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    expected = [(0, 0), (12, 0.5), (None, None), (None, 2), (None, 1)]
    assert [(row["source_step"], row["source_score"]) for row in rows] == expected


def test_a_runs_old_reward_is_its_score(rescored, tmp_path):
    submission = StoredSubmission(kernel_code="incorrect", verdict=verdict())
    (again,) = rescored(paths=write_run(tmp_path / "played", [episode("a", submissions=[submission])], [TASK]))
    assert (again.source_score, stored_episode_reward(again)) == (verdict().reward, 0)


def test_more_is_scored_at_once_when_the_cluster_grows(tmp_path):
    """The first two can only end once eight are under way, which takes the nodes that join meanwhile."""
    together = threading.Barrier(8, timeout=20)

    class Growing(NamedScorer):
        capacity = 1

        def score(self, task, code):
            self.scored.append(code)
            if len(self.scored) == 2:
                threading.Timer(0.2, setattr, (self, "capacity", 4)).start()
            together.wait()
            return verdict(task=task)

    with Growing().installed(), KernelEnv() as env:
        assert rescore(env, log_of(tmp_path / "a.jsonl", *range(8)), out=tmp_path / "run").statuses == {"correct": 8}
