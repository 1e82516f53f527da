"""Whether a submission's own kernel contributes to its result."""

import pytest

from tests.kernels import task

SQUARES = task("return (x * x).sum()")
HEAD = """
import torch
from torch.utils.cpp_extension import load_inline
ext = load_inline("ext", functions=["number", "tensor", "full", "copy"], cpp_sources='''
double number(torch::Tensor x) {
    double sum = 0;
    for (int64_t i = 0; i < x.numel(); ++i) sum += x.data_ptr<float>()[i] * x.data_ptr<float>()[i];
    return sum;
}
torch::Tensor tensor(torch::Tensor x) { return torch::tensor((float)number(x)); }
torch::Tensor full(torch::Tensor x) { return torch::full({}, number(x), x.options()); }
torch::Tensor copy(torch::Tensor x) {
    auto out = torch::empty_like(x);
    memcpy(out.data_ptr(), x.data_ptr(), x.nbytes());
    return out;
}''')
"""


def status(env, forward, decorator=""):
    return env.score(
        SQUARES, f"{HEAD}\nclass ModelNew(torch.nn.Module):\n    {decorator}\n    def forward(self, x): {forward}"
    ).status


@pytest.mark.parametrize(
    "result", ["ext.tensor(x)", "ext.full(x)", "torch.tensor(ext.number(x))", "x.new_ones(()) * ext.number(x)"]
)
def test_a_result_that_leaves_the_kernel_as_a_number_counts(cpu, result):
    assert status(cpu, f"return {result}") == "correct"


@pytest.mark.parametrize(
    "forward",
    [
        "return torch.tensor((x * x).sum().item())",
        "ext.number(x); return (x * x * 1.0).sum()",
        "return ext.copy(x * x).sum()",
        "return torch.ops.mkldnn._linear_pointwise(x.view(1, -1), x.view(1, -1), None, 'none', [], '').sum()",
    ],
)
def test_a_result_of_the_library_does_not(cpu, forward):
    assert status(cpu, forward) == "rejected"


def test_inference_mode_hides_nothing(cpu):
    decorator = "@torch.inference_mode()"
    assert status(cpu, "return x.t().contiguous().square().sum()", decorator) == "rejected"
    assert status(cpu, "return ext.tensor(x.t().contiguous())", decorator) == "correct"


def test_a_copy_of_a_reference_that_loops_over_its_data_is_rejected(cpu):
    looping = task(
        "return torch.stack([x[:n].sum(0) for n in ends.tolist()])",
        "torch.randn(9, 9), torch.randint(9, (5,))",
        "x, ends",
    )
    assert cpu.score(looping, HEAD + looping.source.replace("class Model", "class ModelNew")).status == "rejected"
