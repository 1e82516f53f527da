import pytest

from agent_env import InputError, list_tasks, load_task
from tests.kernels import case

SOURCE = "# Größe\n" + case("tasks", "relu_of_rand")


def write(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(SOURCE, encoding="utf-8")


def test_the_built_in_tasks_are_the_shared_ones():
    tasks = list_tasks()
    assert len(tasks) == 5
    for task in tasks:
        assert task.source == case("tasks", task.id)
        assert load_task(task.id) == task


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
