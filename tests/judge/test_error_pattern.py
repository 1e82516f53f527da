import pytest
import torch

from agent_env.sandbox.judge.error_pattern import describe_pattern

ALL = slice(None)


def pattern(shape, where, change, most=None):
    generator = torch.Generator().manual_seed(0)
    expected = torch.randn(shape, generator=generator)
    got = expected.clone()
    got[where] = change(expected[where]) if change else torch.randn(shape, generator=generator)[where]
    positions = (got != expected).flatten().nonzero().flatten()
    kept = positions[:most]
    return describe_pattern(shape, len(positions), kept, got.take(kept), expected.take(kept)).strip()


@pytest.mark.parametrize(
    ("shape", "where", "change", "says"),
    [
        ((100, 64), slice(96, None), None, "They are all in the last 4 rows, from 96."),
        ((100, 128), (ALL, slice(31, None, 32)), None, "They are all in one column of every 32, starting at 31."),
        ((100, 64), (slice(10), -1), None, "They are all in the first 10 rows and in the last column."),
        ((4, 5, 6), (ALL, 2), None, "They are all in position 2 of dimension 1."),
        ((999,), slice(990, None), torch.zeros_like, "They are all in the last 9 elements, from 990. Each is 0."),
        ((100, 64), ALL, lambda x: x / 64, "Each is 0.01562 times the expected value."),
        ((100, 64), ALL, lambda x: x - 1, "Each is off by -1."),
        ((100, 64), ALL, lambda x: x * torch.nan, "Each is NaN."),
        ((100, 64), ALL, None, ""),
        ((100, 64), ([3, 17, 40, 77, 91], [60, 2, 33, 9, 21]), None, ""),
        ((100, 64), (0, slice(3)), None, ""),
    ],
)
def test_it_names_what_the_wrong_elements_share(shape, where, change, says):
    assert pattern(shape, where, change) == says


def test_of_too_many_to_list_it_says_only_what_is_known():
    assert (
        pattern((100, 64), slice(50, None), None, most=70)
        == "The first 3,200 elements are right, and all others wrong."
    )
    assert pattern((100, 64), (ALL, slice(1, None, 2)), None, most=70) == ""


def test_what_is_said_of_each_element_holds_beyond_the_sample():
    assert pattern((64, 256), ALL, lambda x: x.square() * (torch.arange(256) % 4) + 9) == ""
    assert pattern((64, 256), ALL, lambda x: x * 3) == "Each is 3 times the expected value."
