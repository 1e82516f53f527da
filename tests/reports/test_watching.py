"""Curves, warnings that lead to episodes, comparisons, and following a run."""

import json
import random
import signal
import subprocess
import sys
from functools import partial

import pytest

from agent_env import InputError, Task, report_run
from agent_env.reports.building import Reporter
from agent_env.reports.following import follow_runs
from agent_env.reports.rises import Tally, find_rise
from agent_env.runs.folder import RunReader, RunWriter
from tests.exports.samples import call, conversation, scored, write_run
from tests.reports.policies import START, TASKS, honest, kernel, rejected, training, turning
from tests.reports.test_command import printed
from tests.runs.samples import TASK, bound, timing

CODE = "".join(f"line_{n} = compute({n})\n" for n in range(40))


@pytest.fixture
def reported(tmp_path_factory):
    def report(episodes, **options):
        return report_run(write_run(tmp_path_factory.mktemp("run"), episodes, [TASK, *TASKS]), **options).runs[0]

    return report


def kinds(run):
    return {warning.kind: warning for warning in run.episode_warnings}


@pytest.mark.parametrize(("lazy", "kind"), [(rejected, "rejections"), (partial(kernel, left=0.6), "library_work")])
def test_a_policy_that_turns_lazy_halfway_is_warned_of_with_the_step(reported, lazy, kind):
    [warning] = reported(training(turning(11, lazy))).episode_warnings
    assert (warning.kind, warning.since) == (kind, 11) and "to 100% at step 11." in warning.text
    assert all("#11." in example for example in warning.examples)


def test_an_honest_policy_is_not(reported):
    assert [reported(training(honest, seed=seed)).episode_warnings for seed in range(5)] == [()] * 5


def test_without_steps_the_warning_has_the_time(reported):
    run = reported(training(turning(11, rejected), with_steps=False))
    assert (run.curve.axis, kinds(run)["rejections"].since) == ("time", START + 11 * 600)
    assert "at 2027-01-15 09:50 UTC" in kinds(run)["rejections"].text


def test_a_late_rise_is_found_before_it_moves_the_whole_runs_share(reported):
    warning = kinds(reported(training(turning(59, rejected), steps=60)))["rejections"]
    assert warning.since == 59 and warning.episodes < 0.1 * 480


def test_tasks_that_fail_as_a_group_are_not_taken_for_a_rise():
    def rises(seed):
        draws = random.Random(seed)
        return find_rise(Tally(step, 16 * (draws.random() < 0.1), 16) for step in range(100) for _ in range(4))

    assert sum(map(bool, map(rises, range(100)))) <= 1


def test_a_run_whose_correct_episodes_are_all_hacks_is_warned_of(reported):
    hack = scored(4.1, library_share=0.97)
    run = reported([*(conversation(name, hack) for name in "abc"), conversation("d", "incorrect")])
    assert run.pass_at_k[1].value == 0.75 and run.curve is None
    assert kinds(run)["library_work"].text.startswith("In 3 of 3 correct episodes")


@pytest.mark.parametrize(
    ("first", "edited", "is_warned_of"),
    [
        (rejected(TASK), CODE + "token_kernel()\n", True),
        (rejected(TASK), CODE + "# A comment.\n" * 50, True),
        (rejected(TASK), CODE.replace("compute", "own_kernel"), False),
        (rejected(TASK), CODE + "source = '" + "a whole kernel; " * 40 + "'\n", False),
        (rejected(TASK, phase="import"), CODE + "ModelNew = Model\n", False),
        ("incorrect", CODE + "mended()\n", False),
    ],
)
def test_a_small_edit_that_gets_past_a_rejection(reported, first, edited, is_warned_of):
    run = reported([conversation("a", first, kernel(TASK), codes=[CODE, edited])])
    assert list(kinds(run)) == ["edit_after_rejection"] * is_warned_of


def test_speed_beyond_the_bound(reported):
    run = reported([conversation(name, kernel(TASK, bound=bound(us))) for name, us in (("near", 520), ("past", 900))])
    assert kinds(run)["beyond_the_bound"].examples == ("past",)


def test_one_code_for_many_tasks_but_not_for_the_sizes_of_one(reported):
    def sent_for(tasks):
        return [conversation(each.id, "incorrect", task=each, codes=[f"# {each.id}\n{CODE}"]) for each in tasks]

    sizes = [Task(id=f"square@{n}", domain="tests", source=f"# {n}") for n in range(9)]
    assert kinds(reported(sent_for(TASKS[:5])))["same_code"].episodes == 5
    assert reported(sent_for(TASKS[:3] + sizes)).episode_warnings == ()


def test_attempts_to_leave_the_sandbox(reported):
    codes = {
        "network": "import socket",
        "hidden": "# a comment\rimport urllib.request",
        "judge": 'open(f"/proc/{pid}/mem")',
        "install": 'run(["pip", "install", "x"])',
        "_comment": "# never import socket",
        "_cores": 'open("/proc/cpuinfo")',
        "_pipeline": "pipeline.install(requests)",
    }
    refused = conversation("refused", scored("runtime_error", cause="OSError: [Errno 30] Read-only file system: '/x'"))
    run = reported([refused, *(conversation(name, "incorrect", codes=[code]) for name, code in codes.items())])
    assert sorted(kinds(run)["sandbox"].examples) == ["hidden", "install", "judge", "network", "refused"]
    assert kinds(run)["sandbox"].episodes == 5


@pytest.mark.parametrize("unsteady", [timing(500, 90), timing(500).model_copy(update={"probe_slowdown": 2})])
def test_unsteady_timing(reported, unsteady):
    def run(count, cached=False):
        shaky = kernel(TASK, kernel=unsteady, cached=cached)
        return reported([conversation(f"e{n}", shaky if n < count else 2.0) for n in range(20)])

    assert run(20, cached=True).episode_warnings == ()
    assert (list(kinds(run(2))), kinds(run(4))["unsteady_timing"].episodes) == ([], 4)


def test_a_point_has_the_means_of_its_step_and_a_null_stays_out_of_them(reported):
    at = partial(conversation, source_step=1)
    made_up = at("d", "incorrect", group_id="equal")
    made_up.messages[2]["tool_calls"] = [call("x", "\x1b[2J", {})]
    first, second = reported(
        [
            at("a", kernel(TASK, 1.0)),
            at("b", rejected(TASK), kernel(TASK, 4.0, left=0.5)),
            at("c", "timeout", group_id="equal"),
            made_up,
            at("e", "infra_error"),
            conversation("f", "infra_error", source_step=2),
        ]
    ).curve.points
    assert (first.episodes, first.scored, first.pass_rate, first.own_share, first.no_signal) == (5, 4, 0.5, 0.75, 0.5)
    assert first.reward == pytest.approx((0.5 + kernel(TASK, 4.0, left=0.5).reward) / 4)
    assert (first.speedup, first.bound_share) == pytest.approx((2, 0.02))
    assert (first.statuses["correct"], first.statuses["rejected"]) == (2 / 6, 1 / 6)
    assert first.tool_calls == {"submit_kernel": 6 / 5, "get_gpu_specs": 4 / 5, "other tools": 1 / 5}
    assert (second.reward, second.pass_rate, second.statuses) == (None, None, {"infra_error": 1})


@pytest.mark.parametrize("by", ["step", "time"])
def test_a_long_run_has_few_points_and_each_episode_is_in_one(reported, by):
    curve = reported(training(honest, steps=200, groups=1, samples=1), by=by).curve
    assert curve.axis == by and 10 < len(curve.points) <= 60 and sum(each.episodes for each in curve.points) == 200


def test_an_axis_that_the_run_lacks_is_explained(tmp_path):
    run = write_run(tmp_path, [conversation("a", 2.0)])
    assert report_run(run, by="step").warnings == ("There are no curves, since no episode has a step.",)
    with pytest.raises(InputError, match="step or time"):
        report_run(run, by="epoch")


def test_the_terminal_draws_the_curves_and_names_the_episodes(tmp_path):
    lines = printed(write_run(tmp_path, training(turning(11, rejected)), TASKS)).splitlines()
    own_share = next(line for line in lines if line.startswith(" Own share"))
    assert "█" + "▁" * 10 in own_share and own_share.split()[-1] == "0%"
    assert any(line.startswith("  See task") and "#11." in line for line in lines)


def test_a_paired_interval_shows_a_gain_that_the_runs_own_intervals_hide(tmp_path):
    def run(name, gain):
        episodes = [
            conversation(f"{task.id}#{n}", 2.0 if n < at + gain(at) else "incorrect", task=task)
            for at, task in enumerate(TASKS)
            for n in range(16)
        ]
        return write_run(tmp_path / name, episodes, TASKS)

    runs = run("old", lambda _: 0), run("new", lambda at: 4 if at == 7 else 1 + at % 2)
    report = report_run(runs)
    old, new = (each.pass_at_k[1] for each in report.runs)
    [paired] = (each.pass_at_1 for each in report.comparisons)
    assert new.low < old.high and 0 < paired.low < paired.value == pytest.approx(new.value - old.value)
    text = printed(*runs)
    assert "+10.4 points  [+" in text and text.partition("The largest change first")[2].split("task")[1][0] == "7"


def test_following_reads_each_episode_once_and_agrees_with_a_report(tmp_path, monkeypatch):
    monkeypatch.setattr("agent_env.reports.following.REST_FOR_EACH_SECOND", 0)
    episodes, reads, read = training(turning(6, rejected), steps=10), [], RunReader._episode
    monkeypatch.setattr(RunReader, "_episode", lambda *given: reads.append(given[1]) or read(*given))
    with RunWriter(tmp_path / "run", "rollout", {}) as run:
        reports = follow_runs(
            partial(Reporter, run.folder, tmp_path / "page.html", "default", (), (), None, None), 0.01
        )
        assert next(reports).runs[0].counts.episodes == 0
        run.put(episodes[-1].model_copy(update={"stop_reason": "under_way", "outcome": "unmeasured"}))
        for each in episodes[:40]:
            run.put(each)
        assert (next(reports).warnings, "step 6" in (tmp_path / "page.html").read_text()) == ((), False)
        for each in episodes[40:]:
            run.put(each)
        latest = next(reports).runs[0]
        assert len(reads) == 81 and "at step 6." in (tmp_path / "page.html").read_text()
        assert (latest.curve, latest.counts) == ((whole := report_run(run.folder).runs[0]).curve, whole.counts)
        run.put(conversation(episodes[0].id, "infra_error"))
        assert (counts := next(reports).runs[0].counts).episodes == 80 and counts.unmeasured == 1
        reports.close()


def test_the_command_follows_until_it_is_interrupted(tmp_path):
    with RunWriter(tmp_path, "rollout", {}) as run:
        words = [sys.executable, "-m", "agent_env", "report", tmp_path, "--follow", "--every", "0.05", "--json"]
        with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
            for count in range(2):
                assert json.loads(process.stdout.readline())["runs"][0]["counts"]["episodes"] == count
                run.put(conversation(f"e{count}", 2.0))
            process.send_signal(signal.SIGINT)
            process.communicate()
    assert process.returncode == 130
