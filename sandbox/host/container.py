"""Starts a worker in a Docker container. The only thing of the host's that it gets is one socket."""

import os
import shutil
import socket
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from docker import DockerClient
from docker.models.containers import Container
from docker.types import DeviceRequest, LogConfig, Mount

from agent_env.errors import SetupError
from agent_env.sandbox.contract.caller import WorkerConfig
from agent_env.sandbox.contract.slots import MAX_SCRATCH_FILES, slots_of
from agent_env.sandbox.host.image import connect, require_image
from agent_env.sandbox.host.launch import Launched, WorkerSpec, last_line, worker_config

LABEL = "kernel-agent-env.worker"
SOCKET, CACHE, HEADERS = "/run/caller.sock", Path("/cache"), Path("/opt/agent-env/headers")
FOLDER_PREFIX = "agent-env-socket-"
START_S, STOP_S = 60, 30
ABANDONED_AFTER_S = 300
# Room for the build cache, and for headers precompiled with unusual flags.
CACHE_MB = 4096
BUILD_MB, OWN_PROCESSES = 2048, 1024
SNAP_ADVICE = (
    " This is snap's Docker, which can't start a container with no-new-privileges, nor see this process's /tmp."
    " Install Docker from apt, or use --sandbox local."
)


def launch(spec: WorkerSpec) -> Launched:
    client = connect()
    config = worker_config(spec, CACHE).model_copy(update={"prebuilt_headers": HEADERS})
    container = None
    try:
        image = require_image(client)
        _remove_abandoned(client)
        with closing(socket.socket(socket.AF_UNIX)) as listener:
            with tempfile.TemporaryDirectory(prefix=FOLDER_PREFIX) as folder:
                listener.bind(path := f"{folder}/socket")
                listener.listen()
                # The container's root can't override permissions. The private folder keeps other users out.
                os.chmod(path, 0o666)
                container = client.containers.create(image, **options(config, path))
                output = container.attach(stream=True, logs=True)
                container.start()
            ours = _accept(listener, container, output)
    except BaseException as error:
        advice = SNAP_ADVICE if isinstance(error, OSError | SetupError) and _is_snap(client) else ""
        _remove(client, container)
        if isinstance(error, OSError):  # the SDK's errors are those of requests, which are these
            advice = advice or " A GPU needs the NVIDIA Container Toolkit." * bool(spec.gpu)
            raise SetupError(f"the container didn't start: {getattr(error, 'explanation', error)}.{advice}") from error
        if advice:
            raise SetupError(f"{str(error).rstrip('.')}.{advice}") from error
        raise

    def stop() -> str:
        _remove(client, container)
        return _last_output(output)

    return Launched(ours, stop)


def options(config: WorkerConfig, socket_path: str) -> dict[str, Any]:
    limits = config.options.limits
    # Each folder is open to the group of its slot. A built extension is loaded from there, hence `exec`.
    scratch = f"rw,exec,nosuid,nodev,size={limits.disk_mb}m,nr_inodes={MAX_SCRATCH_FILES},mode=1770"
    tmpfs = {str(slot.scratch): f"{scratch},gid={slot.gid}" for slot in slots_of(config)}
    tmpfs[str(CACHE)] = f"rw,exec,nosuid,nodev,size={CACHE_MB}m,mode=755"
    # A backstop for the worker as a whole: one submission at its limit, a judge as large, and the builds.
    memory = f"{2 * limits.memory_mb + limits.disk_mb + config.jobs * BUILD_MB + CACHE_MB}m"
    gpus = (
        [DeviceRequest(driver="nvidia", device_ids=[config.gpu_uuid], capabilities=[["gpu"]])]
        if config.gpu_uuid
        else []
    )
    return {
        "command": ["serve", config.model_dump_json(), SOCKET],
        # CUDA images ask for all GPUs, and get them where the NVIDIA runtime is the engine's default.
        "environment": {
            "NVIDIA_VISIBLE_DEVICES": config.gpu_uuid or "void",
            "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
            "TMPDIR": str(CACHE),
        },
        # Or the SDK adds the proxies in ~/.docker/config.json, passwords included, to every process's environment.
        "use_config_proxy": False,
        "device_requests": gpus,
        "mounts": [Mount(SOCKET, socket_path, type="bind", read_only=True)],
        "tmpfs": tmpfs,
        "read_only": True,
        "network_mode": "none",
        "ipc_mode": "none",
        "user": "0:0",
        # To give each process a user of its own, and to kill it afterwards.
        "cap_drop": ["ALL"],
        "cap_add": ["SETUID", "SETGID", "KILL"],
        "security_opt": ["no-new-privileges"],
        "mem_limit": memory,
        "memswap_limit": memory,
        "pids_limit": limits.processes * (config.jobs + 3) + OWN_PROCESSES,
        "log_config": LogConfig(type="json-file", config={"max-size": "1m"}),
        "labels": [LABEL],
        # The worker ends when its socket closes, so even a killed caller leaves no container.
        "auto_remove": True,
    }


def _accept(listener: socket.socket, container: Container, output: Any) -> socket.socket:
    listener.settimeout(0.5)
    deadline = time.monotonic() + START_S
    while time.monotonic() < deadline:
        with suppress(TimeoutError):
            return listener.accept()[0]
        if not _is_running(container):
            raise SetupError(f"the container ended as it started: {_last_output(output)}")
    raise SetupError("the container can't reach its socket. The Docker engine must run on this machine.")


def _is_snap(client: DockerClient) -> bool:
    with suppress(OSError):
        return str(client.info().get("DockerRootDir")).startswith("/var/snap/")
    return False


def _is_running(container: Container) -> bool:
    with suppress(OSError):
        container.reload()
        return container.status == "running"
    return False


def _last_output(output: Any) -> str:
    with suppress(OSError):
        return last_line(b"".join(output))
    return ""


def _remove(client: DockerClient, container: Container | None) -> None:
    if container:
        # Each fails if the engine has removed it already, is doing so, or is gone.
        with suppress(OSError):
            container.remove(force=True)
        with suppress(OSError):
            container.wait(condition="removed", timeout=STOP_S)
    client.close()


def _remove_abandoned(client: DockerClient) -> None:
    """What a caller leaves if it is killed in the moment between creating a container and starting it."""
    long_ago = time.time() - ABANDONED_AFTER_S
    for found in client.api.containers(all=True, filters={"label": LABEL, "status": "created"}):
        if found["Created"] < long_ago:
            with suppress(OSError):
                client.api.remove_container(found["Id"], force=True)
    for folder in Path(tempfile.gettempdir()).glob(f"{FOLDER_PREFIX}*"):
        with suppress(OSError):
            if folder.stat().st_mtime < long_ago:
                shutil.rmtree(folder)
