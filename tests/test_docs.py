import json
import os
import re
import subprocess
import sys

import pytest

import agent_env
from agent_env import Limits, Task, Verdict, list_tasks
from tests.kernels import ROOT
from tests.rigs.scripted_model import ScriptedModel, by_turn
from tests.rollouts.replies import DONE
from tests.transcripts.samples import submitting, write_rows

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def example(page, language="python", number=0):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[number]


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
            words = command.replace("http://localhost:8000/v1", model.url).replace("_cuda.py", "_cpu.py").split()
            words += ["--device", "cpu", "--sandbox", "local"] * (words[0] in ("doctor", "score", "rollout", "rescore"))
            variables = os.environ | {"PYTHONPATH": str(ROOT)}
            subprocess.run([sys.executable, "-m", "agent_env", *words], cwd=tmp_path, env=variables, check=True)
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
