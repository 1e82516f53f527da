"""Library work is never preferred, and rows can be chosen by their own share and their share of the bound."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from agent_env import InputError, export_run
from tests.exports.samples import conversation, scored
from tests.exports.test_training import pairs
from tests.kernels import ROOT
from tests.runs.samples import attribution, bound

WHOLE = scored(0.5, attribution=attribution(0.0), bound=bound(200))
PART = scored(9.0, attribution=attribution(0.3), bound=bound(100))
REJECTED = scored("rejected", phase="run", attribution=attribution(1.0))
EPISODES = [conversation("whole", WHOLE), conversation("part", PART), conversation("wrong", "incorrect")]


@pytest.mark.parametrize("reward", ["kernel_work", "log_speedup", "kevin"])
def test_no_formula_makes_library_work_the_better_side(exported, reward):
    rows, dropped = exported(EPISODES, "sft", reward=reward)
    assert [row["episode_id"] for row in rows] == ["whole"] and dropped["library_work"] == 1
    rows, _ = exported(EPISODES, "kto", reward=reward)
    assert [row["episode_id"] for row in rows if row["label"]] == ["whole"] and len(rows) == 3
    assert pairs(exported(EPISODES, "dpo", reward=reward)[0]) == [("whole", "part")]
    [row], _ = exported([conversation("both", WHOLE, PART)], "sft", reward=reward)
    assert row["submission"] == 0


@pytest.mark.parametrize("lazy", [PART, REJECTED])
def test_an_earlier_turn_that_left_work_is_not_imitated(exported, lazy):
    [row], _ = exported([conversation("a", lazy, WHOLE, codes=["use_a_library()", "own_kernel()"])], "sft")
    assert row["rebuilt"] and "own_kernel" in str(row["messages"]) and "use_a_library" not in str(row["messages"])


def test_a_formula_that_pays_for_running_does_not_make_a_rejection_the_chosen_side(exported):
    def pays_for_running(verdict):
        return 0.1 * (verdict.phase == "run")

    episodes = [conversation("lazy", REJECTED), conversation("broken", scored("compile_error", phase="build"))]
    assert exported(episodes, "dpo", reward=pays_for_running) == ([], {"library_work": 2})


@pytest.mark.parametrize("other", ["incorrect", scored(1.0, attribution=attribution(0.8))])
def test_library_work_makes_no_pair_with_a_failure_or_its_like(exported, other):
    assert exported([EPISODES[1], conversation("other", other)], "dpo") == ([], {"library_work": 2})


@pytest.mark.parametrize("per", ["submission", "episode"])
@pytest.mark.parametrize(
    ("option", "least", "kept"),
    [("min_own_share", 0.7, ["part", "whole"]), ("min_own_share", 1, ["whole"]), ("min_bound_share", 0.5, ["part"])],
)
def test_rows_are_chosen_by_their_shares(exported, per, option, least, kept):
    rows, dropped = exported(EPISODES, per=per, **{option: least})
    assert [row["episode_id"] for row in rows] == kept and dropped == {f"below_{option}": 3 - len(kept)}


def test_a_share_decides_the_label_and_the_chosen_side_too(exported):
    assert not any(row["label"] for row in exported(EPISODES, "kto", min_bound_share=0.2)[0])
    assert exported(EPISODES[:2], "dpo", min_bound_share=0.2) == ([], {"below_min_bound_share": 2})


def test_a_percentage_is_no_share(exported):
    with pytest.raises(InputError, match="min_own_share can't be 90"):
        exported(EPISODES, min_own_share=90)


@pytest.mark.parametrize(("share", "preferred"), [(0.1, True), (0.95, False)])
def test_a_run_of_format_1_is_judged_by_its_rough_share(tmp_path, share, preferred):
    run = shutil.copytree(ROOT / "tests/runs/format_1/rollout", tmp_path / "run")
    with closing(sqlite3.connect(run / "run.sqlite")) as database, database:
        path = "$.submissions[2].verdict.library_share"
        database.execute("UPDATE episodes SET record = json_set(record, ?, ?)", (path, share))

    def rows(format, **options):
        export_run(run, tmp_path / "out.jsonl", format, **options)
        return list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))

    chosen = [row["chosen_info"]["status"] for row in rows("dpo", across_turns=True)]
    assert [bool(rows("sft")), any(row["label"] for row in rows("kto")), "correct" in chosen] == [preferred] * 3
    assert [row["own_share"] for row in rows("reward", min_own_share=0.5)] == [0.9] * 2 * preferred
