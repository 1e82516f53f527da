import ast
import os
import subprocess
import sys
from collections import defaultdict
from itertools import islice

import pytest

from agent_env import Task
from agent_env.generation.domains import DOMAINS
from agent_env.generation.generator import Generator
from agent_env.generation.likeness import Benchmark
from agent_env.generation.sizing import LEAST_US, MOST_US, estimate
from agent_env.tasks.fingerprints import computation_of
from agent_env.tasks.sizes import SizedSource
from agent_env.tools.writes.analysis import written_inputs
from tests.generation.effects import idle_parts
from tests.kernels import ROOT, task
from tests.library.footprint import footprint
from tests.library.test_sizes import faults_of


@pytest.fixture(scope="module")
def generated():
    return list(islice(Generator(0), 400))


@pytest.fixture(scope="module")
def tasks(generated):
    return [each.family.task for each in generated]


@pytest.fixture(scope="module")
def one_of_each_domain(generated):
    return list({each.family.task.domain: each.family for each in generated}.values())


@pytest.mark.slow
def test_the_seed_alone_decides_the_tasks(tasks):
    code = "import itertools; from agent_env.generation.generator import Generator\n"
    code += "print(*(each.family.task.id for each in itertools.islice(Generator(0), 200)))"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": "7"})
    assert printed.decode().split() == [each.id for each in tasks[:200]]
    assert next(iter(Generator(1))).family.task not in tasks


def test_all_differ_in_more_than_their_numbers_and_every_kind_occurs(tasks):
    assert len({computation_of(each.source) for each in tasks}) == len({each.id for each in tasks}) == len(tasks)
    assert {each.domain for each in tasks} == set(DOMAINS)
    assert {each.difficulty for each in tasks} == {"easy", "medium", "hard"}
    page = (ROOT / "docs/library.md").read_text() + (ROOT / "docs/generated-tasks.md").read_text()
    labels = {label for each in tasks for label in each.labels}
    assert labels >= {"float16", "bfloat16", "float8", "integer", "strided", "in_place", "multi_output"}
    assert [name for name in (*labels, *DOMAINS) if f"`{name}`" not in page] == []


def test_no_structure_is_in_both_splits_whatever_the_seed(generated):
    splits = defaultdict(list)
    for family, draft in [*generated, *islice(Generator(1), 400)]:
        splits[tuple(draft.outline)].append(family.task.split)
        splits[computation_of(family.task.source)].append(family.task.split)
    assert sum(len(each) > 1 for each in splits.values()) > 5
    assert all(len(set(each)) == 1 for each in splits.values())
    assert 20 < sum(each.family.task.split == "test" for each in generated) < 80


def test_the_estimated_bound_is_worth_timing(generated):
    for (default, sizes), draft in generated:
        numbers = dict(zip(sizes.names, SizedSource(default.source, sizes.names, ()).written, strict=True))
        assert LEAST_US <= estimate(draft, numbers).us <= MOST_US


def test_a_docstring_states_each_and_the_prompt_names_what_it_writes(tasks):
    for each in tasks:
        [model] = [node for node in ast.parse(each.source).body if isinstance(node, ast.ClassDef)]
        assert len(ast.get_docstring(model).split()) > 3, each.source
        assert bool(written_inputs(each.source)) == ("in_place" in each.labels), each.source


@pytest.mark.slow
def test_a_linter_finds_nothing_unused_undefined_or_too_long(tasks, tmp_path):
    for each in tasks:
        (tmp_path / f"{each.id}.py").write_text(each.source)
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=E,F,ARG", "--line-length=120", tmp_path]
    assert (done := subprocess.run(command, capture_output=True, text=True)).returncode == 0, done.stdout[:3000]


@pytest.mark.slow
def test_no_input_parameter_or_line_can_be_left_out(generated):
    small = [each.family.instances("small")[0] for each in generated[:60]]
    assert {each.source: idle for each in small if (idle := idle_parts(each.source))} == {}


def test_an_idle_line_would_be_found():
    collapsing = task("y = x * w; return F.layer_norm(y, (64,))", "torch.randn(9, 64), torch.rand(9, 1) + 1", "x, w")
    assert idle_parts(collapsing.source) == ["the input w", "the line `y = x * w`, for x"]


@pytest.mark.slow
def test_both_sizes_fit_and_are_labelled_truly(one_of_each_domain):
    instances = [each for family in one_of_each_domain for each in family.instances()]
    assert [fault for each in instances for fault in faults_of(each, footprint(each))] == []


@pytest.mark.slow
def test_a_worker_admits_them_at_the_small_size(cpu, one_of_each_domain):
    verdicts = [cpu.validate(family.instances("small")[0]) for family in one_of_each_domain[::4]]
    assert {each.task_id: each.cause for each in verdicts if each.status != "correct"} == {}


def test_a_near_copy_is_known_however_it_is_spelt():
    layers = "self.fc = nn.Linear(8, 8); self.act = nn.GELU(); self.norm = nn.LayerNorm(8)"
    benchmark = Benchmark([task("return self.norm(self.act(self.fc(x)))", init=layers).source, "not Python"])
    for forward, is_near in {
        "return F.layer_norm(F.gelu(x.float() @ w).view(-1, 8), (8,)).half()": True,
        "return F.layer_norm(F.gelu(x @ w), (8,)) + r": True,
        "return F.layer_norm(F.relu(x @ w), (8,))": False,
        "return F.gelu(x).cumsum(1)": False,
    }.items():
        assert benchmark.has_near_copy_of(task(forward).source) == is_near, forward


def test_near_copies_are_replaced(tasks):
    generator = Generator(0, unlike=[Task(id="a", domain="b", source=tasks[0].source)])
    assert tasks[0] not in [each.family.task for each in islice(generator, 5)] and generator.near_copies >= 1
