import json
import subprocess
import sys

import pytest

from agent_env import InputError, recheck_run
from agent_env.records import SanitizeResult
from agent_env.runs.folder import RunReader
from agent_env.winners.judgement import judged
from agent_env.winners.selection import Winner, best_kernels
from tests.exports.samples import OTHER_TASK, conversation, scored, write_run
from tests.kernels import ROOT, solution, task
from tests.runs.samples import TASK, attribution
from tests.serving.rig import InThread
from tests.trainers.scripts import RIGHT, ScriptedScorer

WHOLE, PART = (scored(4.0, attribution=attribution(left)) for left in (0.0, 0.5))
FAULT = SanitizeResult(status="runtime_error", cause="An access:\nline 7: an invalid read", found_a_fault=True)


def test_the_best_are_whole_kernels_by_their_reward_each_code_once(tmp_path):
    episodes = [
        conversation("a", 2.0, 3.0, "incorrect"),
        conversation("b", 5.0, 4.0, codes=["x = 1", "x = 1  \n# again"]),
        conversation("c", scored(90.0, library_share=0.9)),
        conversation("d", 2.5, task=OTHER_TASK),
    ]
    with RunReader(write_run(tmp_path, episodes)) as run:
        assert [each.verdict.speedup for each in best_kernels(run, per_task=2)] == [5, 3, 2.5]
        assert [each.episode_id for each in best_kernels(run, ["cu*"])] == ["d"]
        with pytest.raises(InputError, match="no correct kernel for sqare"):
            best_kernels(run, ["sqare"])


@pytest.mark.parametrize(
    ("again", "result", "says"),
    [
        ([WHOLE, scored(3.5), scored(1.0)], "holds", ""),
        ([scored(2.0), scored(3.0), WHOLE], "slower", "75%"),
        ([WHOLE, scored("infra_error"), scored("incorrect", cause="3 differ")], "fails", "1 of 3 verdicts: 3 differ"),
        ([WHOLE, scored("infra_error")], "unmeasured", "infra_error"),
        ([PART, PART, WHOLE], "fails", "leaves work"),
        ([scored(1.0, gpu="another")], "holds", "not compared"),
    ],
)
def test_what_holds(again, result, says):
    found = judged(Winner("a", 0, TASK, "", WHOLE), again, same_baseline=True, sanitized=None)
    assert found.result == result and says in found.reason


@pytest.mark.parametrize(
    ("again", "sanitized", "results", "says"),
    [
        (WHOLE, SanitizeResult(status="correct"), ("holds", "clean"), "found nothing"),
        (WHOLE, FAULT, ("fails", "fault"), "line 7: an invalid read"),
        (scored("infra_error"), FAULT, ("fails", "fault"), "line 7"),
        (WHOLE, SanitizeResult(status="not_run", cause="absent"), ("unmeasured", "could_not_run"), "check it: absent"),
        (WHOLE, SanitizeResult(status="timeout"), ("unmeasured", "could_not_run"), "could not check"),
        (scored(1.0), SanitizeResult(status="not_run"), ("slower", "could_not_run"), "could not check"),
        (WHOLE, None, ("holds", "not_asked"), "The sanitizer was not run"),
    ],
)
def test_the_sanitizer_has_its_say(again, sanitized, results, says):
    found = judged(Winner("a", 0, TASK, "", WHOLE), [again], same_baseline=True, sanitized=sanitized)
    assert (found.result, found.sanitizer) == results and says in found.reason


def test_a_gpu_kernel_is_sanitized_on_a_server_too_unless_that_is_declined(tmp_path, request):
    request.addfinalizer((server := InThread(device="cuda", reuse="builds")).stop)
    server.scorer.score = lambda *_: WHOLE
    run = write_run(tmp_path, [conversation("a", WHOLE, codes=["correct, but overruns"])])
    for sanitizer, results in ((True, ("fails", "fault")), (False, ("holds", "not_asked"))):
        [found] = recheck_run(run, server=server.url, repeats=1, sanitizer=sanitizer).kernels
        assert (found.result, found.sanitizer) == results


def test_the_runs_own_terms_apply_and_no_verdict_comes_from_a_cache(tmp_path, monkeypatch):
    config = {"limits": {"run_s": 7}, "rules": {"baseline": "compile", "tf32": True}}
    run, scorer, asked = (
        write_run(tmp_path, [conversation("a", 2.0, codes=["correct"])], config=config),
        ScriptedScorer(),
        [],
    )
    monkeypatch.setattr("agent_env.executors.local_executor", lambda options: asked.append(options) or scorer)
    assert recheck_run(run, repeats=3).kernels[0].speedups == (2, 2, 2)
    assert [(each.device, each.baseline, each.tf32, each.limits.run_s, each.reuse) for each in asked] == [
        ("cuda", "compile", True, 7, "builds")
    ]
    with pytest.raises(InputError, match="the cache would answer"):
        recheck_run(run, reuse="all")


def test_a_server_that_would_answer_from_its_cache_is_refused(tmp_path, request):
    request.addfinalizer((server := InThread()).stop)
    with pytest.raises(InputError, match="reuse=all, not builds"):
        recheck_run(write_run(tmp_path, [conversation("a", 2.0)]), server=server.url, device="cpu")


@pytest.mark.parametrize(("code", "exit_code"), [("correct", 0), ("incorrect", 1), ("infra_error", 3)])
def test_the_command_says_which_hold(tmp_path, code, exit_code):
    run = write_run(tmp_path, [conversation("a\x1b[2J", 2.0, codes=[code])])
    words = [sys.executable, "-m", "tests.rollouts.named_scorer", "recheck", run]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == exit_code and f"Kernels that hold: {int(not exit_code)} of 1" in done.stdout
    assert "\x1b" not in done.stdout


def test_a_kernel_that_was_only_lucky_fails_beside_one_that_holds(cpu, tmp_path):
    shift = task("return x + 1")
    first = cpu.score(shift, RIGHT)
    # The clock is not the point, so no claim is one that a noisy machine could miss.
    modest = first.model_copy(update={"kernel": first.kernel.model_copy(update={"call_us": 1e9})})
    codes = {"sound": RIGHT, "lucky": solution("return affine(x, 1, 2)")}
    episodes = [conversation(name, modest, task=shift, codes=[code]) for name, code in codes.items()]
    options = ["--per-task", "2", "--repeats", "2", "--sandbox", "local", "--json"]
    words = [sys.executable, "-m", "agent_env", "recheck", write_run(tmp_path, episodes, [shift]), *options]
    found = {
        each["episode_id"]: each for each in json.loads(subprocess.run(words, capture_output=True).stdout)["kernels"]
    }
    assert (found["sound"]["result"], found["lucky"]["result"]) == ("holds", "fails")
    assert len(set(found["sound"]["speedups"])) == 2 and found["sound"]["calls_checked"] >= 24
    assert "only checks GPU kernels" in found["sound"]["reason"]
