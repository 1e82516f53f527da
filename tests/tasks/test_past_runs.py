import pytest

from agent_env import InputError, Task, filter_tasks, load_task
from agent_env.runs.folder import RunWriter
from tests.kernels import case
from tests.runs.samples import attribution, bound, episode, verdict

NEAR, FAR = (verdict(bound=bound(us), attribution=attribution()) for us in (400, 50))
WRONG, HYBRID = verdict("incorrect"), verdict(bound=bound(500), attribution=attribution(left=0.5))
RESULTS = {
    "always": [[WRONG, NEAR], [FAR]],
    "sometimes": [[FAR], [WRONG], []],
    "never": [[WRONG], [HYBRID]],
    "unmeasured": [],
}
TASKS = [Task(id=name, domain="tests", source=f"{name} = 1") for name in RESULTS]


def write_run(folder, results):
    with RunWriter(folder, "rollout", {}) as run:
        for task, episodes in results:
            run.add_task(task)
            run.put(episode(f"{task.id}/lost", task=task, outcome="unmeasured"))
            for number, verdicts in enumerate(episodes):
                run.put(episode(f"{task.id}/{number}", *verdicts, task=task))
    return folder


@pytest.fixture
def run(tmp_path):
    return write_run(tmp_path / "run", zip(TASKS, RESULTS.values(), strict=True))


@pytest.mark.parametrize(
    ("filters", "kept"),
    [
        ({}, ["always", "sometimes", "never"]),
        ({"solved": "sometimes"}, ["sometimes"]),
        ({"solved": ["never", "always"]}, ["always", "never"]),
        ({"below_bound_share": 0.5}, ["sometimes", "never"]),
        ({"below_bound_share": 0.9, "solved": "always"}, ["always"]),
    ],
)
def test_tasks_are_kept_by_their_results(run, caplog, filters, kept):
    assert [task.id for task in filter_tasks(TASKS, run, **filters)] == kept
    assert "1 of the 4 tasks have no measured episode" in caplog.text


def test_runs_are_pooled(run, tmp_path):
    later = write_run(tmp_path / "later", [(TASKS[2], [[FAR]])])
    assert filter_tasks(TASKS, [run, later], solved="sometimes") == TASKS[1:3]


def test_a_run_from_before_a_docstring_was_edited_still_counts(tasks_command, tmp_path):
    old = Task(id="edge_dot", domain="graphs", source=case("tasks", "edge_dot"))
    other = Task(id="gcn_aggregate", domain="graphs", source=case("tasks", "gcn_aggregate").replace("640", "64"))
    assert old.sha256 != load_task("edge_dot").sha256
    write_run(tmp_path / "old", [(old, RESULTS["sometimes"]), (other, RESULTS["sometimes"])])
    listed = tasks_command("list", "--from-run", "old", "--solved", "sometimes").out
    assert [line.split()[1] for line in listed.splitlines()] == ["edge_dot"]


def test_a_mistake_is_named(run, tasks_command):
    for filters, cause in [
        ({"solved": "often"}, "never, sometimes or always"),
        ({"below_bound_share": 50}, "at most 1"),
    ]:
        with pytest.raises(InputError, match=cause):
            filter_tasks(TASKS, run, **filters)
    assert "need a run" in tasks_command("list", "--solved", "never").err
    assert "none of these tasks has a measured episode" in tasks_command("list", "--from-run", run).err
