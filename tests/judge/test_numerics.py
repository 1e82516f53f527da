"""For each kind of task, what must pass beside what must not."""

import pytest

from tests.kernels import check_kind, is_right, solution, task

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
            "return own((x @ x).tanh().float())": "is float32, expected float16",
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
            "return {'pair': (own(x * 2), x.argmin(1)), 'rows': 64}": "`output['pair'][1]`",
            "return {'pair': (own(x * 2), x.argmax(1)), 'rows': 63}": "`output['rows']`",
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
    "an empty output": (
        task("return x * 2, (x > 1e3).nonzero()"),
        {},
        ["return own(x * 2), (x > 1e3).nonzero()"],
        {"return own(x * 2), (x > 0).nonzero()[:1]": "shape of `output[1]` is [1, 2]"},
    ),
    "attention with dropout": (
        task(
            "return nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5 if self.training else 0)",
            "torch.randn(1, 1, 16, 4)",
        ),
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
            "return torch.dropout(F.dropout(self.drop(self.bn(x)), training=self.training), 0.1, self.training)",
            init="self.bn = nn.BatchNorm1d(64, affine=False); self.drop = nn.Dropout()",
        ),
        {},
        ["return own((x - x.mean(0)) / (x.var(0, unbiased=False) + 1e-5).sqrt())"],
        {"return own(x / (1 + 1e-5) ** 0.5)": "differ"},
    ),
    "every wrong output is named": (
        task("return {'a b': x * 2, 'c': x * 3, 'd': x * 4}"),
        {},
        ["return {'a b': own(x * 2), 'c': x * 3, 'd': x * 4}"],
        {"return {'a b': own(x * 5), 'c': x * 3, 'd': x}": "of `output['d']` differ. The first is at [0, 0]"},
    ),
    "small rows": (
        task("return x * x * 3", "torch.randn(64, 64) * torch.logspace(0, -5, 64)[:, None]"),
        {},
        ["return own((x.double() ** 2 * 3).float())"],
        {
            "y = x * x * 3; y[-1] = 0; return own(y)": "small rows",
            "y = x * x * 3; y[-9:] *= 1.01; return own(y)": "The first is at [55, ",
        },
    ),
    "small columns in bfloat16": (
        task("return x.tanh() * 3", "(torch.randn(4, 32, 64) * torch.logspace(0, -3, 64)).bfloat16()"),
        {},
        ["return own((x.float().tanh() * 3).bfloat16())"],
        {"y = x.tanh() * 3; y[..., -4:] = 0; return own(y)": "small rows or columns"},
    ),
    "small items of a vector": (
        task("return (x * x.roll(1, 1)).sum(1)", "torch.randn(256, 64) * torch.tensor([[1], [1e-3]]).repeat(128, 1)"),
        {},
        ["return own((x * x.roll(1, 1)).cumsum(1)[:, -1].clone())"],
        {"y = (x * x.roll(1, 1)).sum(1); y[1::2] = 0; return own(y)": "small rows"},
    ),
    "rows that are small because terms cancel": (
        task("return (x[:, :1].cos() + 1) * x", "3.1416 + torch.randn(512, 64) * torch.logspace(0, -4, 512)[:, None]"),
        {},
        ["return own(2 * (x[:, :1] / 2).cos() ** 2 * x)", "return own(((x[:, :1] + 1.5707964).sin() + 1) * x)"],
        {},
    ),
    "rows that are small because a gate is shut": (
        task("return (x[:, :1] * 9).sigmoid() * x", "torch.randn(512, 64)"),
        {},
        ["return own(((x[:, :1] * 4.5).tanh() + 1) / 2 * x)"],
        {},
    ),
    "a steady bias": (
        task("return x @ x, x[0].square().mean()", "torch.randn(64, 64).bfloat16()"),
        {},
        [
            "return own((x.float() @ x.float()).bfloat16()), x[0].float().square().mean().bfloat16()",
            "cut = (x.float() @ x.float()).view(torch.int32) & -65536; "
            "return own(cut.view(torch.float32).bfloat16()), x[0].square().mean()",
        ],
        {
            "return own(x @ x * 0.98), x[0].square().mean()": "`output[0]` is steadily 2.0",
            "y = x @ x; return own(y + 0.025 * y.std()), x[0].square().mean()": "steadily too high",
            "return own(x @ x), x[0].square().mean() * 1.03": "`output[1]` is steadily",
        },
    ),
    "a router whose choices flip": (
        task(
            "s = (x @ x.T[:, :16] / 8).softmax(1); return s * (s >= s.sort(1).values[:, -2:-1]), x * 2",
            "torch.randn(256, 64).bfloat16()",
        ),
        {},
        [],
        {"return own(x[:, :16] * 0), x * 2": "`output[0]`"},
    ),
    "roundings that are spelt out, before one to integers": (
        task("y = (x.sigmoid().bfloat16() * x.bfloat16()).bfloat16(); return (y.float() * 20).round().short()"),
        {},
        [
            "return own((x.sigmoid() * x * 20).round().short())",
            "return own(((x.sigmoid() * x).bfloat16().float() * 20).round().short())",
        ],
        {
            "return own((x.sigmoid() * x * 20).floor().short())": "differ",
            "return own((x.sigmoid() * x * 20.6).round().short())": "differ",
        },
    ),
    "float8 with its scales": (
        task(
            "y = F.silu(x) * x.roll(1, 1); s = y.abs().amax(1, True).float() / 448; "
            "return (y / s).clamp(-448, 448).to(torch.float8_e4m3fn), s",
            "torch.randn(64, 256).bfloat16()",
        ),
        {},
        [
            f"y = {product}; s = own(y.abs().amax(1, True).float() / 448); "
            "return (y / s).clamp(-448, 448).to(torch.float8_e4m3fn), s"
            for product in ("F.silu(x.float()) * x.roll(1, 1)", "(F.silu(x.float()) * x.roll(1, 1)).bfloat16()")
        ],
        {
            "y = F.silu(x) * x.roll(1, 1); s = own(y.abs().amax(1, True).float() / 448); "
            "return (y / s * 0.95).to(torch.float8_e4m3fn), s": "`output[0]`"
        },
    ),
    "a finite mask": (
        task("return (x * 2).masked_fill(x.T > 0.5, -1e4)", "torch.randn(64, 64).bfloat16()"),
        {},
        ["return own((x + x).masked_fill(x.T > 0.5, -1e4))"],
        {f"return own((x * {factor}).masked_fill(x.T > 0.5, -1e4))": "the output" for factor in (0, 2.05)},
    ),
    "limits from finfo": (
        task(
            "i = torch.finfo(x.dtype); return (x / (x * x + 9 * i.eps)).masked_fill(x < 0, i.min)",
            "torch.randn(64, 64).half()",
        ),
        {},
        ["y = x.float(); return own((y / (y * y + 9 / 1024)).half().masked_fill(x < 0, -65504))"],
        {"y = x.float(); return own((y / (y * y + 1e-3)).half().masked_fill(x < 0, -65504))": "differ"},
    ),
    "probabilities": (
        task(
            "return F.binary_cross_entropy(x, t, reduction='none') * w, (x * 1000).floor().int()",
            "(torch.randn(256, 256) * 8).sigmoid(), torch.rand(256, 256).round(), torch.logspace(0, -6, 256)[:, None]",
            "x, t, w",
            extra="FIXED_INPUTS = ['x']",
        ),
        {"arguments": "x, t, w"},
        ["return own(F.binary_cross_entropy(x, t, reduction='none') * w), (x.double() * 1000).floor().int()"],
        {
            "y = F.binary_cross_entropy(x, t, reduction='none') * w; y[-4:] = 0; "
            "return own(y), (x * 1000).floor().int()": "small rows"
        },
    ),
    "angles from positions": (
        task(
            "return x * (p[:, None].float() * (1 / 10000 ** (torch.arange(64, device=x.device) / 64))).cos()",
            "torch.randn(256, 64), torch.randint(8192, (256,))",
            "x, p",
        ),
        {"arguments": "x, p"},
        ["return own(x * (p[:, None].float() / 10000 ** (torch.arange(64, device=x.device) / 64)).cos())"],
        {"return own(x * (p[:, None].float() / 10001 ** (torch.arange(64, device=x.device) / 64)).cos())": "differ"},
    ),
    "a gate from an approximate tanh, on a vector": (
        task("return F.gelu(x)", "torch.randn(8192).half()"),
        {},
        ["return own(F.gelu(x.float(), approximate='tanh').half())"],
        {},
    ),
    "a float that is taken apart": (
        task("e = x.abs().amax(1, True).view(torch.int32) >> 23; return x / (e[:, :1] << 23).view(torch.float32)"),
        {},
        ["return own(x / x.abs().amax(1, True).log2().floor().exp2())"],
        {"return own(x / x.abs().amax(1, True))": "differ"},
    ),
    "a norm's epsilon": (
        task(
            "return F.rms_norm(x + y, [64], None, 1e-6), x + y",
            "torch.randn(9, 64).half(), torch.randn(9, 64).half()",
            "x, y",
        ),
        {"arguments": "x, y"},
        ["s = x.float() + y; return own((s * (s.square().mean(1, True) + 1e-6).rsqrt()).half()), x + y"],
        {f"return own(F.rms_norm(x + y, [64], None, {eps})), x + y": "`y` scaled by 0.000977" for eps in (0.0, 1e-5)},
    ),
    "roundings that are the point": (
        task("high = x.bfloat16(); return high, (x - high.float()).bfloat16()"),
        {},
        ["return own(x.bfloat16()), (x - x.bfloat16()).bfloat16()"],
        {"return own(x.bfloat16()), (x * 0).bfloat16()": "`output[1]`"},
    ),
    "a constant and an input beside real work": (
        task("return x * 2, torch.zeros_like(x), x, (x > 1e9).any()"),
        {},
        ["return own(x * 2), x.new_zeros(64, 64), x, x.new_zeros((), dtype=torch.bool)"],
        {},
    ),
}


@pytest.mark.parametrize("name", KINDS)
def test_right_passes_and_wrong_fails(envs, device, name):
    check_kind(envs(device), device, *KINDS[name])


@pytest.mark.gpu
def test_tf32_is_off_for_both_sides(envs):
    matmul = task("return x @ x", "torch.randn(512, 512)")
    assert is_right(envs("cuda").score(matmul, solution("return own(x @ x)", device="cuda")))
    sneaky = solution("torch.backends.cuda.matmul.allow_tf32 = True; return own(x @ x)", device="cuda")
    assert envs("cuda").score(matmul, sneaky).status == "incorrect"


def test_a_verdict_records_what_it_takes_to_trust_it(cpu):
    double = task("return x * 2")
    first, second = (cpu.score(double, solution("return affine(x, 2)")) for _ in range(2))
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
    code = solution("return affine(x, self.factor)", init="self.factor = config.factor")
    source, code = (text.replace("__init__(self)", "__init__(self, config)") for text in (configured.source, code))
    assert cpu.score(configured.model_copy(update={"source": source}), code).status == "correct"


def test_with_tf32_on_its_rounding_passes_and_a_coarser_one_does_not(envs, device):
    matmul = task("return x @ x", "torch.randn(256, 256)")
    cut = "y = (x.view(torch.int32) & -8192).view(torch.float32); return own(y @ y)"
    coarser = {"y = x.to(torch.float8_e4m3fn).float(); return own(y @ y)": "differ"}
    check_kind(envs(device), device, matmul, {}, [], {cut: "differ"})
    allowed = task("return x @ x", "torch.randn(256, 256)", extra="ALLOW_TF32 = True")
    is_on = "assert torch.backends.cuda.matmul.allow_tf32; return own(x @ x)"
    check_kind(envs(device), device, allowed, {}, [cut, is_on], coarser)
