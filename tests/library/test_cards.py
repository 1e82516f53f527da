import pytest

from agent_env import InputError, list_tasks, load_task
from agent_env.tasks.catalog import task_families
from agent_env.tasks.selection import Filters, select_tasks

SOURCE = """import torch

größe, rows, width = 1.5, 4_096, 512  # 512 suits a warp
steps = 512


def get_inputs():
    return [torch.rand(rows, width, 3), torch.rand(3)]
"""
CARD = """split = "test"
difficulty = "hard"
labels = ["integer"]

[sizes]
names = ["rows", "width", "axes"]
written_as = ["width, {axes})", "rand({axes})"]
small = [7, 5, 2]
variants = [[100000, 9, 3]]
launch_bound = [[4096, 512, 3], [1, 1, 10]]
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "pool.py").write_text(SOURCE, encoding="utf-8")
    (tmp_path / "pool.toml").write_text(CARD, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "plain.py").write_text(SOURCE, encoding="utf-8")
    return tmp_path


def ids(tasks):
    return [task.id for task in tasks]


def test_a_variant_is_the_same_file_with_other_sizes(folder):
    default, small, large, _ = list_tasks(folder / "pool.py", sizes="all")
    assert default.source == SOURCE
    assert large.source == SOURCE.replace("4_096, 512", "100000, 9")
    assert small.source == SOURCE.replace("4_096, 512", "7, 5").replace("3)", "2)")
    assert len({task.sha256 for task in (default, small, large)}) == 3
    assert {(task.split, task.difficulty) for task in (default, small, large)} == {("test", "hard")}
    assert (default.labels, large.labels) == (("integer", "launch_bound"), ("integer",))


def test_a_tasks_labels_are_the_same_whichever_sizes_are_listed(folder):
    card = '[sizes]\nnames = ["rows", "width"]\nsmall = [4096, 512]\n'
    (folder / "pool.toml").write_text(card, encoding="utf-8")
    default, among_all = (list_tasks(folder / "pool.py", sizes=sizes)[0] for sizes in ("default", "all"))
    assert default == among_all and default.labels == ("launch_bound",)


def test_ids_name_the_sizes(folder):
    assert ids(list_tasks(folder)) == ["plain", "pool"]
    assert ids(list_tasks(folder, sizes="small")) == ["plain", "pool@small"]
    assert ids(list_tasks(folder, sizes="all"))[3:] == ["pool@100000x9x3", "pool@1x1x10"]
    assert load_task(f"{folder}/pool.py@1x1x10") == list_tasks(folder, sizes="all")[-1]
    with pytest.raises(InputError, match=r"pool has no size @big\. Its variants: @small, @100000x9x3"):
        load_task(f"{folder}/pool.py@big")
    with pytest.raises(InputError, match="Did you mean edge_dot"):
        load_task("edgedot@small")


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ('"test"', '"dev"', "split: Input should be 'train' or 'test'"),
        ("labels", "label", "label: Extra inputs"),
        ("[7, 5, 2]", "[7, 5]", r"\[7, 5\] must have a number for each of the 3 names"),
        ("[7, 5, 2]", "[7, 5, 2.5]", "small.2: Input should be a valid integer"),
        ("[7, 5, 2]", "[1, 1, 10]", "listed twice"),
        ('"rows"', '"größe"', "must set größe to one whole number"),
        ("rand({axes})", "torch.rand(", "must occur once in the task, and occurs 2 times"),
        ("[sizes]", "[sizes", "line 5"),
        ("split", "format = 2\nsplit", "format"),
    ],
)
def test_a_bad_card_is_refused_with_the_cause(folder, right, wrong, cause):
    (folder / "pool.toml").write_text(CARD.replace(right, wrong), encoding="utf-8")
    with pytest.raises(InputError, match=rf"pool\.toml: .*{cause}"):
        list_tasks(folder)


def test_filters_combine(folder):
    def chosen(*named, sizes="all", **filters):
        return ids(select_tasks(task_families(folder), named, sizes, Filters(**filters)))

    assert chosen(split=["test"], without_label=["launch_bound"]) == ["pool@100000x9x3"]
    assert chosen(difficulty=["hard"], label=["integer"], sizes="small") == ["pool@small"]
    assert chosen("pool@1x1x10", "plain", "plain", sizes="default") == ["pool@1x1x10", "plain"]
    assert len(chosen("pool")) == 4
    with pytest.raises(InputError, match=r"the label 'int'\. The closest: integer"):
        chosen(without_label=["int"])
    with pytest.raises(InputError, match="no task passes"):
        chosen("plain", split=["test"])
