"""What format 1 wrote must open, whole, in every later version. The files in `format_1` are never written again."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from agent_env import export_run, load_export, preview_rescore, report_run
from agent_env.runs.folder import RunReader


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "stored")


def is_within(old, new):
    """Later versions may add fields."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


@pytest.mark.parametrize("kind", ["rollout", "rescore"])
def test_every_stored_value_is_read(stored, kind):
    assert_every_value_is_read(stored / kind)


def assert_every_value_is_read(folder):
    with closing(sqlite3.connect(folder / "run.sqlite")) as database:
        episodes = {key: json.loads(record) for key, record in database.execute("SELECT id, record FROM episodes")}
        [(task,)] = database.execute("SELECT record FROM tasks")
    with RunReader(folder) as run:
        assert is_within(json.loads((folder / "run.json").read_text()), run.manifest.model_dump())
        read = {each.id: each for each in run.episodes()}
        tasks = {run.task_of(each) for each in read.values()} - {None}
    assert len(episodes) == 2 and is_within(episodes, {key: each.model_dump() for key, each in read.items()})
    assert is_within([json.loads(task)], [each.model_dump() for each in tasks])


def test_they_can_be_reported_exported_and_rescored(stored):
    runs = [stored / "rollout", stored / "rescore"]
    assert "edge_dot@small" in report_run(runs).model_dump_json()
    assert export_run(runs, stored / "new.jsonl").rows == 7
    rewards = [json.loads(line)["reward"] for line in (stored / "new.jsonl").read_text().splitlines()]
    assert rewards[:2] == [0, 0] and (rewards[2] + rewards[5]) / 2 == pytest.approx(0.6663095)
    assert [each.task_id for each in preview_rescore(runs[0])] == ["edge_dot@small"] * 2


@pytest.mark.parametrize(("name", "status"), [("reward.jsonl", "compile_error"), ("sft.parquet", "correct")])
def test_an_export_loads_and_can_be_rescored(stored, name, status):
    assert load_export(stored / name)["status"] == [status]
    assert [each.task_id for each in preview_rescore(stored / name)] == ["edge_dot@small"]
