"""The quick ways of looking at a tensor agree with looking at each element."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from agent_env.sandbox.judge.tensors import is_finite
from agent_env.sandbox.judge.tolerance import Tolerance, excess, worst_excess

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
