"""Starts a worker as a child process, which then confines itself."""

import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import platformdirs

from agent_env.errors import SetupError
from agent_env.sandbox.builder.toolchain import find_compiler
from agent_env.sandbox.host.gpus import Gpu
from agent_env.sandbox.host.launch import Launched, WorkerSpec, last_line, worker_config

# Every sandboxed process inherits the worker's environment, so it holds these and nothing else of the caller's.
INHERITED = ("HOME", "CUDA_HOME", "CUDA_PATH", "CXX", "CC", "LD_LIBRARY_PATH", "PYTHONUSERBASE")
STOP_S = 10


def cache_folder() -> Path:
    folder = Path(os.environ.get("AGENT_ENV_CACHE") or platformdirs.user_cache_dir("agent-env")).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise SetupError(f"the cache {folder} can't be written ({error.strerror}). Set AGENT_ENV_CACHE.") from error
    return folder.resolve()


def launch(spec: WorkerSpec) -> Launched:
    find_compiler()  # says so now, and not after torch is imported
    config = worker_config(spec, cache_folder())
    ours, theirs = socket.socketpair()
    output = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
    with theirs:
        process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "agent_env.sandbox.worker",
                "serve",
                config.model_dump_json(),
                str(theirs.fileno()),
            ],
            pass_fds=[theirs.fileno()],
            env=_environment(spec.gpu),
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # Ctrl-C is the caller's to handle. The worker ends when its socket closes.
        )

    def stop() -> str:
        try:
            process.wait(STOP_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        with output:
            output.seek(0)
            return last_line(output.read())

    return Launched(ours, stop)


def _environment(gpu: Gpu | None) -> dict[str, str]:
    import_paths = [str(Path(__file__).parents[3]), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return {name: os.environ[name] for name in INHERITED if name in os.environ} | {
        # ninja lies beside this Python, whose environment need not be activated.
        "PATH": os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")]),
        "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in import_paths if path),
        "CUDA_VISIBLE_DEVICES": gpu.uuid if gpu else "",
    }
