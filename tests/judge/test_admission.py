import pytest

from agent_env import Task
from tests.kernels import solution, task

UNFIT = {
    "zeros": (task("return x - x"), "all zeros"),
    "identity": (task("return x + 1e-9"), "its own input"),
    "constant": (task("return x * 0 + 3"), "another input"),
    "the same input on every draw": (task("return x * 2", "torch.ones(8)"), "another input"),
    "random": (task("return x + torch.randn_like(x)"), "disagrees with itself"),
    "raises": (task("return x @ x[:3]"), "line 11"),
    "crashes": (task("import ctypes; ctypes.string_at(0)"), "signal 11"),
    "returns text": (task("return 'x'"), "must return dense tensors"),
    "not Python": (Task(id="t", domain="d", source="class Model(:"), "SyntaxError"),
    "no functions": (Task(id="t", domain="d", source="class Model: pass"), "doesn't define get_inputs"),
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
