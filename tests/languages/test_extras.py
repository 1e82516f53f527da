"""TileLang and CuTe DSL, as far as they go with no GPU."""

import json
import os
import subprocess
import sys

import pytest

from agent_env.env import run_job
from agent_env.jobs import CompileJob
from agent_env.sandbox.contract.control import control_code, control_task
from tests.kernels import ROOT
from tests.languages.examples import needs

# The line of the prompt's example that computes.
LINES = {"tilelang": 12, "cute_dsl": 10}
NAMES = """
import json, pathlib, sys, types
from agent_env.sandbox.backends.base import BuildLog
from agent_env.sandbox.backends.registry import backends
from agent_env.sandbox.contract.builds import BuildRequest
from agent_env.sandbox.contract.control import control_code, control_task

name = sys.argv[1]
code = control_code(name).replace("def forward(self, x):", "def forward(self, x):\\n        globals()['kept'] = self")
request = BuildRequest(dry_run=True, assembly="ptx", files={"submission.py": code, "task.py": control_task().source})
backend = backends()[name](name, BuildLog({}, loads=True))
result = backend.compile(types.SimpleNamespace(request=request, capability="9.0", multiprocessors=1))
pathlib.Path("names").write_text(json.dumps([sorted(backend.jit_kernels()), sorted(result.assembly)]))
"""
each_language = pytest.mark.parametrize("language", [pytest.param(name, marks=needs(name)) for name in LINES])


@each_language
@pytest.mark.parametrize(("assembly", "instruction"), [("ptx", "ld.global"), ("sass", "FFMA")])
def test_the_prompts_example_compiles(compile_only, language, assembly, instruction):
    result = run_job(
        compile_only, CompileJob(task=control_task(), kernel_code=control_code(language), assembly=assembly)
    )
    assert (result.status, result.compiled, result.stopped_by) == ("correct", 1, ""), result.cause
    assert [instruction in text for text in result.assembly.values()] == [True], result.assembly


@each_language
def test_an_error_is_at_the_models_own_line(compile_only, language):
    verdict = compile_only.score(control_task(), control_code(language).replace("] + 1", "] + one"))
    assert (verdict.status, verdict.cause.partition(":")[0]) == ("compile_error", f"line {LINES[language]}"), (
        verdict.cause
    )
    assert "one" in verdict.cause.partition("\n")[0]


@each_language
@pytest.mark.slow
def test_a_runner_knows_its_kernels_by_the_names_in_their_binaries(language, tmp_path):
    variables = os.environ | {"HOME": str(tmp_path), "PYTHONPATH": f"{ROOT}:{os.environ.get('PYTHONPATH', '')}"}
    subprocess.run([sys.executable, "-c", NAMES, language], cwd=tmp_path, env=variables, check=True)
    known, in_binaries = json.loads((tmp_path / "names").read_text())
    assert known == in_binaries != []
