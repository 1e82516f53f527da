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

NEGATE = {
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
""",
}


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
    """`forward` passes its result through `own`, so that a kernel of its own takes part."""
    sources = {"cpu": "cpp_sources=source", "cuda": "cpp_sources=declaration, cuda_sources=source"}[device]
    return f"""
from torch.utils.cpp_extension import load_inline
source, declaration = {NEGATE[device]!r}, "torch::Tensor negate(torch::Tensor x);"
ext = load_inline(name="ext", {sources}, functions=["negate"])

def own(result):
    return ext.negate(result.neg_())
{_model("ModelNew", forward, arguments, init)}"""


def check_kind(env, device, reference, shared, right, wrong):
    """Each `forward` in `right` must pass. Each in `wrong` must be incorrect, and be told its text."""
    for forward in right:
        verdict = env.score(reference, solution(forward, device=device, **shared))
        assert verdict.status == "correct", (forward, verdict.feedback)
    for forward, says in wrong.items():
        verdict = env.score(reference, solution(forward, device=device, **shared))
        assert (verdict.status, says in verdict.feedback) == ("incorrect", True), (forward, verdict.feedback)
