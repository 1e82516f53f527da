"""A trace that fails is the submission's fault only if a control can be traced."""

import os

import pytest

from agent_env import KernelEnv
from tests.kernels import solution, task

BROKEN = """
import sys
if "agent_env.sandbox.worker" in sys.orig_argv:
    from agent_env.sandbox.attribution.trace import TraceMemory
    import os
    read = TraceMemory.read
    TraceMemory.read = lambda *arguments: None if os.path.exists({flag!r}) else read(*arguments)
"""


@pytest.mark.slow
def test_a_tracer_that_fails_for_everyone_leaves_the_submission_unmeasured(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(BROKEN.format(flag=str(flag := tmp_path / "broken")))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]))
    double, code = task("return x * 2"), solution("return affine(x, 2)")
    with KernelEnv(device="cpu", sandbox="local", reuse="builds") as env:
        assert env.score(double, code).status == "correct"
        flag.touch()
        verdict = env.score(double, code)
        assert (verdict.status, verdict.reward, "can't be traced" in verdict.cause) == ("infra_error", None, True)
        flag.unlink()
        assert env.score(double, code).status == "correct"
