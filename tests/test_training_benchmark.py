import ast
import itertools
from argparse import Namespace
from collections import Counter

import pytest
import torch

from agent_env import Verdict
from benchmarks.training import Part, main, plan, run
from benchmarks.training_figures import ScoredGroup, ScoredPart, describe, unexpected
from benchmarks.training_traffic import IN_A_HUNDRED, groups, problems, sample


def test_the_traffic_has_its_mix_and_no_code_twice():
    chosen = problems("cuda", 100)
    samples = list(itertools.chain.from_iterable(groups(iter(chosen), seed=0)))
    assert len({problem.task.sha256 for problem in chosen}) == 100
    assert Counter(each.kind for each in samples) == {kind: 8 * count for kind, count in IN_A_HUNDRED.items()}
    assert len({each.code for each in samples}) == 800
    assert {each.language for each in samples} == {"cuda", "triton"}
    assert all(ast.parse(each.code) for each in samples)


def test_a_few_tasks_are_bound_by_their_launch_and_a_sample_of_15_has_one():
    def is_short(problem):
        exec(problem.task.source, task := {})
        with torch.device("meta"):
            return task["get_inputs"]()[0].nbytes <= 1 << 20

    short = [at for at, each in enumerate(problems("cuda", 100)) if each.task.id.startswith("rows") and is_short(each)]
    assert len(short) == 3 and short[0] < 15


@pytest.mark.slow
def test_each_kind_of_submission_gets_its_status(device):
    problem = next(each for each in problems(device, 40) if each.task.id.startswith("rows"))
    samples = [sample(problem, kind, language) for kind in IN_A_HUNDRED for language in problem.kernels]
    [scored] = run([Part("", [samples])], device, run_s=6)
    assert len(scored.pairs) == len(samples) and not list(unexpected(scored))
    held = {each.kind: verdict.device_s for each, verdict in scored.pairs if each.language != "triton"}
    assert held["endless"] >= 3 and held["right"] > 0
    assert all(verdict.device_s < verdict.total_s for _, verdict in scored.pairs)


def test_a_given_rate_sets_the_half_load():
    options = Namespace(device="cpu", tasks=1, groups=0, half_load_groups=2, callers=1, alone=None, full_rate=57_600)
    part = plan(options)[-1]
    assert (part.name, part.load * part.full_groups_a_s) == ("At half load", 1)


def test_the_figures_of_a_part():
    [problem] = problems("cpu", 1)
    samples = [sample(problem, kind, "cpp") for kind in ("wrong", "wrong", "right")]
    verdict = Verdict(status="incorrect", task_id="", task_sha256="", device="cpu", total_s=4, queue_s=1, device_s=2)
    scored = ScoredPart([ScoredGroup(samples, [verdict] * 3, seconds) for seconds in (3, 5, 9)], seconds=20)
    rate, latency, _, right, wrong, *surprises = describe(scored)
    assert rate == "1,620 an hour: 9 verdicts on 1 tasks in 20.0 s"
    assert latency == "a group takes 5.00 s at the median, and 9.00 s at the 99th percentile"
    assert (right.split()[2:], wrong.split()[-1]) == (["3", "1.00", "0.00", "3.00", "2.00", "30%"], "60%")
    assert len(surprises) == 3 and all("right: incorrect" in line for line in surprises)


def test_a_folder_that_is_no_checkout_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["--checkout", str(tmp_path)])
    assert "is not a checkout" in capsys.readouterr().err


@pytest.mark.full
@pytest.mark.parametrize("problem", problems("cuda", 34), ids=lambda problem: problem.task.id)
def test_the_cuda_submissions_compile_with_their_faults(compile_only, problem):
    endless = sample(problem, "endless", "cuda")
    assert compile_only.score(endless.task, endless.code).status == "not_run"
