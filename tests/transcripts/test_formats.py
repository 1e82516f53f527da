import gzip
import json

import pyarrow
import pyarrow.parquet
import pytest

from agent_env import InputError
from agent_env.tasks import rows
from agent_env.text import decoded
from agent_env.transcripts.code import find_code
from agent_env.transcripts.rescoring import preview_rescore
from agent_env.transcripts.source import TranscriptSource
from tests.transcripts import samples
from tests.transcripts.samples import CODE, PROMPT, REAL, ROWS, THOUGHT, USER, call, preview, reply, write_rows

DOCUMENTS = [row for _, row in ROWS.values() if isinstance(row, dict)]


def read(*paths):
    return [entry.transcript for entry in TranscriptSource(paths)]


def assert_is_the_episode(transcript):
    user, assistant, *rest = transcript.messages
    (submit,) = assistant["tool_calls"]
    assert (user["role"], user["content"].strip(), assistant["reasoning_content"]) == ("user", PROMPT, THOUGHT)
    assert submit["function"]["name"] == "submit_kernel"
    assert json.loads(submit["function"]["arguments"]) == samples.ARGUMENTS
    assert rest in ([], [{"role": "tool", "tool_call_id": submit["id"], "content": samples.RESULT}])


@pytest.mark.parametrize("name", ROWS)
def test_every_format_gives_the_same_messages(tmp_path, name):
    format_name, row = ROWS[name]
    (finding,) = preview(tmp_path, row)
    assert (finding.format, finding.task_id, finding.matched_by) == (format_name, "edge_dot", "reference")
    assert (finding.code, finding.repair, finding.unfinished, finding.detail) == ("submission", "none", False, "")
    assert_is_the_episode(*read(tmp_path))


@pytest.mark.parametrize("response", [samples.CHAT_RESPONSE, samples.RESPONSE, samples.ANTHROPIC_RESPONSE])
def test_responses_with_no_prompt_are_a_transcript_each(tmp_path, response):
    findings = preview(tmp_path, response, response)
    assert [(each.task_id, each.matched_by, each.code) for each in findings] == [
        ("edge_dot", "signature", "submission")
    ] * 2


def test_plain_text_with_a_prompt_and_a_result(tmp_path):
    arguments = json.dumps(samples.ARGUMENTS, indent=0)
    call_text = f"call → submit_kernel\ncallsubmit_kernel\n{arguments}\nresult ← submit_kernel\n{samples.RESULT}\n"
    (tmp_path / "log.txt").write_text(f"user\n{PROMPT}\nreasoning\n{THOUGHT}\n{call_text}", encoding="utf-8")
    (transcript,) = read(tmp_path)
    assert_is_the_episode(transcript)
    assert len(transcript.messages) == 3


def test_each_choice_and_each_side_of_a_pair_is_a_transcript(tmp_path):
    choices = {
        "choices": [{"message": samples.CHAT_REPLY}, {"message": reply(content="No."), "finish_reason": "length"}]
    }
    pair = {"prompt": [USER], "chosen": [samples.HF_REPLY], "rejected": [reply(content=samples.block(CODE))]}
    assert [(each.id, each.code, each.unfinished) for each in preview(tmp_path, choices, pair)] == [
        ("logs.jsonl#1.1", "submission", False),
        ("logs.jsonl#1.2", None, True),
        ("logs.jsonl#2.1", "submission", False),
        ("logs.jsonl#2.2", "draft", False),
    ]


def test_a_message_on_each_line(tmp_path):
    conversation = [{"role": "system", "content": "Be quick."}, USER, samples.CHAT_REPLY, samples.TOOL]
    assert [(each.line, each.submissions) for each in preview(tmp_path, *conversation * 2)] == [(1, 1), (5, 1)]


def test_batch_results_are_joined_with_their_requests_in_any_order(tmp_path):
    request = {"method": "POST", "url": "/v1/chat/completions", "body": {"messages": [USER]}}
    write_rows(tmp_path / "z_in.jsonl", *({"custom_id": name, **request} for name in "abcd"))
    write_rows(tmp_path / "anthropic_in.jsonl", {"custom_id": "e", "params": {"messages": [USER]}})
    write_rows(
        tmp_path / "out.jsonl",
        {"custom_id": "b", "response": {"status_code": 200, "body": samples.RESPONSE}, "error": None},
        {"custom_id": "a", "response": {"status_code": 200, "body": samples.CHAT_RESPONSE}, "error": None},
        {"custom_id": "e", "result": {"type": "succeeded", "message": samples.ANTHROPIC_RESPONSE}},
        {"custom_id": "c", "response": None, "error": {"code": "batch_expired", "message": "Too late."}},
        {"custom_id": "gcn_aggregate-7", "response": {"status_code": 200, "body": samples.CHAT_RESPONSE}},
    )
    for transcript in read(tmp_path)[:3]:
        assert_is_the_episode(transcript)
    *_, failed, named, unanswered = findings = list(preview_rescore(tmp_path))
    assert [each.format for each in findings[:3]] == ["batch"] * 3 and len(findings) == 6
    assert failed.detail == "the request failed: Too late."
    assert (named.task_id, named.matched_by) == ("gcn_aggregate", "task_id")
    assert (unanswered.id, unanswered.skipped) == ("z_in.jsonl#4", "unreadable")


def test_a_kernelbench_run(tmp_path):
    run, tasks = tmp_path / "runs/first", tmp_path / "KernelBench/level1"
    for folder in (run, tasks):
        folder.mkdir(parents=True)
    (tasks / "19_ReLU.py").write_text(samples.case("tasks", "relu_of_rand"))
    for problem in (19, 20, 21):
        (run / f"level_1_problem_{problem}_sample_0_kernel.py").write_text(CODE, encoding="utf-8")
    (run / "level_1_problem_20_sample_0_prompt.txt").write_text(PROMPT)
    (run / "generation_config.yaml").write_text("level: 1\nmodel_name: some-model\n")
    (run / "eval_results.json").write_text('{"19": {"correctness": true}}')
    results, *kernels = preview_rescore(tmp_path / "runs", tasks=tasks)
    assert results.skipped == "unreadable"
    assert [(each.format, each.code, each.task_id, each.matched_by) for each in kernels] == [
        ("kernelbench", "submission", "level1/19_ReLU", "task_id"),
        ("kernelbench", "submission", "edge_dot", "reference"),
        ("kernelbench", "submission", None, "unmatched"),
    ]
    assert read(run)[1].model == "some-model"


SAVED = {
    "byte-order mark": lambda lines: "\ufeff" + "\n".join(lines),
    "joined with cat": lambda lines: "".join(f"\ufeff{line}\n" for line in lines),
    "crlf": lambda lines: "\r\n".join(lines) + "\r\n",
    "blank lines": lambda lines: "\n \n" + "\n\n".join(lines) + "\n\n",
    "pretty-printed": lambda lines: "\n".join(json.dumps(json.loads(line), indent=2) for line in lines),
    "an array": lambda lines: f"[{','.join(lines)}]",
    "a pretty array": lambda lines: json.dumps([json.loads(line) for line in lines], indent=0),
    "wrapped": lambda lines: f'{{"version": 1, "data": [{",".join(lines)}]}}',
    "not escaped": lambda lines: "\n".join(json.dumps(json.loads(line), ensure_ascii=False) for line in lines),
}


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("chunk", [7, rows.CHUNK])
def test_json_as_people_save_it(tmp_path, monkeypatch, way, chunk):
    clean = read(file := write_rows(tmp_path / "logs.jsonl", *DOCUMENTS))
    file.write_bytes(SAVED[way]([json.dumps(row) for row in DOCUMENTS]).encode())
    monkeypatch.setattr(rows, "CHUNK", chunk)
    assert read(file) == clean and len(clean) == len(DOCUMENTS)


def test_text_as_people_save_it(tmp_path):
    for file in REAL.iterdir():
        text = "\n\n" + file.read_text(encoding="utf-8") + "\n\n"
        (tmp_path / file.name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read(tmp_path) == read(REAL)


def test_json_in_a_file_that_is_named_as_text(tmp_path):
    assert read(write_rows(tmp_path / "logs.log", *DOCUMENTS)) == read(write_rows(tmp_path / "logs.jsonl", *DOCUMENTS))


def test_gzip_and_parquet(tmp_path):
    specs = reply({"type": "function", "function": {"name": "get_gpu_specs", "arguments": {}}})
    row = {"messages": [USER, specs, samples.TOOL, samples.HF_REPLY]}
    (tmp_path / "logs.jsonl.gz").write_bytes(gzip.compress(json.dumps(row).encode()))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "logs.parquet")
    packed, table = read(tmp_path)
    assert packed == table and table.messages[1]["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (json.dumps(DOCUMENTS[0])[:200].encode(), "not valid JSON"),
        (b'{"messages": [', "not valid JSON"),
        (b'[{"role": "user", "content": "a', "not valid JSON"),
        (b"Traceback (most recent call last):", "not valid JSON"),
        (b'{"prompt": "Gr\x81\xdfe"}', "not text in UTF-8"),
        (b'{"a":' * 100_000, "nested too deeply"),
        (b'{"loss": 0.3}', "no known format. Its keys are: loss"),
        (b'{"messages": 3}', "messages is not a list of objects"),
        (b'{"messages": [{"role": "judge"}]}', "unknown role 'judge'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_costs_only_itself(tmp_path, line, cause):
    good = json.dumps(DOCUMENTS[0]).encode()
    (tmp_path / "logs.jsonl").write_bytes(b"\n".join([good, line, good, good]))
    findings = list(preview_rescore(tmp_path))
    assert [(each.line, each.skipped) for each in findings] == [(1, None), (2, "unreadable"), (3, None), (4, None)]
    assert cause in findings[1].detail


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_that_is_cut_off_keeps_its_whole_rows(tmp_path, indent):
    (tmp_path / "logs.json").write_text(json.dumps(DOCUMENTS[:3], indent=indent)[:-300])
    assert [each.skipped for each in preview_rescore(tmp_path)] == [None, None, "unreadable"]


def test_a_row_past_the_limit_is_refused_and_the_next_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROW_MB", 1)
    huge, usual = preview(tmp_path, {"prompt": "x" * (5 << 20)}, DOCUMENTS[0])
    assert (huge.detail, usual.skipped) == ("it is larger than 1 MB", None)


def test_no_file_is_dropped_without_a_word(tmp_path):
    files = {
        "a.png": (b"\x89PNG", ".png files are not read"),
        "b.jsonl": (b"", "empty"),
        "c.txt": ("reasoning".encode("utf-16-le"), "byte-order mark"),
        "d.json": (b"\x89PNG", "not valid JSON"),
        "e.parquet": (b"PAR1", "not valid Parquet"),
        "f.jsonl.gz": (gzip.compress(json.dumps(DOCUMENTS[0]).encode())[:-20], "ended"),
        "g.py": (b"print(1)", "no submission"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "h.txt").symlink_to("nowhere")
    (tmp_path / "loop").symlink_to(tmp_path)
    findings = list(preview_rescore(tmp_path))
    assert [each.source for each in findings] == [*files, "h.txt"] and all(each.skipped for each in findings)
    for finding, (_, cause) in zip(findings, files.values(), strict=False):
        assert cause in finding.detail


def test_files_of_one_name_stay_apart_and_none_is_read_twice(tmp_path):
    first, second = (write_rows(tmp_path / folder / "logs.jsonl", DOCUMENTS[0]) for folder in "ab")
    assert [each.id for each in preview_rescore([second, first, first.parent])] == ["a/logs.jsonl#1", "b/logs.jsonl#1"]


def test_wrong_paths_are_refused(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        preview_rescore([REAL, tmp_path / "typo"])
    with pytest.raises(InputError, match="no files"):
        preview_rescore(tmp_path)


def test_tools_and_bad_arguments_are_stored_as_a_rollout_stores_them(tmp_path):
    tools = [{"name": "submit_kernel", "description": "Scores.", "input_schema": {"type": "object"}}]
    (transcript,) = read(write_rows(tmp_path / "a.json", {"messages": [reply(call('{"kernel'))], "tools": tools}))
    assert transcript.tools[0]["function"]["parameters"] == {"type": "object"}
    assert transcript.messages[0]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert transcript.turns[0].malformed_calls == ('{"kernel',)


SHAPES = {
    "a stored conversation": samples.RESPONSE | {"input": PROMPT, "conversation": {"id": "conv_1"}},
    "a stored prompt": samples.RESPONSE | {"instructions": [USER], "prompt": {"id": "pmpt_1"}},
    "thinking beside calls": {"messages": [USER, reply(call(), content=samples.BLOCKS[:1])]},
    "an mcp connector": {"messages": [USER, reply(content=[samples.BLOCKS[1] | {"type": "mcp_tool_use"}])]},
    "a response in a list": [USER, samples.ANTHROPIC_RESPONSE],
    "an implicit prompt": {"prompt": PROMPT, "chosen": [USER, reply(call())], "messages": [USER, reply(call())]},
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_call_is_found_once_and_with_its_prompt(tmp_path, name):
    assert [(each.matched_by, each.code, each.submissions) for each in preview(tmp_path, SHAPES[name])] == [
        ("reference", "submission", 1)
    ]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("name", ["a.txt", "a.MD", "a.log.gz", "a.TXT.GZ", "a.PY", "a.JSONL", "a.Json.gz", "a.log.1"])
def test_files_as_windows_and_log_rotation_save_them(tmp_path, name, encoding):
    code = CODE.replace("→ 尺寸", "— 5 €")
    text = code if "PY" in name else samples.block(code)
    text = json.dumps(samples.saying(text), ensure_ascii=False) if "j" in name.lower() else text
    content = ("\ufeff" * (encoding == "utf-16-be") + text.replace("\n", "\r\n")).encode(encoding)
    (tmp_path / name).write_bytes(gzip.compress(content) if name.lower().endswith("gz") else content)
    assert [each.kernel_code for each in find_code(*read(tmp_path)).submissions] == [code]


def test_utf8_is_never_taken_for_another_encoding():
    texts = [file.read_text(encoding="utf-8") for file in REAL.iterdir()]
    assert [decoded(text.encode()) for text in texts] == texts


@pytest.mark.parametrize("next_row", [DOCUMENTS[0], ROWS["trl"][1]], ids=["alike", "another format"])
def test_a_row_that_was_appended_to_a_cut_one_is_read(tmp_path, next_row):
    cut = json.dumps({"messages": [{"role": "user", "content": "Größe\n"}, {"role": "assistant", "n": [10, None]}]})
    for end in range(1, len(cut)):
        # Only a row that begins as the cut one did can be told from a value of it.
        if next_row is DOCUMENTS[0] or not cut[:end].rstrip().endswith((":", "[", "},", "0,")):
            (tmp_path / "a.jsonl").write_text(f"{cut[:end]}{json.dumps(next_row)}\n{json.dumps(next_row)}\n")
            first, *rest = rows.read_rows(tmp_path / "a.jsonl")
            assert first.problem and [(each.line, each.value) for each in rest] == [(1, next_row), (2, next_row)]


def test_a_part_of_a_cut_row_is_no_row(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": [samples.CHAT_REPLY]})[:-2] + "\n")
    assert [bool(each.problem) for each in rows.read_rows(tmp_path / "a.jsonl")] == [True]


@pytest.mark.parametrize(
    ("name", "content", "cause"), [("a.jsonl", '{"loss": 1}', "keys are: loss"), ("a.txt", "\n", "empty")]
)
def test_an_input_with_nothing_readable_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"nothing in .* can be read .*{cause}"):
        preview_rescore(tmp_path)
