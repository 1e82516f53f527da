"""The quick ways of looking at a tensor agree with looking at each element."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from agent_env.sandbox.judge.tensors import CHUNK, is_finite, same_bytes, scale_of
from agent_env.sandbox.judge.tolerance import FAR_WITHIN, Tolerance, excess, worst_excess

VALUES = st.floats(width=32) | st.floats(-2, 2, width=32)
DTYPES = st.sampled_from([torch.float64, torch.float32, torch.float16, torch.bfloat16])


@given(st.lists(st.tuples(VALUES, VALUES) | VALUES.map(lambda each: (each, each)), min_size=1), DTYPES, st.booleans())
def test_the_worst_excess_is_that_of_the_worst_element(pairs, dtype, has_scale):
    (got, expected), tolerance = torch.tensor(pairs).to(dtype).T, Tolerance(1e-2, float(has_scale))
    assert worst_excess(got, expected, tolerance) == excess(got, expected, tolerance).max().item()


@given(st.lists(VALUES), DTYPES)
def test_a_tensor_is_finite_if_each_element_is(values, dtype):
    tensor = torch.tensor(values).to(dtype)
    assert is_finite(tensor) == bool(tensor.isfinite().all())


@pytest.mark.parametrize("error", [0, 1e-3, -9e-3, -0.02, math.inf, math.nan])
def test_that_of_a_large_output_is_exact_or_a_bound_far_within_the_tolerance(device, error):
    expected, tolerance = torch.linspace(-3, 0.5, CHUNK + 1, device=device), Tolerance(1e-2, 1.0)
    got = expected.clone()
    got[-1] += error
    exact, found = excess(got[-1:], expected[-1:], tolerance).item(), worst_excess(got, expected, tolerance)
    assert found == exact or exact < found <= FAR_WITHIN
    assert same_bytes(got[1:].clone().view(torch.int64), expected[1:].clone().view(torch.int64)) == (error == 0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("size", [1e-30, 1e-6, 1, 1e8, 1e30])
@pytest.mark.parametrize("marker", [None, -1e9, -math.inf, math.nan])
def test_the_scale_is_that_of_the_ordinary_values(device, dtype, size, marker):
    ordinary = (torch.linspace(1, 2, 1000, device=device) * size).to(dtype)
    values = ordinary if marker is None or size > 1e9 else torch.cat([ordinary, ordinary.new_full([1], marker * 2)])
    assert scale_of(values) == pytest.approx(ordinary.double().norm().item() / math.sqrt(len(values)), rel=1e-5, abs=0)
