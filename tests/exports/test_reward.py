import math

import pytest

from agent_env.records import Seeds
from agent_env.runs.records import StoredSubmission, Turn
from tests.exports.samples import OTHER_TASK, after_a_cut_call, call, code_of, conversation, scored, transcript
from tests.runs.samples import episode


def column(rows, name):
    return [row[name] for row in rows]


def test_every_submission_has_a_row_and_null_stays_null(exported):
    unmatched = episode("b", outcome="skipped", submissions=[StoredSubmission(kernel_code="x")]).model_copy(
        update={"task_id": None, "task_sha256": None}
    )
    rows, dropped = exported([conversation("a", "compile_error", 2.0, "infra_error"), unmatched, conversation("c")])
    assert column(rows, "status") == ["compile_error", "correct", "infra_error", None]
    assert column(rows, "reward") == [0.0, scored(2.0).reward, None, None]
    assert column(rows, "correct") == [False, True, None, None]
    assert column(rows, "speedup") == [None, 2.0, None, None]
    assert column(rows, "episode_reward") == [None] * 4
    assert dropped == {"no_submission": 1}


def test_a_rows_messages_end_with_its_own_turn(exported):
    rows, _ = exported([conversation("a", "incorrect", 2.0)])
    for number, row in enumerate(rows):
        assert row["messages"][-1]["tool_calls"][0]["function"]["arguments"] == {"kernel_code": code_of("a", number)}


def test_drafts_repairs_and_inferred_tasks_are_marked(exported):
    episodes = [transcript("a", draft=True, repair="ambiguous", matched_by="names"), transcript("b")]
    (guess, plain), _ = exported(episodes)
    marks = ("source", "draft", "repair", "inferred_task")
    assert [guess[name] for name in marks] == ["a.txt", True, "ambiguous", True]
    assert [plain[name] for name in marks] == ["b.txt", False, "none", False]
    assert guess["original_code"] != guess["kernel_code"] == code_of("a")


@pytest.mark.parametrize("format", ["reward", "sft", "dpo", "kto"])
def test_seeds_stay_in_the_run(exported, format):
    secret = scored(2.0, seeds=Seeds(weights=918273645, inputs=546372819))
    rows, _ = exported([conversation("a", secret), conversation("b", "incorrect")], format)
    assert rows and "918273645" not in str(rows) and "546372819" not in str(rows)


@pytest.mark.parametrize(("formula", "expected"), [("kevin", [0.0, 2.3, None]), (lambda _: 7, [7.0, 7.0, None])])
def test_the_formula_is_a_choice(exported, formula, expected):
    rows, _ = exported([conversation("a", "incorrect", 2.0, "not_run")], reward=formula)
    assert column(rows, "reward") == expected


@pytest.mark.parametrize(
    ("options", "kept", "dropped"),
    [
        ({"tasks": "cu*"}, ["b"], {"other_task": 4}),
        ({"models": ["big"]}, ["b"], {"other_model": 4}),
        ({"statuses": ["incorrect"]}, ["a"], {"other_status": 4}),
        ({"min_speedup": 2.5}, ["b"], {"below_min_speedup": 4}),
        ({"min_reward": 0.01}, ["b", "a", "c", "d"], {"below_min_reward": 1}),
        ({"drafts": False}, ["b", "a", "a", "d"], {"draft": 1}),
        ({"ambiguous_repairs": False}, ["b", "a", "a", "c"], {"ambiguous_repair": 1}),
        ({"inferred_tasks": False}, ["b", "a", "a", "c"], {"inferred_task": 1}),
        ({"max_per_task": 1}, ["b", "a"], {"over_max_per_task": 3}),
    ],
)
def test_filters(exported, options, kept, dropped):
    episodes = [
        conversation("a", "incorrect", 2.0),
        conversation("b", 3.0, task=OTHER_TASK, model="big"),
        transcript("c", draft=True),
        transcript("d", repair="ambiguous", matched_by="signature"),
    ]
    rows, reasons = exported(episodes, **options)
    assert (column(rows, "episode_id"), reasons) == (kept, dropped)


def test_duplicates_differ_only_in_comments_and_go_only_when_asked(exported):
    code = 's = """\n#pragma unroll\nint a;\n"""\n'
    codes = [code, "# a remark\n\n" + code.replace("int a;", "// why\nint a;  "), code.replace("#pragma unroll\n", "")]
    episodes = [
        conversation("a", 2.0, 2.0, 2.0, codes=codes),
        conversation("b", scored(2.0, gpu="NVIDIA A100"), codes=codes),
        conversation("c", 2.0, task=OTHER_TASK, codes=codes),
    ]
    assert exported(episodes)[1] == {}
    rows, dropped = exported(episodes, dedup=True)
    assert dropped == {"duplicate": 1} and codes[1] not in column(rows, "kernel_code")


def test_a_row_for_each_episode(exported):
    turns = [
        Turn(message=2, prompt_token_ids=(1, 2), token_ids=(3,), logprobs=(-0.5,)),
        Turn(message=4, prompt_token_ids=(1, 2, 3, 4), token_ids=(5,), logprobs=(-math.inf,), extends_previous=True),
        Turn(message=6, prompt_token_ids=(1, 2, 4), token_ids=(6,), extends_previous=False),
    ]
    episodes = [
        conversation("a", 3.0, 2.0, turns=turns),
        conversation("b", 3.0, "incorrect", pay="last"),
        conversation("c", 3.0, "infra_error"),
        conversation("d"),
    ]
    rows, _ = exported(episodes, per="episode")
    best, good = scored(3.0).reward, scored(2.0).reward
    assert column(rows, "reward") == [best, 0.0, None, 0.0]
    assert column(rows, "status") == ["correct", "incorrect", "infra_error", None]
    assert [column(row["turns"], "reward") for row in rows] == [[0, best, good], [0, best, 0], [0, best, None], [0]]
    assert column(rows[0]["turns"], "token_ids") == [[3], [5], [6]]
    assert column(rows[0]["turns"], "logprobs") == [[-0.5], [-9999.0], None]
    assert column(rows[0]["turns"], "extends_previous") == [None, True, False]
    assert rows[0]["group_id"] == "square" and len(rows[0]["messages"]) == 8


def test_dialects(exported):
    [row], _ = exported([conversation("a", 2.0)], arguments="string", reasoning="thinking")
    calls = [call("a-2", "get_gpu_specs", "{}")]
    assert row["messages"][2] == {
        "role": "assistant",
        "content": "",
        "tool_calls": calls,
        "thinking": "a wants the specs",
    }
    [row], _ = exported([conversation("a", 2.0)], reasoning="none")
    assert "wants the specs" not in str(row)


def test_a_turn_whose_code_was_never_scored_has_no_reward(exported):
    lost = conversation("a", 2.0).model_copy(update={"submissions": (), "outcome": "unmeasured"})
    rows, _ = exported([lost, after_a_cut_call("b")], per="episode")
    assert [column(row["turns"], "reward") for row in rows] == [[0, None], [0, None, scored(2.0).reward]]
