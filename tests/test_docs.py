import json
import os
import re
import shlex
import subprocess
import sys

import pytest

import agent_env
from agent_env import Limits, Task, Verdict, list_tasks, load_export, report_run
from tests.kernels import ROOT
from tests.rigs.scripted_model import ScriptedModel, by_turn, chat, submit
from tests.rollouts.replies import DONE
from tests.transcripts.samples import submitting, write_rows

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
MODEL_URL = "http://localhost:8000/v1"


def python_blocks(page, heading):
    section = (ROOT / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```python\n(.*?)```", section, re.DOTALL)


def example(page, language="python", number=0):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[number]


def run_python(arguments, folder):
    """Gives what it printed."""
    variables = os.environ | {"PYTHONPATH": str(ROOT), "AGENT_ENV_SANDBOX": "local"}
    return subprocess.check_output([sys.executable, *arguments], cwd=folder, env=variables, text=True)


def run_commands(script, folder):
    lines = [shlex.split(line, comments=True) for line in script.replace("\\\n", " ").splitlines()]
    assert {words[0] for words in lines} == {"agent-env"}
    return "".join(run_python(["-m", "agent_env", *words[1:]], folder) for words in lines)


@pytest.fixture(scope="module")
def after_the_guide(cpu, tmp_path_factory):
    """A folder in which the guide was followed, less its section on training, which needs a second machine."""
    cpu.machine()
    folder = tmp_path_factory.mktemp("guide")
    (folder / "examples").symlink_to(ROOT / "examples")
    text = re.sub(r"### Train\n.*?\n## ", "", (ROOT / "docs/guide.md").read_text(), flags=re.DOTALL)
    kernel = (ROOT / "examples/kernels/edge_dot_cpu.py").read_text()
    printed = ""
    with ScriptedModel(by_turn(chat(submit(kernel)), DONE)) as model:
        for language, block in re.findall(r"```(\w+)\n(.*?)```", text.replace(MODEL_URL, model.url), re.DOTALL):
            if language == "text":
                assert block in printed
            else:
                printed = run_commands(block, folder) if language == "sh" else run_python(["-c", block], folder)
    return folder


def test_the_guides_rollout_is_scored(after_the_guide):
    [run] = report_run(after_the_guide / "runs/first").runs
    assert run.statuses == {"correct": 4}


def test_the_guides_transcripts_become_datasets(after_the_guide):
    assert sorted(load_export(after_the_guide / "rewards.parquet")["status"]) == ["correct", "incorrect"]
    assert [len(load_export(after_the_guide / name)) for name in ("sft.jsonl", "pairs.parquet")] == [1, 1]


def test_the_example_of_a_reward_runs(after_the_guide):
    (after_the_guide / "my_rewards.py").write_text(python_blocks("CONTRIBUTING.md", "Add a reward")[0])
    [command] = re.findall(r"^PYTHONPATH=\. (.*)", (ROOT / "CONTRIBUTING.md").read_text(), re.MULTILINE)
    [run] = json.loads(run_commands(f"{command} --json", after_the_guide))["runs"]
    assert 0 < run["mean_reward"]["value"] <= 0.5


def test_the_example_of_a_tool_runs(cpu, tmp_path):
    module, call = python_blocks("CONTRIBUTING.md", "Add a tool")
    (tmp_path / "my_tools.py").write_text(module)
    variables = os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT}"}
    output = subprocess.check_output([sys.executable, "-c", call], cwd=ROOT, env=variables, text=True)
    assert output.startswith("Status: correct.")


def test_the_example_of_the_built_in_tools_runs(cpu):
    cpu.machine()
    output = run_python(["-c", example("docs/tools.md")], ROOT)
    assert output.startswith("Compiled without errors.") and "torch.Size([1000])" in output and "A call takes" in output


def test_the_readmes_example_runs(cpu):
    cpu.machine()
    output = subprocess.check_output([sys.executable, "-c", example("README.md")], cwd=ROOT, text=True)
    assert output.startswith("Correct.")


def test_the_readmes_commands_run(cpu, tmp_path):
    """On the CPU target, and with a scripted model that gives up at once."""
    cpu.machine()
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    write_rows(tmp_path / "old_transcripts/first.jsonl", submitting("class ModelNew(:", task_id="edge_dot@small"))
    commands = re.findall(r"^agent-env (.*)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert len(commands) > 5
    with ScriptedModel(by_turn(DONE)) as model:
        for command in commands:
            words = command.replace(MODEL_URL, model.url).replace("_cuda.py", "_cpu.py").split()
            words += ["--device", "cpu", "--sandbox", "local"] * (words[0] in ("doctor", "score", "rollout", "rescore"))
            run_python(["-m", "agent_env", *words], tmp_path)
    assert "forward_kinematics@small" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "pairs.parquet").exists()


def test_the_example_of_a_rollout_runs(cpu, tmp_path):
    cpu.machine()
    with ScriptedModel(by_turn(DONE)) as model:
        command = [sys.executable, "-m", "examples.rollout", model.url, "m", tmp_path, "--device", "cpu"]
        summary = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert summary["measured"] == summary["episodes"] > 2


def test_the_example_task_and_its_card_are_fit(cpu, tmp_path):
    (tmp_path / "row_mean.py").write_text(example("docs/tasks.md"))
    (tmp_path / "row_mean.toml").write_text(example("docs/tasks.md", "toml"))
    assert "row_mean@50000x1000" in [task.id for task in list_tasks(tmp_path, sizes="all")]
    assert cpu.validate(f"{tmp_path}/row_mean.py@small").status == "correct"


def test_the_example_of_a_normal_form_is_fit(cpu):
    verdict = cpu.validate(Task(id="top", domain="docs", source=example("docs/tasks.md", number=1)))
    assert verdict.status == "correct", verdict.feedback


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if heading else []
        assert heading in ["", *(title.lower().replace("`", "").replace(" ", "-") for title in titles)], (file, heading)


@pytest.mark.parametrize(("record", "page"), [(Limits, "sandbox.md"), (Verdict, "verdicts.md")])
def test_every_field_is_described(record, page):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in record.model_fields if f"`{name}`" not in text] == []


def test_every_public_name_exists_and_is_described():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in agent_env.__all__ if not getattr(agent_env, name) or name not in text] == []
