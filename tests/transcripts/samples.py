"""One episode, written in each format, and ways to damage code."""

import ast
import json
import re
from pathlib import Path

from agent_env import load_task
from agent_env.runs.folder import RunReader
from agent_env.transcripts.rescoring import preview_rescore
from tests.kernels import case

REAL = Path(__file__).with_name("real")
CODE = "# Größe → 尺寸\n" + case("submissions", "cuda_edge_dot")
ARGUMENTS = {"kernel_code": CODE}
PROMPT = f"Make this faster.\n\n```python\n{load_task('edge_dot').source}```"
THOUGHT, RESULT = "A warp for each edge.", "Correct."
USER = {"role": "user", "content": PROMPT}


def call(arguments=None, name="submit_kernel", call_id="c1"):
    arguments = json.dumps(ARGUMENTS) if arguments is None else arguments
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def reply(*calls, content=None, **fields):
    return {"role": "assistant", "content": content, **({"tool_calls": list(calls)} if calls else {}), **fields}


def submitting(code, **fields):
    return {"messages": [reply(call(json.dumps({"kernel_code": code})))], **fields}


def saying(text, **fields):
    return {"messages": [reply(content=text)], **fields}


def block(code):
    return f"```python\n{code}```"


HERMES = f"<tool_call>\n{json.dumps({'name': 'submit_kernel', 'arguments': ARGUMENTS})}\n</tool_call>"
QWEN = (
    f"<tool_call>\n<function=submit_kernel>\n<parameter=kernel_code>\n{CODE}\n</parameter>\n</function>\n</tool_call>"
)
CHAT_REPLY = reply(call(), reasoning_content=THOUGHT)
CHAT_RESPONSE = {"model": "m", "choices": [{"message": CHAT_REPLY, "finish_reason": "tool_calls"}]}
ITEMS = [
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": THOUGHT}]},
    {"type": "function_call", "call_id": "c1", "name": "submit_kernel", "arguments": json.dumps(ARGUMENTS)},
]
RESPONSE = {"object": "response", "status": "completed", "output": ITEMS}
BLOCKS = [
    {"type": "thinking", "thinking": THOUGHT, "signature": "s"},
    {"type": "tool_use", "id": "c1", "name": "mcp__kernels__submit_kernel", "input": ARGUMENTS},
]
ANTHROPIC_RESPONSE = {"type": "message", "role": "assistant", "content": BLOCKS, "stop_reason": "tool_use"}
HF_REPLY = reply({"type": "function", "function": {"name": "submit_kernel", "arguments": ARGUMENTS}}, thinking=THOUGHT)
TOOL = {"role": "tool", "tool_call_id": "c1", "content": RESULT}

# The format that each is read as, and the row.
ROWS = {
    "chat messages": ("chat", {"messages": [USER, CHAT_REPLY, TOOL]}),
    "a bare list": ("chat", [USER, CHAT_REPLY, TOOL]),
    "messages as JSON text": ("chat", {"messages": json.dumps([USER, CHAT_REPLY, TOOL])}),
    "parts of content": (
        "chat",
        {"messages": [{"role": "user", "content": [{"type": "text", "text": PROMPT}]}, CHAT_REPLY]},
    ),
    "function_call": ("chat", {"messages": [USER, reply(function_call=call()["function"], reasoning_content=THOUGHT)]}),
    "request and response": ("chat", {"request": {"messages": [USER]}, "response": CHAT_RESPONSE}),
    "responses": ("responses", {"input": PROMPT, **RESPONSE}),
    "responses history": (
        "responses",
        {"input": [USER, *ITEMS, {"type": "function_call_output", "call_id": "c1", "output": RESULT}]},
    ),
    "nemo gym": ("responses", {"responses_create_params": {"input": [USER]}, "response": RESPONSE}),
    "anthropic": (
        "anthropic",
        {
            "messages": [
                USER,
                {"role": "assistant", "content": BLOCKS},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": RESULT}]},
            ]
        },
    ),
    "anthropic response": ("anthropic", {"request": {"messages": [USER]}, "response": ANTHROPIC_RESPONSE}),
    "hf": ("hf", {"messages": [USER, HF_REPLY, {"role": "tool", "name": "submit_kernel", "content": RESULT}]}),
    "trl": ("hf", {"prompt": [USER], "completion": [HF_REPLY]}),
    "hermes": (
        "hermes",
        {
            "conversations": [
                {"from": "human", "value": PROMPT},
                {"from": "gpt", "value": f"<think>\n{THOUGHT}\n</think>\n{HERMES}"},
                {"from": "tool", "value": f"<tool_response>\n{RESULT}\n</tool_response>"},
            ]
        },
    ),
    "qwen": ("qwen", {"prompt": PROMPT, "completion": f"{THOUGHT}\n</think>\n\n{QWEN}"}),
}


def earning(*statuses, **fields):
    calls = [reply(call({"kernel_code": status}, call_id=f"c{n}")) for n, status in enumerate(statuses)]
    return {"messages": [USER, *calls], **fields}


def episodes_in(folder):
    with RunReader(folder) as run:
        return sorted(run.episodes(), key=lambda episode: episode.id)


def write_rows(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def preview(folder, *rows, **options):
    return list(preview_rescore(write_rows(folder / "logs.jsonl", *rows), **options))


def stripped(code):
    return re.sub(r"(?m)^[ \t]+", "", code)


def without_blank_lines(code):
    return re.sub(r"\n+", "\n", stripped(code))


def squeezed(code):
    return re.sub(r"[ \t]+", " ", code)


def syntax_of(code):
    """Whitespace inside strings aside."""
    tree = ast.parse(code)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = "".join(node.value.split())
    return ast.dump(tree)
