"""Tasks whose sizes vary."""

import pytest
import torch

from agent_env.sandbox.contract.models import seed_everything
from agent_env.sandbox.contract.trees import TASK_MODULE
from agent_env.sandbox.judge.input_sampler import InputSampler
from agent_env.sandbox.judge.shapes import MAX_SHAPES, choose_shapes, draw_shape, signature_of
from tests.kernels import solution, task

VARYING = {
    "torch": "torch.randn(int(torch.randint(100, 4000, ())), 8)",
    "one line of one operator": "torch.randint(999, (int(torch.randint(100, 4000, ())),))",
    "python": "torch.randn(random.randint(10, 400), random.randint(10, 400))",
    "numpy": "torch.randn(numpy.random.randint(100, 4000))",
    "ragged": "torch.randn(int((n := torch.randint(50, 500, (4,))).sum()), 8), n.cumsum(0)",
    "a position": "torch.randn(512), random.randrange(512)",
    "a generator of its own": "torch.randn(unseeded.choice([100, 200, 300]))",
}


def generator_of(inputs):
    module = {"__name__": TASK_MODULE}
    head = "import random, numpy, torch\nunseeded = random.Random(0)"
    exec(f"{head}\ndef get_inputs(): return [{inputs}]", module)
    seed_everything(0)
    return InputSampler(module["get_inputs"], "cpu")


@pytest.fixture(autouse=True)
def short_survey(monkeypatch):
    monkeypatch.setattr("agent_env.sandbox.judge.shapes.MAX_SURVEY_DRAWS", 200)


@pytest.mark.parametrize("name", VARYING)
def test_each_timed_shape_comes_again_with_new_values(name):
    generator = generator_of(VARYING[name])
    shapes, _ = choose_shapes(generator)
    assert 3 <= len(shapes) <= MAX_SHAPES and sum(shape.share for shape in shapes) == pytest.approx(1)
    for shape in shapes:
        first, second = draw_shape(generator, shape), draw_shape(generator, shape)
        assert signature_of(first) == signature_of(second) == shape.signature
        assert not torch.equal(first[0], second[0])


@pytest.mark.parametrize(
    ("inputs", "uneven"),
    [("(x := torch.randn(4000))[x > 0]", False), ("torch.randn(unseeded.randint(100, 4000))", True)],
)
def test_values_are_never_repeated_for_the_sake_of_a_shape(inputs, uneven):
    [shape], _ = choose_shapes(generator_of(inputs))
    assert (shape.signature, shape.repeated, shape.uneven) == (None, frozenset(), uneven)


@pytest.mark.parametrize(
    ("rows", "slow", "least_us"),
    [
        ("random.choice([8] * 4 + [64])", "len(x) == 64", 1000),
        ("random.randint(1, 1000)", "len(x) > 500", 3000),
        ("random.SystemRandom().randint(1, 1000)", "len(x) > 500", 2000),
    ],
)
def test_slow_shapes_count(envs, device, rows, slow, least_us):
    varying = task("return x * 2", f"torch.randn({rows}, 16)", extra="import random")
    code = solution(f"import time; time.sleep(0.01 * ({slow})); return affine(x, 2)", device=device)
    verdict = envs(device).score(varying, code)
    assert verdict.status == "correct", verdict.feedback
    assert verdict.kernel.call_us > least_us


def test_a_kernel_that_knows_only_some_shapes_is_incorrect(cpu):
    varying = task("return x * 2", "torch.randn(random.randint(1, 1000))", extra="import random")
    assert cpu.score(varying, solution("return own(x * (2 if len(x) % 3 else 1))")).status == "incorrect"
