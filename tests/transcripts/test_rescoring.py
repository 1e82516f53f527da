import json
import os
import signal
import subprocess
import sys

import pytest

from agent_env import InputError, KernelEnv, SetupError, load_task
from agent_env.exports.writing import export_run
from agent_env.runs.folder import RunReader, RunWriter
from agent_env.runs.records import StoredSubmission
from agent_env.runs.rewards import stored_episode_reward
from agent_env.transcripts.rescoring import preview_rescore, rescore
from tests.kernels import ROOT, behaviour, drift_task
from tests.rollouts.named_scorer import NamedScorer
from tests.runs.samples import TASK, episode, verdict
from tests.test_cli import run as run_command
from tests.transcripts import samples
from tests.transcripts.samples import (
    CODE,
    REAL,
    USER,
    block,
    call,
    earning,
    episodes_in,
    reply,
    saying,
    submitting,
    write_rows,
)

WITH_A_NAMED_SCORER = (sys.executable, "-m", "tests.rollouts.named_scorer")


def check_the_five(env, out, runs_as):
    rescore(env, REAL, out=out)
    episodes = episodes_in(out)
    assert [
        (each.task_id, each.stop_reason, [(s.draft, s.repair, s.verdict.status) for s in each.submissions])
        for each in episodes
    ] == [
        ("rbf_expansion", "no_code", []),
        ("edge_dot", "unfinished", [(True, "unique", runs_as)]),
        ("forward_kinematics", "unfinished", [(True, "unique", runs_as)]),
        ("farthest_point_sampling", "unfinished", [(True, "unique", "compile_error")]),
        ("gcn_aggregate", "finished", [(False, "unique", runs_as)]),
    ]
    return [stored_episode_reward(each) for each in episodes]


def test_the_five_real_transcripts_without_a_gpu(compile_only, tmp_path):
    assert check_the_five(compile_only, tmp_path, "not_run") == [None, None, None, 0, None]


@pytest.mark.gpu
def test_the_five_real_transcripts_on_a_gpu(envs, tmp_path):
    rewards = check_the_five(envs("cuda"), tmp_path, "correct")
    assert [reward and reward > 0.1 for reward in rewards] == [None, True, True, 0, True]


def test_a_call_and_the_last_draft_before_it_are_repaired_alike(tmp_path):
    text = next(REAL.glob("004*")).read_text(encoding="utf-8")
    (tmp_path / "whole.txt").write_text(text, encoding="utf-8")
    (tmp_path / "draft.txt").write_text(text.partition("call →")[0], encoding="utf-8")
    with NamedScorer().installed() as _, KernelEnv() as env, pytest.MonkeyPatch.context() as patch:
        patch.setattr(NamedScorer, "score", lambda self, task, code: verdict(task=task))
        rescore(env, tmp_path, out=tmp_path / "run")
    draft, submission = (each.submissions[0] for each in episodes_in(tmp_path / "run"))
    assert draft.draft and samples.syntax_of(draft.kernel_code) == samples.syntax_of(submission.kernel_code)


def test_a_reference_in_the_prompt_is_scored_against(cpu, tmp_path):
    prompt = {"role": "user", "content": block(drift_task().read_text())}
    code = "\ufeff" + samples.squeezed(behaviour()).replace("\n", "\r\n")
    logs = write_rows(tmp_path / "a.jsonl", {"messages": [prompt, reply(call({"kernel_code": code}))]})
    assert rescore(cpu, logs, out=tmp_path / "run").statuses == {"correct": 1}
    with RunReader(tmp_path / "run") as run:
        assert run.task_of(*run.episodes()).source == drift_task().read_text()


def test_every_input_is_stored_with_what_became_of_it(rescored):
    episodes = rescored(
        earning("incorrect", "correct", model="m"),
        earning("correct", "infra_error"),
        saying("No \ud83d."),
        submitting("correct"),
        {"loss": 1},
        {"messages": [USER, reply(content="<think>Hm")]},
    )
    assert [(each.outcome, each.stop_reason, stored_episode_reward(each)) for each in episodes] == [
        ("measured", "finished", verdict().reward),
        ("unmeasured", "finished", None),
        ("skipped", "no_code", None),
        ("skipped", "unmatched", None),
        ("skipped", "unreadable", None),
        ("skipped", "unfinished", None),
    ]
    first, second, _, unmatched, *_ = episodes
    assert (first.source, first.source_line, first.model, first.group_id) == ("logs.jsonl", 1, "m", second.group_id)
    assert [first.messages[each.message]["tool_calls"][0]["id"] for each in first.submissions] == ["c0", "c1"]
    assert (unmatched.submissions[0].kernel_code, unmatched.submissions[0].verdict) == ("correct", None)


def test_resuming_scores_only_what_is_unmeasured_new_or_edited(rescored, scorer):
    rows = [earning("correct 1"), earning("correct 2", "not_run"), earning("correct 3")]
    rescored(*rows)
    assert len(rescored(*rows[:2], earning("correct 3b"), earning("correct 4"))) == 4
    assert sorted(scorer.scored) == ["correct 3b", "correct 4", "not_run"]


def test_resuming_doubles_no_transcript_that_moved_and_keeps_one_that_is_gone(rescored, tmp_path):
    logs = tmp_path / "logs"
    first, second = (write_rows(logs / f"{name}.jsonl", earning(f"correct {name}")) for name in "ab")
    rescored(paths=logs)
    first.rename(logs / "c.jsonl")
    second.unlink()
    assert [(each.id, each.stop_reason, len(each.submissions)) for each in rescored(paths=logs)] == [
        ("a.jsonl#1", "moved", 0),
        ("b.jsonl#1", "finished", 1),
        ("c.jsonl#1", "finished", 1),
    ]


def test_a_map_can_be_added_to_and_the_run_resumed(rescored, scorer, tmp_path):
    (ties := tmp_path / "map.json").write_text('{"a": "edge_dot"}')
    rescored(submitting("correct a", id="a"), submitting("correct b", id="b"), task_map=ties)
    ties.write_text('{"a": "edge_dot", "b": "edge_dot"}')
    assert [each.outcome for each in rescored(task_map=ties)] == ["measured"] * 2
    assert scorer.scored == ["correct b"]


@pytest.mark.parametrize("change", [{"device": "cuda"}, {"task": "gcn_aggregate"}, {"tasks": [TASK]}, {"paths": REAL}])
def test_resuming_with_other_options_is_refused(rescored, change):
    rescored(earning("correct"))
    with pytest.raises(InputError, match="another config"):
        rescored(**change)


def test_a_broken_machine_stops_the_run(rescored, scorer):
    with pytest.raises(SetupError, match="in a row"):
        rescored(*(earning(f"infra_error {n}") for n in range(2000)))
    assert len(scorer.scored) < 1000


def gist(episodes):
    return [
        (each.task_sha256, each.matched_by, each.stop_reason, s.model_dump(exclude={"verdict", "call_id"}))
        for each in episodes
        for s in each.submissions
    ]


@pytest.mark.parametrize("export", [None, "rows.jsonl", "rows.parquet", "episodes.parquet"])
def test_our_own_runs_and_exports_keep_their_tasks_and_marks(rescored, tmp_path, export):
    mine = load_task("edge_dot").model_copy(update={"id": "mine"})
    draft = saying(f"<think>\n{block('correct = 1' + chr(10) + samples.stripped(CODE))}")
    first = rescored(earning("incorrect", "correct", task_id="mine"), draft, tasks=[mine])
    again = tmp_path / (export or "run")
    if export:
        export_run(tmp_path / "run", again, **({"per": "episode"} if "episodes" in export else {}))
    second = rescored(paths=again, out=tmp_path / "second")
    assert sorted(gist(second), key=str) == sorted(gist(first), key=str) and len(gist(first)) == 3
    assert {each.task_id for each in second} == {"mine"}


@pytest.mark.parametrize(("format_name", "rows"), [("sft", 1), ("kto", 2), ("dpo", 2)])
def test_training_exports_are_read(rescored, tmp_path, format_name, rows):
    rescored(earning("correct"), earning("incorrect"))
    export_run(tmp_path / "run", tmp_path / "data.jsonl", format_name)
    findings = [(each.format, each.task_id, each.submissions) for each in preview_rescore(tmp_path / "data.jsonl")]
    assert findings == [("export", "edge_dot", 1)] * rows


def test_bad_indentation_in_a_rollout_is_the_models_own(tmp_path):
    with RunWriter(tmp_path, "rollout", {}) as run:
        run.add_task(TASK)
        run.put(episode("a", submissions=[StoredSubmission(kernel_code=samples.stripped(CODE))]))
    assert [(each.format, each.task_id, each.repair) for each in preview_rescore(tmp_path)] == [
        ("run", TASK.id, "none")
    ]


def test_a_call_that_a_rollouts_server_left_in_the_text_is_found(tmp_path):
    with RunWriter(tmp_path, "rollout", {}) as run:
        run.add_task(TASK)
        run.put(episode("a", messages=[USER, reply(content=samples.HERMES)], stop_reason="call_in_text"))
    assert [(each.code, each.unfinished) for each in preview_rescore(tmp_path)] == [("submission", True)]


def test_a_dry_run_needs_no_compiler_and_imports_nothing_heavy(tmp_path):
    forbid = "import sys; sys.modules.update(dict.fromkeys(['torch', 'docker', 'openai', 'pyarrow', 'numpy']))"
    program = (sys.executable, "-c", f"{forbid}; from agent_env.cli import main; main()")
    done = run_command("rescore", REAL, "--dry-run", "--json", "--out", tmp_path / "run", program=program, PATH="")
    document = json.loads(done.stdout)
    assert [each["code"] for each in document["transcripts"]] == [None, "draft", "draft", "draft", "submission"]
    assert (done.returncode, document["summary"]["skipped"]) == (0, {"no_code": 1})
    assert not (tmp_path / "run").exists()


def test_text_stays_text(tmp_path):
    write_rows(tmp_path / "[bold]größe.jsonl", submitting(CODE, task_id="\x1b[2J[/red]\ud83d"), {"\x1b]0;\n": 1})
    done = run_command("rescore", tmp_path, "--dry-run", PYTHONIOENCODING="ascii")
    assert done.returncode == 0 and "\x1b" not in done.stdout
    assert done.stdout.startswith("[bold]gr\\xf6\\xdfe.jsonl#1") and "[/red]" in done.stdout


@pytest.mark.parametrize(("status", "code"), [("incorrect", 0), ("not_run", 0), ("infra_error", 3), ("task_error", 4)])
def test_exit_codes(tmp_path, status, code):
    logs = write_rows(tmp_path / "logs.jsonl", earning(status), {"loss": 1})
    done = run_command("rescore", logs, "--out", tmp_path / "run", program=WITH_A_NAMED_SCORER)
    assert done.returncode == code and f"1 {status}" in done.stdout


def test_a_wrong_option_is_one_line_and_leaves_no_run(tmp_path):
    done = run_command("rescore", REAL, "--task", "edge_dots", "--out", tmp_path / "run")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "Did you mean edge_dot?" in done.stderr
    assert not (tmp_path / "run").exists()


def test_an_interrupted_run_keeps_what_was_scored_and_resumes(tmp_path):
    logs = write_rows(tmp_path / "logs.jsonl", *(earning(f"correct {n}") for n in range(1000)))
    command = [*WITH_A_NAMED_SCORER, "rescore", logs, "--out", tmp_path / "run"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        os.kill(process.pid, signal.SIGINT)
        assert process.communicate()[1].startswith("Interrupted.")
    kept = episodes_in(tmp_path / "run")
    assert process.returncode == 130 and 0 < len(kept) < 1000
    write_rows(logs, *(earning(f"correct {n}") for n in range(len(kept) + 20)))
    assert subprocess.run(command, cwd=ROOT, capture_output=True).returncode == 0
    assert [each.outcome for each in episodes_in(tmp_path / "run")] == ["measured"] * (len(kept) + 20)
