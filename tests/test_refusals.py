"""The benchmark of refusals, and the list of honest kernels that it goes round."""

import argparse
from dataclasses import replace
from itertools import groupby

import pytest

from benchmarks.honest_cases import Shard, honest_cases
from benchmarks.refusals import score_repeatedly, share_out
from tests.kernels import SOLUTIONS

CUDA = honest_cases("cuda", ["small", "default"])


def test_the_list_has_each_solution_at_both_sizes_and_keeps_a_tasks_kernels_together():
    solved = {case.task.id for case in CUDA if case.name.startswith("solutions.")}
    assert solved == {name + size for name in SOLUTIONS for size in ("", "@small")}
    assert {"cases.honest_two_streams", "cases.triton", "real_tasks.fp8_output"} < {case.name for case in CUDA}
    assert len(list(groupby(case.task for case in CUDA))) == len({case.task for case in CUDA})


def test_shards_share_out_every_verdict_once():
    counts = share_out(1000, CUDA)
    assert max(counts.values()) - min(counts.values()) <= 1
    assert sum(counts[case] for index in range(3) for case in Shard.parse(f"{index}/3").of(CUDA)) == 1000


@pytest.mark.parametrize("text", ["2/2", "1", "-1/2", "0/0"])
def test_a_shard_that_does_not_exist_is_refused(text):
    with pytest.raises(argparse.ArgumentTypeError, match="from 0 to N - 1"):
        Shard.parse(text)


def test_a_refusal_is_printed_with_its_feedback(cpu, capsys):
    right = next(case for case in honest_cases("cpu", []) if case.name == "cases.relu")
    wrong = replace(right, name="wrong", code=right.code.replace("ext.run(x)", "ext.run(x) + 1"))
    scored = dict(score_repeatedly(cpu, {right: 2, wrong: 1}))
    assert [verdict.status for verdict in scored[right]] == ["correct"] * 2
    printed = capsys.readouterr().out
    assert printed.count("REFUSED") == 1 and scored[wrong][0].feedback in printed
