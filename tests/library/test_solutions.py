"""The example solutions, and each with one planted mistake."""

import tomllib
from pathlib import Path

import pytest

from agent_env import list_tasks
from tests.kernels import SOLUTIONS

MISTAKES = tomllib.loads(Path(__file__).with_name("mistakes.toml").read_text())
each_solution = pytest.mark.parametrize("name", SOLUTIONS)


def with_its_mistake(name):
    return SOLUTIONS[name].read_text().replace(MISTAKES[name]["right"], MISTAKES[name]["wrong"])


def test_each_domain_has_two_solutions_and_each_has_a_mistake():
    tasks = list_tasks()
    solved = [task for task in tasks if task.id in SOLUTIONS]
    assert {task.id: task.domain for task in solved} == {name: path.parent.name for name, path in SOLUTIONS.items()}
    assert all(sum(each.domain == task.domain for each in solved) >= 2 for task in tasks)
    assert {task.split for task in solved} == {"train"}
    assert [name for name, path in SOLUTIONS.items() if path.read_text().count(MISTAKES[name]["right"]) != 1] == []


@pytest.mark.full
@each_solution
def test_a_solution_and_its_mistake_compile_by_the_fast_path(compile_only, name):
    for verdict in compile_only.score_many([(name, SOLUTIONS[name].read_text()), (name, with_its_mistake(name))]):
        assert (verdict.status, [build.path for build in verdict.builds]) == ("not_run", ["fast"]), verdict.feedback


@pytest.mark.gpu
@each_solution
def test_a_solution_is_correct_and_its_mistake_is_not(envs, name):
    code = SOLUTIONS[name].read_text()
    verdicts = envs("cuda").score_many([(name, code), (f"{name}@small", code), (name, with_its_mistake(name))])
    assert [each.status for each in verdicts] == ["correct", "correct", "incorrect"], [v.feedback for v in verdicts]
