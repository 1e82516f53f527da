import json
import textwrap

import pytest

from agent_env.transcripts.code import find_code
from agent_env.transcripts.formats.exchange import read_document
from agent_env.transcripts.formats.plain import read_text
from tests.transcripts import samples
from tests.transcripts.samples import CODE, USER, block, call, reply, saying, submitting

LATER = CODE + "# later\n"
MARKS = [
    "...[ omitted 4386 characters ]...",
    "[... 1,200 chars truncated ...]",
    "... (truncated)",
    "<truncated 9 lines>",
]


def found(row):
    (transcript,) = read_document(row)
    return find_code(transcript)


def codes(row):
    return [(each.kernel_code, each.draft) for each in found(row).submissions]


def test_every_call_is_scored_and_then_no_draft():
    second = call(json.dumps({"kernel_code": LATER}), call_id="c2")
    messages = [USER, reply(call("", "get_gpu_specs"), call()), samples.TOOL, reply(second), reply(content=block(CODE))]
    submissions = found({"messages": messages}).submissions
    assert [(each.kernel_code, each.message, each.call_id) for each in submissions] == [
        (CODE, 1, "c1"),
        (LATER, 3, "c2"),
    ]


def test_the_draft_is_the_models_last_whole_block_that_defines_the_class():
    last = reply(content=f"{block(LATER)}\nUse it so:\n```python\nModelNew()(x)\n```", reasoning=block(CODE))
    example = {"role": "user", "content": block(CODE + "# an example\n")}
    assert codes({"messages": [reply(content=block(CODE)), last, example]}) == [(LATER, True)]
    assert codes({"messages": [example, reply(content="No.")]}) == []


@pytest.mark.parametrize(
    "text",
    [
        f"Here it is: ```python\n{CODE}```",
        f"```\n{CODE}```\nDone.",
        f"````py title=a.py\n{CODE}````",
        "1. The file:\n" + textwrap.indent(block(CODE), "   "),
        f"<answer>{block(CODE)}</answer>",
        block(CODE).replace("\n", "\r\n"),
        CODE,
    ],
    ids=range(7),
)
def test_blocks_as_models_write_them(text):
    assert codes(saying(text)) == [(CODE, True)]


@pytest.mark.parametrize("mark", MARKS)
def test_code_with_a_truncation_mark_is_never_scored(mark):
    cut = LATER.replace("__global__", f"__glo\n{mark}\nbal__")
    assert codes(saying(f"{block(CODE)}\n{block(cut)}")) == [(CODE, True)]
    assert found(submitting(cut))[:2] == ((), ("a submission has a truncation mark",))


def test_a_cut_that_takes_a_fence_spoils_only_its_own_block():
    assert codes(saying(f"```python\nimport to\n{MARKS[0]}\nso:\n{block(CODE)}")) == [(CODE, True)]
    assert codes(saying(f"So I\n{MARKS[0]}\n{LATER}```\nOr:\n{block(CODE)}")) == [(CODE, True)]
    assert codes(saying(f"So I\n{MARKS[0]}\n{LATER}```\n")) == []


def test_a_models_own_words_are_no_truncation_mark():
    code = CODE + "# checks omitted (truncated division) ... [omitted]\n"
    assert codes(submitting(code)) == [(code, False)]


@pytest.mark.parametrize(
    "row",
    [
        saying(f"{block(CODE)}\n```python\n{LATER}"),
        saying(f"<think>{block(CODE)} But wait"),
        saying(block(CODE) + samples.HERMES[:300]),
        {"messages": [reply(call("{}", "get_gpu_specs"), content=block(CODE))]},
        {"messages": [reply(call("{}", "get_gpu_specs"), content=block(CODE)), samples.TOOL]},
        {"messages": [reply(call(json.dumps({"kernel_code": LATER})[:-9]), content=block(CODE))]},
        {"choices": [{"message": reply(content=block(CODE)), "finish_reason": "length"}]},
        {"messages": [reply(call({"kernel_code": LATER[:400]}), content=block(CODE))], "finish_reason": "length"},
        {"role": "assistant", "content": [{"type": "text", "text": block(CODE)}], "stop_reason": "max_tokens"},
        {"object": "response", "status": "incomplete", "output": [{"type": "message", "content": block(CODE)}]},
    ],
    ids=range(10),
)
def test_a_cut_transcript_is_unfinished_and_keeps_its_draft(row):
    assert found(row).cut
    assert codes(row) == [(CODE, True)]


@pytest.mark.parametrize(
    "written",
    [
        call({"path": "kernel.py", "content": LATER}, "write_file"),
        call({"command": f"cat > kernel.py << 'EOF'\n{LATER}EOF"}, "bash"),
    ],
)
def test_code_that_is_given_to_another_tool_is_a_draft(written):
    assert codes({"messages": [reply(written, content=block(CODE))]}) == [(LATER, True)]


def test_a_finished_answer_is_not_unfinished():
    assert not found(saying(f"<think>Easy.</think>{block(CODE)}")).cut


def test_a_repair_keeps_the_original():
    (submission,) = found(submitting(samples.squeezed(CODE))).submissions
    assert (submission.repair, submission.original_code) == ("unique", samples.squeezed(CODE))
    assert samples.syntax_of(submission.kernel_code) == samples.syntax_of(CODE)


@pytest.mark.parametrize("cut", ["So I\n{}\nreturn x\n```", "```cpp\nint a\n{}\nand so on."])
def test_a_block_with_no_language_is_found_after_a_cut(cut):
    assert codes(saying(f"{block(CODE)}\n{cut.format(MARKS[0])}\nNow:\n```\n{LATER}```\nDone.")) == [(LATER, True)]


def test_the_last_draft_of_a_log_may_be_in_reasoning_that_follows_an_answer():
    (draft,) = find_code(read_text(f"assistant\n{block(CODE)}\nreasoning\n{block(LATER)}")).submissions
    assert draft.kernel_code == LATER
