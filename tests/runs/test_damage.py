"""One damaged record costs that record, and nothing else."""

import sqlite3
from contextlib import closing

import pytest

from agent_env import InputError, KernelEnv, export_run, report_run, rescore
from agent_env.mcp.recorder import EpisodeRecorder
from agent_env.runs.folder import RunReader, RunWriter
from tests.exports.samples import conversation, write_run
from tests.rollouts.named_scorer import NamedScorer
from tests.runs.samples import TASK

SAYS = "Damaged records were left out: episodes 'square#1'."
PAGE_BYTES, FILLER = 4096, "filler " * 5000


@pytest.fixture
def run(tmp_path):
    codes = ["correct", f"correct {FILLER}", "correct too"]
    with NamedScorer().installed():
        yield write_run(tmp_path / "run", [conversation(f"square#{n}", 2.0, codes=[c]) for n, c in enumerate(codes)])


def sql(run, statement):
    with closing(sqlite3.connect(run / "run.sqlite")) as database, database:
        return database.execute(statement).fetchall()


def spoil(run, record="substr(record, 1, 100)"):
    sql(run, f"UPDATE episodes SET record = {record} WHERE id = 'square#1'")


def zero_a_page(run):
    """One of those that hold the long record, each of which names the next."""
    content = bytearray((run / "run.sqlite").read_bytes())
    start = content.index(FILLER[:4000].encode()) // PAGE_BYTES * PAGE_BYTES
    content[start : start + PAGE_BYTES] = bytes(PAGE_BYTES)
    (run / "run.sqlite").write_bytes(content)


def readable(run):
    with RunReader(run) as reader:
        return [each.id for each in reader.episodes()], reader.damage.in_words()


@pytest.mark.parametrize(
    "record",
    ["substr(record, 1, 100)", "''", "'[]'", "7", "record || CAST(x'ff' AS TEXT)", "replace(record, 'measured', 'x')"],
)
def test_the_rest_is_read(run, record):
    spoil(run, record)
    assert readable(run) == (["square#0", "square#2"], SAYS)


@pytest.mark.parametrize("damage", [spoil, zero_a_page])
def test_reports_exports_and_rescoring_say_what_they_left_out(run, tmp_path, damage):
    damage(run)
    report = report_run(run)
    assert (report.runs[0].counts.episodes, report.runs[0].counts.damaged, report.warnings) == (2, 1, (SAYS,))
    manifest = export_run(run, tmp_path / "rows.jsonl")
    assert (manifest.rows, manifest.dropped["damaged"].examples) == (2, ("run/square#1",))
    assert manifest.warnings == (f"run: {SAYS}",)
    summary = rescore(KernelEnv(device="cpu"), run, out=tmp_path / "again")
    assert (summary.statuses, summary.skipped) == ({"correct": 2}, {"unreadable": 1})


def test_resuming_keeps_what_is_left_of_a_record_that_it_replaces(run, caplog):
    spoil(run)
    left = sql(run, "SELECT id, record FROM episodes WHERE id = 'square#1'")
    with RunWriter(run, "rollout", {}) as writer:
        for _ in range(2):
            writer.put(conversation("square#1", 3.0))
        writer.discard()
    assert SAYS in caplog.text and sql(run, "SELECT id, record FROM damaged") == left
    assert readable(run) == (["square#0", "square#1", "square#2"], "")


def test_a_damaged_database_is_not_written_to(run):
    zero_a_page(run)
    before = (run / "run.sqlite").read_bytes()
    with pytest.raises(InputError, match="is damaged, and writing to it could lose more"):
        RunWriter(run, "rollout", {})
    assert (run / "run.sqlite").read_bytes() == before


def test_an_agents_next_episode_replaces_none(run):
    spoil(run)
    with RunWriter(run, "rollout", {}) as writer:
        EpisodeRecorder(KernelEnv(device="cpu").reset(TASK), writer, None, "best").call("get_gpu_specs", {})
    assert readable(run) == (["square#0", "square#2", "square#3"], SAYS)


@pytest.mark.parametrize("record", ["'{'", "replace(record, 'Model', 'Motel')"])
def test_a_damaged_task_costs_no_reward_and_resuming_mends_it(run, tmp_path, record):
    sql(run, f"UPDATE tasks SET record = {record}")
    manifest = export_run(run, tmp_path / "rows.jsonl")
    assert (manifest.rows, manifest.warnings) == (3, ("run: Damaged records were left out: tasks 'square'.",))
    with RunWriter(run, "rollout", {}) as writer:
        writer.add_task(TASK)
    assert export_run(run, tmp_path / "rows.jsonl").warnings == ()
