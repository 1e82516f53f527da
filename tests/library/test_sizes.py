"""Every size of every built-in task, with nothing allocated."""

import pytest
import torch

from agent_env import list_tasks
from agent_env.tasks.catalog import base_id
from tests.library.footprint import footprint

MB = 10**6
# Of a 24 GB card, less what CUDA's contexts and the judge's pools take.
CARD_BYTES = 20_000 * MB
# What an H100 moves in 50 us, at four fifths of its peak.
BUSY_BYTES = 134 * MB
SMALL_BYTES = 2 * MB
MANY_OPERATORS = 150
INSTANCES = list_tasks(sizes="all")
each_task = pytest.mark.parametrize("task", list_tasks(), ids=lambda task: f"{task.domain}-{task.id}")


def instances_of(task):
    return [each for each in INSTANCES if base_id(each.id) == task.id]


def faults_of(instance, sizes):
    moved = sizes.input_bytes + sizes.parameter_bytes + sizes.output_bytes
    # The reference's working memory counts twice, for its run in float64.
    needed = 3 * sizes.input_bytes + 3 * sizes.parameter_bytes + 5 * sizes.output_bytes + 2 * sizes.working_bytes
    labels = set(instance.labels)
    faults = {
        f"needs {needed / MB:.0f} MB": needed > CARD_BYTES,
        "has an empty output": not all(output.numel() for output in sizes.outputs),
        f"is not small: {moved / MB:.1f} MB": instance.id.endswith("@small") and moved > SMALL_BYTES,
        f"moves {moved / MB:.0f} MB, so it is not launch_bound": "launch_bound" in labels and moved > BUSY_BYTES,
        f"moves only {moved / MB:.0f} MB, and no label says what else keeps a kernel busy": moved < BUSY_BYTES
        and labels.isdisjoint({"launch_bound", "compute_bound", "gather_bound", "serial"}),
        f"runs {sizes.operators} operators, and is not labelled python_loop": sizes.operators > MANY_OPERATORS
        and "python_loop" not in labels,
    }
    return [f"{instance.id} {fault}" for fault, found in faults.items() if found]


@each_task
@pytest.mark.slow
def test_the_default_and_the_small_size_fit_and_are_labelled_truly(task):
    default, small = instances_of(task)[:2]
    sizes = footprint(default)
    assert faults_of(default, sizes) + faults_of(small, footprint(small)) == []
    facts = {
        "float16": torch.float16 in sizes.dtypes,
        "bfloat16": torch.bfloat16 in sizes.dtypes,
        "integer": not all(output.is_floating_point() for output in sizes.outputs),
        "multi_output": len(sizes.outputs) > 1,
    }
    assert {label for label in task.labels if label in facts} == {label for label, holds in facts.items() if holds}


@pytest.mark.full
@each_task
def test_every_variant_fits_and_is_labelled_truly(task):
    assert [fault for each in instances_of(task)[2:] for fault in faults_of(each, footprint(each))] == []


def test_the_footprint_is_that_of_real_tensors():
    task = INSTANCES[0].model_copy(
        update={
            "source": """
import torch
class Model(torch.nn.Module):
    def forward(self, x, rows):
        return (x[rows] * 2).sum(1)
get_init_inputs = list
def get_inputs():
    return [torch.randn(1 << 20, 1 << 20), torch.randint(0, 9, (1 << 10,))]
"""
        }
    )
    sizes = footprint(task)
    assert (sizes.input_bytes, sizes.output_bytes) == ((4 << 40) + (8 << 10), 4 << 10)
    assert (sizes.working_bytes, sizes.operators) == (2 * (4 << 30), 3)
