"""What format 2 wrote must open, whole, in every later version. The files in `format_2` are never written again."""

import json
import shutil
from pathlib import Path

import pytest

from agent_env import export_run, report_run
from agent_env.records import verdict
from tests.runs.test_format_1 import assert_every_value_is_read


@pytest.fixture
def runs(tmp_path):
    """One of each format."""
    here = Path(__file__).parent
    return [shutil.copytree(here / name, tmp_path / name) for name in ("format_1/rollout", "format_2/rollout")]


def test_every_stored_value_is_read(runs):
    assert_every_value_is_read(runs[1])


def test_each_run_keeps_the_rewards_that_it_was_given_when_the_default_changes(runs, tmp_path, monkeypatch):
    for formula in ("default_reward", "log_speedup_reward"):
        monkeypatch.setattr(verdict, formula, lambda *_: 99.0)
    export_run(runs, tmp_path / "rows.jsonl", statuses="correct")
    rows = map(json.loads, (tmp_path / "rows.jsonl").read_text().splitlines())
    paid = [(row["reward_formula"], round(row["reward"], 5)) for row in rows]
    assert paid == [("log_speedup", 0.65851), ("log_speedup", 0.67411), ("kernel_work", 0.75), ("kernel_work", 0.05625)]


def test_the_two_kinds_are_never_put_together_without_a_warning(runs, tmp_path, caplog):
    def warned(*says, **options):
        return [any(each in warning for warning in report_run(runs, **options).warnings) for each in says]

    says = "judged by different rules", "format_1/rollout by log_speedup; format_2/rollout by kernel_work"
    assert (warned(*says), warned(*says, reward="kevin")) == ([True, True], [True, False])
    pooled = export_run(runs, tmp_path / "rows.jsonl").warnings[0]
    assert "log_speedup under version 1 of the judge's rules; kernel_work under version 2" in pooled
    assert pooled in caplog.text
    assert [report_run(run).warnings + export_run(run, tmp_path / "rows.jsonl").warnings for run in runs] == [(), ()]
