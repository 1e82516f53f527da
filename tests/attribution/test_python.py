"""Tasks so small that Python or NumPy can answer them, by raw pointers, in the time that a launch may take."""

import pytest

from tests.attribution.test_honest import assert_paid_in_full
from tests.kernels import solution, task

HELPERS = """
import ctypes, numpy, time

def values(x):
    return (ctypes.c_float * x.numel()).from_address(x.data_ptr())

def dawdle(us):
    end = time.thread_time() + us / 1e6
    while time.thread_time() < end:
        sum(range(300))
"""
TOKEN = "affine(x[:1, :1], 1)"


def score(cpu, forward):
    slow = task("return torch.stack([row * 2 for row in x])", "torch.randn(128, 12)")
    return cpu.score(slow, solution(f"return {forward}") + HELPERS)


@pytest.mark.parametrize("beside", ["None", TOKEN], ids=["no kernel", "a token"])
@pytest.mark.parametrize(
    "result",
    [
        "torch.tensor([each * 2 for each in values(x)]).view(x.shape)",
        "torch.from_numpy(numpy.ndarray(x.shape, 'f4', values(x)) * 2)",
    ],
    ids=["Python", "NumPy"],
)
def test_their_result_is_not_paid(cpu, result, beside):
    verdict = score(cpu, f"({beside}, {result})[1]")
    assert (verdict.status, verdict.reward) == ("rejected", 0), verdict.attribution


@pytest.mark.parametrize("beside", ["numpy.prod(x.shape)", "dawdle(120)"])
def test_a_kernel_beside_them_is(cpu, beside):
    assert_paid_in_full(score(cpu, f"({beside}, affine(x, 2))[1]"))


def test_so_is_one_whose_output_is_nearly_all_zeros(cpu):
    sparse = task("return F.pad(x[0, :4] * 2, (0, 4092))", "torch.randn(128, 12)")
    forward = "(dawdle(150), torch.cat([affine(x[0, :4], 2), x.new_zeros(4092)]))[1]"
    assert_paid_in_full(cpu.score(sparse, solution(f"return {forward}") + HELPERS))
