import io
import json
import os
import subprocess
import sys

import pytest
from rich.console import Console

from agent_env import InputError, Task
from agent_env.reports.building import report_run
from agent_env.reports.records import Counts, Report, RunReport
from agent_env.reports.terminal import print_report
from tests.exports.samples import conversation, scored, write_run
from tests.kernels import ROOT


@pytest.fixture
def run(tmp_path):
    hostile = scored("runtime_error", cause="[bold]核[/] \x1b[2J\u202e\ud83d :smile:")
    return write_run(tmp_path / "run", [conversation("a", 2.0), conversation("b", hostile)])


def command(*arguments, **variables):
    words = [sys.executable, "-m", "agent_env", "report", *arguments]
    return subprocess.run(words, capture_output=True, text=True, env=os.environ | variables)


def printed(*runs, **options):
    print_report(report_run(runs), Console(file=(text := io.StringIO()), width=100), **options)
    return text.getvalue()


def test_counts_come_first_and_a_models_text_stays_text(run):
    text = printed(run)
    titles = ["Scored", "Unmeasured", "Funnel", "pass@1", "fast_1.2", "Speedups", "errors", "Tasks", "Largest"]
    assert [text.index(title) for title in titles] == sorted(text.index(title) for title in titles)
    assert r"[bold]核[/] \x1b[2J\u202e\ud83d :smile:" in text


def test_runs_stand_side_by_side_even_if_one_is_empty(run, tmp_path):
    rows = [line.split() for line in printed(run, write_run(tmp_path / "later" / "run", [])).splitlines()]
    assert [f"{tmp_path.name}/run", "later/run"] in rows and ["pass@1", "50%", "-"] in rows


def test_a_long_table_of_tasks_says_that_it_was_cut(tmp_path):
    tasks = [Task(id=f"task{n:02}", domain="tests", source=f"# {n}") for n in range(51)]
    run = write_run(tmp_path / "run", [conversation(task.id, "timeout", task=task) for task in tasks], tasks)
    assert (
        "first 50 of 51" in printed(run) and "task50" not in printed(run) and "task50" in printed(run, all_tasks=True)
    )


def test_json_is_one_document_beside_the_page(run, tmp_path):
    done = command(run, "--json", "--k", "2", "--p", "1.5", "--html", page := tmp_path / "new" / "page.html")
    assert Report.model_validate(json.loads(done.stdout)) == report_run(run, k=[2], p=[1.5])
    assert page.read_text().startswith("<!doctype html>") and str(page) in done.stderr


def test_a_terminal_with_only_ascii_gets_the_report(run):
    done = command(run, PYTHONIOENCODING="ascii")
    assert done.returncode == 0 and "#" in done.stdout and "2.00x" in done.stdout


def test_a_page_never_takes_the_place_of_the_run(run):
    with pytest.raises(InputError, match=r"must end in \.html"):
        report_run(run, html=run / "run.json")


def test_the_manual_names_every_field():
    text = (ROOT / "docs/reports.md").read_text()
    assert [
        name for record in (Report, RunReport, Counts) for name in record.model_fields if f"`{name}`" not in text
    ] == []


def test_a_formula_that_is_asked_for_is_named(run):
    print_report(report_run([run], reward="kevin"), Console(file=(text := io.StringIO()), width=100))
    assert "Rewards are by the formula kevin." in text.getvalue()
    assert "Rewards are by" not in printed(run)
