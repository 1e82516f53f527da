import ast
import re
from collections import Counter

from agent_env import list_tasks
from agent_env.tasks.catalog import base_id
from tests.kernels import FROM_TRANSCRIPTS, ROOT

TASKS, INSTANCES = list_tasks(), list_tasks(sizes="all")
PAGE = (ROOT / "docs/library.md").read_text()


def quoted(text):
    return re.findall(r"`(\w+)`", text)


def test_the_library_is_as_large_as_promised():
    assert len(TASKS) >= 100 and len({task.domain for task in TASKS}) >= 12
    assert len({task.sha256 for task in INSTANCES}) == len({task.id for task in INSTANCES}) == len(INSTANCES) >= 1000
    assert min(Counter(base_id(task.id) for task in INSTANCES).values()) >= 10
    assert f"{len(TASKS)} tasks" in PAGE and f"{len(INSTANCES):,} instances" in PAGE


def test_the_splits_are_the_ones_in_the_docs():
    """So a task can't change sides unnoticed."""
    rows = re.findall(r"^\| `(\w+)` \| (\d+) \| (.*) \| (.*) \|$", PAGE, re.MULTILINE)
    listed = {
        (domain, split, name)
        for domain, _, *sides in rows
        for split, side in zip(("train", "test"), sides, strict=True)
        for name in quoted(side)
    }
    assert listed == {(task.domain, task.split, base_id(task.id)) for task in INSTANCES}
    assert {domain: int(count) for domain, count, *_ in rows} == Counter(task.domain for task in TASKS)


def test_the_labels_are_the_ones_in_the_docs():
    table = PAGE.partition("| Label |")[2].partition("\n\n")[0]
    described = {label for row in table.splitlines()[2:] for label in quoted(row.split("|")[1])}
    assert described == {label for task in INSTANCES for label in task.labels}


def test_the_docs_name_the_tasks_from_transcripts():
    [paragraph] = [each for each in PAGE.split("\n\n") if "transcripts" in each]
    assert set(quoted(paragraph)) == set(FROM_TRANSCRIPTS)


def test_every_task_has_a_difficulty_and_says_what_it_computes():
    for task in TASKS:
        [model] = [node for node in ast.parse(task.source).body if getattr(node, "name", None) == "Model"]
        assert task.difficulty and ast.get_docstring(model), task.id
