"""A `max_tokens` that no longer fits beside the prompt, in the words of each server that refuses it."""

import pytest

from agent_env import InputError
from tests.rigs.scripted_model import chat, error, response, submit
from tests.rollouts.replies import PAID

LIMIT, CAP = 32768, 24576
EXACT = {
    "sglang": "Requested token count exceeds the model's maximum context length. This model's maximum context length "
    "is {limit} tokens on this server. You requested a total of {total} tokens: {prompt} tokens from the input "
    "messages and {cap} tokens for the completion.",
    "older sglang": "Requested token count exceeds the model's maximum context length of {limit} tokens. You requested "
    "a total of {total} tokens: {prompt} tokens from the input messages and {cap} tokens for the completion.",
    "openai": "This model's maximum context length is {limit} tokens. However, you requested {total} tokens "
    "({prompt} in the messages, {cap} in the completion).",
    "older vllm": "'max_tokens' or 'max_completion_tokens' is too large: {cap}. This model's maximum context length is "
    "{limit} tokens and your request has {prompt} input tokens ({cap} > {limit} - {prompt}).",
    "anthropic": "input length and `max_tokens` exceed context limit: {prompt} + {cap} > {limit}",
    "tgi": "`inputs` tokens + `max_new_tokens` must be <= {limit}. Given: {prompt} `inputs` tokens and {cap} "
    "`max_new_tokens`",
    "openrouter": "This endpoint's maximum context length is {limit} tokens. However, you requested about {total} "
    "tokens ({text} of text input, 300 of tool input, {cap} in the output).",
}
AT_LEAST = (
    "This model's maximum context length is {limit} tokens. However, you requested {cap} output tokens and your prompt "
    "contains at least {first_unfit} input tokens."
)
NO_NUMBERS = "Your input exceeds the context window of this model."


def server(words, prompts=(1000, 9000), writes=10):
    """`prompts` has the length of each turn's. The first submission is wrong, and the second right."""

    def script(body):
        turn = sum(message["role"] == "assistant" for message in body["messages"])
        prompt, cap = prompts[turn], body["max_tokens"]
        if prompt + cap >= LIMIT:
            counts = {"total": prompt + cap, "text": prompt - 300, "first_unfit": LIMIT - cap + 1}
            return error(400, words.format(limit=LIMIT, prompt=prompt, cap=cap, **counts))
        usage = {"prompt_tokens": prompt, "completion_tokens": min(cap, writes if turn else 10)}
        return chat(submit("correct" if turn else "incorrect"), top={"usage": usage})

    return script


def caps(rig):
    return [body["max_tokens"] for body in rig.model.bodies]


@pytest.mark.parametrize(
    ("words", "later_caps"),
    [
        *(pytest.param(words, [23767], id=name) for name, words in EXACT.items()),
        pytest.param(AT_LEAST, [1, 23767], id="vllm"),
        pytest.param(NO_NUMBERS, [1, 12288], id="no numbers"),
    ],
)
def test_the_episode_goes_on_with_the_room_that_is_left(rig, caplog, words, later_caps):
    episode = rig.play(script=server(words), max_tokens=CAP, submissions=2)
    assert (rig.endings(), caps(rig)) == ([("budget_spent", PAID)], [CAP, CAP, *later_caps])
    assert [turn.completion_tokens for turn in episode.turns] == [10, 10]
    assert "max_tokens is lowered" in caplog.text


def test_a_reply_that_uses_all_the_room_is_cut_though_it_is_reported_as_whole(rig):
    rig.play(script=server(EXACT["sglang"], writes=10**6), max_episode_tokens=CAP)
    assert (rig.endings(), rig.scorer.scored) == ([("cut_off", 0)], ["incorrect"])


@pytest.mark.parametrize(("words", "later_caps"), [(EXACT["sglang"], []), (AT_LEAST, [1]), (NO_NUMBERS, [1])])
def test_a_history_that_leaves_no_room_is_the_models_own_ending(rig, words, later_caps):
    rig.play(script=server(words, prompts=(1000, 40000)), max_tokens=CAP)
    assert (rig.endings(), caps(rig)) == ([("context_overflow", 0)], [CAP, CAP, *later_caps])


def test_a_cap_above_the_whole_context_is_lowered_from_the_first_request(rig):
    too_large = error(
        400, "max_completion_tokens is too large: 99999.This model supports at most 32768 completion tokens."
    )
    sglang = server(EXACT["sglang"])
    rig.play(
        script=lambda body: too_large if body["max_tokens"] > LIMIT else sglang(body), max_tokens=99999, one_shot=True
    )
    assert (rig.endings(), caps(rig)) == ([("budget_spent", 0)], [99999, 32768, 31767])


def test_a_first_prompt_that_leaves_no_room_is_a_wrong_setting(rig):
    with pytest.raises(InputError, match="doesn't fit the model's context"):
        rig.run(script=server(AT_LEAST, prompts=[40000]), max_tokens=CAP)


def test_an_outage_while_the_prompt_is_measured_is_no_0(rig):
    refusing = server(NO_NUMBERS)
    rig.play(
        script=lambda body: error(503, "Down.") if body["max_tokens"] == 1 else refusing(body),
        max_tokens=CAP,
        retries=1,
    )
    assert rig.endings() == [("api_error", None)]


def test_the_responses_api_is_never_sent_a_cap_that_it_refuses(rig):
    def script(body):
        return error(400, NO_NUMBERS) if body["max_output_tokens"] > 30 else response(submit("correct"))

    rig.play(script=script, api="responses", max_tokens=100, submissions=1)
    assert [body["max_output_tokens"] for body in rig.model.bodies] == [100, 16, 50, 25]
    assert rig.endings() == [("budget_spent", PAID)]
