import os
import shutil

import pytest

from tests.rigs.ray_cluster import run_enclosed


@pytest.mark.skipif(os.getuid() != 0 or not shutil.which("ip"), reason="a network namespace needs root and iproute2")
@pytest.mark.parametrize("marks", ["not full", pytest.param("full", marks=pytest.mark.full)])
def test_on_a_real_cluster(cpu, marks):
    cpu.machine()
    arguments = "-m", "pytest", "tests/cluster/enclosed.py", "-m", marks, "-p", "no:cacheprovider"
    assert run_enclosed(*arguments, timeout=3600).returncode == 0
