"""Logs that invite scoring the wrong code, or none."""

import json
from pathlib import Path

import pytest

from agent_env import load_task
from agent_env.runs.folder import RunReader
from agent_env.transcripts.blocks import last_code_block
from agent_env.transcripts.code import find_code
from agent_env.transcripts.formats.plain import read_text
from agent_env.transcripts.rescoring import rescore
from agent_env.transcripts.text_calls import parse_text_calls
from tests.transcripts import samples
from tests.transcripts.samples import CODE, HERMES, QWEN, USER, block, call, preview, reply, saying, submitting
from tests.transcripts.test_code import LATER, codes, found

LOGS = Path(__file__).with_name("misread")
EXAMPLE = CODE + "# an example\n"
ABANDONED = HERMES.replace("import torch", "import abandoned", 1)
RIGHT_DRAFT, RIGHT_CALL, WRONG_CALL = (True, "correct"), (False, "correct"), (False, "incorrect")


def test_each_log_is_scored_as_its_model_meant_it(cpu, tmp_path):
    rescore(cpu, LOGS, task=LOGS / "triples.py", out=tmp_path)
    with RunReader(tmp_path) as run:
        results = {
            each.id: [(s.draft, s.verdict.status) for s in each.submissions] or each.stop_reason
            for each in run.episodes()
        }
    assert results == {
        "a_block_in_each_turn.jsonl#1": [RIGHT_DRAFT, (True, "incorrect")],
        **{f"call_inside_reasoning.jsonl#{n}": [WRONG_CALL] for n in (1, 2)},
        **{f"closing_tag_dropped.jsonl#{n}": [RIGHT_CALL] for n in (1, 2, 3, 5)},
        "closing_tag_dropped.jsonl#4": [WRONG_CALL, RIGHT_CALL],
        **{f"fences.jsonl#{n}": [RIGHT_DRAFT] for n in (1, 2, 3)},
        "headings_with_colons.md": "no_code",
        "copied_from_a_page.txt": [RIGHT_DRAFT],
        "redirected_by_powershell.txt": [RIGHT_DRAFT],
        "tilde_fence.md": [RIGHT_DRAFT],
    }


def drafts_in(text):
    return [each.kernel_code for each in find_code(read_text(text)).submissions]


@pytest.mark.parametrize(
    ("asks", "answers"),
    [
        ("User:\n", "Assistant:\n"),
        ("## User\n", "## Assistant\n"),
        ("**User:** ", "**Assistant:** "),
        ("**User**: ", "**Claude**: "),
        ("Human: ", "AI: "),
        ("[user]\n", "[assistant]\n"),
        ("[USER] ", "[ASSISTANT] "),
        ("===== USER =====\n", "===== ASSISTANT (turn 1) =====\n"),
        ("[2026-01-31T12:30:01Z] user: ", "[2026-01-31T12:30:09Z] assistant: "),
        ("### 👤 User\n", "### 🤖 Assistant\n"),
        ("### Instruction:\n", "### Response:\n"),
        ("Input:\n", "Output:\n"),
        ("System: Be quick.\nPrompt:\n", "Completion:\n"),
        ("\x1b[1;32mUser:\x1b[0m ", "\x1b[34mAssistant:\x1b[0m "),
        ("User:\xa0", "Assistant:\xa0"),
        ("You said:\n", "ChatGPT said:\n"),
        ("<user>\n", "<assistant>\n"),
        ("<|user|>\n", "<|assistant|>\n"),
        ("<|start_header_id|>user<|end_header_id|>\n", "<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n"),
        ("<start_of_turn>user\n", "<end_of_turn>\n<start_of_turn>model\n"),
        ("", "Assistant:\n"),
    ],
)
def test_the_example_in_a_prompt_is_not_the_models(asks, answers):
    prompt = f"{asks}Like this.\nAnswer:\n{block(EXAMPLE)}\nNow yours.\n{answers}"
    assert drafts_in(f"{prompt}I can't.") == []
    assert drafts_in(f"{prompt}Here.\n{block(CODE)}") == [CODE]


@pytest.mark.parametrize(
    "prose", ["## Input\nEdges.\n", "Notes.\nSystem: Linux\n", "Hm.\nQuestion: why?\n## Answer\n", "- User: waits\n"]
)
def test_the_sections_of_an_answer_are_not_speakers(prose):
    assert drafts_in(prose + block(CODE)) == [CODE]


@pytest.mark.parametrize("form", ["1. {}: a\n", "- {}: a\n", "{}: a\n"])
def test_an_answer_may_describe_its_input_and_output(form):
    (message,) = read_text(f"Plan.\n{form.format('Input')}{block(CODE)}\n{form.format('Output')}").messages
    assert message["role"] == "assistant"


@pytest.mark.parametrize("arrow", ["\xa0→\xa0", " ? "])
def test_a_calls_heading_survives_a_web_page_and_a_narrow_encoding(arrow):
    arguments = json.dumps(samples.ARGUMENTS).replace(" ", arrow[0])
    assert drafts_in(f"call{arrow}submit_kernel\n{arguments}") == [CODE]


def test_a_comment_in_a_block_is_not_a_speaker():
    code = f"# User\n{CODE}# Assistant:\nuser: str\n"
    assert drafts_in(f"User: Go.\nAssistant:\n{block(code)}") == [code]


@pytest.mark.parametrize(
    "text",
    [
        f"{ABANDONED}\nNo.\n</think>\n{HERMES}",
        f"{ABANDONED[:90]}\nNo.\n</think>\n{HERMES}",
        f"{QWEN[:150]}\n</think>\n{QWEN}",
        f"Let me see.\n<thinking>\n{ABANDONED}\n</thinking>\n{HERMES}",
        f"Hm.</think>{HERMES}\n<think>Or {ABANDONED}</think>",
    ],
    ids=range(5),
)
def test_a_call_in_reasoning_was_never_made(text):
    assert codes(saying(text)) == [(CODE, False)]


def test_reasoning_that_the_prompt_opened_may_never_end():
    assert codes({"prompt": "Go.<|im_start|>assistant\n<think>\n", "completion": HERMES}) == []


@pytest.mark.parametrize("written", [HERMES, QWEN], ids=["hermes", "qwen"])
def test_code_may_hold_the_end_of_reasoning(written):
    tag = "import torch # </think>"
    assert codes(saying(written.replace("import torch", tag, 1))) == [(CODE.replace("import torch", tag, 1), False)]


def test_the_turns_that_a_trainer_logs_as_one_completion_each_have_their_reasoning():
    later = f"<tool_call>{json.dumps({'name': 'submit_kernel', 'arguments': {'kernel_code': LATER}})}</tool_call>"
    output = f"{HERMES}\nuser\n<tool_response>\nSlow.\n</tool_response>\nassistant\n{ABANDONED}</think>{later}"
    assert codes({"input": "Go.", "output": output}) == [(CODE, False), (LATER, False)]


@pytest.mark.parametrize("ending", ["</function>\n</tool_call>", "</parameter/>\n</function>", "</tool_call>"])
def test_a_call_that_lacks_a_closing_tag_ends_where_it_does(ending):
    first = QWEN.replace("</parameter>\n</function>\n</tool_call>", ending)
    assert codes(saying(f"{first}\n{QWEN.replace(CODE, LATER)}")) == [(CODE, False), (LATER, False)]


def test_a_parameter_that_lacks_its_closing_tag_ends_at_the_next():
    (parsed,) = parse_text_calls("<function=f>\n<parameter=a>\n1\n<parameter=b>\n2\n</parameter>\n</function>").calls
    assert json.loads(parsed.arguments) == {"a": "1", "b": "2"}


@pytest.mark.parametrize("written", [HERMES, QWEN], ids=["hermes", "qwen"])
def test_a_call_that_breaks_off_is_named_and_not_joined_to_the_next(written):
    row = saying(f"{written[:200]}\n{written}")
    assert codes(row) == [(CODE, False)] and "malformed" in found(row).notes[0]


@pytest.mark.parametrize("ending", ["```\nDone.", "```", ""])
@pytest.mark.parametrize("at", [0, CODE.index("import torch") + 13, CODE.index("    def forward")])
def test_a_block_that_the_prompt_began_is_completed(at, ending):
    row = {"prompt": f"Go.\n```python\n{CODE[:at]}", "completion": CODE[at:] + ending}
    assert codes(row) == [(CODE, True)] and not found(row).cut


def test_a_reply_may_begin_inside_a_block_whose_prompt_was_not_logged():
    assert codes(saying(f"{CODE}```\nDone.")) == [(CODE, True)]


def test_an_example_whose_fence_was_forgotten_is_not_completed():
    assert codes({"prompt": f"```python\n{EXAMPLE}", "completion": "No"}) == []


@pytest.mark.parametrize(
    "text",
    [
        f"~~~python\n{CODE}~~~",
        f"~~~~\n{CODE}~~~~\nDone.",
        f"Plan\n~~~~\n{block(CODE)}\nNotes\n~~~~~\n",
        f"Plan\n~~~~\n```\n{CODE}```",
        f"```\nk.cu:3: error\n   ~~~~~\n```\n~~~py\n{CODE}~~~",
    ],
    ids=range(5),
)
def test_tildes_are_a_fence_unless_they_underline(text):
    assert last_code_block(text) == CODE


def test_a_fence_of_the_other_kind_is_part_of_the_code():
    code = f'"""\n```python\nuse()\n```\n"""\n{CODE}'
    assert last_code_block(f"~~~python\n{code}~~~") == code


@pytest.mark.parametrize("row", [lambda code: saying(block(code)), submitting], ids=["draft", "call"])
@pytest.mark.parametrize(
    ("space", "pasted"),
    [("    ", "\xa0" * 4), ("  ", "\xa0 "), (" ", "\xa0"), ("  ", "\u2002" * 2), ("void ", "void\xa0")],
)
def test_spaces_from_a_web_page_become_plain_ones(row, space, pasted):
    (submission,) = found(row(written := CODE.replace(space, pasted))).submissions
    assert (submission.kernel_code, submission.repair, submission.original_code) == (CODE, "unique", written)


def test_a_file_that_runs_keeps_its_non_breaking_spaces():
    assert codes(submitting(code := CODE + "UNIT = '5\xa0ms'\n")) == [(code, False)]


@pytest.mark.parametrize("role", ["user", "tool"])
def test_each_turn_has_a_draft(role):
    feedback = {"role": role, "content": f"Wrong:\n{block(EXAMPLE)}"}
    thinks = reply(call("{}", "get_gpu_specs"), reasoning_content=block(EXAMPLE))
    turns = [thinks, samples.TOOL, reply(content=block(CODE)), feedback, reply(content="Hm."), feedback]
    assert codes({"messages": [USER, *turns, reply(content=block(LATER))]}) == [(CODE, True), (LATER, True)]


@pytest.mark.parametrize(("answer", "drafts"), [(block(CODE), 1), ("No.", 0)])
def test_a_worked_example_in_earlier_turns_is_not_a_draft(tmp_path, answer, drafts):
    shown = [{"role": "user", "content": block(load_task("gcn_aggregate").source)}, reply(content=block(EXAMPLE))]
    (finding,) = preview(tmp_path, {"messages": [*shown, USER, reply(content=answer)]})
    assert (finding.task_id, finding.submissions) == ("edge_dot", drafts)


def test_a_labs_own_submit_tool(tmp_path):
    calls = [reply(call({"src": code}, "mcp__lab__grade")) for code in (CODE, LATER)]
    row = {"messages": [USER, calls[0], samples.TOOL, calls[1]]}
    (unnamed,), (named,) = preview(tmp_path, row), preview(tmp_path, row, submit_tools="grade")
    assert (unnamed.code, unnamed.submissions) == ("draft", 1) and "--submit-tool" in unnamed.detail
    assert (named.code, named.submissions, named.unfinished, named.detail) == ("submission", 2, False, "")
