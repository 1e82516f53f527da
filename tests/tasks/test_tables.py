"""Tables that the command writes, and the sizes that a table carries."""

import json

import pytest

from agent_env import InputError, list_tasks
from agent_env.tasks import fingerprints, sizes
from tests.library.test_cards import SOURCE, ids
from tests.transcripts.samples import write_rows

SIZES = {"names": ["rows", "width"], "small": [7, 5], "variants": [[9, 9]]}


def test_generated_tables_of_both_formats_hold_the_same_tasks(tasks_command):
    for name in ("a.jsonl", "deep/a.parquet"):
        counts = json.loads(tasks_command("generate", "--count", 30, "--seed", 3, "--out", name, "--json").out)
        assert counts["train"] + counts["test"] == 30
    tasks = list_tasks("a.jsonl", sizes="all")
    assert tasks == list_tasks("deep/a.parquet", sizes="all") and len(tasks) == 60
    default, small = tasks[:2]
    assert (small.id, small.split, small.labels) == (
        f"{default.id}@small",
        default.split,
        (*default.labels, "launch_bound"),
    )
    assert default.split and default.difficulty and small.source != default.source
    assert tasks_command("show", small.id, "--tasks", "a.jsonl").out == small.source


def test_unlike_keeps_a_benchmarks_tasks_out(tasks_command):
    tasks_command("generate", "--count", 5, "--out", "first.jsonl")
    assert "near copies" in tasks_command("generate", "--count", 5, "--out", "b.jsonl", "--unlike", "first.jsonl").out
    assert len({*ids(list_tasks("first.jsonl")), *ids(list_tasks("b.jsonl"))}) == 10


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--out", "mine.jsonl"], "exists"),
        (["--out", "mine.csv"], "must end in .jsonl or .parquet"),
        (["--out", "mine.jsonl/a.jsonl"], "can't write"),
        (["--out", "mine.jsonl", "--overwrite", "--unlike", "nowhere"], "nowhere is not a folder"),
    ],
)
def test_a_bad_option_is_named_and_nothing_is_lost(tasks_command, tmp_path, options, cause):
    (tmp_path / "mine.jsonl").write_text("mine")
    ran = tasks_command("generate", *options)
    assert (ran.code, cause in ran.err) == (2, True), ran.err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"mine.jsonl": "mine"}


def test_the_library_survives_a_table_with_every_size(tasks_command):
    tasks_command("list", "--domain", "graphs", "--out", "graphs.parquet")
    assert list_tasks("graphs.parquet", sizes="all") == [t for t in list_tasks(sizes="all") if t.domain == "graphs"]


def test_a_table_of_training_tasks_keeps_its_sizes(tasks_command):
    tasks_command("list", "--task", "edge_dot@small", "--backward", "--out", "a.jsonl")
    assert ids(list_tasks("a.jsonl", sizes="all"))[:2] == ["edge_dot+backward", "edge_dot@small+backward"]
    assert "edge_dot@small+backward" in tasks_command("list", "a.jsonl", "--task", "edge_dot@small+backward").out


@pytest.mark.parametrize("cell", [SIZES, json.dumps(SIZES), SIZES | {"written_as": None}])
def test_a_row_carries_sizes_as_a_card_does(tmp_path, cell):
    write_rows(table := tmp_path / "a.jsonl", {"id": "a", "source": SOURCE, "sizes": cell})
    assert ids(list_tasks(table, sizes="all")) == ["a", "a@small", "a@9x9"]
    assert list_tasks(table, sizes="small")[0].source == SOURCE.replace("4_096, 512", "7, 5")


@pytest.mark.parametrize("cell", [None, "", "large", [4, 4], {"x": [4, 4]}])
def test_a_column_of_that_name_for_something_else_is_ignored(tmp_path, cell):
    write_rows(table := tmp_path / "a.jsonl", {"id": "a", "source": SOURCE, "sizes": cell})
    assert ids(list_tasks(table, sizes="all")) == ["a"]


@pytest.mark.parametrize(
    ("change", "cause"), [({"small": [7]}, "a number for each"), ({"names": ["rows", "depth"]}, "must set depth")]
)
def test_bad_sizes_refuse_the_table(tmp_path, change, cause):
    write_rows(table := tmp_path / "a.jsonl", {"id": "a", "source": SOURCE, "sizes": SIZES | change})
    with pytest.raises(InputError, match=f"line 1: .*{cause}"):
        list_tasks(table)


def test_a_size_that_is_set_after_the_class_is_found():
    source = "rows = 4\nclass Model:\n    pass\nwidth = 5\n"
    assert sizes.SizedSource(source, ["rows", "width"], ()).written == (4, 5)


def test_listing_parses_no_task_that_is_unlike_the_library(tasks_command):
    tasks_command("generate", "--count", 50, "--out", "a.jsonl")
    list_tasks("a.jsonl")
    fingerprints.computation_of.cache_clear()
    assert len(list_tasks("a.jsonl")) == 50 and fingerprints.computation_of.cache_info().misses == 0


@pytest.mark.parametrize("column", ["sizes", "reward_model"])
def test_a_deeply_nested_cell_is_no_crash(tmp_path, column):
    table = write_rows(tmp_path / "tasks.jsonl", {"id": "a", "source": SOURCE, column: '{"a": ' * 100_000})
    assert ids(list_tasks(table)) == ["a"]
    with pytest.raises(InputError):
        list_tasks(write_rows(table, {column: '{"a": ' * 100_000}))
