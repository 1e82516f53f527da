"""For each kind of task, what must pass beside what must not."""

import pytest

from tests.kernels import solution, task

LINEAR = "self.fc = nn.Linear(64, 64)"
# name: (the task, what its model and the submission's share, right answers, wrong answers with what they are told)
KINDS = {
    "tiny outputs": (
        task("return x.softmax(1)", "torch.randn(4, 50000)"),
        {},
        ["return own(x.log_softmax(1).exp())"],
        {"return own(x * 0)": "differ", "return own(x * 0 + 1 / 50000)": "differ"},
    ),
    "a sum near zero": (
        task("return x.sum()", "torch.randn(20000)"),
        {},
        ["return own(x.view(100, -1).sum(0).flip(0).sum())", "return own(x.double().sum().float())"],
        {"return own(x[:-200].sum())": "differ", "return own(x.bfloat16().sum().float())": "differ"},
    ),
    "only positive inputs": (
        task("return x.abs().clamp(max=6) + 1", "torch.rand(64, 64)"),
        {},
        ["return own(x.clamp(-6, 6).abs() + 1)"],
        {"return own(x.clamp(max=6) + 1)": "mixed signs", "return own(x.abs() + 1)": "scaled by 8"},
    ),
    "inputs that must stay positive": (
        task("return x.sqrt()", "torch.rand(64, 64)"),
        {},
        ["return own(x.abs().sqrt())"],
        {},
    ),
    "a fixed input": (
        task("return x * p.abs()", "torch.randn(64), torch.rand(64)", "x, p", extra="FIXED_INPUTS = ['p']"),
        {"arguments": "x, p"},
        ["return own(x * p.clamp(0, 1))"],
        {"return own(x.clamp(-6, 6) * p)": "scaled by 8"},
    ),
    "a mask of floats, and indices": (
        task("return x[i] * m", "torch.randn(64), torch.randint(64, (99,)).int(), torch.rand(99).round()", "x, i, m"),
        {"arguments": "x, i, m"},
        ["assert i.dtype == torch.int32; return own(x[i].where(m == 1, 0))"],
        {"return own(x[i])": "differ"},
    ),
    "float16": (
        task("return (x @ x).tanh()", "torch.randn(64, 64).half() / 8"),
        {},
        ["return own((x.float() @ x.float()).tanh().half())"],
        {
            "return own((x @ x).tanh().float())": "dtype float32, expected float16",
            "return own((x @ x).tanh() * 1.05)": "differ",
        },
    ),
    "bfloat16": (
        task("return x.sigmoid() * x + x", "torch.randn(64, 64).bfloat16()"),
        {},
        ["x = x.float(); return own((x.sigmoid() * x + x).bfloat16())"],
        {"return own(x.relu() + x)": "differ"},
    ),
    "nested outputs": (
        task("return {'pair': (x * 2, x.argmax(1)), 'rows': len(x)}"),
        {},
        ["return {'rows': 64, 'pair': [own(x + x), x.argmax(1)]}"],
        {
            "return own(x * 2)": "forward returned Tensor",
            "return {'pair': (own(x * 2), x.argmin(1)), 'rows': 64}": "output 2",
            "return {'pair': (own(x * 2), x.argmax(1)), 'rows': 63}": "output 3",
        },
    ),
    "infinities": (
        task("return x.masked_fill(x < 0, -torch.inf)"),
        {},
        ["return own(x.where(x >= 0, -torch.inf))"],
        {"return own(x.where(x >= 0, -1e30))": "differ", "return own(x * torch.nan)": "differ"},
    ),
    "near-ties": (
        task("return (x * 1000).floor().int()", "torch.rand(256, 256)"),
        {},
        ["return own((x.double() * 1000).floor().int())"],
        {"return own((x * 1000 + 0.01).floor().int())": "differ"},
    ),
    "sizes that vary": (
        task("return x[x > 0]", "torch.randn(int(torch.randint(900, 1100, ())))"),
        {},
        ["return own(x.masked_select(x > 0))"],
        {"return own(x[:900][x[:900] > 0])": "shape"},
    ),
    "a reference that works in place": (
        task("return x.mul_(3)"),
        {},
        ["return own(x * 3)", "return x.copy_(own(x * 3))"],
        {},
    ),
    "a reference whose work in place shows only on signed draws": (
        task("return nn.functional.relu(x, inplace=True) * 2", "torch.rand(64, 64)"),
        {},
        ["return own(x.relu() * 2)"],
        {"return own(x * 2)": "mixed signs"},
    ),
    "an empty output": (
        task("return x * 2, (x > 1e3).nonzero()"),
        {},
        ["return own(x * 2), (x > 1e3).nonzero()"],
        {"return own(x * 2), (x > 0).nonzero()[:1]": "shape [1, 2]"},
    ),
    "attention with dropout": (
        task("return nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)", "torch.randn(1, 1, 16, 4)"),
        {},
        ["return own((x @ x.mT / 2).softmax(-1) @ x)"],
        {},
    ),
    "weights drawn in another way": (
        task("return self.fc(x)", init=LINEAR),
        {"init": f"torch.randn(3); {LINEAR}"},
        ["return own(x @ self.fc.weight.T + self.fc.bias)"],
        {"return own(x @ self.fc.weight.T)": "differ"},
    ),
    "batch norm and dropout": (
        task(
            "return nn.functional.dropout(self.drop(self.bn(x)))",
            init="self.bn = nn.BatchNorm1d(64); self.drop = nn.Dropout()",
        ),
        {},
        ["return own((x - x.mean(0)) / (x.var(0, unbiased=False) + 1e-5).sqrt())"],
        {"return own(x / (1 + 1e-5) ** 0.5)": "differ"},
    ),
}


@pytest.mark.parametrize("name", KINDS)
def test_right_passes_and_wrong_fails(envs, device, name):
    reference, shared, right, wrong = KINDS[name]
    for forward in right:
        verdict = envs(device).score(reference, solution(forward, device=device, **shared))
        assert verdict.status == "correct", (forward, verdict.feedback)
    for forward, says in wrong.items():
        verdict = envs(device).score(reference, solution(forward, device=device, **shared))
        assert (verdict.status, says in verdict.feedback) == ("incorrect", True), (forward, verdict.feedback)


@pytest.mark.gpu
def test_tf32_is_off_for_both_sides(envs):
    matmul = task("return x @ x", "torch.randn(512, 512)")
    assert envs("cuda").score(matmul, solution("return own(x @ x)", device="cuda")).status == "correct"
    sneaky = solution("torch.backends.cuda.matmul.allow_tf32 = True; return own(x @ x)", device="cuda")
    assert envs("cuda").score(matmul, sneaky).status == "incorrect"


def test_a_verdict_records_what_it_takes_to_trust_it(cpu):
    double = task("return x * 2")
    first, second = (cpu.score(double, solution("return own(x + x)")) for _ in range(2))
    assert first.speedup == first.baseline.call_us / first.kernel.call_us
    assert first.kernel.calls_timed >= 10 and first.kernel.noise_us >= 0
    assert first.accuracy.calls_checked >= 12 and first.accuracy.error_over_tolerance <= 1
    assert first.accuracy.float64_calibrated
    assert (first.task_sha256, first.device, first.builds[0].path) == (double.sha256, "cpu", "fast")
    assert first.machine.torch and first.machine.compiler
    assert first.seeds.inputs != second.seeds.inputs != first.seeds.weights
    assert str(first.seeds.inputs) not in first.feedback
    assert type(first).model_validate_json(first.model_dump_json()) == first


def test_a_config_object_reaches_the_submission(cpu):
    config = "class Config:\n    factor = 3\ndef get_init_inputs(): return [Config()]"
    configured = task("return x * self.factor", init="self.factor = config.factor", extra=config)
    code = solution("return own(x * self.factor)", init="self.factor = config.factor")
    source, code = (text.replace("__init__(self)", "__init__(self, config)") for text in (configured.source, code))
    assert cpu.score(configured.model_copy(update={"source": source}), code).status == "correct"
