import pytest

from agent_env import list_tasks


def each_task(sizes):
    return pytest.mark.parametrize("task", list_tasks(sizes=sizes), ids=lambda task: f"{task.domain}-{task.id}")


@each_task("small")
def test_every_task_is_admitted_at_its_small_size(cpu, task):
    verdict = cpu.validate(task)
    assert verdict.status == "correct", verdict.feedback


@pytest.mark.gpu
@each_task("default")
def test_every_task_is_admitted_at_its_default_size(envs, task):
    verdict = envs("cuda").validate(task)
    assert verdict.status == "correct", verdict.feedback
