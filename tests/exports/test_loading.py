"""Every export, read by the libraries that users will read it with."""

import importlib.util
import json
from pathlib import Path

import datasets
import pytest

from agent_env import InputError
from agent_env.exports.loading import load_export
from agent_env.exports.writing import export_run
from agent_env.runs.records import Turn
from tests.exports.samples import code_of, conversation, transcript, write_run

FORMATS = {name: {"format": name} for name in ("reward", "sft", "dpo", "kto")} | {"episodes": {"per": "episode"}}
BUILDERS = {".jsonl": "json", ".parquet": "parquet"}
CONVERSATIONS = ("messages", "prompt", "completion", "chosen", "rejected")
# Copies of their publishers' own, which trl ships.
TEMPLATES = ["qwen2_5", "qwen3", "qwen3_6", "qwen3_coder", "llama3_1", "glm4moe", "gptoss"]


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    turns = [Turn(message=4, prompt_token_ids=(1, 2), token_ids=(3, 4), logprobs=(0.0, -0.25))]
    episodes = [
        conversation("a", "infra_error"),
        conversation("b", 2.0, turns=turns),
        conversation("c", "incorrect", 4.0),
        transcript("d", repair="unique"),
    ]
    return write_run(tmp_path_factory.mktemp("run"), episodes)


def load(file):
    return datasets.load_dataset(BUILDERS[file.suffix], data_files=str(file), split="train")


def written(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def rounded(value):
    """`datasets` keeps ten decimals of a number in JSON Lines."""
    return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 8))


@pytest.mark.parametrize("suffix", BUILDERS)
@pytest.mark.parametrize(("name", "arguments"), [*((name, "object") for name in FORMATS), ("sft", "string")])
def test_rows_load_as_they_were_written(run, tmp_path, name, arguments, suffix):
    for file in (plain := tmp_path / "plain.jsonl", out := tmp_path / f"out{suffix}"):
        export_run(run, file, arguments=arguments, **FORMATS[name])
    rows = rounded(written(plain))
    assert rounded(list(load(out))) == rows and list(load_export(out)) == written(plain)
    messages = [message for row in rows for column in CONVERSATIONS for message in row.get(column, ())]
    calls = [call["function"] for message in messages for call in message.get("tool_calls", ())]
    assert {"name": "get_gpu_specs", "arguments": {} if arguments == "object" else "{}"} in calls
    assert '{"gpu": "H100"}' in [message["content"] for message in messages]


@pytest.mark.parametrize(
    "name", [name if name == "episodes" else pytest.param(name, marks=pytest.mark.full) for name in FORMATS]
)
def test_shapes_that_first_come_after_ten_megabytes_load(tmp_path, name):
    padding = "x" * 200_000
    early = [
        conversation(f"a{n:02}", result, specs=False, codes=[f"{padding}{n}"], model=None)
        for n, result in enumerate([2.0, 2.0 if name == "sft" else "incorrect"] * 16)
    ]
    tokens = [Turn(message=2, prompt_token_ids=(1,), token_ids=(2,), logprobs=(-1.0,))]
    late = [conversation("y", 3.0, turns=tokens, source="late.txt", source_line=3), conversation("z", "timeout")]
    export_run(write_run(tmp_path / "run", early + late), out := tmp_path / "out.jsonl", **FORMATS[name])
    assert out.stat().st_size > 11 << 20
    assert rounded(list(load(out))) == rounded(written(out))


@pytest.mark.parametrize("suffix", BUILDERS)
def test_odd_text_loads(tmp_path, suffix):
    episode = conversation("a", 2.0, codes=["half \ud83d, line \u2028, nul \x00, 核"])
    episode.messages[2]["tool_calls"][0]["function"]["arguments"] = '{"id": 123456789012345678901234567890}'
    export_run(write_run(tmp_path / "run", [episode]), out := tmp_path / f"out [1]{suffix}")
    [row] = load_export(out)
    assert row["kernel_code"] == "half \ufffd, line \u2028, nul \x00, 核"
    assert row["messages"][-1]["tool_calls"][0]["function"]["arguments"] == {"kernel_code": row["kernel_code"]}


def test_the_loader_takes_long_lines_and_sees_a_new_file(tmp_path):
    for name, length in (("short", 10), ("long", 1_100_000)):
        run = write_run(tmp_path / name, [conversation("a", 2.0, codes=["x" * length])])
        assert export_run(run, out := tmp_path / "out.jsonl").largest_row_bytes > length
        assert len(load_export(out)[0]["kernel_code"]) == length


def test_exports_with_other_nulls_can_be_joined(run, tmp_path):
    export_run(run, tmp_path / "null.jsonl", statuses="infra_error")
    export_run(run, tmp_path / "rest.parquet", statuses="incorrect")
    both = datasets.concatenate_datasets([load_export(tmp_path / name) for name in ("null.jsonl", "rest.parquet")])
    assert list(both["reward"]) == [None, 0.0]


@pytest.mark.parametrize(
    ("content", "says"),
    [("", "has no rows"), ("{", "damaged"), ('{"export_format": "sft", "export_version": 2}', "version 1")],
)
def test_the_loader_names_what_is_wrong(tmp_path, content, says):
    (file := tmp_path / "in.jsonl").write_text(content)
    with pytest.raises(InputError, match=says):
        load_export(file)


@pytest.fixture(scope="module")
def render():
    if not (trl := importlib.util.find_spec("trl")):
        pytest.skip("the chat templates come with trl, which is not installed")
    from transformers.utils.chat_template_utils import render_jinja_template

    def rendered(template, messages, tools, **flags):
        text = (Path(trl.origin).parent / "chat_templates" / f"{template}.jinja").read_text()
        return render_jinja_template([messages], json.loads(tools), chat_template=text, bos_token="", **flags)[0][0]

    return rendered


@pytest.mark.parametrize("suffix", BUILDERS)
@pytest.mark.parametrize("format", ["sft", "dpo", "kto"])
def test_training_rows_render_through_real_chat_templates(run, tmp_path, render, format, suffix):
    export_run(run, out := tmp_path / f"out{suffix}", format)
    rows = list(load(out))
    assert rows
    for template, row in ((template, row) for template in TEMPLATES for row in rows):
        for column in {"messages", "completion", "chosen", "rejected"} & row.keys():
            text = render(template, row.get("prompt", []) + row[column], row["tools"])
            code = row.get(f"{column}_info", row)["kernel_code"]
            assert code in text or json.dumps(code, ensure_ascii=False) in text, template
            assert "get_gpu_specs" in text and "null" not in text and "None" not in text, template
            if "prompt" in row and template == "qwen3":
                assert text.startswith(render(template, row["prompt"], row["tools"], add_generation_prompt=True))


def test_a_rendered_conversation_shows_each_call_as_it_was_made(run, tmp_path, render):
    export_run(run, out := tmp_path / "out.parquet", "sft")
    text = render("qwen3", (row := load(out)[0])["messages"], row["tools"])
    assert '<tool_call>\n{"name": "get_gpu_specs", "arguments": {}}\n</tool_call>' in text
    assert json.dumps({"name": "submit_kernel", "arguments": {"kernel_code": code_of("b")}}, ensure_ascii=False) in text
    assert "<think>\nb thinks 0\n</think>" in text
