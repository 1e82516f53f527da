"""Asking for a language."""

import pytest

from agent_env import InputError, KernelEnv
from agent_env.env import settings_of
from agent_env.records import Machine
from agent_env.sandbox.builder.toolchain import find_cuda_home
from agent_env.sandbox.contract.control import control_code
from agent_env.sandbox.contract.languages import LANGUAGES
from agent_env.tools.prompt import describe_machine
from tests.languages.examples import needs
from tests.rollouts.named_scorer import NamedScorer
from tests.runs.samples import TASK


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_prompt_has_its_example_and_its_rule(language):
    with NamedScorer().installed(), KernelEnv(language=language) as env:
        system, user = (message["content"] for message in env.reset(TASK).messages)
        assert settings_of(env).for_a_run()["language"] == language
    assert control_code(language).strip() in system and "counts as library work. This example" in system
    assert f"with your own {LANGUAGES[language].title} kernels" in user


@pytest.mark.parametrize(
    ("options", "says"),
    [({"language": "triton", "device": "cpu"}, "is for the GPU"), ({"language": "rust"}, "'triton'")],
)
def test_a_wrong_choice_is_named(options, says):
    with pytest.raises(InputError, match=says):
        KernelEnv(**options)


def test_the_specs_list_those_that_are_there():
    machine = Machine(sandbox="none", gpu=None, cpu="", torch="", compiler="", cuda="13", languages={"triton": "3.6"})
    assert "Languages: Triton 3.6\n" in describe_machine(machine, "cuda")


@pytest.mark.slow
@pytest.mark.skipif(not (needs("cutlass").args[0] and find_cuda_home()), reason="needs nvcc, and no CUTLASS")
def test_one_that_the_machine_lacks_is_unmeasured_only_if_it_was_asked_for(compile_only):
    with KernelEnv(language="cutlass", sandbox="local", reuse="builds") as env:
        asked = env.score("edge_dot", control_code("cutlass"))
    assert (asked.status, asked.reward, "doesn't have CUTLASS" in asked.cause) == ("not_run", None, True)
    assert compile_only.score("edge_dot", control_code("cutlass")).reward == 0


@needs("cutlass")
def test_cutes_headers_are_at_hand(compile_only):
    verdict = compile_only.score("edge_dot", control_code("cutlass"))
    assert (verdict.status, [build.path for build in verdict.builds]) == ("not_run", ["fast"]), verdict.feedback
