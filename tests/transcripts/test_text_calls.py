import json

import pytest

from agent_env.transcripts.text_calls import parse_text_calls
from tests.transcripts.samples import ARGUMENTS, HERMES, QWEN


def parsed(text):
    return [(call.name, json.loads(call.arguments)) for call in parse_text_calls(text).calls]


@pytest.mark.parametrize("call", [HERMES, QWEN], ids=["hermes", "qwen"])
def test_calls_come_out_of_the_text_in_order(call):
    specs = '<tool_call>{"name": "get_gpu_specs", "arguments": {}}</tool_call>'
    text = f"I use <tool_call> tags.\n{specs}\n{call}"
    assert parsed(text) == [("get_gpu_specs", {}), ("submit_kernel", ARGUMENTS)]
    assert parse_text_calls(text).content == "I use <tool_call> tags."


@pytest.mark.parametrize("call", [HERMES, QWEN], ids=["hermes", "qwen"])
def test_code_may_hold_the_closing_tags(call):
    tags = "import torch # </parameter> or </tool_call> ends it"
    code = ARGUMENTS["kernel_code"].replace("import torch", tags, 1)
    assert parsed(call.replace("import torch", tags, 1)) == [("submit_kernel", {"kernel_code": code})]


@pytest.mark.parametrize("call", [HERMES, QWEN], ids=["hermes", "qwen"])
def test_a_stop_sequence_may_take_the_closing_tag(call):
    assert parsed(call.removesuffix("</tool_call>")) == [("submit_kernel", ARGUMENTS)]


@pytest.mark.parametrize("call", [HERMES, QWEN], ids=["hermes", "qwen"])
def test_a_cut_call_is_never_completed(call):
    for end in range(60, len(call) - len("</function>\n</tool_call>"), 7):
        (found,) = parse_text_calls(call[:end]).calls
        assert (found.name, found.cut) == ("submit_kernel", True)
        with pytest.raises(ValueError):
            json.loads(found.arguments)


def test_a_malformed_call_does_not_hide_the_next():
    broken, whole = parse_text_calls(
        '<tool_call>{"name": "submit_kernel", "arguments": {oops}}</tool_call>' + HERMES
    ).calls
    assert (broken.name, broken.cut, json.loads(whole.arguments)) == ("submit_kernel", False, ARGUMENTS)
