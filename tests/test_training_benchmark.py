import ast
import itertools
from collections import Counter

import pytest

from agent_env import Limits
from benchmarks.training import describe, score
from benchmarks.training_traffic import IN_A_HUNDRED, STATUSES, groups, problems, sample


def test_the_traffic_has_its_mix_and_no_code_twice():
    chosen = problems("cuda", 100)
    samples = list(itertools.chain.from_iterable(groups(iter(chosen), seed=0)))
    assert len({problem.task.sha256 for problem in chosen}) == 100
    assert Counter(each.kind for each in samples) == {kind: 8 * count for kind, count in IN_A_HUNDRED.items()}
    assert len({each.code for each in samples}) == 800
    assert {each.language for each in samples} == {"cuda", "triton"}
    assert all(ast.parse(each.code) for each in samples)


def test_each_kind_of_submission_gets_its_status(envs, device):
    problem = next(each for each in problems(device, 40) if each.task.id.startswith("rows"))
    samples = [sample(problem, kind, language) for kind in IN_A_HUNDRED for language in problem.kernels]
    group = score(envs(device, limits=Limits(run_s=6)), samples)
    assert all(verdict.status in STATUSES[each.kind] for each, verdict in zip(samples, group.verdicts, strict=True)), (
        list(describe([group]))
    )


@pytest.mark.full
@pytest.mark.parametrize("problem", problems("cuda", 34), ids=lambda problem: problem.task.id)
def test_the_cuda_submissions_compile_with_their_faults(compile_only, problem):
    endless = sample(problem, "endless", "cuda")
    assert compile_only.score(endless.task, endless.code).status == "not_run"
