import os
import signal
import subprocess
import sys

import pytest

from tests.kernels import ROOT, drift_task
from tests.rigs.processes import dawdler, descendants, named, parents, wait_until


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_an_interrupted_caller_leaves_nothing(sandbox, number, tmp_path, tmp_path_factory, request):
    def containers():
        return (
            {c["Id"] for c in request.getfixturevalue("engine").api.containers(all=True)}
            if sandbox == "docker"
            else set()
        )

    code, name = dawdler(100)
    (file := tmp_path / "submission.py").write_text(code)
    scratch = tmp_path_factory.mktemp("t")  # a socket's path must be short
    before = containers()
    module = "tests.rigs.light_image" if sandbox == "docker" else "agent_env"
    with subprocess.Popen(
        [sys.executable, "-m", module, "score", drift_task(), file, "--device", "cpu", "--sandbox", sandbox],
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
    ) as caller:
        (runner,) = wait_until(lambda: named(name))
        supervisor = parents()[parents()[runner]]
        started = {supervisor} | descendants(supervisor) | descendants(caller.pid)
        assert len(containers() - before) == (sandbox == "docker")
        caller.send_signal(number)
        assert b"Traceback" not in caller.communicate(timeout=60)[1]
    wait_until(lambda: not started & parents().keys(), 30)
    wait_until(lambda: containers() <= before, 30)
    assert not os.listdir(scratch)
