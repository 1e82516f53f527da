import pytest

from agent_env import Task
from tests.kernels import solution, task

UNFIT = {
    "zeros": (task("return x - x"), "all zeros"),
    "identity": (task("return x + 1e-9"), "its own input"),
    "constant": (task("return x * 0 + 3"), "another input"),
    "the same input on every draw": (task("return x * 2", "torch.ones(8)"), "another input"),
    "random": (task("return x + torch.randn_like(x)"), "disagrees with itself"),
    "raises": (task("return x @ x[:3]"), "line 12"),
    "crashes": (task("import ctypes; ctypes.string_at(0)"), "signal 11"),
    "returns text": (task("return 'x'"), "must return dense tensors"),
    "not Python": (Task(id="t", domain="d", source="class Model(:"), "SyntaxError"),
    "no functions": (Task(id="t", domain="d", source="class Model: pass"), "doesn't define get_inputs"),
    "one output that is all zeros": (task("return x * 2, (x - 1e3).relu()"), "no work on `output[1]`: all zeros"),
    "one output that is nearly its input": (task("return {'a': x * 2, 'b': x + 1e-7}"), "`output['b']`: its own input"),
    "an output that is only rounding error": (
        task("return x * 2, (x - x.mean(1, True)).sum(1)"),
        "decides `output[1]`",
    ),
    "does nothing": (task("x + 1"), "writes to none of its inputs"),
    "NaN from finite inputs": (task("return x * 2, x.log()"), "makes NaN in `output[1]`"),
    "dropout by default": (task("return F.dropout(x * 2)"), "Pass the mask"),
    "dropout in attention": (
        task("return F.scaled_dot_product_attention(x, x, x, dropout_p=0.1)", "torch.randn(1, 1, 16, 4)"),
        "Pass the mask",
    ),
    "remembers its first input": (
        task(
            "self.first = x.clone() if self.first is None else self.first; return x * self.first",
            init="self.first = None",
        ),
        "self.first",
    ),
    "counts its calls": (
        task("self.calls += 1; self.last = x; return x * (2 if self.calls < 500 else 3)", init="self.calls = 0"),
        "in self.calls, and",
    ),
    "counts its calls, with constant weights and a masked output": (
        task(
            "self.calls += 1; return (self.norm(x) * (2 if self.calls < 500 else 3)).masked_fill(x > 1, -torch.inf)",
            init="self.calls = 0; self.norm = nn.LayerNorm(64)",
        ),
        "in self.calls, and",
    ),
    "drifts too slowly to notice": (
        task(
            "self.fc.bias.data.lerp_(x[0], 1e-6); return self.bn(x) @ self.fc.weight + self.fc.bias",
            init="self.bn = nn.BatchNorm1d(64); self.fc = nn.Linear(64, 64)",
        ),
        "in self.fc.bias, and",
    ),
    "hides a tensor": (
        task(
            "return x * q[0]", "torch.randn(9), deque([torch.randn(9)])", "x, q", extra="from collections import deque"
        ),
        "can't look into",
    ),
    "fixes an unknown input": (task("return x * 2", extra="FIXED_INPUTS = ['y']"), "FIXED_INPUTS names 'y'"),
}


@pytest.mark.parametrize("name", UNFIT)
def test_an_unfit_task_is_refused_with_the_reason(cpu, name):
    unfit, says = UNFIT[name]
    for verdict in (cpu.validate(unfit), cpu.score(unfit, solution("return own(x)"))):
        assert (verdict.status, verdict.reward) == ("task_error", None)
        assert says in verdict.feedback
        assert "\n" not in verdict.feedback


@pytest.mark.parametrize("phase", range(4))
def test_two_draws_that_share_their_answer_by_chance_dont_refuse_a_task(cpu, phase):
    every_fourth_repeats = f"import itertools\nvalues = (1 + n - (n + {phase}) // 4 for n in itertools.count())"
    verdict = cpu.validate(task("return x * 2", "torch.tensor([next(values)])", extra=every_fourth_repeats))
    assert verdict.status == "correct", verdict.feedback


@pytest.mark.gpu
def test_a_task_too_large_for_the_card_is_refused(envs):
    verdict = envs("cuda").validate(task("return x * 2", "torch.randn(1 << 38)"))
    assert (verdict.status, "doesn't fit" in verdict.feedback) == ("task_error", True)


HARMLESS_STATE = {
    "a table that is made once": (
        "self.table = torch.arange(64.0, device=x.device) if self.table is None else self.table; return x * self.table"
    ),
    "a count that no output reads": "self.calls += 1; return x * 2",
    "scratch space with a border": "self.padded[:, 1:-1] = x; return self.padded[:, 2:] + self.padded[:, :-2]",
}


@pytest.mark.parametrize("name", HARMLESS_STATE)
def test_state_that_changes_no_answer_is_admitted(cpu, name):
    init = "self.table, self.calls = None, 0; self.register_buffer('padded', torch.zeros(64, 66))"
    verdict = cpu.validate(task(HARMLESS_STATE[name], init=init))
    assert verdict.status == "correct", verdict.feedback
