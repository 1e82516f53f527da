import pytest

from agent_env import InputError
from tests.rigs.scripted_model import call, error, response, submit
from tests.rollouts.replies import PAID

THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Tile it."}]}
SEALED = THOUGHT | {"encrypted_content": "c2VhbGVk"}
DONE = response("That is my best.")


def test_an_episode_is_sent_as_items_and_stored_as_chat(rig):
    first = response(SEALED, "Here.", call("get_gpu_specs", id="a"), submit("correct", id="b"))
    episode = rig.play(first, DONE, api="responses", max_tokens=99)
    assert rig.endings() == [("model_stopped", PAID)]
    request = rig.model.received[1]
    assert (request.path, request.body["store"], request.body["max_output_tokens"]) == ("/v1/responses", False, 99)
    assert request.body["include"] == ["reasoning.encrypted_content"]
    assert [(tool["name"], tool["strict"]) for tool in request.body["tools"]][1] == ("submit_kernel", False)
    assert request.body["input"][2:6] == first["output"]
    assert [each["call_id"] for each in request.body["input"][6:]] == ["a", "b"]
    calls = [call("get_gpu_specs", id="a"), submit("correct", id="b")]
    assert episode.messages[2] == {
        "role": "assistant",
        "content": "Here.",
        "reasoning": "Tile it.",
        "tool_calls": calls,
    }
    assert (episode.turns[0].reasoning_items, episode.turns[0].completion_tokens) == ((SEALED,), 10)
    assert (episode.submissions[0].message, episode.submissions[0].call_id) == (2, "b")


def test_reasoning_can_be_kept_back(rig):
    thought = THOUGHT | {"content": [{"type": "reasoning_text", "text": "In full."}]}
    episode = rig.play(response(thought, submit("correct", id="a")), DONE, api="responses", send_reasoning=False)
    made, _ = rig.model.bodies[1]["input"][2:]
    assert made["type"] == "function_call" and "id" not in made and "include" not in rig.model.bodies[1]
    assert episode.messages[2]["reasoning"] == "In full."


def test_invalid_arguments_and_missing_ids_are_mended_in_the_history(rig):
    episode = rig.play(response(call("submit_kernel", "{oops"), submit("correct")), DONE, api="responses")
    assert (rig.endings(), episode.turns[0].malformed_calls) == ([("model_stopped", PAID)], ("{oops",))


def test_logprobs_and_strict_tools(rig):
    text = {"type": "output_text", "text": "No.", "logprobs": [{"token": "No.", "logprob": -0.5}]}
    said = response({"type": "message", "role": "assistant", "content": [text]})
    assert rig.play(said, api="responses", logprobs=True, strict_tools=True).turns[0].logprobs == (-0.5,)
    body = rig.model.bodies[0]
    assert "message.output_text.logprobs" in body["include"] and all(tool["strict"] for tool in body["tools"])


def test_a_cap_that_the_api_would_refuse_is_not_sent(rig):
    rig.play(response(submit("correct")), api="responses", max_episode_tokens=25)
    assert (rig.endings(), len(rig.model.received)) == ([("token_limit", PAID)], 1)


def test_token_ids_are_refused(rig):
    with pytest.raises(InputError, match="needs the chat API"):
        rig.run(DONE, api="responses", token_ids=True)


@pytest.mark.parametrize(
    ("reply", "ending"),
    [
        (response(submit("correct"), status="incomplete"), ("cut_off", 0)),
        (response({"type": "function_call", "name": "submit_kernel", "status": "incomplete"}), ("cut_off", 0)),
        (response(submit("correct"), tokens=64), ("cut_off", 0)),
        (response("As llama.cpp reports a cut", tokens=64), ("cut_off", 0)),
        (response(status="incomplete", incomplete_details={"reason": "content_filter"}), ("refusal", 0)),
        (response({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}), ("refusal", 0)),
        (response(THOUGHT, usage=None), ("empty_reply", 0)),
        (response('<tool_call>{"name": "get_gpu_specs"}</tool_call>'), ("call_in_text", None)),
        (response(status="failed", error={"code": "server_error", "message": "Oops."}), ("api_error", None)),
        (response("So", status="incomplete", incomplete_details={"reason": "max_output_tokens"}), ("cut_off", 0)),
        (response("So", status="incomplete", incomplete_details={"reason": "server_busy"}), ("api_error", None)),
        (response("So", status=None), ("api_error", None)),
        (response(status="cancelled"), ("api_error", None)),
        (error(503, "Down."), ("api_error", None)),
    ],
)
def test_endings(rig, reply, ending):
    rig.play(reply, api="responses", max_tokens=64, retries=1)
    assert (rig.endings(), rig.scorer.scored) == ([ending], [])
