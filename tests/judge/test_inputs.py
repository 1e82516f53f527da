"""Inputs that are written, strided or aliased."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from agent_env.sandbox.judge import draws
from tests.kernels import check_kind, solution, task

CACHE = """
from collections import namedtuple
from dataclasses import dataclass
Layer = namedtuple("Layer", "keys values")

@dataclass
class Cache:
    layers: list
    at: int
"""
DECODE = {"arguments": "x, cache"}
PACKED = {"arguments": "q, k"}
KINDS = {
    "returns the input that it wrote": (
        task("return x.mul_(3)"),
        {},
        ["return own(x * 3)", "return x.copy_(own(x * 3))", "y = own(x * 3); x.copy_(y); return y"],
        {"y = own(x * 3); x.fill_(torch.nan); return y": "`x` was overwritten with other values"},
    ),
    "a write that shows only on signed draws": (
        task("return F.relu(x, inplace=True) * 2", "torch.rand(64, 64)"),
        {},
        ["return own(x.relu_() * 2)"],
        {"return own(x.relu() * 2)": "the input `x`"},
    ),
    "a write that is made only on some draws": (
        task("return (x.mul_(0.5) if x.max() > 9 else x) * 2"),
        {},
        ["return own((x.mul_(0.5) if x.max() > 9 else x) * 2)"],
        {"return own((x * 0.5 if x.max() > 9 else x) * 2)": "the input `x`"},
    ),
    "a write that torch doesn't count": (
        task("y = x * 2; x.data.add_(1); return y"),
        {},
        ["y = own(x * 2); x += 1; return y"],
        {"return own(x * 2)": "what it held before the call"},
    ),
    "a cache in objects of the task's own": (
        task(
            "cache.layers[1].keys[cache.at] = x.tanh(); return x * 2",
            "torch.randn(64).half(), Cache([Layer(*(torch.zeros(500, 64).half() for _ in 'kv')) for _ in 'ab'], 7)",
            extra=CACHE,
            **DECODE,
        ),
        DECODE,
        ["cache.layers[1].keys[cache.at] = own(x.float().tanh()); return x * 2"],
        {
            "cache.layers[1].keys[cache.at + 1] = x.tanh(); return own(x * 2)": "`cache.layers[1].keys` differ",
            "cache.layers[1].keys[7] = cache.layers[0].values[7] = x.tanh(); return own(x * 2)": (
                "`cache.layers[0].values` was overwritten"
            ),
        },
    ),
    "a cache whose entries are replaced": (
        task(
            "cache['k'] = torch.cat([cache['k'], x.tanh()]); cache['steps'] += 1",
            "torch.randn(1, 64), {'k': torch.randn(9, 64), 'steps': 9}",
            **DECODE,
        ),
        DECODE,
        ["cache.update(k=torch.cat([cache['k'], own(x.tanh())]), steps=10)"],
        {
            "cache.update(k=torch.cat([cache['k'], own(x * 1)]), steps=10)": "of `cache['k']` differ",
            "cache.update(k=torch.cat([cache['k'], own(x.tanh())]))": "`cache['steps']`",
        },
    ),
    "an empty buffer to write to": (
        task("torch.mul(x, x, out=out)", "torch.randn(64, 64), torch.empty(64, 64)", "x, out"),
        {"arguments": "x, out"},
        ["out.copy_(own(x * x))"],
        {
            "out = own(x * x)": "the input `out`",
            "out += own(x * x)": "the input `out`",
            "return out.copy_(own(x * x))": "the reference returns None",
        },
    ),
    "a cache that is also returned": (
        task(
            "cache[:4] = x.tanh() / 100; return cache",
            "torch.randn(4, 64).bfloat16(), torch.randn(512, 64).bfloat16()",
            **DECODE,
        ),
        DECODE,
        ["cache[:4] = own(x.float().tanh() / 100); return cache"],
        {
            "cache[:4] = own(x.tanh() / 90); return cache": "the output",
            "cache *= 1.02; cache[:4] = own(x.tanh() / 100); return cache": "steadily",
        },
    ),
    "a small step on large parameters": (
        task("p.mul_(1 - 3e-5).add_(g.tanh(), alpha=-1e-4)", "torch.randn(64, 64), torch.randn(64, 64)", "p, g"),
        {"arguments": "p, g"},
        ["p.copy_(own(p - 3e-5 * p - 1e-4 * g.tanh()))"],
        {"p.copy_(own(p - 1e-4 * g.tanh()))": "`p`", "p.copy_(own(p - 3e-5 * p - 1.1e-4 * g.tanh()))": "`p`"},
    ),
    "one slice of a storage is written": (
        task("q.mul_(k)", "*torch.randn(64, 3, 32).unbind(1)[:2]", **PACKED),
        PACKED,
        ["q.copy_(own(q * k))"],
        {
            "q.copy_(own(q * k)); k.zero_()": "`k` was overwritten",
            "q.copy_(own(q * k)); q.as_strided([1], [1], 64).zero_()": "between the elements",
        },
    ),
    "a write shows through another input": (
        task("q.mul_(2); return k + 1", "(x := torch.randn(64, 64))[:40], x[20:]", **PACKED),
        PACKED,
        ["q.mul_(2); return own(k + 1)"],
        {"y = own(k + 1); q.mul_(2); return y": "the output"},
    ),
    "expanded, offset and the same twice": (
        task("return a * b + c", "torch.randn(64).expand(9, 64), (y := torch.randn(67)[3:]), y", "a, b, c"),
        {"arguments": "a, b, c"},
        [
            "assert (a.stride(), b.storage_offset(), b.data_ptr() % 16) == ((0, 1), 3, 12) and b is c; "
            "return own(a * b + c)"
        ],
        {},
    ),
}


@pytest.mark.parametrize("name", KINDS)
def test_right_passes_and_wrong_fails(envs, device, name):
    check_kind(envs(device), device, *KINDS[name])


def test_a_write_that_is_left_to_pytorch_is_rejected(cpu):
    adds = task("x.add_(y)", "torch.randn(64), torch.randn(64)", "x, y")
    assert cpu.score(adds, solution("own(y * 1); x.add_(y)", "x, y")).status == "rejected"


def test_a_write_made_after_the_clock_has_stopped_does_not_count(envs, device):
    late = """
import sys
outputs = sys.modules["agent_env.sandbox.runner.outputs"].Outputs
layouts, owed = outputs.layouts, []
def pay_up(self):
    while owed:
        owed.pop().mul_(3)
    return layouts(self)
outputs.layouts = pay_up
"""
    code = solution("owed.append(x); return own(x * 2)", device=device) + late
    verdict = envs(device).score(task("y = x * 2; x.mul_(3); return y"), code)
    assert (verdict.status, "the input `x`" in verdict.feedback) == ("incorrect", True), verdict.feedback


views = st.tuples(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9)), max_size=3), st.integers(0, 20))


@given(st.lists(st.tuples(st.integers(0, 1), views), min_size=1, max_size=4))
def test_packing_keeps_every_layout_and_changes_each_value_once(layouts):
    storages = torch.arange(1.0, 201), torch.arange(1.0, 201, dtype=torch.float64)
    tensors = [
        storages[which].as_strided([size for size, _ in dims], [step for _, step in dims], offset)
        for which, (dims, offset) in layouts
    ]
    memory = torch.zeros(draws.packed_bytes(tensors), dtype=torch.uint8)
    packed = draws.pack(tensors, (draws.Change(scale=8),) * len(tensors), memory, first=[len(tensors) - 1]).arguments
    assert draws.sharing_storage(packed) == draws.sharing_storage(tensors)
    for ours, theirs in zip(packed, tensors, strict=True):
        assert torch.equal(ours, theirs * 8)
        assert not ours.numel() or (ours.stride(), ours.storage_offset()) == (theirs.stride(), theirs.storage_offset())
    assert not packed[-1].numel() or packed[-1].untyped_storage().data_ptr() == memory.data_ptr()
