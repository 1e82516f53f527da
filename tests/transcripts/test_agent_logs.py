"""Claude Code's, Codex's and Inspect's logs, in the shapes that those programs write."""

import json
import sys

import pytest

from agent_env import InputError, load_task
from agent_env.transcripts.code import find_code
from agent_env.transcripts.rescoring import preview_rescore
from agent_env.transcripts.workspace.files import MAX_CHARS
from tests.transcripts import samples
from tests.transcripts.samples import CODE, preview, write_rows
from tests.transcripts.test_formats import assert_is_the_episode, read
from tests.transcripts.test_workspace import MEND, PATCH, RIGHT, WRONG


def codes_in(path):
    return [[each.kernel_code for each in find_code(transcript).submissions] for transcript in read(path)]


def claude(kind, content, at, session="s", **fields):
    message = {"role": kind, "content": content} | ({"id": f"m{int(at)}", "model": "opus"} if kind != "user" else {})
    known = {"sessionId": session, "cwd": "/w", "uuid": f"{session}{at}", "timestamp": f"{at:09.3f}"}
    return {"type": kind, "message": message, "parentUuid": "earlier" if at else None, **known, **fields}


def claude_call(name, arguments, at, failed=False, result=None, text="Done.", **fields):
    use = {"type": "tool_use", "id": f"t{at}", "name": name, "input": arguments}
    answer = {"type": "tool_result", "tool_use_id": f"t{at}", "content": text, "is_error": failed}
    return [
        claude("assistant", [{"type": "thinking", "thinking": "Hm."}], at, **fields),
        claude("assistant", [use], at + 0.1, **fields),
        claude("user", [answer], at + 0.2, toolUseResult=result, **fields),
    ]


def claude_session(*rows, code=WRONG, **fields):
    return [
        {"type": "file-history-snapshot", "messageId": "m", "snapshot": {}},
        claude("user", "Speed it up.", 0, **fields),
        *claude_call("Write", {"file_path": "/w/k.py", "content": code}, 1, **fields),
        *rows,
        claude("assistant", [{"type": "text", "text": "It is faster."}], 99, **fields),
    ]


def test_a_claude_code_session(tmp_path):
    refused = claude_call("Edit", MEND | {"old_string": "3 * x", "new_string": "x"}, 3, failed=True)
    file = write_rows(tmp_path / "s.jsonl", *claude_session(*claude_call("Edit", MEND, 2), *refused))
    (transcript,) = read(file)
    assert (transcript.format, transcript.model, transcript.name, codes_in(file)) == (
        "claude_code",
        "opus",
        "s",
        [[RIGHT]],
    )
    assert [each["role"] for each in transcript.messages] == ["user", *["assistant", "tool"] * 3, "assistant"]
    assert transcript.messages[1]["reasoning_content"] == "Hm." and not find_code(transcript).cut


def test_claude_codes_stream_with_what_it_printed_beside_it(tmp_path):
    rows = [row for row in claude_session(*claude_call("Edit", MEND, 2)) if "message" in row]
    events = [{"type": row["type"], "message": row["message"], "session_id": "s"} for row in rows]
    start = {"type": "system", "subtype": "init", "cwd": "/w", "session_id": "s"}
    end = {"type": "result", "subtype": "error_max_turns", "is_error": True, "session_id": "s"}
    lines = [*map(json.dumps, [start, *events[:4]]), "Warning: slow network", *map(json.dumps, [*events[4:], end])]
    (tmp_path / "out.jsonl").write_text("\n".join(lines))
    assert codes_in(tmp_path) == [[RIGHT]] and "error_max_turns" in read(tmp_path)[0].cut


def test_claude_codes_own_copy_of_a_file_makes_up_for_a_change_that_is_not_followed(tmp_path):
    formats = claude_call("Bash", {"command": "perl -pi -e 's/import torch/import torch, os/' k.py"}, 2)
    formatted = WRONG.replace("torch", "torch, os", 1)
    result = {"filePath": "/w/k.py", "originalFile": formatted, "oldString": "2 * x", "newString": "3 * x"}
    write_rows(tmp_path / "a.jsonl", *claude_session(*formats))
    write_rows(tmp_path / "b.jsonl", *claude_session(*formats, *claude_call("Edit", MEND, 3, result=result)))
    assert codes_in(tmp_path) == [[], [RIGHT.replace("torch", "torch, os", 1)]]


@pytest.mark.parametrize(("path", "codes"), [("/w/data.csv", [WRONG]), ("/w/k.py", [])])
def test_a_copy_of_a_file_that_is_too_large_loses_only_that_file(tmp_path, path, codes):
    result = {
        "filePath": path,
        "originalFile": "2 * x" + "\n" * (MAX_CHARS + 1),
        "oldString": "2 * x",
        "newString": "x",
    }
    edit = claude_call("Edit", MEND | {"file_path": path}, 2, result=result)
    write_rows(tmp_path / "s.jsonl", *claude_session(*edit))
    assert codes_in(tmp_path) == [codes]


def test_a_git_command_with_only_options_is_read(tmp_path):
    write_rows(tmp_path / "s.jsonl", *claude_session(*claude_call("Bash", {"command": "git --hard"}, 2)))
    assert codes_in(tmp_path) == [[]]


@pytest.mark.parametrize("place", [None, "s/subagents/agent-a1.jsonl", "agent-a1.jsonl"])
def test_a_subagents_edits_count_and_its_log_is_no_second_transcript(tmp_path, place):
    *asks, answer = claude_call("Task", {"prompt": "Mend it."}, 2, result={"agentId": "a1"})
    aside = claude_call("Edit", MEND, 3, isSidechain=True)
    if place:
        write_rows(tmp_path / place, *aside)
    write_rows(tmp_path / "s.jsonl", *claude_session(*asks, *([] if place else aside), answer | {"timestamp": "00004"}))
    assert codes_in(tmp_path) == [[RIGHT]] and len(read(tmp_path)[0].messages) == 6


def test_a_damaged_line_may_have_been_an_edit(tmp_path):
    lines = [json.dumps(row) for row in claude_session(*claude_call("Edit", MEND, 2))]
    (tmp_path / "a.jsonl").write_text("\n".join([*lines[:6], lines[6][:150], *lines[7:]]))
    (tmp_path / "b.jsonl").write_text("\n".join(lines)[:-50])
    assert codes_in(tmp_path) == [[], [RIGHT]]
    assert [each.unfinished for each in preview_rescore(tmp_path)] == [False, True]


def test_the_task_is_the_reference_that_the_agent_read(tmp_path):
    source = load_task("edge_dot").source + "\nUNUSED = 1\n"
    numbered = "".join(f"{number:6}→{line}\n" for number, line in enumerate(source.splitlines(), 1))
    reads = claude_call("Read", {"file_path": "/w/reference.py"}, 2, text=numbered + "\n<system-reminder>\nA note.")
    mine = load_task("edge_dot").model_copy(update={"id": "mine", "source": source})
    (finding,) = preview(tmp_path, *claude_session(*reads, code=CODE), tasks=[mine])
    assert (finding.task_id, finding.matched_by) == ("mine", "reference")


def codex_items(patch=PATCH):
    create = json.dumps({"cmd": f"cat > k.py <<'EOF'\n{WRONG}EOF", "workdir": "/w"})
    failed = json.dumps({"output": "No such luck.", "metadata": {"exit_code": 1}})
    return [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Speed it up."}]},
        {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "x"},
        {"type": "function_call", "name": "exec_command", "arguments": create, "call_id": "a"},
        {"type": "function_call_output", "call_id": "a", "output": "Process exited with code 0\nOutput:\n"},
        {"type": "custom_tool_call", "name": "apply_patch", "input": PATCH.replace("3 *", "9 *"), "call_id": "b"},
        {"type": "custom_tool_call_output", "call_id": "b", "output": failed},
        {"type": "local_shell_call", "action": {"type": "exec", "command": ["apply_patch", patch]}, "call_id": "c"},
        {"type": "function_call_output", "call_id": "c", "output": "Success. Updated the following files:\nM k.py"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]},
    ]


def codex_session(**options):
    records = [("session_meta", {"id": "s", "cwd": "/w"}), ("turn_context", {"cwd": "/w", "model": "gpt"})]
    records += [("response_item", item) for item in codex_items(**options)]
    records += [("event_msg", {"type": "agent_message", "message": samples.block(WRONG)})]
    return [{"timestamp": "t", "type": kind, "payload": payload} for kind, payload in records]


def test_a_codex_rollout(tmp_path):
    write_rows(tmp_path / "a.jsonl", *codex_session())
    write_rows(tmp_path / "early.jsonl", {"id": "s", "instructions": ""}, {"record_type": "state"}, *codex_items())
    assert codes_in(tmp_path) == [[RIGHT]] * 2
    assert [(each.format, each.name, each.model) for each in read(tmp_path)] == [
        ("codex", "s", "gpt"),
        ("codex", "s", None),
    ]


def test_sessions_that_were_joined_in_one_file_stay_apart(tmp_path):
    write_rows(tmp_path / "a.jsonl", *claude_session(), *claude_session(code=RIGHT, session="t"))
    write_rows(tmp_path / "b.jsonl", *codex_session(patch=PATCH.replace("3 *", "2 *")), *codex_session())
    assert codes_in(tmp_path) == [[WRONG], [RIGHT]] * 2


def test_codexs_events_lack_the_code_and_the_error_says_where_it_is(tmp_path):
    with pytest.raises(InputError, match=r"\.codex/sessions"):
        preview(tmp_path, {"type": "thread.started", "thread_id": "s"}, {"type": "turn.started"})


def inspect_sample(**fields):
    def edit(name, error=None, **arguments):
        use = {"id": name, "function": "text_editor", "arguments": {"path": "/w/k.py", **arguments}}
        thought = {"type": "reasoning", "reasoning": "ciphertext", "summary": "Hm.", "redacted": True}
        return [
            {"role": "assistant", "content": [thought], "tool_calls": [use]},
            {"role": "tool", "tool_call_id": name, "content": "", "error": error},
        ]

    messages = [
        {"role": "user", "content": "Speed it up."},
        *edit("a", command="create", file_text="attachment://1f"),
        *edit("b", command="str_replace", old_str="2 *", new_str="3 *"),
        *edit("c", {"type": "permission", "message": "Read-only."}, command="create", file_text=WRONG),
        {"role": "assistant", "content": "Done."},
    ]
    output = {"model": "m", "choices": [{"message": messages[-1], "stop_reason": "stop"}]}
    known = {"messages": messages, "output": output, "attachments": {"1f": WRONG}, "scores": {"s": {"value": "C"}}}
    return {"id": "edge_dot", "epoch": 1, "input": "Speed it up.", "target": "", **known, **fields}


@pytest.mark.parametrize("saved_as", ["ZIP_ZSTANDARD", "ZIP_DEFLATED", "json"])
def test_an_inspect_log(tmp_path, saved_as):
    header = {"version": 2, "eval": {"model": "lab/m"}}
    rows = [
        inspect_sample(),
        inspect_sample(id=7, metadata={"task_id": "gcn_aggregate"}, limit={"type": "token"}, scores=None),
    ]
    if saved_as == "json":
        (tmp_path / "log.json").write_text(json.dumps(header | {"samples": rows}, indent=2))
    else:
        if sys.version_info >= (3, 14):
            import zipfile
        else:
            from backports.zstd import zipfile
        with zipfile.ZipFile(tmp_path / "log.eval", "w", getattr(zipfile, saved_as)) as archive:
            archive.writestr("_journal/start.json", json.dumps(header))
            for row in rows:
                archive.writestr(f"samples/{row['id']}_epoch_1.json", json.dumps(row))
    assert codes_in(tmp_path) == [[RIGHT]] * 2
    assert [(each.model, each.score, len(each.messages)) for each in read(tmp_path)] == [
        ("lab/m", 1, 8),
        ("lab/m", None, 8),
    ]
    assert read(tmp_path)[0].messages[1]["reasoning_content"] == "Hm."
    assert [(each.format, each.task_id, each.unfinished) for each in preview_rescore(tmp_path)] == [
        ("inspect", "edge_dot", False),
        ("inspect", "gcn_aggregate", True),
    ]


def test_an_inspect_log_that_was_cut_is_named(tmp_path):
    (tmp_path / "log.eval").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match="not a whole Inspect log"):
        preview_rescore(tmp_path)


@pytest.mark.parametrize("size", [2, 100])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("length", [3, 4])
def test_pages_of_the_responses_apis_items_are_one_transcript(tmp_path, length, order, size):
    result = {"type": "function_call_output", "call_id": "c1", "output": samples.RESULT}
    items = [{"type": "message", **samples.USER}, *samples.ITEMS, result][:length][::order]
    pages = [
        {"object": "list", "data": items[at : at + size], "has_more": at + size < length}
        for at in range(0, length, size)
    ]
    first, second = read(write_rows(tmp_path / "items.jsonl", *pages, *pages))
    assert_is_the_episode(first)
    assert first == second


def test_a_page_of_whole_responses_has_a_transcript_in_each(tmp_path):
    page = {"object": "list", "data": [samples.RESPONSE] * 2, "has_more": False}
    assert [each.submissions for each in preview(tmp_path, page)] == [1, 1]
