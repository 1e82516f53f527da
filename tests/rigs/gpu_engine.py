"""`python -m tests.rigs.gpu_engine COMMAND` runs COMMAND, as root, with a Docker engine that can hand out GPUs.

It is for a machine that has the driver, `dockerd`, `containerd` and `runc`, but not the NVIDIA Container Toolkit.
The engine has no network, and `nvidia_hook` stands in for the toolkit.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.rigs.private_engine import PrivateEngine

HOOK = Path(__file__).with_name("nvidia_hook.py")


def write_program(path, *arguments):
    path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-IS", str(HOOK), *arguments])} "$@"\n')
    path.chmod(0o755)


def main():
    with tempfile.TemporaryDirectory(prefix="engine-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (mps := folder / "nvidia-mps").mkdir()
        mps.chmod(0o777)
        (canary := mps / "canary").touch()
        # An engine offers the device driver `nvidia` if it finds a program of this name as it starts.
        write_program(folder / "nvidia-container-runtime-hook", "hook", str(mps))
        write_program(folder / "runtime", "runtime")
        path = os.environ["PATH"]
        os.environ["PATH"] = f"{folder}:{path}"
        engine = PrivateEngine(folder)
        engine.start(f"--add-runtime=rig={folder}/runtime", "--default-runtime=rig")
        try:
            code = subprocess.run(sys.argv[1:], env=os.environ | {"DOCKER_HOST": engine.host, "PATH": path}).returncode
        finally:
            engine.stop()
        assert list(mps.iterdir()) == [canary], "a container changed the host's /tmp/nvidia-mps"
        sys.exit(code)


if __name__ == "__main__":
    main()
