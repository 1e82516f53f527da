import json

import pyarrow
import pyarrow.parquet
import pytest

from agent_env import InputError, Task, list_tasks, load_task
from agent_env.tasks.catalog import split_of
from agent_env.tasks.fingerprints import without_prose
from tests.kernels import FROM_TRANSCRIPTS, case

SOURCE = "# Größe\n" + case("tasks", "relu_of_rand")


def write(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(SOURCE, encoding="utf-8")


@pytest.mark.parametrize("name", FROM_TRANSCRIPTS)
def test_the_tasks_from_transcripts_are_the_shared_ones(name):
    """They only have longer docstrings."""
    assert without_prose(load_task(name).source) == without_prose(case("tasks", name))
    assert split_of(Task(id="old", domain="old", source=case("tasks", name))) == load_task(name).split
    assert load_task(name) in list_tasks()


def test_a_kernelbench_checkout_has_the_same_ids_from_any_folder(tmp_path):
    levels = ["level1/2_Matmul.py", "level1/19_ReLU.py", "level2/2_Matmul.py"]
    write(tmp_path, "scripts/run.py", "setup.py", *(f"KernelBench/{name}" for name in levels))
    ids = [name.removesuffix(".py") for name in levels]
    assert [task.id for task in list_tasks(tmp_path)] == ids
    assert [task.id for task in list_tasks(tmp_path / "KernelBench/level1")] == ids[:2]
    assert load_task(tmp_path / "KernelBench/level1/19_ReLU.py").id == ids[1]


def test_a_folder_of_ones_own(tmp_path):
    write(tmp_path, "audio/fir.py", "audio/__init__.py", "audio/._fir.py", ".venv/other.py")
    assert [(task.domain, task.id) for task in list_tasks(tmp_path)] == [("audio", "fir")]
    write(tmp_path, "vision/fir.py")
    with pytest.raises(InputError, match="two tasks have the id 'fir'"):
        list_tasks(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_editors_save_it_is_the_same_task(tmp_path, encoding, newline):
    (tmp_path / "task.py").write_text(SOURCE, encoding=encoding, newline=newline)
    assert load_task(tmp_path / "task.py").source == SOURCE


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_a_file_that_python_could_not_read_is_refused(tmp_path, encoding):
    (tmp_path / "task.py").write_text(SOURCE, encoding=encoding)
    with pytest.raises(InputError, match="not UTF-8"):
        load_task(tmp_path / "task.py")


def test_an_endless_file_is_refused():
    with pytest.raises(InputError, match="larger than"):
        load_task("/dev/zero")


def test_extensions_may_be_in_capitals(tmp_path):
    (file := tmp_path / "mine.PY").write_text(SOURCE, encoding="utf-8")
    (tmp_path / "mine.TOML").write_text('split = "test"')
    for tasks in (list_tasks(tmp_path), list_tasks(file), [load_task(str(file))]):
        assert [(task.id, task.split) for task in tasks] == [("mine", "test")]


def test_a_table_gives_the_tasks_that_files_would(tmp_path):
    rows = [{"id": "fir", "source": SOURCE, "domain": "audio"}, {"id": "7", "source": SOURCE, "domain": None}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "mine.parquet")
    rows[1] = {"id": 7, "source": "\ufeff" + SOURCE.replace("\n", "\r\n")}
    lines = "\n\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    (tmp_path / "mine.jsonl").write_text(lines, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "mine.json").write_text(json.dumps(rows, indent=2))
    for table in tmp_path.iterdir():
        tasks = [(task.id, task.domain, task.source) for task in list_tasks(table)]
        assert tasks == [("fir", "audio", SOURCE), ("7", "mine", SOURCE)]


def test_kernelbenchs_own_table_has_the_ids_of_a_checkout(tmp_path):
    (tmp_path / "all.jsonl").write_text(json.dumps({"code": SOURCE, "level": 1, "name": "19_ReLU", "problem_id": 19}))
    assert [(task.id, task.domain) for task in list_tasks(tmp_path / "all.jsonl")] == [("level1/19_ReLU", "level1")]


@pytest.mark.parametrize(
    ("second_row", "cause"),
    [
        ('{"id": "b", "text": "x"}', "line 2: it has no source. Its columns are: id, text"),
        ('{"id": "b", "source": null}', "line 2: its source is empty"),
        ('{"source": "x"}', "line 2: it has no id"),
        ('{"id": "b", "sour', "line 2: it is not valid JSON"),
        ('{"id": "a", "source": "y"}', "two tasks have the id 'a': lines 1 and 2"),
    ],
)
def test_a_bad_row_refuses_the_table(tmp_path, second_row, cause):
    (tmp_path / "tasks.jsonl").write_text('{"id": "a", "source": "x"}\n' + second_row)
    with pytest.raises(InputError, match=cause):
        list_tasks(tmp_path / "tasks.jsonl")
