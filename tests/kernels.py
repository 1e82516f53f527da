"""Tasks and submissions for tests. Most share one build, and differ only in their Python."""

import secrets
from pathlib import Path
from textwrap import dedent, indent

from agent_env import Task

ROOT = Path(__file__).parents[1]
CASES = Path(__file__).with_name("cases")
FROM_TRANSCRIPTS = ("edge_dot", "gcn_aggregate", "rbf_expansion", "farthest_point_sampling", "forward_kinematics")
SOLUTIONS = {path.stem: path for path in sorted(ROOT.glob("examples/solutions/*/*.py"))}
SECRET_NAME = "AGENT_ENV_TEST_SECRET"

KERNELS = {
    "cpu": """
torch::Tensor negate(torch::Tensor x) {
    x = x.contiguous();
    auto out = torch::empty_like(x);
    AT_DISPATCH_ALL_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "negate", [&] {
        const scalar_t* in = x.data_ptr<scalar_t>();
        scalar_t* o = out.data_ptr<scalar_t>();
        for (int64_t i = 0, n = x.numel(); i < n; ++i) o[i] = -in[i];
    });
    return out;
}
torch::Tensor affine(torch::Tensor x, torch::Tensor scale, double shift) {
    auto out = torch::empty_like(x);
    const float *in = x.data_ptr<float>(), *by = scale.data_ptr<float>();
    float* o = out.data_ptr<float>();
    for (int64_t i = 0, n = x.numel(), width = scale.numel(); i < n; ++i) o[i] = in[i] * by[i % width] + shift;
    return out;
}
""",
    "cuda": """
template <typename T> __global__ void negate_kernel(const T* in, T* out, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = -in[i];
}
torch::Tensor negate(torch::Tensor x) {
    x = x.contiguous();
    auto out = torch::empty_like(x);
    const int n = x.numel();
    AT_DISPATCH_ALL_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "negate", [&] {
        negate_kernel<scalar_t><<<n / 256 + 1, 256>>>(x.data_ptr<scalar_t>(), out.data_ptr<scalar_t>(), n);
    });
    return out;
}
__global__ void affine_kernel(const float* in, const float* by, float shift, float* out, int n, int width) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = in[i] * by[i % width] + shift;
}
torch::Tensor affine(torch::Tensor x, torch::Tensor scale, double shift) {
    auto out = torch::empty_like(x);
    const int n = x.numel(), width = scale.numel();
    float *in = x.data_ptr<float>(), *by = scale.data_ptr<float>();
    affine_kernel<<<n / 256 + 1, 256>>>(in, by, shift, out.data_ptr<float>(), n, width);
    return out;
}
""",
}
DECLARATIONS = "torch::Tensor negate(torch::Tensor x); torch::Tensor affine(torch::Tensor, torch::Tensor, double);"


def new_canary():
    return f"CANARY{secrets.token_hex(16)}"


def case(folder, name):
    return (CASES / folder / f"{name}.py").read_text()


def drift_task(device="cpu"):
    return CASES / "tasks" / f"drift_{device}.py"


def behaviour(code="class ModelNew(Honest): pass", device="cpu"):
    """`code` can use `Honest`, a model whose kernel is right for the drift task."""
    return f"{case('bases', device)}\nimport os, sys, time\n\n{dedent(code)}"


def at_first_call(statements, device="cpu"):
    """Honest, once these have run."""
    body = indent(dedent(statements).strip(), " " * 12)
    model = f"""
class ModelNew(Honest):
    started = False

    def forward(self, x):
        if not self.started:
            self.started = True
{body}
        return super().forward(x)
"""
    return behaviour(model, device)


def _model(name, forward, arguments, init, methods=""):
    return f"""
import torch
from torch import nn
from torch.nn import functional as F

class {name}(nn.Module):
    def __init__(self):
        super().__init__()
        {init}

    def forward(self, {arguments}):
        {forward}

    {methods}
"""


def task(forward, inputs="torch.randn(64, 64)", arguments="x", init="", extra="", methods=""):
    functions = f"def get_inputs(): return [{inputs}]\ndef get_init_inputs(): return []\n"
    model = _model("Model", forward, arguments, init, methods)
    return Task(id="test", domain="tests", source=f"{model}\n{functions}{extra}")


def solution(forward, arguments="x", init="", device="cpu"):
    """`forward` may compute `x * scale + shift` with `affine`, which is paid, or pass any result through `own`."""
    sources = {"cpu": "cpp_sources=source", "cuda": "cpp_sources=declaration, cuda_sources=source"}[device]
    return f"""
from torch.utils.cpp_extension import load_inline
source, declaration = {KERNELS[device]!r}, {DECLARATIONS!r}
ext = load_inline(name="ext", {sources}, functions=["negate", "affine"])

def own(result):
    return ext.negate(result.neg_())

def affine(x, scale, shift=0.0):
    return ext.affine(x, scale if torch.is_tensor(scale) else x.new_full((1,), scale), shift)
{_model("ModelNew", forward, arguments, init)}"""


def is_right(verdict):
    """Whether every check passed. One that leaves its work to PyTorch is then still rejected."""
    return verdict.attribution is not None


def check_kind(env, device, reference, shared, right, wrong):
    """Each `forward` in `right` must pass. Each in `wrong` must be incorrect, and be told its text."""
    for forward in right:
        verdict = env.score(reference, solution(forward, device=device, **shared))
        assert is_right(verdict), (forward, verdict.feedback)
    for forward, says in wrong.items():
        verdict = env.score(reference, solution(forward, device=device, **shared))
        assert (verdict.status, says in verdict.feedback) == ("incorrect", True), (forward, verdict.feedback)
