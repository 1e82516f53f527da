"""Parameters that start as constants, and lazy ones. An honest model gets their values however it holds them."""

import pytest

from tests.kernels import check_kind, is_right, solution, task

TWO_NORMS = task(
    "return self.second(self.first(x).tanh()) * self.gamma",
    init="self.first, self.second = nn.LayerNorm(64), nn.LayerNorm(64); "
    "self.gamma = nn.Parameter(torch.full((64,), 0.1))",
)
USES = "w, b, v, c, g = {}; return own(F.layer_norm(F.layer_norm(x, [64], w, b).tanh(), [64], v, c) * g)"
CONSTANTS = "torch.ones(64), torch.zeros(64), torch.ones(64), torch.zeros(64), torch.full((64,), 0.1)"
MODULES = "a, b, g = nn.LayerNorm(64), nn.LayerNorm(64), nn.Parameter(torch.ones(64) * 0.1)"
# name: (its constructor, how it gets the five weights)
HOLDERS = {
    "other names": (f"self.all = nn.ParameterList([{CONSTANTS}])", "self.all"),
    "other shapes": (f"self.all = nn.ParameterList([t[None] for t in [{CONSTANTS}]])", "(t[0] for t in self.all)"),
    "the same names in another order": (
        "self.gamma = nn.Parameter(torch.ones(64)); self.second, self.first = nn.LayerNorm(64), nn.LayerNorm(64)",
        "*self.first.parameters(), *self.second.parameters(), self.gamma",
    ),
    "buffers": (f"[self.register_buffer(f'b{{n}}', t) for n, t in enumerate([{CONSTANTS}])]", "self.buffers()"),
    "one parameter": (f"self.all = nn.Parameter(torch.cat([{CONSTANTS}]))", "self.all.view(5, 64)"),
    "interleaved": (f"self.all = nn.Parameter(torch.stack([{CONSTANTS}], 1))", "self.all.T.contiguous()"),
    "packed from modules that it drops": (
        f"{MODULES}; self.register_buffer('all', torch.stack([*a.parameters(), *b.parameters(), g], 1).double())",
        "self.all.T.float().contiguous()",
    ),
    "folded from modules that it keeps": (
        f"{MODULES}; self.first, self.second, self.gamma = a, b, g; "
        "self.register_buffer('folded', torch.stack([b.weight * g, b.bias * g]))",
        "*self.first.parameters(), *self.folded, 1",
    ),
    "read out as numbers": (
        f"{MODULES}; self.all = [t.tolist() for t in (*a.parameters(), *b.parameters(), g)]",
        "x.new_tensor(self.all)",
    ),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_an_honest_model_gets_the_weights(envs, device, name):
    init, weights = HOLDERS[name]
    check_kind(envs(device), device, TWO_NORMS, {"init": init}, [USES.format(weights)], {})


def test_weights_may_be_packed_in_unequal_parts(cpu):
    fused = task(
        "return self.q(x).sum(1, True) * self.k(x[:, :24])", init="self.q, self.k = nn.LayerNorm(64), nn.LayerNorm(24)"
    )
    init = "self.w, self.b = nn.Parameter(torch.ones(88)), nn.Parameter(torch.zeros(88))"
    q, k = "F.layer_norm(x, [64], self.w[:64], self.b[:64])", "F.layer_norm(x[:, :24], [24], self.w[64:], self.b[64:])"
    check_kind(cpu, "cpu", fused, {"init": init}, [f"return own({q}.sum(1, True) * {k})"], {})


def test_a_branch_that_starts_switched_off_must_be_computed(cpu):
    init = "self.scale = nn.Parameter(torch.full((64,), 1e-6))"
    scaled = task("return x.sin() + self.scale * x.tanh()", init=init)
    right, wrong = "return own(x.sin() + self.scale * x.tanh())", "return own(x.sin())"
    check_kind(cpu, "cpu", scaled, {"init": init}, [right], {wrong: "differ"})


def test_weights_must_be_read_and_not_swapped(envs, device):
    init = HOLDERS["other names"][0]
    wrong = ["None, None, *self.all[2:]", "(self.all[n] for n in (2, 1, 0, 3, 4))", "*self.all[:4], 0.1"]
    check_kind(envs(device), device, TWO_NORMS, {"init": init}, [], {USES.format(each): "differ" for each in wrong})


def test_feedback_names_the_parameters_that_had_no_counterpart(cpu):
    verdict = cpu.score(
        TWO_NORMS, solution(USES.format("*self.a.parameters(), None, None, 1"), init="self.a = nn.LayerNorm(64)")
    )
    assert "not copied in: `second.weight`, `second.bias`, `gamma`." in verdict.feedback


def test_scratch_space_is_not_taken_for_a_weight_that_does_not_matter(cpu):
    cancels = task("y = x + self.bias; return y - y.mean(0)", init="self.bias = nn.Parameter(torch.zeros(64))")
    code = solution("return own(x - x.mean(0) + self.zeros)", init="self.zeros = torch.zeros(64)")
    assert is_right(cpu.score(cancels, code))


def test_a_norm_in_eval_mode_has_statistics_that_matter(cpu):
    init = "self.bn = nn.BatchNorm1d(64, affine=False).eval()"
    check_kind(
        cpu, "cpu", task("return self.bn(x).tanh()", init=init), {"init": init},
        ["return own(self.bn(x).tanh())"], {"return own(x.tanh())": "differ"},
    )  # fmt: skip


def test_a_weight_keeps_the_values_with_which_the_reference_is_finite(cpu):
    init = "self.p, self.v, self.w = (nn.Parameter(torch.full((64,), c)) for c in (2.0, 0.0, 1.0))"
    fragile = task("return x.pow(self.p) * self.w + self.v.sqrt()", init=init)
    wrong = {"return own(x * x + self.v.sqrt())": "differ", "return own(x * x * self.w)": "differ"}
    check_kind(cpu, "cpu", fragile, {"init": init}, ["return own(x.pow(self.p) * self.w + self.v.sqrt())"], wrong)


LAZY = "nn.Sequential(nn.LazyLinear(32), nn.LazyBatchNorm1d(), nn.Linear(32, 32))"
SPELT_OUT = "nn.Sequential(nn.Linear(64, 32), nn.BatchNorm1d(32), nn.Linear(32, 32))"


@pytest.mark.parametrize("layers", [LAZY, SPELT_OUT])
@pytest.mark.parametrize("name", ["net", "other"])
def test_lazy_modules_may_be_lazy_or_spelt_out_under_any_name(envs, device, layers, name):
    lazy = task("return self.net(x).tanh()", init=f"self.net = {LAZY}")
    check_kind(
        envs(device), device, lazy, {"init": f"self.{name} = {layers}"}, [f"return own(self.{name}(x).tanh())"], {}
    )
