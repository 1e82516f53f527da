"""Triton's builder, which needs no GPU."""

import os
import subprocess
import sys
import zipfile

import pytest

from agent_env.env import run_job
from agent_env.jobs import CompileJob, RunJob
from agent_env.sandbox.contract.control import control_code, control_task
from agent_env.tasks.catalog import load_task
from tests.kernels import ROOT
from tests.languages.examples import EXAMPLES, needs

pytestmark = needs("triton")
KNOWN_GOOD = control_code("triton")
GLUON = """
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

@gluon.jit
def in_gluon(x, out):
    at = gl.program_id(0) * 128 + gl.arange(0, 128, layout=gl.BlockedLayout([1], [32], [4], [0]))
    gl.store(out + at, gl.load(x + at) * gl.load(x + at) + 1)

class ModelNew(torch.nn.Module):
    def forward(self, x):
        assert x.is_cuda and x.device.type == "cuda"
        with torch.cuda.device(x.device):
            out = torch.empty(x.shape, device="cuda")
            in_gluon[(len(x) // 128,)](x.cuda(), out.to(x.device))
        return out
"""
# Each half is a process with a home of its own, as a builder and a runner are.
HANDOVER = """
import pathlib, sys, types, triton
from agent_env.sandbox.backends.base import BuildLog
from agent_env.sandbox.backends.triton import Triton
from agent_env.sandbox.contract.builds import BuildRequest
from agent_env.sandbox.contract.control import control_task

packed, hits = pathlib.Path(sys.argv[1]), []
Triton("triton", BuildLog({}, loads=True, caches={"triton": packed.read_bytes()})).install()
triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
request = BuildRequest(dry_run=True, files={"submission.py": sys.argv[2], "task.py": control_task().source})
packed.write_bytes(Triton.compile(types.SimpleNamespace(request=request, capability="9.0", multiprocessors=1)).library)
print(hits)
"""


def compiled(env, code, task=None, **options):
    return run_job(env, CompileJob(task=task or control_task(), kernel_code=code, **options))


def hits_of(home, packed, code):
    """Whether each kernel was in the cache."""
    home.mkdir()
    packed.touch()
    variables = os.environ | {"HOME": str(home), "PYTHONPATH": f"{ROOT}:{os.environ.get('PYTHONPATH', '')}"}
    printed = subprocess.check_output([sys.executable, "-c", HANDOVER, packed, code], cwd=home, env=variables)
    home.rename(f"{home}.gone")
    return printed.decode().strip()


@pytest.mark.parametrize(("assembly", "instruction"), [("ptx", ".entry square_plus_one"), ("sass", "FFMA")])
def test_it_is_compiled_without_the_device(compile_only, assembly, instruction):
    result = compiled(compile_only, KNOWN_GOOD, assembly=assembly)
    assert (result.status, result.stopped_by, result.device_s) == ("correct", "", 0), result.cause
    assert [(each.name, each.registers > 0) for each in result.resources] == [("square_plus_one", True)]
    assert instruction in result.assembly["square_plus_one"]


def test_it_is_imported_before_a_submission_and_keeps_its_cache_in_that_ones_home(cpu):
    code = "import os, sys; exit(os.path.relpath(sys.modules['triton'].knobs.cache.dir, os.environ['HOME']))"
    assert cpu.score(control_task(), code).cause.startswith("SystemExit: .triton/cache")


def test_a_script_can_compile_with_a_triton_of_its_own(cpu):
    script = f"""{KNOWN_GOOD}
from types import SimpleNamespace
target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
calls = dict(get_current_target=lambda: target, get_current_device=lambda: 0, get_current_stream=lambda _: 0)
triton.runtime.driver.set_active(SimpleNamespace(**calls))
print(square_plus_one.warmup(torch.ones(8), torch.ones(8), 8, BLOCK=8, grid=(1,)).name)
"""
    result = run_job(cpu, RunJob(task=control_task(), kernel_code=script))
    assert result.output.split()[-1:] == ["square_plus_one"], result.cause


def test_the_autotuners_configs_are_all_compiled(compile_only):
    result = compiled(compile_only, EXAMPLES["triton", "edge_dot"].read_text(), load_task("edge_dot"))
    assert [each.name for each in result.resources] == ["edge_dot_kernel"] * 2, (result.cause, result.stopped_by)


def test_gluon_is_compiled_and_its_tensors_seem_to_be_on_the_gpu(compile_only):
    result = compiled(compile_only, GLUON)
    assert ([each.name for each in result.resources], result.stopped_by) == (["in_gluon"], ""), result.cause


@pytest.mark.parametrize(
    ("right", "wrong", "says"),
    [
        ("value * value + 1", "value * valeu", "line 10: NameError"),
        ("tl.arange(0, BLOCK)", "tl.arange(0, 1000)", "line 8: ValueError: arange's range must be a power of 2"),
        ("value * value + 1", "tl.sum(value, 3)", "line 10: "),
        ("value * value + 1", "torch.sigmoid(value)", "line 10: RuntimeError: Unsupported function"),
        ("value * value + 1", "triton.exp(value)", "line 10: AttributeError"),
    ],
)
@pytest.mark.parametrize("on_a_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_an_error_is_at_the_models_own_line(compile_only, envs, on_a_gpu, right, wrong, says):
    verdict = (envs("cuda") if on_a_gpu else compile_only).score(control_task(), KNOWN_GOOD.replace(right, wrong))
    assert (verdict.status, verdict.cause.startswith(says), wrong in verdict.cause) == ("compile_error", True, True), (
        verdict.cause
    )


def test_pytorchs_operators_may_come_before_a_launch(compile_only):
    before = "x = torch.nn.Conv1d(1, 2, 3).cuda()(x[None]).softmax(-1) + torch.ones(1, device=x.device)\n        out ="
    result = compiled(compile_only, KNOWN_GOOD.replace("out =", before))
    assert (result.compiled, result.stopped_by) == (1, "")


def test_code_that_needs_values_is_not_held_to_be_wrong(compile_only):
    result = compiled(compile_only, KNOWN_GOOD.replace("return out", "return out * out[0].item()"))
    assert (result.status, result.compiled) == ("correct", 1)
    assert "line 17, in forward" in result.stopped_by


@pytest.mark.slow
def test_the_builders_made_up_times_are_not_handed_to_the_autotuner(tmp_path):
    configs = "[triton.Config({'BLOCK': size}) for size in (1024, 2048)]"
    code = KNOWN_GOOD.replace("@triton.jit", f"@triton.autotune({configs}, ['n'], cache_results=True)\n@triton.jit")
    assert hits_of(tmp_path / "home", tmp_path / "packed", code.replace(", BLOCK=1024", "")) == "[False, False]"
    assert [name for name in zipfile.ZipFile(tmp_path / "packed").namelist() if "autotune" in name] == []


def test_a_large_layer_is_not_drawn(compile_only):
    check = "torch.nn.init.normal_(weights := torch.zeros(2048, 1024)); assert not weights.any()\n        out ="
    result = compiled(compile_only, KNOWN_GOOD.replace("out =", check))
    assert (result.compiled, result.stopped_by) == (1, "")


def test_a_builder_that_dies_is_not_said_to_have_found_no_kernel(compile_only):
    result = compiled(compile_only, KNOWN_GOOD.replace("return out", "__import__('os')._exit(3)"))
    assert "exited with code 3" in result.stopped_by


@pytest.mark.slow
def test_a_runner_finds_what_the_builder_compiled(tmp_path):
    hits = [hits_of(tmp_path / name, tmp_path / "packed", KNOWN_GOOD) for name in ("builder", "runner")]
    assert hits == ["[False]", "[True]"]
