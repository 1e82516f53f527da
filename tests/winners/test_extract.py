import json
import os
import re
import subprocess
import sys

import pytest

from agent_env import InputError, Task, extract_kernel, load_task
from agent_env.backward import with_backward
from agent_env.records import Seeds
from tests.exports.samples import OTHER_TASK, code_of, conversation, scored, write_run
from tests.kernels import ROOT, task

SOURCE = """
import torch

class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer, self.drop = torch.nn.Linear(width, width), torch.nn.Dropout(0.5)

    def forward(self, x, total):
        total += x
        # With no dropout, a row that attends only to itself stays as it is.
        rows = torch.dropout(x, 0.5, True)[:, None]
        x = torch.nn.functional.scaled_dot_product_attention(rows, rows, rows, dropout_p=0.5)[:, 0]
        return {"y": self.drop(self.layer(x)), "top": x.argmax(1)}

def get_inputs():
    return [torch.randn(8, 16), torch.zeros(8, 16)]

def get_init_inputs():
    return [16]
"""
KERNEL = """
import torch

class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.w, self.b = torch.nn.Parameter(torch.empty(width, width)), torch.nn.Parameter(torch.empty(width))

    def forward(self, x, total):
        total += x
        return {"top": x.argmax(1), "y": x @ self.w.T + self.b}
"""
TRAINED_KERNEL = """
import torch

class Scale(torch.autograd.Function):
    @staticmethod
    def forward(context, x, mask):
        context.save_for_backward(mask)
        return x * mask

    @staticmethod
    def backward(context, grad):
        return grad * context.saved_tensors[0], None

class ModelNew(torch.nn.Module):
    def forward(self, x, mask):
        return Scale.apply(x, mask)
"""
# In one process, since importing torch is most of the time.
WITH_MISTAKES = """
import pathlib, sys, kernel, test_kernel
text = pathlib.Path("kernel.py").read_text()
for old, new in [("", ""), *zip(sys.argv[1::2], sys.argv[2::2])]:
    exec(text.replace(old, new), vars(kernel))
    try:
        print(test_kernel.test_the_kernel_agrees_with_the_reference() or "passes")
    except AssertionError:
        print("fails")
assert "agent_env" not in sys.modules
"""


def extracted(folder, task, code):
    episode = conversation("a", scored(2.0, task, device="cpu"), task=task, codes=[code])
    return extract_kernel(write_run(folder / "run", [episode], [task]), folder / "out").parent


def python(folder, *arguments):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables["TORCH_EXTENSIONS_DIR"] = str(folder / "builds")
    return subprocess.check_output([sys.executable, *arguments], cwd=folder, env=variables, text=True)


def test_the_chosen_kernel_is_written_as_it_was_scored_without_its_seeds(tmp_path):
    seeded = scored(3.0, seeds=Seeds(weights=918273645, inputs=1))
    episodes = [conversation("a", 2.0, seeded), conversation("b", 2.5), conversation("c", 9.0, task=OTHER_TASK)]
    run = write_run(tmp_path / "run", episodes)
    command = [sys.executable, "-m", "agent_env", "extract", run, "--task", "square", "--out", out := tmp_path / "out"]
    subprocess.run(command, check=True)
    assert (out / "kernel.py").read_text() == code_of("a", 1) and "918273645" not in (out / "verdict.json").read_text()
    assert json.loads((out / "verdict.json").read_text())["speedup"] == 3
    assert extract_kernel(run, tmp_path / "b", episode="b").read_text() == code_of("b")
    for options, cause in [({}, "cube, square"), ({"episode": "z"}, "no episode 'z'"), ({"task": "cube"}, "not empty")]:
        with pytest.raises(InputError, match=cause):
            extract_kernel(run, out, **options)
    assert (out / "kernel.py").read_text() == code_of("a", 1)


@pytest.mark.slow
def test_its_test_finds_mistakes_and_its_benchmark_runs(tmp_path):
    out = extracted(tmp_path, Task(id="layer", domain="tests", source=SOURCE), KERNEL)
    mistakes = ["+ self.b", "+ self.b * 1.1", "total += x", "pass", "argmax", "argmin"]
    assert python(out, "-c", WITH_MISTAKES, *mistakes).split() == ["passes", "fails", "fails", "fails"]
    assert re.fullmatch(r"kernel +[\d.,]+ us\nreference +[\d.,]+ us +speedup [\d.]+x\n", python(out, "benchmark.py"))


@pytest.mark.slow
def test_with_a_backward_pass_its_test_compares_the_gradients_that_are_asked_for(tmp_path):
    masked = task("return x * mask", "torch.randn(8), torch.rand(8)", "x, mask", extra='FIXED_INPUTS = ["mask"]')
    out = extracted(tmp_path, with_backward(masked), TRAINED_KERNEL)
    mistakes = ["return grad *", "return 2 * grad *", "grad * context.saved_tensors[0]", "None"]
    assert python(out, "-c", WITH_MISTAKES, *mistakes).split() == ["passes", "fails", "fails"]


@pytest.mark.full
def test_a_real_kernel_builds_with_stock_pytorch(tmp_path):
    out = extracted(tmp_path, load_task("edge_dot@small"), (ROOT / "examples/kernels/edge_dot_cpu.py").read_text())
    assert "agrees with the reference" in python(out, "test_kernel.py") and "speedup" in python(out, "benchmark.py")
