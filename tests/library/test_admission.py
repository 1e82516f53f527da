import json
import subprocess
import sys

import pytest
import torch

from agent_env import list_tasks
from tests.kernels import ROOT
from tests.library.footprint import model_and_inputs

each_small_task = pytest.mark.parametrize("task", list_tasks(sizes="small"), ids=lambda t: f"{t.domain}-{t.id}")


@each_small_task
def test_every_task_is_admitted_at_its_small_size(cpu, task):
    verdict = cpu.validate(task)
    assert verdict.status == "correct", verdict.feedback


@each_small_task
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
def test_the_command_admits_every_task_at_its_default_size(tmp_path):
    command = [sys.executable, "-m", "agent_env", "tasks", "validate", "--device", "cuda", "--sandbox", "local"]
    with (report := tmp_path / "verdicts.json").open("w") as output:
        done = subprocess.run([*command, "--json"], stdout=output, cwd=ROOT)
    statuses = {verdict["task_id"]: verdict["status"] for verdict in json.loads(report.read_text())}
    assert statuses == {task.id: "correct" for task in list_tasks()}
    assert done.returncode == 0
