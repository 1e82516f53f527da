import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_env import InputError, Task
from agent_env.records import Build
from agent_env.reports.building import report_run
from agent_env.reports.episode_metrics import kind_of_error
from agent_env.reports.estimates import mean_over_tasks, pass_at_k
from agent_env.reports.histograms import histogram, on_one_axis
from agent_env.reports.tables import percent, task_rows
from agent_env.runs.records import Turn
from tests.exports.samples import OTHER_TASK, conversation, scored, transcript, write_run
from tests.runs.samples import TASK


@pytest.fixture
def report(tmp_path):
    def of(*runs, **options):
        return report_run([write_run(tmp_path / f"run{n}", each) for n, each in enumerate(runs)], **options)

    return of


def values(estimates):
    return pytest.approx({key: estimate.value for key, estimate in estimates.items()})


def test_what_was_not_scored_is_counted_and_in_no_rate(report):
    episodes = [
        conversation("a", 2.0),
        conversation("b", 9.0, "infra_error"),
        conversation("c", outcome="unmeasured", stop_reason="api_error"),
        conversation("d", outcome="skipped", stop_reason="unfinished"),
    ]
    whole = report(episodes)
    [run] = whole.runs
    assert (run.counts.scored, run.counts.unmeasured, run.counts.skipped, run.counts.unfinished) == (1, 2, 1, 1)
    assert (run.unmeasured_because, run.skipped_because) == ({"infra_error": 1, "api_error": 1}, {"no_code": 1})
    assert run.pass_at_k[1].value == 1 and run.mean_reward.value == scored(2.0).reward and run.speedups.max == 2
    assert "2 of 3 episodes went unmeasured" in whole.warnings[0]


def test_the_funnel_follows_the_paid_submission(report):
    episodes = [
        conversation("none"),
        conversation("built not", "compile_error"),
        conversation("import", scored("runtime_error", phase="import")),
        conversation("crashed", "compile_error", scored("runtime_error", phase="run")),
        conversation("wrong at last", 5.0, "incorrect", pay="last"),
        conversation("even", 1.0),
        conversation("best", 5.0, "incorrect"),
    ]
    funnel = report(episodes).runs[0].funnel
    assert dict(funnel) == {"scored": 7, "submitted": 6, "compiled": 4, "ran": 3, "correct": 2, "faster": 1}


def test_each_task_counts_once(report):
    square = [conversation(f"s{n}", result) for n, result in enumerate([1.1, 4.4, "incorrect", "timeout"])]
    cube = [conversation(f"c{n}", result, task=OTHER_TASK) for n, result in enumerate([2.0, "not_run"])]
    [run] = report(square + cube, k=[1, 2, 4, 5]).runs
    assert values(run.pass_at_k) == {1: (0.5 + 1) / 2, 2: 5 / 6, 4: 1}
    assert [estimate.tasks for estimate in run.pass_at_k.values()] == [2, 1, 1]
    assert values(run.fast_p) == {"1": 0.75, "1.2": 0.625, "2": 0.125}
    assert run.geomean_speedup.value == pytest.approx(math.sqrt(2.2 * 2))
    assert [(task.task_id, task.episodes, task.scored, task.correct) for task in run.tasks] == [
        ("cube", 2, 1, 1),
        ("square", 4, 4, 2),
    ]


def test_k_goes_up_to_the_number_of_samples(report):
    assert list(report([conversation(f"{n}", 2.0) for n in range(5)]).runs[0].pass_at_k) == [1, 2, 4, 5]


@pytest.mark.parametrize(("samples", "correct", "k"), [(6, 2, 3), (5, 0, 2), (7, 1, 7), (4, 4, 1)])
def test_pass_at_k_is_the_share_of_subsets_with_a_correct_sample(samples, correct, k):
    subsets = list(itertools.combinations(range(samples), k))
    assert pass_at_k(samples, correct, k) == pytest.approx(sum(min(s) < correct for s in subsets) / len(subsets))


def test_an_interval_is_near_the_normal_one_and_needs_enough_tasks():
    estimate = mean_over_tasks([0.0, 1.0] * 200)
    assert (estimate.low, estimate.high) == pytest.approx((0.5 - 1.96 / 40, 0.5 + 1.96 / 40), abs=0.008)
    assert mean_over_tasks([0.0, 1.0]).low is None and mean_over_tasks([1.0] * 9).low is None


def test_first_against_best(report):
    [run] = report([conversation("a", "incorrect", 8.0), conversation("b", 2.0, 6.0)], reward="kevin").runs
    assert (run.first_correct.value, run.gain_over_first.value) == pytest.approx((0.5, 3))
    assert run.mean_reward.value == pytest.approx(7.3)


def test_groups_with_nothing_to_learn_from(report):
    groups = {"zeros": ["incorrect", "timeout"], "noise": [2.0, 2.04], "real": [2.0, 3.0], "mixed": [2.0, "timeout"]}
    episodes = [conversation(f"{name}{n}", r, group_id=name) for name in groups for n, r in enumerate(groups[name])]
    [run] = report([*episodes, conversation("alone", 2.0)]).runs
    assert dict(run.groups) == {"count": 4, "equal_rewards": 1, "only_noise": 1}


@pytest.mark.parametrize(
    ("cause", "kind"),
    [
        ('line 12: identifier "float4x" is undefined\n    float4x a;', 'identifier "float4x" is undefined'),
        ("line 3 of cuda_sources: 'f' was not declared; did you mean 'g'?", "'f' was not declared"),
        ("1,024 of 4,096 elements of output 2 differ. The first is at [1]", "N of N elements of output N differ"),
        ("It was killed by signal 11 (Segmentation fault)", "It was killed by signal 11 (Segmentation fault)"),
        ("Tried to allocate 2.50 GiB at 0x7f00", "Tried to allocate N GiB at N"),
        ("", ""),
    ],
)
def test_one_mistake_has_one_wording(cause, kind):
    assert kind_of_error(cause) == kind


def test_errors_and_largest_speedups_are_ranked(report):
    episodes = [conversation(f"e{n:02}", scored("compile_error", cause=f"line {n}: no"), n + 1.0) for n in range(12)]
    [run] = report([conversation("a", scored("rejected", cause="No kernel.")), *episodes]).runs
    assert [(e.message, e.submissions, e.example) for e in run.errors] == [("no", 12, "e00"), ("No kernel.", 1, "a")]
    assert [each.episode_id for each in run.largest_speedups] == [f"e{n:02}" for n in range(11, 1, -1)]


def test_cached_verdicts_cost_nothing(report):
    build = Build(path="fast", succeeded=True, cached=False, build_s=2.0)
    fresh = scored(2.0, total_s=10.0, queue_s=7.0, builds=(build,))
    turns = [Turn(message=2, completion_tokens=5, generation_s=4.0, malformed_calls=("{",))]
    [run] = report([conversation("a", fresh, fresh.model_copy(update={"cached": True}), turns=turns)]).runs
    cost = run.cost
    assert (cost.scoring_s, cost.queue_s.p50, cost.build_s.count, cost.generation_s.p95) == (3, 7, 1, 4)
    assert (cost.prompt_tokens, cost.completion_tokens) == (None, 5)
    assert (run.counts.cached_verdicts, run.counts.malformed_calls) == (1, 1)


def test_guesses_are_counted(report):
    counts = (
        report([transcript("a", draft=True, repair="ambiguous", matched_by="names"), transcript("b")]).runs[0].counts
    )
    assert (counts.drafts, counts.repaired, counts.ambiguous_repairs, counts.inferred_tasks) == (1, 1, 1, 1)


@pytest.mark.parametrize(
    ("runs", "says"),
    [
        ([[2.0, "incorrect"], [3.0]], None),
        ([[2.0, scored(2.0, gpu="NVIDIA A100")]], "pooled: NVIDIA A100 against eager; NVIDIA H100 against eager"),
        ([[2.0, scored(2.0, baseline_mode="compile")]], "pooled: NVIDIA H100 against compile"),
        ([[2.0], [scored(2.0, baseline_mode="compile")]], "can't be compared"),
    ],
)
def test_other_hardware_or_baselines_never_go_unnoticed(report, runs, says):
    warnings = report(*([conversation(f"{n}", result) for n, result in enumerate(run)] for run in runs)).warnings
    assert [says in warning for warning in warnings] == ([True] if says else [])


def test_rates_from_a_machine_with_no_gpu_come_with_a_warning(report):
    warnings = report([conversation("a", "compile_error"), conversation("b", "not_run")]).warnings
    assert "only failures are scored" in warnings[1]


@pytest.mark.parametrize(("kind", "warnings"), [("rollout", 1), ("rescore", 0)])
def test_calls_in_text_are_a_fault_only_of_a_live_server(tmp_path, kind, warnings):
    episode = conversation("a", 2.0, turns=[Turn(message=2, calls_in_text=1)])
    assert len(report_run(write_run(tmp_path, [episode], kind=kind)).warnings) == warnings


def test_a_changed_task_is_another_task(report):
    changed = Task(id=TASK.id, domain="tests", source="class Model: changed = 1\n")
    both = report([conversation("a", 2.0)], [conversation("a", 2.0, task=changed)])
    assert {row.label for row in task_rows(both.runs)} == {f"square ({task.sha256[:8]})" for task in (TASK, changed)}
    assert "share 0 of 2" in both.warnings[0]


@given(st.lists(st.floats(1e-5, 1e7) | st.just(1.0), min_size=1), st.sampled_from([12, 24, 56]))
def test_a_plot_holds_every_speedup_on_its_own_side_of_one(speedups, most):
    class Run:
        pass

    Run.histogram = histogram(speedups)
    [bins] = on_one_axis([Run], most)
    assert len(bins) <= most and sum(each.episodes for each in bins) == len(speedups)
    assert sum(each.episodes for each in bins if each.above >= 1) == sum(speedup > 1 for speedup in speedups)
    assert not any(each.above < 1 < each.up_to for each in bins)


def test_rounding_never_hides_an_exception():
    assert [percent(share) for share in (0, 1e-5, 0.5, 0.99999, 1)] == ["0%", "<0.1%", "50%", ">99.9%", "100%"]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"k": [0]}, "k must be"),
        ({"p": [math.nan]}, "p must be"),
        ({"texts_per_task": -1}, "0 or more"),
        ({"reward": lambda verdict: 1 / 0}, "formula failed.*ZeroDivisionError"),
    ],
)
def test_a_failed_report_leaves_the_old_page(report, tmp_path, options, says):
    (page := tmp_path / "page.html").write_text("old")
    with pytest.raises(InputError, match=says):
        report([conversation("a", 2.0)], html=page, **options)
    assert page.read_text() == "old" and {each.name for each in tmp_path.iterdir()} == {"page.html", "run0"}
