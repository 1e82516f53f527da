import pytest
import torch

from agent_env import list_tasks
from tests.library.footprint import model_and_inputs


def each_task(sizes):
    return pytest.mark.parametrize("task", list_tasks(sizes=sizes), ids=lambda task: f"{task.domain}-{task.id}")


@each_task("small")
def test_every_task_is_admitted_at_its_small_size(cpu, task):
    verdict = cpu.validate(task)
    assert verdict.status == "correct", verdict.feedback


@each_task("small")
def test_a_reference_makes_its_tensors_on_the_device_of_its_inputs(task):
    """On the CPU alone, a tensor that was made with no device would go unnoticed."""
    model, inputs = model_and_inputs(task)
    with torch.no_grad():
        expected = model(*inputs)
        with torch.device("meta"):
            got = model(*inputs)
    torch.testing.assert_close(got, expected)
    assert not [name for name, value in vars(model).items() if isinstance(value, torch.Tensor)], "not a buffer"


@pytest.mark.gpu
@each_task("default")
def test_every_task_is_admitted_at_its_default_size(envs, task):
    verdict = envs("cuda").validate(task)
    assert verdict.status == "correct", verdict.feedback
