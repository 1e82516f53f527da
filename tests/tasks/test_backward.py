import pytest

from agent_env import list_tasks, load_task
from agent_env.backward import with_backward
from agent_env.records import EpisodeRules, ScoringOptions
from agent_env.tasks.catalog import split_of
from agent_env.tools.prompt import prompt_messages
from tests.kernels import ROOT, solution, task

MISTAKES = {
    "edge_dot": ("grad[edge] * a[i + f]", "grad[edge] * b[j + f]"),
    "add_rms_norm": ("g - along *", "g + along *"),
    "rbf_expansion": ("envelope + slope", "envelope - slope"),
}
RULES = EpisodeRules(submissions=1, pay="best", free_compile_errors=False, one_shot=False)
INIT = "self.shift = nn.Parameter(torch.randn(64, 64))"
SHIFTED = with_backward(task("return x * 3 + self.shift * 2", init=INIT))
FUNCTION = """
class Shifted(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, shift):
        return affine(x, affine(shift, 0.0, 3.0)) + affine(shift, 2.0)

    @staticmethod
    def backward(ctx, grad):
        return {}
"""


def shifted(gradients="affine(grad, 3.0), affine(grad, 2.0)", forward="Shifted.apply(x, self.shift)", init=INIT):
    return solution(f"return {forward}", init=init) + FUNCTION.format(gradients)


def test_any_task_has_a_training_form_of_the_same_split():
    held_out = next(each for each in list_tasks() if each.split == "test")
    training = load_task(f"{held_out.id}@small+backward")
    assert training.id == f"{held_out.id}@small+backward" and with_backward(training) == training
    assert split_of(training.model_copy(update={"split": None})) == "test"


def test_only_its_prompt_speaks_of_gradients():
    plain, training = (
        str(prompt_messages(load_task(name), "cuda", RULES, ScoringOptions()))
        for name in ("edge_dot", "edge_dot+backward")
    )
    assert "gradients are off" in plain and "autograd" not in plain
    assert "gradients are off" not in training and "torch.autograd.Function" in training


@pytest.mark.slow
def test_the_example_is_paid_in_full_and_a_backward_pass_in_pytorch_is_not(cpu):
    code = (ROOT / "examples/backward/edge_dot_cpu.py").read_text()
    verdict = cpu.score("edge_dot@small+backward", code)
    assert (verdict.status, verdict.left_share) == ("correct", 0), verdict.feedback
    lazy = """src, dst, a, b = ctx.saved_tensors
        da = torch.zeros_like(a).index_add_(0, src, grad[:, None] * b[dst])
        return None, None, da, torch.zeros_like(b).index_add_(0, dst, grad[:, None] * a[src])  #"""
    verdict = cpu.score("edge_dot@small+backward", code.replace("return None, None, *", lazy))
    assert verdict.left_share > 0 and verdict.reward <= 0.15, verdict.feedback


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "status", "says"),
    [
        (shifted(), "correct", ""),
        (shifted("affine(grad, 3.01), affine(grad, 2.0)"), "incorrect", "['grad']['x']"),
        (shifted("affine(grad, 3.0), affine(grad, 2.01)"), "incorrect", "['grad']['self.shift']"),
        (shifted("affine(grad, 3.0), None"), "runtime_error", "no gradient reaches `self.shift`"),
        (shifted(forward="affine(x, 3.0)"), "runtime_error", "torch.autograd.Function"),
        (shifted(init=INIT.replace("shift", "bias")), "runtime_error", "a parameter named `shift`"),
    ],
    ids=["right", "input", "parameter", "none", "no function", "renamed"],
)
def test_every_gradient_is_checked(cpu, code, status, says):
    verdict = cpu.score(SHIFTED, code)
    assert (verdict.status, says in verdict.feedback) == (status, True), verdict.feedback


@pytest.mark.slow
@pytest.mark.parametrize(
    ("forward", "cause"), [("return x.argmax(1)", "no output has a gradient"), ("x.sin_()", "writes to an input")]
)
def test_a_task_with_no_backward_pass_says_why(cpu, forward, cause):
    assert cause in cpu.validate(with_backward(task(forward))).cause


@pytest.mark.full
def test_both_passes_of_attention_are_free_beside_other_work(cpu):
    attention, heads = "F.scaled_dot_product_attention(q, k, v)", "*torch.randn(3, 2, 4, 64, 64).div(4).unbind()"
    tripled = """
class Tripled(torch.autograd.Function):
    forward = backward = staticmethod(lambda _, x: affine(x.contiguous(), 3.0))
"""
    code = solution(f"return Tripled.apply({attention})", "q, k, v") + tripled
    verdict = cpu.score(with_backward(task(f"return {attention} * 3", heads, "q, k, v")), code)
    assert (verdict.status, verdict.left_share) == ("correct", 0), verdict.feedback


@pytest.mark.slow
def test_a_fixed_input_needs_a_gradient_only_if_nothing_else_does(cpu):
    fixed = 'FIXED_INPUTS = ["x"]'
    with_a_parameter = with_backward(task("return x * 3 + self.shift * 2", init=INIT, extra=fixed))
    assert cpu.score(with_a_parameter, shifted("None, affine(grad, 2.0)")).status == "correct"
    assert cpu.validate(with_backward(task("return x.sin()", extra=fixed))).status == "correct"


@pytest.mark.slow
def test_a_reference_that_uses_autograd_is_told_how_and_then_works(cpu):
    forces = "x = x.detach().requires_grad_(); return torch.autograd.grad(x.sin().sum(), x)[0]"
    assert "with torch.enable_grad()" in cpu.validate(task(forces)).cause
    verdict = cpu.validate(task(f"with torch.enable_grad(): {forces}"))
    assert verdict.status == "correct", verdict.cause


@pytest.mark.full
def test_both_passes_of_the_reference_are_compiled(envs):
    verdict = envs(baseline="compile").time_baseline(SHIFTED)
    assert (verdict.status, verdict.baseline_mode) == ("correct", "compile"), verdict.cause


def with_and_without_its_mistake(name):
    code, (right, wrong) = (ROOT / f"examples/backward/{name}.py").read_text(), MISTAKES[name]
    assert code.count(right) == 1
    return [(f"{name}+backward", code), (f"{name}+backward", code.replace(right, wrong))]


@pytest.mark.full
@pytest.mark.parametrize("name", MISTAKES)
def test_an_example_and_its_mistake_compile(compile_only, name):
    for verdict in compile_only.score_many(with_and_without_its_mistake(name)):
        assert (verdict.status, [build.path for build in verdict.builds]) == ("not_run", ["fast"]), verdict.feedback


@pytest.mark.gpu
@pytest.mark.parametrize("name", MISTAKES)
def test_an_example_is_correct_and_a_mistake_in_its_gradient_is_not(envs, name):
    right, wrong = envs("cuda").score_many(with_and_without_its_mistake(name))
    assert (right.status, right.left_share, wrong.status) == ("correct", 0, "incorrect"), (right.cause, wrong.cause)
    assert "['grad']" in wrong.feedback
