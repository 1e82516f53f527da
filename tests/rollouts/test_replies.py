"""What a model may reply, through Chat Completions."""

import json

import pytest

from agent_env import InputError
from agent_env.rollouts import agent_loop
from tests.rigs.scripted_model import HANG, call, chat, error, submit
from tests.rollouts.replies import DONE, PAID, RIGHT, SPECS, WRONG

HERMES_CALL = '<tool_call>\n{"name": "submit_kernel", "arguments": {"kernel_code": "correct"}}\n</tool_call>'


def test_the_model_drives_and_everything_is_stored(rig):
    episode = rig.play(SPECS, WRONG, RIGHT, DONE)
    assert rig.endings() == [("model_stopped", PAID)]
    assert [each["role"] for each in episode.messages] == ["system", "user", *["assistant", "tool"] * 3, "assistant"]
    assert list(episode.messages[:-1]) == rig.model.bodies[-1]["messages"]
    assert list(episode.tools) == rig.model.bodies[-1]["tools"]
    assert episode.messages[5]["content"].startswith("Incorrect.")
    assert [(turn.message, turn.completion_tokens) for turn in episode.turns] == [(2, 10), (4, 10), (6, 10), (8, 10)]
    for submission, status in zip(episode.submissions, ["incorrect", "correct"], strict=True):
        (made,) = episode.messages[submission.message]["tool_calls"]
        assert (made["id"], submission.verdict.status) == (submission.call_id, status)
        assert json.loads(made["function"]["arguments"]) == {"kernel_code": submission.kernel_code}


def test_only_what_was_asked_for_is_sent(rig):
    rig.play(DONE)
    assert set(rig.model.bodies[0]) == {"model", "messages", "tools"}
    assert rig.model.received[0].headers["authorization"] == "Bearer EMPTY"


def test_sampling_options_reach_the_server(rig):
    options = {"max_tokens": 50, "max_tokens_field": "max_completion_tokens", "extra_body": {"top_k": 20}}
    rig.play(DONE, temperature=0, top_p=0.9, **options)
    sent = {key: value for key, value in rig.model.bodies[0].items() if key not in ("model", "messages", "tools")}
    assert sent == {"temperature": 0, "top_p": 0.9, "max_completion_tokens": 50, "top_k": 20}


def test_seeds_differ_within_a_group_and_repeat_between_runs(rig, tmp_path):
    def seeds(name, seed):
        rig.out = tmp_path / name
        rig.run(SPECS, seed=seed, samples=3, max_turns=2)
        return [body["seed"] for body in rig.model.bodies]

    first = seeds("first", 0)
    assert len(set(first)) == 6 and seeds("again", 0) == first and not set(seeds("other", 1)) & set(first)


def test_strict_schemas_qualify(rig):
    rig.play(DONE, strict_tools=True)
    for tool in rig.model.bodies[0]["tools"]:
        parameters = tool["function"]["parameters"]
        assert (tool["function"]["strict"], parameters["additionalProperties"]) == (True, False)
        assert parameters["required"] == list(parameters["properties"])


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (DONE, "model_stopped"),
        (chat(), "empty_reply"),
        (chat(content=" \n", reasoning="Hm."), "empty_reply"),
        (chat(content=[{"type": "text", "text": "No."}]), "model_stopped"),
        (chat(refusal="I can't help with that."), "refusal"),
        (chat(finish="content_filter"), "refusal"),
        (chat(content="Done.", top={"usage": None}), "model_stopped"),
        *((chat(content="Done.", finish=word), "model_stopped") for word in ("eos", "end_turn", "STOP")),
        (chat(finish="function_call_filter: MALFORMED_FUNCTION_CALL", tokens=0), "empty_reply"),
        (chat(content="Done.", choice={"matched_stop": 151645}), "model_stopped"),
        *((chat(content="so so so", finish=word), "cut_off") for word in ("repetition", "model_length")),
        (chat(content=f"<think>{HERMES_CALL}</think>I give up."), "model_stopped"),
        (chat(content="I give up, so there is no <tool_call> here."), "model_stopped"),
        (chat(reasoning="First, ", finish="length"), "cut_off"),
        (chat(content=HERMES_CALL[:60], finish="length"), "cut_off"),
    ],
)
def test_a_reply_without_a_call_earns_0(rig, reply, reason):
    summary = rig.run(reply)
    assert (rig.endings(), summary.calls_in_text) == ([(reason, 0)], 0)


@pytest.mark.parametrize(
    "reply",
    [
        chat(call("submit_kernel", '{"kernel_code": "corr'), finish="length"),
        chat(submit("correct but closed by the server"), finish="length"),
        chat(submit("correct but reported as whole"), tokens=64),
    ],
)
def test_a_cut_call_is_never_run(rig, reply):
    episode = rig.play(WRONG, reply, max_tokens=64)
    assert (rig.endings(), rig.scorer.scored) == ([("cut_off", 0)], ["incorrect"])
    written = reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]
    assert (episode.turns[1].cut, episode.turns[1].malformed_calls) == (True, (written,))
    assert episode.messages[-2]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert "cut off" in episode.messages[-1]["content"]


def test_a_whole_call_needs_no_finish_reason(rig):
    rig.play(chat(submit("correct"), choice={"finish_reason": None}), submissions=1)
    assert rig.endings() == [("budget_spent", PAID)]


def test_llama_cpps_500_for_a_cut_call_is_no_outage(rig):
    rig.play(RIGHT, error(500, "Failed to parse tool call arguments as JSON: last read: '// insufficient_quota"))
    assert (rig.endings(), len(rig.model.received)) == ([("cut_off", PAID)], 2)


@pytest.mark.parametrize("written", ['{"kernel_code": "a\nb"}', "{'kernel_code': 1}", '["correct"]', '{"a": NaN}'])
def test_invalid_arguments_are_answered_and_not_replayed(rig, written):
    episode = rig.play(chat(call("submit_kernel", written)), RIGHT, submissions=1)
    assert rig.endings() == [("budget_spent", PAID)]
    made, answer = rig.model.bodies[1]["messages"][-2:]
    assert made["tool_calls"][0]["function"]["arguments"] == "{}" and answer["content"].startswith("Error:")
    assert episode.turns[0].malformed_calls == (written,)


def test_odd_calls_are_each_answered(rig):
    calls = [
        call("get_gpu_specs", ""),
        call("get_gpu_specs", None),
        call("submit_kernel<|channel|>commentary"),
        call(None),
        call("submit_kernel", '{"code": "correct"}'),
        call("submit_kernel", '{"kernel_code": 3}'),
        call("submit_kernel", {"kernel_code": "correct"}),
    ]
    episode = rig.play(chat(*calls), DONE)
    errors = [each["content"].startswith("Error:") for each in episode.messages if each["role"] == "tool"]
    assert errors == [False, False, True, True, True, True, False]
    assert (rig.endings(), episode.turns[0].malformed_calls) == ([("model_stopped", PAID)], ())


def test_half_of_a_surrogate_pair_does_no_harm(rig):
    episode = rig.play(chat(submit("correct"), content="\ud83d and \U0001f600"), DONE)
    assert (rig.endings(), episode.messages[2]["content"]) == ([("model_stopped", PAID)], "? and \U0001f600")


def test_parallel_calls_are_answered_in_order_and_each_is_charged(rig):
    first = chat(call("get_gpu_specs", id="a"), submit("incorrect 1", id="a"), submit("incorrect 2"))
    episode = rig.play(first, chat(submit("correct 3", id="a"), submit("correct 4", id="b")), submissions=3)
    assert rig.scorer.scored == ["incorrect 1", "incorrect 2", "correct 3"]
    made = [each["id"] for message in episode.messages for each in message.get("tool_calls", [])]
    assert made == [each["tool_call_id"] for each in episode.messages if each["role"] == "tool"]
    assert (len(set(made)), made[0], made[-1]) == (5, "a", "b")
    assert "no submissions are left" in episode.messages[-1]["content"]
    assert rig.endings() == [("budget_spent", PAID)]


@pytest.mark.parametrize(
    "text",
    [
        HERMES_CALL,
        "<tool_call>\n<function=submit_kernel>\n<parameter=kernel_code>\ncorrect\n</parameter></function></tool_call>",
        "[TOOL_CALLS]get_gpu_specs[ARGS]{}",
        '{"name": "get_gpu_specs", "parameters": {}}',
    ],
)
def test_a_server_without_a_tool_parser_is_named_and_costs_the_model_nothing(rig, caplog, text):
    summary = rig.run(chat(content=text))
    assert (rig.endings(), summary.calls_in_text, rig.scorer.scored) == ([("call_in_text", None)], 1, [])
    assert "--tool-call-parser" in caplog.text


@pytest.mark.parametrize("replies", [[chat(content=HERMES_CALL.replace("}}", ""))], [SPECS, chat(content=HERMES_CALL)]])
def test_a_call_that_a_working_parser_leaves_is_the_models_fault(rig, replies):
    rig.play(*replies, max_turns=3)
    assert rig.endings() == [("turn_limit", 0)]
    assert "could not be parsed" in rig.model.bodies[-1]["messages"][-1]["content"]


def test_a_call_in_the_text_of_a_runs_first_reply_is_no_way_out_of_a_0(rig):
    episode = rig.play(chat(content=HERMES_CALL), SPECS, DONE)
    assert (rig.endings(), len(episode.turns)) == ([("model_stopped", 0)], 2)
    assert rig.model.bodies[1]["messages"] == list(agent_loop.CONTROL)


OVERFLOWS = [
    error(400, "This model's maximum context length is 4096 tokens. However, you requested 5000 tokens."),
    error(400, "The input (5000 tokens) is longer than the model's context length (4096 tokens)."),
    error(400, "request exceeds the available context size", type="exceed_context_size_error"),
    error(500, "try increasing it", type="exceed_context_size_error"),
    error(400, "Too long.", code="context_length_exceeded"),
    error(200, "Too long.", code="context_length_exceeded"),
    error(400, "input length and `max_tokens` exceed context limit: 200500 + 8192 > 200000"),
    error(400, "max_tokens must be at least 1, got -904."),
    error(400, "Input length (5000 tokens) exceeds the maximum allowed length (4090 tokens)."),
    error(400, "The input token count (5000) exceeds the maximum number of tokens allowed (4096)."),
]


@pytest.mark.parametrize("overflow", OVERFLOWS)
def test_a_full_context_keeps_the_best_so_far(rig, overflow):
    rig.play(RIGHT, WRONG, overflow)
    assert (rig.endings(), len(rig.model.received)) == ([("context_overflow", PAID)], 3)


def test_a_prompt_that_never_fits_is_a_wrong_setting(rig):
    with pytest.raises(InputError, match=r"doesn't fit the model's context .*4096"):
        rig.run(OVERFLOWS[0], samples=5)
    assert len(rig.model.received) == 1


def test_one_prompt_that_does_not_fit_stops_no_run(rig):
    rig.run(DONE, OVERFLOWS[0], DONE, samples=3)
    assert rig.endings() == [("model_stopped", 0), ("api_error", None), ("model_stopped", 0)]


@pytest.mark.parametrize("send", [True, False])
@pytest.mark.parametrize("field", ["reasoning", "reasoning_content", "reasoning_details"])
def test_reasoning_goes_back_in_the_field_that_it_came_in(rig, field, send):
    episode = rig.play(chat(submit("correct"), **{field: "Tile it."}), DONE, send_reasoning=send)
    sent = rig.model.bodies[1]["messages"][2]
    assert {key: value for key, value in sent.items() if "reasoning" in key} == ({field: "Tile it."} if send else {})
    assert episode.messages[2][field] == "Tile it."


def test_a_calls_signature_goes_back(rig):
    signature = {"google": {"thought_signature": "c2ln"}}
    rig.play(chat(submit("correct") | {"extra_content": signature}), DONE)
    assert rig.model.bodies[1]["messages"][2]["tool_calls"][0]["extra_content"] == signature


@pytest.mark.parametrize("server", ["vllm", "sglang"])
def test_token_ids_and_logprobs_are_stored_for_each_turn(rig, server):
    def reply(prompt, written):
        choice = {"logprobs": {"content": [{"token": "t", "logprob": -each / 10} for each in written]}}
        if server == "vllm":
            return chat(submit("correct"), choice=choice | {"token_ids": written}, top={"prompt_token_ids": prompt})
        return chat(submit("correct"), choice=choice | {"prompt_token_ids": prompt, "response_token_ids": written})

    replies = reply([1], [2, 3]), reply([1, 2, 3, 4], [5]), reply([1, 4, 5, 6], [7])
    turns = rig.play(*replies, token_ids=True, logprobs=True, submissions=3).turns
    assert (rig.model.bodies[0]["return_token_ids"], rig.model.bodies[0]["logprobs"]) == (True, True)
    assert (turns[0].prompt_token_ids, turns[0].token_ids, turns[0].logprobs) == ((1,), (2, 3), (-0.2, -0.3))
    assert [turn.extends_previous for turn in turns] == [None, True, False]


def test_token_ids_that_never_come_are_warned_of_once(rig, caplog):
    rig.play(SPECS, DONE, token_ids=True)
    assert caplog.text.count("without the token ids") == 1


def test_turns_are_limited_even_when_nothing_spends_the_budget(rig):
    episode = rig.play(chat(submit("compile_error")), submissions=1, free_compile_errors=True)
    assert (rig.endings(), len(episode.turns)) == ([("turn_limit", 0)], 6)


@pytest.mark.parametrize("last", [chat(content="so", finish="length", tokens=5), chat(submit("correct"), tokens=5)])
def test_an_episodes_tokens_cap_each_reply(rig, last):
    rig.play(RIGHT, WRONG, last, max_tokens=20, max_episode_tokens=25)
    assert [body["max_tokens"] for body in rig.model.bodies] == [20, 15, 5]
    assert rig.endings() == [("token_limit", PAID)]


def test_a_reply_without_usage_is_charged_its_cap(rig, caplog):
    rig.play(chat(submit("correct"), top={"usage": None}), max_tokens=20, max_episode_tokens=30)
    assert (rig.endings(), len(rig.model.received)) == ([("token_limit", PAID)], 2)
    assert "without a count" in caplog.text


def test_the_time_limit_keeps_the_best_so_far(rig):
    rig.play(RIGHT, HANG, DONE, max_episode_s=1.5)
    assert rig.endings() == [("time_limit", PAID)]


@pytest.mark.parametrize("control", [DONE, error(500, "Failed to parse tool call arguments as JSON")])
def test_writing_until_the_time_is_up_is_no_way_out_of_a_0(rig, control):
    rig.play(script=lambda body: control if body.get("max_tokens") == 16 else HANG, max_episode_s=0.05)
    assert rig.endings() == [("time_limit", 0)]


@pytest.mark.parametrize("control", [HANG, error(503, "Down.")])
def test_time_that_a_stalled_server_used_up_is_no_0(rig, monkeypatch, control):
    monkeypatch.setattr(agent_loop, "CONTROL_AT_LEAST_S", 0.05)
    rig.play(script=lambda body: control if body.get("max_tokens") == 16 else HANG, max_episode_s=0.05)
    assert rig.endings() == [("api_error", None)]
