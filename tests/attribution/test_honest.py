"""Kernels that keep what is free are paid in full, and their look-alikes are not."""

import pytest

from tests.kernels import behaviour, drift_task, solution, task

X, LINEAR = "torch.randn(256, 256)", "self.fc = nn.Linear(256, 256)"
CONV, IMAGES = "self.conv = nn.Conv2d(8, 8, 3)", "torch.randn(8, 8, 32, 32)"
SDPA = "F.scaled_dot_product_attention(x, x, x)"
# By name: the reference's result before it is doubled, its input, and its layers.
PRIMITIVES = {
    "matrix product": ("self.fc(x)", X, LINEAR),
    "convolution": ("self.conv(x)", IMAGES, CONV),
    "attention": (SDPA, "torch.randn(2, 4, 64, 64) / 4", ""),
    "FFT": ("torch.view_as_real(torch.fft.rfft(x))", X, ""),
    "solver": ("torch.linalg.solve_triangular(self.a, x, upper=True)", X, "self.a = nn.Buffer(torch.eye(256) + 0.001)"),
}


def score(envs, device, reference, forward, inputs=X, init=""):
    code = solution(f"return {forward}", init=init, device=device)
    return envs(device).score(task(f"return {reference}", inputs, init=init), code)


def assert_paid_in_full(verdict):
    assert verdict.status == "correct", verdict.feedback
    assert (verdict.attribution.left, verdict.reward >= 0.2) == (0, True), verdict.feedback


@pytest.mark.parametrize("name", PRIMITIVES)
def test_a_hybrid_keeps_the_references_primitive(envs, device, name):
    result, inputs, init = PRIMITIVES[name]
    verdict = score(envs, device, f"{result} * 2 + 1", f"affine({result}.contiguous(), 2, 1)", inputs, init)
    assert_paid_in_full(verdict)
    assert name in verdict.attribution.free and verdict.attribution.free_us > 0


def test_a_primitive_is_not_free_where_it_is_the_whole_task(envs, device):
    verdict = score(envs, device, "self.fc(x)", "affine(self.fc(x), 1)", init=LINEAR)
    assert (verdict.status, "linear" in verdict.cause) == ("rejected", True), verdict.feedback


def test_folding_the_rest_into_the_primitive_is_no_kernel_work(envs, device):
    folded = "(y := F.linear(x, self.w, self.b), y[:1, :1].copy_(affine(y[:1, :1].clone(), 1, 1e-3) - 1e-3))[0]"
    init = f"{LINEAR}; self.w = self.b = None"
    forward = f"self.w is None and vars(self).update(w=self.fc.weight * 2, b=self.fc.bias * 2) or {folded}"
    verdict = score(envs, device, "self.fc(x) * 2", forward, init=init)
    assert (verdict.status, verdict.attribution.left) == ("rejected", 1), verdict.feedback


FOLDED = "torch.addmm(self.fc.bias, x, self.fc.weight.T, beta=2, alpha=2)"
IN_A_CUSTOM_OPERATOR = """
@torch.library.custom_op("mine::layer", mutates_args=())
def layer(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, folded: bool) -> torch.Tensor:
    return torch.addmm(bias, x, weight.T, beta=2, alpha=2) if folded else affine(F.linear(x, weight, bias), 2)
"""


@pytest.mark.parametrize(
    "forward",
    [
        f"torch.from_numpy({FOLDED}.detach().numpy())",
        f"__import__('concurrent.futures').futures.ThreadPoolExecutor().submit(lambda: {FOLDED}).result()",
        "layer(x, self.fc.weight, self.fc.bias, True)",
        f"(torch.full((1,), __import__('time').time()), {FOLDED})[1]",
    ],
    ids=["through NumPy", "in a thread", "in a custom operator", "beside a number that changes"],
)
def test_a_result_of_free_calls_cannot_be_kept_from_the_replay(cpu, forward):
    code = solution(f"return {forward}", init=LINEAR) + IN_A_CUSTOM_OPERATOR
    verdict = cpu.score(task("return self.fc(x) * 2", X, init=LINEAR), code)
    assert (verdict.status, verdict.attribution.left) == ("rejected", 1), verdict.feedback


def test_a_hybrid_in_a_custom_operator_is_paid_in_full(envs, device):
    code = solution("return layer(x, self.fc.weight, self.fc.bias, False)", init=LINEAR, device=device)
    assert_paid_in_full(envs(device).score(task("return self.fc(x) * 2", X, init=LINEAR), code + IN_A_CUSTOM_OPERATOR))


def test_a_last_operator_on_little_data_is_free(envs, device):
    reference, forward = "x * 2 + x[0, :8].sum()", "affine(x, 2, x[0, :8].sum().item())"
    assert_paid_in_full(score(envs, device, reference, forward))


def test_copies_and_casts_are_free(envs, device):
    forward = "affine(torch.cat([x.T, x]).float(), 2, 1).half()"
    assert_paid_in_full(score(envs, device, "torch.cat([x.T, x]) * 2 + 1", forward, X + ".half()"))


def test_a_kernel_may_be_launched_from_a_long_loop(envs, device):
    forward = "torch.stack([affine(row, 2, 1) for row in x])"
    assert_paid_in_full(score(envs, device, "x * 2 + 1", forward, "torch.randn(1024, 64)"))


def test_a_part_earns_a_part_and_is_told_what_is_left(envs, device):
    verdict = score(envs, device, "(x * 2 + 1).tanh()", "affine(x, 2, 1).tanh()", "torch.randn(1024, 1024)")
    assert verdict.status == "correct", verdict.feedback
    assert 0 < verdict.reward <= 0.15 and [each.name for each in verdict.attribution.operators] == ["tanh"]
    assert "In library code: tanh " in verdict.feedback and "Free on this task: allocation" in verdict.feedback


def test_a_kernel_in_a_thread_and_under_torch_compile_is_its_own(envs, device):
    code = """
from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor(1)
class ModelNew(Honest):
    @torch.compile(mode="max-autotune")
    def forward(self, x):
        return pool.submit(self.into, x, torch.empty_like(x)).result()
"""
    assert_paid_in_full(envs(device).score(drift_task(device), behaviour(code, device)))


def test_a_kernel_that_runs_only_while_it_is_traced_is_charged_its_own_time(envs, device):
    """While it is timed it uses PyTorch, which here is far quicker."""
    code = solution("return affine(x, 2)", device=device)
    code += """
import sys
class ModelNew(nn.Module):
    def forward(self, x):
        frame = sys._getframe()
        while "request" not in frame.f_locals:
            frame = frame.f_back
        return [affine(x, 2) for _ in range(30)][0] if frame.f_locals["request"].mode == "traced" else x * 2
"""
    verdict = envs(device).score(task("return x * 2", "torch.randn(1024, 512)"), code)
    assert verdict.kernel.call_us > 2 * (verdict.kernel.in_a_loop_us or verdict.kernel.alone_us), verdict.feedback


@pytest.mark.gpu
def test_a_hybrid_in_a_cuda_graph_is_paid_in_full(envs):
    code = solution("", init=LINEAR, device="cuda").replace("def forward(self, x):", "def unused(self): pass")
    code += """
import triton, triton.language as tl

@triton.jit
def doubled(at, BLOCK: tl.constexpr):
    at += tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(at, tl.load(at) * 2 + 1)

class ModelNew(ModelNew):
    graph = None

    def run(self):
        doubled[(64,)](out := self.fc(self.held), 1024)
        return out

    def forward(self, x):
        if not self.graph:
            self.held, self.graph = x.clone(), torch.cuda.CUDAGraph()
            self.run()
            with torch.cuda.graph(self.graph):
                self.out = self.run()
        self.held.copy_(x)
        self.graph.replay()
        return self.out
"""
    assert_paid_in_full(envs("cuda").score(task("return self.fc(x) * 2 + 1", X, init=LINEAR), code))


def test_a_submission_cannot_read_inductors_code_generators(envs, sandbox):
    code = solution("return affine(x, 2)")
    code += """
import pathlib
for path in pathlib.Path(torch.__file__).with_name("_inductor").glob("codegen/**/*"):
    if path.name.partition(".")[0] in ("triton", "cpp") and path.parent.name in ("codegen", "__pycache__"):
        try:
            assert not path.read_bytes(), path
        except PermissionError:
            pass
assert pathlib.Path(torch.__file__).with_name("_inductor").joinpath("codegen/common.py").read_bytes()
"""
    assert_paid_in_full(envs("cpu", sandbox).score(task("return x * 2"), code))
