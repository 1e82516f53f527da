"""Files that 0.1.0 wrote are read, and the same request still writes what their readers expect.

Its run folders are those of `tests/runs/test_format_1.py`.
"""

import asyncio
import importlib
import json
import re
import shutil

import pyarrow.parquet as pq
import pytest

from agent_env import Verdict, export_run, list_tasks, load_export, report_run
from tests.kernels import ROOT
from tests.release_0_1_0 import WRITTEN, written
from tests.release_0_1_0.surface import leaves, stand_in_for_verl
from tests.rollouts.named_scorer import NamedScorer

EXPORTS = sorted(path.name.removesuffix(".manifest.json") for path in WRITTEN.glob("exports/*.manifest.json"))


@pytest.fixture
def runs(tmp_path):
    return [shutil.copytree(ROOT / "tests/runs/format_1" / kind, tmp_path / kind) for kind in ("rollout", "rescore")]


def changed(old, new, *, texts=True):
    """The paths of the values that are gone or differ. Without `texts`, a text may be reworded."""
    old, new = leaves(old), leaves(new)

    def is_kept(path):
        if isinstance(old[path], str) and not texts:
            return isinstance(new[path], str)
        return new[path] == pytest.approx(old[path])

    return [path for path in old if path not in new or not is_kept(path)]


@pytest.mark.parametrize("old", written("verdicts.json"), ids=lambda old: old["status"])
def test_a_verdict_is_read_whole(old):
    """The verdict cache holds the same text."""
    assert changed(old, Verdict.model_validate_json(json.dumps(old)).model_dump(mode="json")) == []


def test_a_task_card_gives_the_same_tasks():
    tasks = list_tasks(WRITTEN / "tasks", sizes="all")
    assert changed(written("tasks.json"), [task.model_dump(mode="json") for task in tasks]) == []


def test_a_report_keeps_its_keys_and_figures(runs):
    assert changed(written("report.json"), report_run(runs).model_dump(mode="json"), texts=False) == []


def columns_in(file):
    rows = pq.read_table(file).to_pylist() if file.suffix == ".parquet" else [json.loads(file.read_text())]
    return {path.rpartition(".")[2] for path in leaves(rows)}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_loads_and_its_options_give_the_same_rows(runs, tmp_path, name):
    manifest, old = written(f"exports/{name}.manifest.json"), load_export(WRITTEN / "exports" / name).to_list()
    assert len(old) == manifest["rows"] > 0
    export_run(runs, tmp_path / name, **manifest["options"])
    differing = changed(old, load_export(tmp_path / name).to_list(), texts=False)
    # A column that was added since is loaded as null.
    columns, cells = columns_in(WRITTEN / "exports" / name), leaves(old)
    assert [path for path in differing if cells[path] is not None or path.rpartition(".")[2] in columns] == []
    # Sizes in bytes grow with each new column.
    manifest.pop("largest_row_bytes")
    assert changed(manifest, json.loads((tmp_path / f"{name}.manifest.json").read_text()), texts=False) == []


class AgentData:
    """What verl keeps for an episode."""

    def __init__(self, row):
        self.tools_kwargs, self.extra_fields = row["extra_info"]["tools_kwargs"], {}


def test_a_config_for_verl_plays_an_episode_on_its_terms_and_is_paid():
    config = (WRITTEN / "verl/kernels.yaml").read_text()
    (row,) = pq.read_table(WRITTEN / "verl/train.parquet").to_pylist()
    episode, tools = AgentData(row), {}
    with stand_in_for_verl() as verl, NamedScorer().installed():
        for each in written("verl/tools.yaml")["tools"]:
            module, _, name = each["class_name"].rpartition(".")
            tool = getattr(importlib.import_module(module), name)(each["config"], None)
            tools[tool.name] = tool

        async def call(name, **arguments):
            answer, _, _ = await tools[name].execute("id", arguments, agent_data=episode)
            return answer.text

        async def play():
            assert "No GPU is used" in await call("get_gpu_specs")
            assert "Submissions left: 1" in await call("submit_kernel", kernel_code="incorrect")
            assert "The episode is over" in await call("submit_kernel", kernel_code="correct")

        asyncio.run(play())
        module, name = re.search(r"path: pkg://(agent_env\S+)\s+name: (\S+)", config).groups()
        reward_function = getattr(importlib.import_module(module), name)
    paid = reward_function(data_source=row["data_source"], solution_str="", extra_info=episode.extra_fields)
    # The config names the formula `kevin`: 0.3 and the speedup.
    assert (paid["score"], paid["submitted"], paid["correct"]) == (pytest.approx(2.3), 1, 1)
    verl.register_adv_est.assert_any_call(re.search(r"adv_estimator: (\S+)", config)[1])
