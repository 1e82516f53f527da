"""Compiling runners are forked with Inductor imported, and nothing else is."""

import os
import signal

import pytest

from agent_env import KernelEnv
from tests.kernels import new_canary, solution, task
from tests.rigs.processes import parents, wait_until

pytestmark = pytest.mark.slow

# What a process was forked with is frozen, so the collector doesn't list it.
NOTES_ITS_ORIGIN = """
import functools, gc, os, sys
def backend(graph, inputs):
    inductor = sys.modules["torch._inductor.compile_fx"]
    print(os.getppid(), all(each is not inductor for each in gc.get_objects()), file=open({!r}, "w"))
    return graph
torch.compile = functools.partial(torch.compile, backend=backend)  # {}
"""
STARTS_CUDA = """
import sys
if "serve" in sys.orig_argv:
    import torch
    torch.cuda.is_initialized = lambda: sys._getframe(1).f_code.co_name == "preload_inductor"
"""
WITHOUT_INDUCTOR = solution("import sys; assert 'torch._inductor.compile_fx' not in sys.modules; return affine(x, 2)")


def compiled_in(env, folder):
    """The zygote of a runner that compiled a new task, and whether that runner had Inductor from it."""
    reference = task("return x * 2", extra=NOTES_ITS_ORIGIN.format(str(note := folder / "note"), new_canary()))
    verdict = env.score(reference, WITHOUT_INDUCTOR)
    assert (verdict.status, verdict.baseline_mode) == ("correct", "compile"), verdict.feedback
    zygote, inherited = note.read_text().split()
    return int(zygote), inherited == "True"


def test_inductor_is_imported_once_and_its_zygote_ends_with_the_worker(cpu, tmp_path):
    with KernelEnv(device="cpu", sandbox="none", baseline="compile") as env:
        zygote, inherited = compiled_in(env, tmp_path)
        assert inherited and compiled_in(env, tmp_path) == (zygote, True)
        os.kill(zygote, signal.SIGKILL)
        successor, inherited = compiled_in(env, tmp_path)
        assert inherited and successor != zygote
    wait_until(lambda: successor not in parents())


def test_where_the_import_starts_cuda_each_runner_imports_it(cpu, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(STARTS_CUDA)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with KernelEnv(device="cpu", sandbox="none", baseline="compile") as env:
        assert not compiled_in(env, tmp_path)[1]
