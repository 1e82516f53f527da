import pytest

from agent_env import list_tasks
from agent_env.env import run_job
from agent_env.jobs import RunJob
from agent_env.sandbox.contract.control import control_code, control_task
from agent_env.tasks.catalog import load_task
from tests.languages.examples import EXAMPLES, MISTAKES, needs, with_its_mistake

each_example = pytest.mark.parametrize(
    ("language", "name"), [pytest.param(*key, marks=needs(key[0])) for key in EXAMPLES]
)
# Triton's interpreter runs a kernel on the CPU. It can't time one, so the autotuner is given its first config.
INTERPRETED = """
import os, pathlib
os.environ["TRITON_INTERPRET"] = "1"
import torch, triton, task
tune = triton.autotune
triton.autotune = lambda configs, key: tune(configs[:1], key)
for name, code in {codes!r}.items():
    pathlib.Path(name + ".py").write_text(code)
    models = []
    for kind in task.Model, __import__(name).ModelNew:
        torch.manual_seed(0)
        models.append(kind(*task.get_init_inputs()))
    inputs = task.get_inputs()
    pairs = zip(*(torch.utils._pytree.tree_leaves(model(*inputs)) for model in models), strict=True)
    bounds = {{torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.int8: 0}}
    print(name, all(torch.allclose(a, b, bounds[a.dtype], bounds[a.dtype]) for a, b in pairs))
"""


def test_each_solves_a_training_task_and_has_a_mistake():
    assert {name for _, name in EXAMPLES} <= {task.id for task in list_tasks() if task.split == "train"}
    assert [key for key, path in EXAMPLES.items() if path.read_text().count(MISTAKES[key[0]][key[1]][0]) != 1] == []


@pytest.mark.full
@each_example
def test_each_compiles_for_the_h100(compile_only, language, name):
    verdict = compile_only.score(name, EXAMPLES[language, name].read_text())
    assert (verdict.status, "compiled, without errors" in verdict.cause) == ("not_run", True), verdict.feedback


@pytest.mark.full
@needs("triton")
@pytest.mark.parametrize("name", MISTAKES["triton"])
def test_in_tritons_interpreter_each_is_right_and_its_mistake_is_not(cpu, name):
    codes = {"solution": EXAMPLES["triton", name].read_text(), "mistake": with_its_mistake("triton", name)}
    result = run_job(cpu, RunJob(task=load_task(f"{name}@small"), kernel_code=INTERPRETED.format(codes=codes)))
    assert result.output.split()[-4:] == ["solution", "True", "mistake", "False"], (result.cause, result.output)


@pytest.mark.gpu
@each_example
def test_each_is_correct_and_its_mistake_is_not(envs, language, name):
    code = EXAMPLES[language, name].read_text()
    submissions = [(name, code), (f"{name}@small", code), (name, with_its_mistake(language, name))]
    verdicts = envs("cuda", language=language).score_many(submissions)
    print(*(f"{each.total_s:.1f} s: {each.feedback}" for each in verdicts), sep="\n")
    assert [(each.status, each.left_share) for each in verdicts] == [
        ("correct", 0),
        ("correct", 0),
        ("incorrect", None),
    ]


@pytest.mark.gpu
@pytest.mark.parametrize("asked", ["cuda", "triton"])
def test_only_the_language_that_is_asked_for_is_own_work(envs, asked):
    task = control_task().model_copy(update={"id": "not_the_control"})
    verdicts = {
        language: envs("cuda", language=asked).score(task, control_code(language)) for language in ("cuda", "triton")
    }
    print(*(each.feedback for each in verdicts.values()), sep="\n")
    assert {language: each.status for language, each in verdicts.items()} == {
        language: "correct" if language == asked else "rejected" for language in verdicts
    }
