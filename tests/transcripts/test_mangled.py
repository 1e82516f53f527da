"""Whatever is in the inputs, every part of it gets a finding that a run can store."""

import copy
import json
import random

import pytest

from agent_env import KernelEnv
from agent_env.runs.folder import RunReader
from agent_env.transcripts.repair.search import restore_indentation
from agent_env.transcripts.rescoring import preview_rescore, rescore
from tests.rollouts.named_scorer import NamedScorer
from tests.runs.samples import verdict
from tests.transcripts import samples
from tests.transcripts.samples import CODE, REAL, ROWS, saying, write_rows
from tests.transcripts.test_agent_logs import claude_call, claude_session, codex_session, inspect_sample
from tests.transcripts.test_workspace import MENDS, SCRIPTS

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 20))]
SPLINTERS = [
    *"\"'\\\n\r\t\0\f ([{}]):#@é\ud800\ufeff",
    *('"""', "```", "```python\n", "<tool_call>", "</think>", "<function=f>", "\ncall → submit_kernel\n", "\nuser\n"),
    *("\nelse:\n", "\ntry:\n", "\nreturn\n", "\nclass ModelNew:\n", "\nclass Model:\n", "\ncase 1:\n", "\nmatch x:\n"),
]
ODD_VALUES = [None, True, 0, -1, 1e308, 10**30, "", "x", "\ud800", "[]", [], [None], [[]], {}, [{}], {"type": []}]
DOCUMENTS = [
    *(row for _, row in ROWS.values()),
    {"custom_id": "a", "response": {"status_code": 200, "body": samples.CHAT_RESPONSE}, "error": None},
    {"custom_id": "a", "method": "POST", "body": {"messages": [samples.USER], "tools": [{"name": "a"}]}},
    {"export_format": "reward", "task_id": "a", "task_source": "a", "kernel_code": CODE, "messages": [samples.USER]},
    {"task_id": "edge_dot", "kernel_code": CODE, "model": "m", "id": "a"},
]


def mangled_text(text, chance):
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(text) + 1)
        text = text[:at] + chance.choice(SPLINTERS) + text[at + chance.choice([0, 0, 1, 40, 2000]) :]
    return text


def mangled_document(document, chance):
    document, places = copy.deepcopy(document), []

    def visit(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            if isinstance(node[key], dict | list):
                visit(node[key])

    visit(document)
    node, key = chance.choice(places)
    is_text = isinstance(node[key], str) and chance.random() < 0.5
    node[key] = mangled_text(node[key], chance) if is_text else chance.choice(ODD_VALUES)
    return document


@pytest.mark.parametrize("seed", SEEDS)
def test_mangled_transcripts_are_rescored_to_the_end(tmp_path, monkeypatch, seed):
    chance, logs = random.Random(seed), tmp_path / "logs"
    write_rows(logs / "fields.jsonl", *(mangled_document(chance.choice(DOCUMENTS), chance) for _ in range(250)))
    texts = [file.read_text(encoding="utf-8") for file in sorted(REAL.iterdir())]
    for number in range(20):
        (logs / f"{number}.txt").write_text(mangled_text(chance.choice(texts), chance), "utf-8", "replace")
        whole = json.dumps(chance.sample(DOCUMENTS, 3), indent=chance.choice([None, 1]))
        (logs / f"{number}.json").write_text(mangled_text(whole, chance), "utf-8", "surrogatepass")
    monkeypatch.setattr(NamedScorer, "score", lambda self, task, code: verdict(task=task))
    with NamedScorer().installed(), KernelEnv() as env:
        summary = rescore(env, logs, out=tmp_path / "run")
    with RunReader(tmp_path / "run") as run:
        episodes = list(run.episodes())
    assert len(episodes) == summary.transcripts and summary.statuses["correct"] > 50
    assert {each.source for each in episodes} == {file.name for file in logs.iterdir()}
    assert all(each.detail for each in episodes if each.outcome == "skipped")


@pytest.mark.parametrize("seed", SEEDS)
def test_mangled_logs_of_agents_get_a_finding_each(tmp_path, seed):
    chance = random.Random(seed)
    steps = [*(step[:2] for step in MENDS.values()), *(("Bash", {"command": script}) for script in SCRIPTS)]
    for number in range(300):
        name, arguments = chance.choice(steps)
        call = claude_call(name, mangled_document(arguments, chance), 2)
        rows = chance.choice([claude_session(*call), codex_session(), [inspect_sample()]])
        write_rows(tmp_path / f"{number}.jsonl", *(mangled_document(rows, chance) if number % 2 else rows))
    assert len({finding.source for finding in preview_rescore(tmp_path)}) == 300


@pytest.mark.parametrize("seed", SEEDS)
def test_the_repair_of_mangled_code_changes_only_indentation(seed):
    chance = random.Random(seed)
    for _ in range(300):
        code = chance.choice([samples.stripped, samples.squeezed])(mangled_text(CODE, chance))
        assert samples.stripped(restore_indentation(code).code) == samples.stripped(code)


@pytest.mark.parametrize(
    "piece",
    [
        *("`", "```\n", " ", "\n", "(", "1,", "a_", "@a\n", "if a:\n", "import a\n", "[omitted 1", "class ModelNew:\n"),
        *("class Model:\n", "<tool_call>{", "<tool_call>{</tool_call>", "<function=a><parameter=b>\n", "mcp__"),
        *("~~~\n", "</think>", "<tool_call>{}</tool_call></think>", "User:\n", "#", "\xa0", "</tool_response>"),
    ],
)
@pytest.mark.parametrize("length", [10_000, pytest.param(500_000, marks=pytest.mark.full)])
@pytest.mark.slow
def test_text_that_repeats_itself_does_not_hang(tmp_path, piece, length):
    """As a model's does when it degenerates."""
    text = "class Model:\nclass ModelNew:\n" + piece * (length // len(piece))
    rows = saying(text), saying(samples.block(text)), {"prompt": text, "completion": "No."}
    write_rows(tmp_path / "logs.jsonl", *rows, {"messages": [samples.reply(samples.call({"command": text}, "bash"))]})
    (tmp_path / "log.txt").write_text(text, encoding="utf-8")
    assert len(list(preview_rescore(tmp_path))) == 5
