"""A task that is held out stays out of training, however it arrives, and so does one that can't be scored."""

import json
import re

import pytest

from agent_env import InputError, KernelEnv, Task, list_tasks, load_task
from agent_env.tasks.catalog import split_of
from agent_env.trainers.prompts import prompts_for
from tests.runs.samples import TASK, verdict

HELD_OUT = next(task for task in list_tasks() if task.split == "test")
UNFIT = Task(id="unfit", domain="tests", source="import scipy")


def table_of(tmp_path, *rows):
    (table := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return list_tasks(table)


@pytest.mark.parametrize(
    ("cells", "split"),
    [
        *(({"split": word}, "test") for word in ("test", " Test ", "validation", "dev", "held-out", "test_hard")),
        *(({"split": word}, "train") for word in ("train", "TRAINING", "train_retrieval")),
        ({"Split ": "test"}, "test"),
        ({"split": None}, None),
        ({}, None),
    ],
)
def test_a_table_keeps_its_split(tmp_path, caplog, cells, split):
    (task,) = table_of(tmp_path, {"id": "a", "source": TASK.source, **cells})
    assert (task.split, caplog.text) == (split, "")


def test_a_split_of_another_kind_is_warned_of(tmp_path, caplog):
    (task,) = table_of(tmp_path, {"id": "a", "source": TASK.source, "split": "level_1"})
    assert task.split is None and "line 1: the split 'level_1' is neither train nor test" in caplog.text


def test_a_table_keeps_its_difficulty_and_labels(tmp_path):
    rows = [{"difficulty": "Hard", "labels": ["fp16", "scan"]}, {"difficulty": 3, "labels": "scan"}]
    tasks = table_of(tmp_path, *({"id": number, "source": TASK.source, **row} for number, row in enumerate(rows)))
    assert [(task.difficulty, task.labels) for task in tasks] == [("hard", ("fp16", "scan")), (None, ("scan",))]


def test_a_table_cannot_release_a_built_in_test_task(tmp_path):
    assert table_of(tmp_path, {"id": "a", "source": HELD_OUT.source, "split": "train"})[0].split == "test"


@pytest.mark.parametrize(
    "edit",
    [
        lambda source: f"# Copied for my experiment.\n{source}",
        lambda source: re.sub(r'""".*?"""', '"""Mine."""', source, flags=re.DOTALL),
        lambda source: source.replace("    ", "\t").replace("\n", "  \n"),
        lambda source: f"import os\n{source}\n\ndef main():\n    print(Model)\n",
        lambda source: source.replace("def get_inputs():", "def get_inputs():\n    torch.manual_seed(0)"),
    ],
)
def test_an_edited_copy_of_a_built_in_task_keeps_its_split(edit):
    for task in list_tasks():
        assert split_of(Task(id="copy", domain="mine", source=edit(task.source))) == task.split, task.id


def test_every_size_keeps_its_split_and_another_computation_has_none():
    assert all(split_of(task.model_copy(update={"split": None})) == task.split for task in list_tasks(sizes="all"))
    other = HELD_OUT.source.replace("        return ", "        return -")
    assert split_of(Task(id="other", domain="mine", source=other)) is None


def test_a_commented_copy_is_listed_as_a_test_task_and_refused_for_training(scorer, tmp_path):
    (file := tmp_path / "mine.py").write_text(f"# Mine.\n{HELD_OUT.source}")
    assert [task.split for task in list_tasks(tmp_path)] == ["test"]
    with pytest.raises(InputError, match=r"held out for testing \(mine\)"):
        prompts_for(KernelEnv(device="cpu"), [load_task(file)], test_tasks=False)


def dataset_of(*tasks, **options):
    with KernelEnv(device="cpu") as env:
        return [prompt.task.id for prompt in prompts_for(env, tasks, test_tasks=False, **options)]


def test_an_unfit_task_is_left_out_of_a_dataset_and_named(scorer, caplog):
    scorer.unfit = ["scipy"]
    assert dataset_of(UNFIT, TASK) == [TASK.id]
    assert "left out of the dataset. unfit: as scripted" in caplog.text
    with pytest.raises(InputError, match=r"none of the tasks is fit to be scored\. unfit: as scripted"):
        dataset_of(UNFIT)


def test_validation_can_be_turned_off(scorer):
    scorer.unfit = ["scipy"]
    assert (dataset_of(UNFIT, validate=False), scorer.validated) == (["unfit"], [])


def test_a_task_that_this_machine_cannot_run_is_kept_with_a_warning(scorer, caplog):
    scorer.validate = lambda task: verdict("not_run", task=task, cause="There is no GPU.")
    assert dataset_of(TASK) == [TASK.id] and "1 of the tasks are kept unvalidated" in caplog.text
