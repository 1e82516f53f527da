"""What the `openai` SDK and its HTTP library do of their own accord."""

import pytest

from agent_env import InputError, SetupError
from tests.rigs.scripted_model import Raw, call, error, response
from tests.rollouts.replies import DONE, PAID, RIGHT

KEY = "sk-gateway-0123456789abcdef"


@pytest.mark.parametrize("number", [float("-inf"), float("nan")])
def test_a_number_that_json_lacks_is_not_sent_back(rig, number):
    said = {"type": "output_text", "text": "So.", "logprobs": [{"token": "So", "logprob": number}]}
    first = response({"type": "message", "role": "assistant", "content": [said]}, call("get_gpu_specs", id="a"))
    episode = rig.play(first, response("Done."), api="responses", logprobs=True)
    assert (episode.stop_reason, episode.turns[0].logprobs) == ("model_stopped", None)


@pytest.mark.parametrize("status", [200, 429, 500])
def test_a_body_that_cannot_be_unpacked_is_retried(rig, status):
    rig.run(Raw(status, "not gzip", {"content-encoding": "gzip"}), RIGHT, DONE)
    assert rig.endings() == [("model_stopped", PAID)]


def test_a_redirect_that_drops_the_request_is_named(rig):
    with pytest.raises(InputError, match=r"redirects to .*/v2/chat/completions"):
        rig.run(Raw(301, "", {"location": "/v2/chat/completions"}))


def test_a_redirect_that_keeps_the_request_is_followed(rig):
    rig.run(Raw(307, "", {"location": "/v1/chat/completions"}), RIGHT, DONE)
    assert rig.endings() == [("model_stopped", PAID)]


def test_a_key_among_the_sdks_own_headers_is_hidden(rig, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Team: kernels\nX-Gateway-Key: {KEY}")
    assert rig.play(error(500, f"{KEY} has expired"), retries=0).detail == "HTTP 500: [hidden] has expired"


@pytest.mark.parametrize("proxy", ["socks4://127.0.0.1:1", "http://127.0.0.1:port"])
def test_a_proxy_that_the_sdk_cannot_use_is_named_and_leaves_no_config(rig, monkeypatch, proxy):
    with monkeypatch.context() as changed, pytest.raises(SetupError, match="proxy"):
        changed.delenv("no_proxy", raising=False)
        changed.delenv("NO_PROXY", raising=False)
        changed.setenv("all_proxy", proxy)
        rig.run(DONE)
    assert rig.run(DONE, model="another").measured == 1
