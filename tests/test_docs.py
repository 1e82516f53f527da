import re
import subprocess
import sys

import pytest

import agent_env
from agent_env import Limits, Task, Verdict
from tests.kernels import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def python_example(page):
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_readmes_example_runs(cpu):
    cpu.machine()
    output = subprocess.check_output([sys.executable, "-c", python_example("README.md")], cwd=ROOT, text=True)
    assert output.startswith("Correct.")


def test_the_example_task_is_fit(cpu):
    assert cpu.validate(Task(id="example", domain="docs", source=python_example("docs/tasks.md"))).status == "correct"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        titles = re.findall(r"^#+ (.*)", (page.parent / file if file else page).read_text(), re.MULTILINE)
        assert heading in ["", *(title.lower().replace("`", "").replace(" ", "-") for title in titles)], (file, heading)


@pytest.mark.parametrize(("record", "page"), [(Limits, "sandbox.md"), (Verdict, "verdicts.md")])
def test_every_field_is_described(record, page):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in record.model_fields if f"`{name}`" not in text] == []


def test_every_public_name_exists_and_is_described():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in agent_env.__all__ if not getattr(agent_env, name) or name not in text] == []
