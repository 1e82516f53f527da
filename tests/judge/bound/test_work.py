"""What a reference is found to need. Each count is worked out by hand from the task."""

import math
import time
from functools import partial

import pytest
import torch

from agent_env.sandbox.judge import reference as reference_module
from agent_env.sandbox.judge.bound import counting, trace
from agent_env.sandbox.judge.bound.counting import count_work, work_of_call
from agent_env.sandbox.judge.draws import UNCHANGED
from agent_env.sandbox.judge.shapes import ANY_SHAPE, Shape
from agent_env.sandbox.judge.tolerance import Tolerance
from tests.kernels import task

X, ROW = 64 * 64 * 4, 64 * 4
TWO = {"inputs": "r(64, 64), r(64, 64)", "arguments": "x, y"}
# Sixteen different rows of 64.
PICKED = {"inputs": "r(64, 64), torch.randperm(64)[:16]", "arguments": "x, i"}
IMAGE = {"inputs": "r(2, 8, 16, 16)"}
IMAGE_BYTES = 2 * 8 * 16 * 16 * 4
HEADS = {"inputs": "r(1, 2, 32, 8), r(1, 2, 32, 8), r(1, 2, 32, 8)", "arguments": "q, k, v"}
HEADS_BYTES = 2 * 32 * 8 * 4
ATTENTION = "return F.scaled_dot_product_attention(q, k, v"


@pytest.fixture
def load(device, monkeypatch, tmp_path):
    """These tasks are our own, so they may run here. The settings that a judge makes for its process are left out."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reference_module, "apply_numeric_policy", lambda *_: None)

    def loaded(forward, **parts):
        source = task(forward, extra="def r(*shape): return torch.rand(shape) + 0.5", **parts).source
        reference = reference_module.Reference(source, device, tf32=False)
        reference.find_writes(arguments_of(reference))
        return reference

    with torch.no_grad():
        yield loaded


def arguments_of(reference, *_):
    return [each.to(reference.device) for each in reference.sampler.draw()]


def work_of(reference, deadline=math.inf):
    return work_of_call(reference, arguments_of(reference), range(len(reference.input_names)), deadline)


def counted(reference, relative=1e-4, scale=1.0):
    tolerances = {(UNCHANGED,) * len(reference.input_names): [Tolerance(relative, scale)]}
    changing = range(len(reference.input_names))
    return count_work(reference, partial(arguments_of, reference), changing, [ANY_SHAPE], tolerances)


BYTES = {
    "pointwise": ("return (x * 2 + 1).sin()", {}, X, X),
    "read twice": ("return x @ x.T + x", {}, X, X),
    "never read": ("return x + torch.zeros_like(y)", TWO, X, X),
    "discarded": ("(x @ y).sum().item(); return x + 1", TWO, X, X),
    "a slice": ("return x[:4] + 1", {}, 4 * ROW, 4 * ROW),
    "sliced afterwards": ("return (x * y).exp().softmax(1)[:4, 0] + 1", TWO, 8 * ROW, 16),
    "overlapping slices": ("return x[:4] + x[2:6]", {}, 6 * ROW, 4 * ROW),
    "windows": ("return x[0].unfold(0, 8, 4).sum(1)", {}, ROW, 15 * 4),
    "a diagonal": ("return x.diagonal() + 1", {}, ROW, ROW),
    "a broadcast output": ("return (x[0] + 1).expand(64, 64)", {}, ROW, ROW),
    "an output that is a view": ("return x.T, y[0] + 1", TWO, ROW, ROW),
    "one output twice": ("y = x + 1; return y, y[:4]", {}, X, X),
    "as bytes": ("return (x + 1).view(torch.uint8)[:2] + 1", {}, 2 * ROW, 2 * ROW),
    "indexed": ("return x[i] + 1", PICKED, 16 * ROW + 128, 16 * ROW),
    "indexed, then sliced": ("return (x + 1)[i][:2, :8] + 1", PICKED, 64 + 16, 64),
    "columns": ("return x.index_select(1, i)", PICKED, 16 * ROW + 128, 16 * ROW),
    "embedded": ("return F.embedding(i, x)", PICKED, 16 * ROW + 128, 16 * ROW),
    "in bags": ("return F.embedding_bag(i.view(2, 8), x)", PICKED, 16 * ROW + 128, 2 * ROW),
    "gathered": ("return x.gather(1, i[:, None])", PICKED, 64 + 128, 64),
    "likelihood": ("return F.nll_loss(x[:16], i)", PICKED, 64 + 128, 4),
    "cross entropy": ("return F.cross_entropy(x[:16], i)", PICKED, 16 * ROW + 128, 4),
    "one-hot": ("return F.one_hot(i, 64).float() @ x", PICKED, 16 * ROW + 128, 16 * ROW),
    "a write to a part": ("x[:2] = y[:2] + 1", TWO, 2 * ROW, 2 * ROW),
    "an update of a part": ("x[i] += 1", PICKED, 16 * ROW + 128, 16 * ROW),
    "a scattered write": ("x.index_fill_(0, i, 7)", PICKED, 128, 16 * ROW),
    "overwritten": ("z = x.clone(); z[:48] = y[:48]; return z", TWO, X, X),
    "a triangle": ("return x.tril() + 1", {}, 64 * 65 * 2, X),
    "masked": ("return x.masked_fill(torch.arange(64, device=x.device) >= 16, 0)", {}, X // 4, X),
    "times a mask": ("return x * (torch.arange(64, device=x.device) < 16)", {}, X // 4, X),
    "joined": ("return torch.cat([x, y])[60:66] + 1", TWO, 6 * ROW, 6 * ROW),
    "cropped": ("return F.pad(x, (0, 0, -60, 1))", {}, 4 * ROW, 5 * ROW),
    "reflected": ("return F.pad(x, (2, 2), 'reflect')[:, :10] + 1", {}, X // 8, 10 * ROW),
    "folded": ("return F.fold(x, (64, 64), 8, stride=8)[:, :8] + 1", {}, X // 8, X // 8),
    "in segments": (
        "return torch.segment_reduce(x, 'sum', lengths=torch.tensor([8, 56], device=x.device))[0] + 1",
        {},
        8 * ROW,
        ROW,
    ),
    "sorted keys": ("return x + 1", {"inputs": "torch.randperm(64).sort().values"}, 0, 512),
    "zeros that are known": ("return x + 1", {"inputs": "r(64, 64).triu()"}, 64 * 65 * 2, X),
    "a wide stride": ("return F.max_pool2d(x, 1, 2)", IMAGE, IMAGE_BYTES // 4, IMAGE_BYTES // 4),
    "a cropped pool": ("return F.avg_pool2d(x, 2)[..., :2] + 1", IMAGE, IMAGE_BYTES // 4, IMAGE_BYTES // 16),
    "an unknown lookup": ("return x.take(i)", PICKED, 128, 64),
    "hidden keys": (
        f"{ATTENTION}, torch.arange(32, device=q.device)[None] < 8)",
        HEADS,
        HEADS_BYTES * 3 // 2,
        HEADS_BYTES,
    ),
}


@pytest.mark.parametrize(("forward", "parts", "read", "written"), BYTES.values(), ids=BYTES)
def test_only_the_bytes_that_a_result_depends_on_count(load, forward, parts, read, written):
    work = work_of(load(forward, **parts))
    assert (work.read_bytes, work.written_bytes) == (read, written)


def convolution(arguments, kind="Conv2d"):
    return {**IMAGE, "init": f"self.c = nn.{kind}({arguments}, bias=False)"}


LINEAR = {"init": "self.f = nn.Linear(64, 64)"}
MULTIPLICATIONS = {
    "dense": ("return x @ y", TWO, 64**3),
    "discarded": ("x @ y; return x + y", TWO, 0),
    "the last row": ("return (x @ y)[-1] + 1", TWO, 64**2),
    "a diagonal factor": ("return torch.diag(x[0]) @ y", TWO, 64**2),
    "one-hot": ("return F.one_hot(i, 64).float() @ x", PICKED, 16 * 64),
    "a masked result": ("return (x @ y).tril()", TWO, 64 * 64 * 65 // 2),
    "an added mask": ("return (x @ y + torch.full_like(x, -torch.inf).triu(1)).softmax(1)", TWO, 64 * 64 * 65 // 2),
    "of weights alone": ("return x + self.f.weight @ self.f.weight", LINEAR, 0),
    "only summed": ("return (self.f(x) / 2).sum(1)", LINEAR, 64**2),
    "two layers that fold": ("return self.f(self.f(x) * 2)", LINEAR, 64**3),
    "two that do not": ("return self.f(self.f(x).tanh())", LINEAR, 2 * 64**3),
    "summed after an activation": ("return self.f(x).tanh().sum(1)", LINEAR, 64**3),
    "1x1": ("return self.c(x)", convolution("8, 4, 1"), 2 * 256 * 32),
    "grouped": ("return self.c(x)", convolution("8, 4, 1, groups=4"), 2 * 256 * 8),
    "strided": ("return self.c(x)", convolution("8, 4, 4, stride=4"), 2 * 256 * 32),
    "padded": ("return self.c(x)", convolution("8, 4, 3, stride=2, padding=1"), 2 * 23**2 * 32),
    "by Winograd": ("return self.c(x)", convolution("8, 4, 3"), 2 * 14**2 * 4 * 32),
    "transposed": ("return self.c(x)", convolution("8, 4, 2, stride=2", "ConvTranspose2d"), 2 * 1024 * 32),
    "attention": (f"{ATTENTION})", HEADS, 2 * 32 * 32 * 16),
    "causal attention": (f"{ATTENTION}, is_causal=True)", HEADS, 2 * 16 * 33 * 16),
}


@pytest.mark.parametrize(("forward", "parts", "count"), MULTIPLICATIONS.values(), ids=MULTIPLICATIONS)
def test_only_the_products_that_cannot_be_skipped_count(load, forward, parts, count):
    assert work_of(load(forward, **{"inputs": "r(64, 64)", **parts})).all_flops == 2 * count


@pytest.mark.parametrize(
    ("forward", "count"),
    [
        ("return self.f(x)", X + ROW),
        ("return x + self.f.weight[3]", ROW),
        ("return x + self.f.weight.sum(0)", ROW),
        ("return x + self.f.bias.repeat(64, 1)", ROW),
        ("return x + 1", 0),
    ],
)
def test_weights_count_as_far_as_a_call_needs_them(load, forward, count):
    assert sum(work_of(load(forward, **LINEAR)).weight_bytes.values()) == count


@pytest.mark.parametrize(("relative", "bits"), [(1e-4, 32), (4e-3, 16), (0.2, 8)])
def test_products_and_weights_are_as_narrow_as_the_tolerance_admits(load, relative, bits):
    (work,) = counted(load("return self.f(x)", **LINEAR), relative, scale=0.5)
    assert (list(work.flops), work.weight_bytes) == ([bits], {bits // 8: 65 * 64 * bits // 8})


def test_where_the_values_decide_the_least_of_several_draws_counts(load, monkeypatch):
    monkeypatch.setattr(counting, "REDRAW_BUDGET_S", math.inf)
    reference = load("return x[i] + 1", **PICKED)
    rows = iter([16, 12, 3, 9, 16, 16])

    def draw(*_):
        x, i = arguments_of(reference)
        return [x, i[torch.arange(16) % next(rows)]]

    (work,) = count_work(reference, draw, [0, 1], [Shape(share=0.25)], {(): [Tolerance(1e-4, 1.0)]})
    assert (work.read_bytes, work.share) == (3 * ROW + 128, 0.25)


def test_what_cannot_be_counted_is_left_out(load, monkeypatch):
    reference = load("return x[i] + 1", **PICKED)
    assert work_of(reference, deadline=time.monotonic() - 1).bytes == 16 * ROW
    monkeypatch.setattr(trace, "MAX_NOTED_BYTES", 0)
    assert work_of(reference).bytes == 16 * ROW + 128
    reference.model.forward = lambda *_: 1 / 0
    assert counted(reference) == ()


def test_sparse_and_complex_operators_are_passed_over(load):
    work = work_of(load("return torch.fft.fft(x.to_sparse() @ y).abs() + y", **TWO))
    assert (work.read_bytes, work.written_bytes, work.all_flops) == (X, X, 0)
