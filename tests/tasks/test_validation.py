import json
import threading

import pytest

from agent_env import list_tasks
from agent_env.validation.causes import kind_of_cause
from tests.runs.samples import verdict
from tests.transcripts.samples import write_rows

VALIDATE = ("validate", "a.jsonl", "--device", "cpu")


@pytest.fixture(autouse=True)
def table(tmp_path, scorer):
    sizes = {"names": ["n"], "small": [3]}
    rows = [{"id": name, "source": f"n = 9  # {name}", "split": "test", "sizes": sizes} for name in ("a", "bad", "c")]
    write_rows(tmp_path / "a.jsonl", *rows)
    scorer.unfit = ["bad"]


def test_causes_are_counted_and_the_fit_are_written_whole(tasks_command):
    ran = tasks_command(*VALIDATE, "--out", "fit.parquet")
    assert ran.code == 4 and "1  as scripted\n" in ran.err and "2 of 3 are fit.\nWrote 2 tasks" in ran.out
    assert list_tasks("fit.parquet", sizes="all") == [
        t for t in list_tasks("a.jsonl", sizes="all") if "bad" not in t.id
    ]


def test_a_task_with_one_unfit_size_is_left_out(tasks_command, scorer):
    scorer.unfit = ["3  # a"]
    tasks_command(*VALIDATE, "--sizes", "all", "--out", "fit.jsonl")
    assert [task.id for task in list_tasks("fit.jsonl")] == ["bad", "c"]


def test_it_resumes_after_a_kill_in_the_middle_of_a_line(tasks_command, scorer, tmp_path):
    first = tasks_command(*VALIDATE, "--results", "r.jsonl", "--json")
    (tmp_path / "r.jsonl").write_bytes((tmp_path / "r.jsonl").read_bytes()[:-40])
    for redone in (1, 0):
        scorer.validated.clear()
        again = tasks_command(*VALIDATE, "--results", "r.jsonl", "--json")
        assert (again.code, json.loads(again.out), len(scorer.validated)) == (4, json.loads(first.out), redone)


def test_results_of_other_options_or_another_text_do_not_count(tasks_command, scorer, tmp_path):
    tasks_command(*VALIDATE, "--results", "r.jsonl")
    tasks_command(*VALIDATE, "--results", "r.jsonl", "--tf32")
    (tmp_path / "a.jsonl").write_text((tmp_path / "a.jsonl").read_text().replace("# bad", "# mended"))
    assert tasks_command(*VALIDATE, "--results", "r.jsonl").code == 0
    assert (len(scorer.validated), scorer.validated[-1]) == (7, "bad@small")


def test_results_do_not_count_once_the_reference_must_compile(tasks_command, scorer, monkeypatch):
    tasks_command(*VALIDATE, "--results", "r.jsonl")
    monkeypatch.setenv("AGENT_ENV_BASELINE", "compile")
    tasks_command(*VALIDATE, "--results", "r.jsonl")
    assert len(scorer.validated) == 6


def test_a_task_that_could_not_be_checked_holds_the_table_back_and_is_tried_again(tasks_command, scorer, tmp_path):
    usual = scorer.validate
    scorer.validate = lambda task: verdict("not_run", task=task) if task.id == "c@small" else usual(task)
    assert "is not written" in tasks_command(*VALIDATE, "--out", "fit.jsonl").out
    assert not (tmp_path / "fit.jsonl").exists()
    scorer.validate, scorer.validated = usual, []
    assert "Wrote 2 tasks" in tasks_command(*VALIDATE, "--out", "fit.jsonl").out and scorer.validated == ["c@small"]


def test_tasks_are_validated_side_by_side(tasks_command, scorer):
    all_three = threading.Barrier(3, timeout=60)
    scorer.validate = lambda task: (all_three.wait(), verdict(task=task))[1]
    assert "3 of 3 are fit." in tasks_command(*VALIDATE).out


def test_another_file_is_never_taken_for_results(tasks_command, tmp_path):
    before = (tmp_path / "a.jsonl").read_bytes()
    assert "holds something other" in tasks_command(*VALIDATE, "--results", "a.jsonl").err
    assert "different files" in tasks_command(*VALIDATE, "--results", "b.jsonl", "--out", "b.jsonl").err
    assert (tmp_path / "a.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("cause", "kind"),
    [
        ("RuntimeError: shapes differ (4x4)\n  line 3", "it raises RuntimeError"),
        ("ModuleNotFoundError: No module named 'scipy.fft'", "it imports scipy, which is not installed"),
        ("rounding decides `output['a. b']`: 31% of its elements", "rounding decides an output"),
        (
            "its reference keeps state between calls, in self.n, and reads it.",
            "its reference keeps state between calls",
        ),
        (
            "its reference disagrees with itself: it draws random numbers. Pass them",
            "its reference disagrees with itself: it draws random numbers",
        ),
    ],
)
def test_a_kind_of_cause_has_no_particulars(cause, kind):
    assert kind_of_cause(verdict("task_error", cause=cause)) == kind
