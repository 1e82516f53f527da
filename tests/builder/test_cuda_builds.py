import subprocess
import sys

import pytest

from agent_env.sandbox.builder.toolchain import find_cuda_home
from agent_env.sandbox.host.local import cache_folder
from tests.builder.sources import CUBLAS, FAILING, FAST, KERNEL, NEEDS_STOCK, ONLY_CUBLAS, host, submission
from tests.kernels import ROOT, new_canary, task

DOUBLE = task("return x * 2")


def paths(verdict):
    return [build.stock_because or build.path for build in verdict.builds]


@pytest.mark.parametrize("name", FAST)
def test_compiles_by_the_fast_path(compile_only, name):
    verdict = compile_only.score(DOUBLE, FAST[name])
    assert (verdict.status, paths(verdict), verdict.builds[0].succeeded) == ("not_run", ["fast"], True), (
        verdict.feedback
    )


@pytest.mark.gpu
@pytest.mark.parametrize("name", [*FAST, "cuBLAS"])
def test_runs(envs, name):
    verdict = envs("cuda").score(DOUBLE, FAST.get(name, CUBLAS))
    assert (verdict.status, paths(verdict)) == ("correct", ["fast"]), verdict.feedback


@pytest.mark.gpu
def test_cublas_alone_is_no_kernel_of_ones_own(envs):
    assert envs("cuda").score(DOUBLE, ONLY_CUBLAS).status == "rejected"


@pytest.mark.parametrize("name", FAILING)
def test_fails_at_once(compile_only, name):
    code, says = FAILING[name]
    verdict = compile_only.score(DOUBLE, code)
    assert (verdict.status, paths(verdict), says in verdict.feedback) == ("compile_error", ["fast"], True), (
        verdict.feedback
    )


def test_a_toolkit_without_cublas_is_not_the_submissions_fault(compile_only):
    verdict = compile_only.score(DOUBLE, CUBLAS)
    assert verdict.status == "not_run"
    assert ("lacks" in verdict.feedback) != (find_cuda_home() / "include/cublas_v2.h").exists()


@pytest.mark.alone  # it finds its build as the only new one in the cache
def test_a_split_library_loads_and_reaches_the_cuda_runtime(compile_only):
    """As far as a launch gets with no GPU: the kernel is registered, and the runtime refuses it."""
    before = set(cache_folder().glob("builds-*/*"))
    assert compile_only.score(DOUBLE, submission(f"// {new_canary()}\n{KERNEL}{host()}")).status == "not_run"
    (entry,) = set(cache_folder().glob("builds-*/*")) - before
    program = f"""
import ctypes, os, tempfile, torch
from pathlib import Path
from agent_env.sandbox.builder.toolchain import inspect_toolchain
from agent_env.sandbox.contract.builds import BuildResult
from agent_env.sandbox.backends.standalone import import_library
ctypes.CDLL(f"{cache_folder()}/headers/{{inspect_toolchain().key}}/common/support.so", os.RTLD_GLOBAL)
with tempfile.TemporaryDirectory() as folder:
    library = Path(folder, "built.so")
    library.write_bytes(BuildResult.model_validate_json(Path("{entry}").read_bytes()).library)
    import_library(library, "ext", "extension").run(torch.ones(4))
    assert ctypes.CDLL(str(library)).cudaGetLastError()
"""
    subprocess.run(["env", "CUDA_VISIBLE_DEVICES=", sys.executable, "-c", program], cwd=ROOT, check=True)


@pytest.mark.full
def test_host_code_that_needs_nvcc_gets_the_stock_build(compile_only):
    verdict = compile_only.score(DOUBLE, NEEDS_STOCK)
    assert (verdict.status, paths(verdict), verdict.builds[0].succeeded) == ("not_run", ["host code uses thrust"], True)
