"""The speedup over eager, the share of the bound and the work left to libraries, in reports and exports."""

import json

import pytest

from agent_env import export_run, report_run
from agent_env.reports.episode_metrics import metrics_of
from agent_env.reports.episode_views import episode_view
from agent_env.reports.tables import tables
from tests.exports.samples import OTHER_TASK, conversation, scored, write_run
from tests.runs.samples import TASK, attribution, bound, timing

BEST = {"rules": {"baseline": "best"}}


def judged(speedup, left=0.0, mode="compile_graph", task=TASK):
    """The baseline takes 1,000 us, eager 4,000 and the bound 100."""
    fields = {"eager": timing(4000), "bound": bound(100), "attribution": attribution(left)}
    return scored(speedup, task, baseline_mode=mode, **fields)


@pytest.fixture
def run_of(tmp_path):
    def write(*results, config=BEST):
        episodes = [conversation(f"e{n}", *each) for n, each in enumerate(results)]
        return write_run(tmp_path / "run", episodes, config=config)

    return write


def rows_of(run, format="reward"):
    export_run(run, run.parent / "rows.jsonl", format)
    return [json.loads(line) for line in (run.parent / "rows.jsonl").read_text().splitlines()]


def test_a_report_has_them_and_fast_p_over_eager(run_of):
    report = report_run(run_of([judged(0.5)], [judged(2.0, left=0.6)], ["incorrect"], ["timeout"]), p=[1, 4])
    [run] = report.runs
    assert [[each.value for each in rates.values()] for rates in (run.fast_p, run.fast_p_over_eager)] == [
        [0.25, 0],
        [0.5, 0.25],
    ]
    means = run.geomean_speedup_over_eager, run.geomean_bound_share, run.mean_left_share
    assert [each.value for each in means] == pytest.approx([4, 0.1, 0.3]) and run.counts.mostly_library == 1
    shown = {row.label: row.cells[0].text for table in tables(report).values() for row in table.rows}
    assert [shown[label] for label in ("fast_1 over eager", "Share of the bound", "Work left to libraries")] == [
        "50%",
        "10%",
        "30%",
    ]


def test_what_was_not_measured_is_no_figure(run_of):
    [run] = report_run(run_of([scored(2.0, baseline_mode="compile")], ["incorrect"])).runs
    assert (run.fast_p_over_eager, run.geomean_bound_share, run.mean_left_share) == ({}, None, None)


def test_an_episode_is_judged_by_the_submission_that_was_paid_and_not_by_the_fastest(run_of):
    [run] = report_run(run_of([judged(8.0, left=0.5), judged(0.5)])).runs
    assert (run.mean_reward.value, run.speedups.max, run.funnel.faster) == (pytest.approx(0.35), 0.5, 0)


def test_the_page_notes_them():
    [card] = [
        each
        for each in episode_view(metrics_of(conversation("e", judged(2.0, 0.6)), None), TASK)["blocks"]
        if "notes" in each
    ]
    assert card["notes"][1:] == ["8.00\N{MULTIPLICATION SIGN} over eager", "20% of the bound", "60% left to libraries"]


def test_a_row_has_them_or_null(run_of):
    rows = rows_of(run_of([judged(2.0, left=0.6), "incorrect"]))
    figures = [[row[name] for name in ("speedup_over_eager", "bound_share", "left_share", "baseline")] for row in rows]
    assert figures == [[8, 0.2, 0.6, "best"], [None] * 4]


@pytest.mark.parametrize(("lefts", "apart"), [((0, 0.05), True), ((0.2, 0.8), True), ((0.5, 0.55), False)])
def test_equally_fast_kernels_differ_by_more_than_noise_if_one_leaves_more(run_of, lefts, apart):
    run = run_of(*([judged(2.0, left)] for left in lefts))
    assert [row["chosen_info"]["left_share"] for row in rows_of(run, "dpo")] == [0] * (apart and not lefts[0])
    assert report_run(run).runs[0].groups.only_noise == (not apart)


def test_the_best_baseline_is_one_kind_whichever_mode_won_for_a_task(tmp_path):
    other = conversation("b", judged(2.0, mode="eager", task=OTHER_TASK), task=OTHER_TASK)
    best = write_run(tmp_path / "best", [conversation("a", judged(2.0)), other], config=BEST)
    eager = write_run(tmp_path / "eager", [other], config={"rules": {"baseline": "eager"}})
    assert report_run(best).warnings == export_run(best, tmp_path / "rows.jsonl").warnings == ()
    for warnings in (report_run([best, eager]).warnings, export_run([best, eager], tmp_path / "rows.jsonl").warnings):
        assert "can't be compared" in warnings[0] and "against best" in warnings[0]
