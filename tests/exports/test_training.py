import json

import pytest

from agent_env import Task, list_tasks, load_task
from agent_env.runs.records import StoredSubmission
from agent_env.tools.schemas import tool_schemas
from tests.exports.samples import OTHER_TASK, after_a_cut_call, call, code_of, conversation, scored, transcript
from tests.runs.samples import TASK, timing

ASKED = [{"role": "user", "content": "Answer with a block of code."}]


def submitted(message):
    [only] = message["tool_calls"]
    return only["function"]["arguments"]["kernel_code"]


def pairs(rows):
    return [(row["chosen_info"]["episode_id"], row["rejected_info"]["episode_id"]) for row in rows]


def test_sft_ends_at_the_best_submission(exported):
    episodes = [conversation("a", "incorrect", 3.0, 2.0), conversation("b", "timeout"), conversation("c", "not_run")]
    [row], dropped = exported(episodes, "sft")
    assert submitted(row["messages"][-1]) == code_of("a", 1) and row["speedup"] == 3.0
    assert row["messages"][-1]["reasoning_content"] == "a thinks 1" and not row["rebuilt"]
    assert row["messages"][-2]["tool_call_id"] == row["messages"][-3]["tool_calls"][0]["id"]
    assert dropped == {"not_correct": 1, "unmeasured": 1}


@pytest.mark.parametrize("format", ["sft", "dpo", "kto"])
def test_test_tasks_are_left_out_unless_asked_for(exported, format):
    held_out = TASK.model_copy(update={"split": "test"})
    episodes = [conversation("a", 3.0, task=held_out), conversation("b", "incorrect", task=held_out)]
    assert exported(episodes, format, [held_out]) == ([], {"test_task": 2})
    assert {row["split"] for row in exported(episodes, format, [held_out], test_tasks=True)[0]} == {"test"}
    assert [row["split"] for row in exported(episodes, "reward", [held_out])[0]] == ["test", "test"]


def test_a_test_task_stays_out_under_another_name_and_size(exported):
    small = next(task for task in list_tasks(sizes="small") if task.split == "test")
    brought = Task(id="mine", domain="prompts", source=small.source)
    assert exported([conversation("a", 3.0, task=brought)], "sft", [brought]) == ([], {"test_task": 1})


def test_a_tasks_id_takes_in_its_sizes(exported):
    sized = [load_task("edge_dot@small"), load_task("gcn_aggregate@small")]
    episodes = [conversation(task.id, 2.0, task=task) for task in sized]
    assert [row["task_id"] for row in exported(episodes, "sft", sized, tasks="edge_dot")[0]] == ["edge_dot@small"]


def test_sft_keeps_each_tasks_best(exported):
    episodes = [conversation(name, speedup) for name, speedup in zip("abcd", [0.5, 2.0, 9.0, 4.0], strict=True)]
    episodes += [conversation("e", 4.0, codes=[code_of("d")]), conversation("f", 1.5, task=OTHER_TASK)]
    rows, dropped = exported(episodes, "sft", min_speedup=1, max_per_task=2)
    assert [row["episode_id"] for row in rows] == ["f", "c", "d"]
    assert dropped == {"below_min_speedup": 1, "duplicate": 1, "over_max_per_task": 1}


@pytest.mark.parametrize("arguments", ["{}", '{"kernel_code": "cut', '{"kernel_code": NaN}'])
def test_sft_does_not_teach_a_malformed_call(exported, arguments):
    episode = conversation("a", 2.0)
    episode.messages[2]["tool_calls"] = [call("a-2", "submit_kernel", arguments)]
    assert exported([episode], "sft") == ([], {"malformed_call": 1})


@pytest.mark.parametrize("format", ["sft", "dpo", "kto"])
@pytest.mark.parametrize(
    ("marks", "option"), [({"draft": True}, "drafts"), ({"repair": "ambiguous"}, "ambiguous_repairs")]
)
def test_guesses_stay_out_of_training_unless_asked(exported, format, marks, option):
    episodes = [transcript("a", **marks), transcript("b", "incorrect", **marks)]
    assert exported(episodes, format) == ([], {option.removesuffix("s"): 2})
    assert exported(episodes, format, **{option: True})[0]


@pytest.mark.parametrize("marks", [{}, {"repair": "unique"}, {"draft": True, "repair": "unique"}])
def test_a_transcript_with_no_prompt_gets_ours_and_the_code_that_was_scored(exported, marks):
    [row], _ = exported([transcript("a", **marks)], "sft", drafts=True)
    system, user, turn = row["messages"]
    assert "submit_kernel" in system["content"] and TASK.source.strip() in user["content"]
    assert submitted(turn) == code_of("a") and json.loads(row["tools"]) == tool_schemas() and row["rebuilt"]
    assert ("Thus" in turn["content"]) == (not marks)
    assert exported([transcript("a", **marks)], "sft", drafts=True, rebuilt=False) == ([], {"rebuilt": 1})


@pytest.mark.parametrize("repair", ["none", "unique"])
def test_a_prompt_that_offers_no_tool_is_answered_in_text(exported, repair):
    [row], _ = exported([transcript("a", draft=True, repair=repair, opening=ASKED)], "kto", drafts=True)
    [turn] = row["completion"]
    assert row["prompt"] == ASKED and row["tools"] == "[]" and row["rebuilt"] == (repair != "none")
    assert f"```python\n{code_of('a')}```" in turn["content"] and "tool_calls" not in turn


@pytest.mark.parametrize("mark", ["...[ omitted 4386 characters ]...", "... (truncated)"])
def test_reasoning_that_was_cut_is_not_taught(exported, mark):
    episode = conversation("a", 2.0)
    for index in (2, 4):
        episode.messages[index]["reasoning"] = f"so the ker{mark}ll do"
    [row], _ = exported([episode], "sft")
    assert mark not in str(row) and row["rebuilt"]


def test_parallel_submissions_each_get_their_own_turn(exported):
    episode = conversation("a", 2.0, specs=False)
    episode.messages[2]["tool_calls"].append(call("second", "submit_kernel", {"kernel_code": "wrong"}))
    second = StoredSubmission(kernel_code="wrong", verdict=scored("incorrect"), message=2, call_id="second")
    rows, _ = exported([episode.model_copy(update={"submissions": (*episode.submissions, second)})], "kto")
    assert [(submitted(*row["completion"]), row["label"]) for row in rows] == [(code_of("a"), True), ("wrong", False)]


def test_kto_labels(exported):
    episodes = [conversation("a", "incorrect", 0.5, 2.0, "infra_error")]
    rows, dropped = exported(episodes, "kto")
    assert [row["label"] for row in rows] == [False, True, True] and dropped == {"unmeasured": 1}
    assert all(len(row["completion"]) == 1 and row["prompt"][-1]["role"] == "tool" for row in rows)
    assert [row["label"] for row in exported(episodes, "kto", min_speedup=1)[0]] == [False, False, True]


def test_a_cap_keeps_both_labels(exported):
    rows, _ = exported([conversation("a", "incorrect", "timeout", "rejected", 2.0)], "kto", max_per_task=2)
    assert [row["label"] for row in rows] == [False, True]


def test_dpo_pairs_the_best_with_the_worst_after_one_prompt(exported):
    results = {"a": 2.0, "b": "incorrect", "c": 8.0, "d": 4.0, "e": 3.0, "f": "not_run"}
    rows, dropped = exported([conversation(name, result) for name, result in results.items()], "dpo")
    assert pairs(rows) == [("c", "b"), ("d", "a")] and dropped == {"unmeasured": 1, "no_partner": 1}
    assert (submitted(*rows[0]["chosen"]), submitted(*rows[0]["rejected"])) == (code_of("c"), code_of("b"))
    assert [message["role"] for message in rows[0]["prompt"]] == ["system", "user", "assistant", "tool"]
    assert "wants the specs" not in str(rows[0]["prompt"])


def timed(kernel, baseline):
    return scored(1.0, kernel=timing(*kernel), baseline=timing(*baseline))


@pytest.mark.parametrize(
    ("better", "worse", "options", "reason"),
    [
        (1.1, 1.0, {}, None),
        (1.03, 1.0, {}, "within_noise"),
        (1.03, 1.0, {"min_gap": 0.01}, None),
        (timed((100, 15), (1000,)), timed((120, 15), (1000,)), {}, "within_noise"),
        (timed((100, 1), (1000, 300)), timed((120, 1), (1000, 300)), {}, None),
        (timed((100,), (1500,)), timed((100,), (1000,)), {}, "within_noise"),
        ("incorrect", "compile_error", {}, "equal_rewards"),
        (0.5, "incorrect", {"min_speedup": 1}, "below_min_speedup"),
        (scored(5.0, gpu="NVIDIA A100"), 1.0, {}, "no_partner"),
        (scored(5.0, baseline_mode="compile"), 1.0, {}, "no_partner"),
        (scored(5.0, baseline_mode="compile"), "compile_error", {}, None),
    ],
)
def test_a_pair_needs_a_real_gap(exported, better, worse, options, reason):
    rows, dropped = exported([conversation("a", better), conversation("b", worse)], "dpo", **options)
    assert (pairs(rows), dropped) == (([], {reason: 2}) if reason else ([("a", "b")], {}))


@pytest.mark.parametrize("dedup", [True, False])
def test_a_kernel_is_never_preferred_to_itself(exported, dedup):
    episodes = [conversation("a", 2.0, codes=["same"]), conversation("b", "timeout", codes=["same"])]
    assert exported(episodes, "dpo", dedup=dedup)[0] == []


def test_other_contexts_are_paired_only_when_asked(exported):
    episodes = [conversation("a", "incorrect", 2.0), conversation("b", 9.0, task=OTHER_TASK)]
    assert exported(episodes, "dpo") == ([], {"no_partner": 3})
    [row], _ = exported(episodes, "dpo", across_turns=True)
    assert [message["role"] for message in row["prompt"]] == ["system", "user"]
    assert submitted(*row["chosen"]) == code_of("a", 1) and "thinks" not in str(row)


def test_an_earlier_call_that_a_logger_cut_is_not_taught(exported):
    assert exported([after_a_cut_call("a")], "sft") == ([], {"malformed_call": 1})


def test_code_that_was_logged_with_crlf_gives_the_same_example(exported):
    codes = [code_of("a", 0).replace("    ", ""), code_of("a", 1)]
    first, second = conversation("a", "incorrect", 2.0).submissions
    submissions = (first.model_copy(update={"repair": "unique", "original_code": codes[0]}), second)
    clean, logged = (
        exported([conversation("a", "incorrect", 2.0, codes=written, submissions=submissions)], "sft")[0][0]["messages"]
        for written in (codes, [code.replace("\n", "\r\n") for code in codes])
    )
    assert logged == clean and "reasoning_content" in clean[-1]
