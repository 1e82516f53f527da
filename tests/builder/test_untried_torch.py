import logging
import os
import shutil

import pytest

from agent_env import KernelEnv
from tests.kernels import behaviour, drift_task

# As a torch would whose headers had changed under the fast path.
COMPILER = """#!/bin/sh
case "$*" in *binding.cpp*|*c++-header*) echo "error: no such member" >&2; exit 1;; esac
exec {} "$@"
"""


@pytest.fixture(autouse=True)
def untried(cpu, tmp_path, monkeypatch):
    """Workers inherit the import path."""
    cpu.machine()
    (tmp_path / "sitecustomize.py").write_text(
        "from agent_env.sandbox.builder import toolchain\ntoolchain.TRIED_TORCH = ()"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def scored(caplog):
    with caplog.at_level(logging.INFO, "agent_env"), KernelEnv(device="cpu", sandbox="local", reuse="builds") as env:
        verdict = env.score(drift_task(), behaviour())
    assert verdict.status == "correct", verdict.feedback
    return verdict.builds[0]


def test_a_fast_path_that_proves_itself_is_kept(caplog):
    assert scored(caplog).path == "fast"
    assert "known kernel" not in caplog.text


@pytest.mark.full
def test_a_fast_path_that_fails_steps_aside(caplog, tmp_path, monkeypatch):
    (compiler := tmp_path / "bin/c++").parent.mkdir()
    compiler.write_text(COMPILER.format(shutil.which("c++")))
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("AGENT_ENV_CACHE", str(tmp_path / "cache"))
    assert "fails a known kernel" in scored(caplog).stock_because
    assert "Builds will take a minute each" in caplog.text
