import ast

import pytest
import torch
from torch import nn

from agent_env import InputError, capture_task, load_task
from tests.library.footprint import model_and_inputs

pytestmark = pytest.mark.slow


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(16, 32), nn.Dropout(0.5), nn.BatchNorm1d(8))
        self.unused = nn.Linear(3, 3)
        self.register_buffer("steps", torch.tensor([0.5, -2.0] * 8))

    def forward(self, x, cache, *, ids, mask, gain):
        gate, up = self.layers(x).chunk(2, -1)
        with torch.no_grad():
            offsets = torch.arange(16, device=x.device) * self.steps
        cache.add_(gate)
        scores = (up * gain + offsets) @ gate.mT + mask
        return {"weights": scores.softmax(-1), "picked": up[:, ids]}


def example():
    mask = torch.full((8, 8), -torch.inf).triu(1)
    args = torch.randn(4, 16, 8).mT, torch.randn(4, 8, 16)
    return Block().eval(), args, {"ids": torch.tensor([5, 0, 3]), "mask": mask, "gain": 2.0}


def test_the_task_computes_what_the_model_does_and_tells_no_weight():
    original, (x, cache), kwargs = example()
    task = capture_task(original, (x, cache), kwargs)
    model, drawn = model_and_inputs(task)
    assert [ast.unparse(node) for node in ast.walk(ast.parse(task.source)) if isinstance(node, ast.Import)] == [
        "import torch"
    ]
    assert not torch.equal(model.layers_0_weight, original.layers[0].weight) and "unused" not in task.source
    assert drawn[0].stride() == x.stride() and torch.equal(drawn[3], kwargs["mask"])
    model.load_state_dict({name.replace(".", "_"): each for name, each in original.state_dict().items()}, strict=False)
    with torch.no_grad():
        got = model(x, written := cache.clone(), kwargs["ids"], kwargs["mask"])
        torch.testing.assert_close((*got, written), (*original(x, cache, **kwargs).values(), cache))


def test_the_command_writes_a_task_that_is_admitted(tasks_command, cpu, tmp_path):
    assert tasks_command("capture", f"{__name__}:example", "--out", "block.py").code == 0
    assert (verdict := cpu.validate(load_task(tmp_path / "block.py"))).status == "correct", verdict.cause
    assert "--overwrite" in tasks_command("capture", f"{__name__}:example", "--out", "block.py").err
    assert "PYTHONPATH" in tasks_command("capture", "nowhere:example", "--out", "other.py").err


def test_dropout_is_off_in_a_model_that_is_captured_while_training():
    layers = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16, dropout=0.5), nn.AlphaDropout())
    model, drawn = model_and_inputs(capture_task(layers, [torch.randn(4, 2, 8)]))
    assert torch.equal(model(*drawn), model(*drawn))


def test_a_mask_of_floats_and_a_narrow_range_stay_what_they_are():
    product = type("Model", (nn.Module,), {"forward": lambda _, x, mask: x * mask})()
    _, (x, mask) = model_and_inputs(capture_task(product, [1000 + torch.linspace(0, 1, 256), torch.arange(256.0) % 2]))
    assert 1000 <= x.min() < x.max() <= 1001 and mask.unique().tolist() == [0, 1]


@torch.library.custom_op("lab::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2


double.register_fake(torch.empty_like)


@pytest.mark.parametrize(
    ("forward", "x", "cause"),
    [
        (lambda _, x: double(x), torch.randn(4), "lab.double.*not one of PyTorch's own"),
        (lambda _, x: x if x.sum() > 0 else -x, torch.randn(4), "torch.export can't trace"),
        (lambda _, x: x.exp(), torch.tensor([0, -torch.inf, 0]), "x is not finite"),
    ],
)
def test_what_cannot_be_captured_is_named(forward, x, cause):
    with pytest.raises(InputError, match=cause):
        capture_task(type("Model", (nn.Module,), {"forward": forward})(), [x])
