"""The plugin that keeps workers out of `make test-quick`."""

import subprocess
import sys

import pytest

from tests.kernels import ROOT
from tests.rigs.quick import ADVICE

TESTS = """
import subprocess, sys
import pytest

@pytest.fixture(scope="module")
def checked():
    subprocess.run([sys.executable, "-m", "agent_env", "doctor", "--device", "cpu"])

@pytest.fixture
def envs(): pass

def test_hides_a_worker_in_a_fixture_and_a_process(checked): pass

def test_starts_nothing(): pass

def test_has_a_slow_fixture(envs): pass
"""


@pytest.mark.slow
def test_a_test_that_starts_a_worker_fails_until_it_is_marked(tmp_path):
    (file := tmp_path / "test_some.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "tests.rigs.quick", "-m", "not slow", file]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert ADVICE in output and "1 passed, 1 deselected" in output and "1 error" in output, output
