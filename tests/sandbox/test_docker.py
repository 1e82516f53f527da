import json
import logging
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import pytest

from agent_env import KernelEnv, SetupError
from agent_env.records import ScoringOptions
from agent_env.sandbox.host import image
from agent_env.sandbox.host.gpus import Gpu
from agent_env.sandbox.host.launch import WorkerSpec, worker_config
from agent_env.sandbox.host.pool import choose_sandbox
from tests.kernels import ROOT, behaviour, drift_task, new_canary
from tests.sandbox.test_containment import gets_through

GPU = Gpu("GPU-01234567-89ab-cdef-0123-456789abcdef", 1, 1)


def test_the_container_has_the_host_config_that_the_docs_promise(engine):
    before = set(engine.containers.list())
    with KernelEnv(device="cpu", sandbox="docker", reuse="builds") as env:
        env.machine()
        (container,) = set(engine.containers.list()) - before
        host_config = container.attrs["HostConfig"]
    assert (host_config["NetworkMode"], host_config["ReadonlyRootfs"], host_config["Privileged"]) == (
        "none",
        True,
        False,
    )
    assert (host_config["CapDrop"], sorted(host_config["CapAdd"])) == (["ALL"], ["KILL", "SETGID", "SETUID"])
    assert host_config["SecurityOpt"] == ["no-new-privileges"]
    assert min(host_config["Memory"], host_config["PidsLimit"]) > 0
    assert all("size=" in options for options in host_config["Tmpfs"].values())
    assert container not in engine.containers.list(all=True)


def test_a_container_asks_for_its_own_gpu_and_mounts_only_its_socket():
    container = pytest.importorskip("agent_env.sandbox.host.container")
    shipped = getattr(container.options, "__wrapped__", container.options)
    options = shipped(worker_config(WorkerSpec("docker", ScoringOptions(), GPU, 2), Path("/cache")), "/a/socket")
    (request,) = options["device_requests"]
    assert (request["DeviceIDs"], request["Count"], request["Capabilities"]) == ([GPU.uuid], 0, [["gpu"]])
    assert [mount["Source"] for mount in options["mounts"]] == ["/a/socket"]


def client_with(settings, folder, monkeypatch):
    """It reaches no engine."""
    (folder / "config.json").write_text(json.dumps(settings))
    monkeypatch.setenv("DOCKER_CONFIG", str(folder))
    return pytest.importorskip("docker").DockerClient(f"unix://{folder}/nothing", version="1.41")


def test_the_users_proxy_and_its_password_stay_out_of_the_container(monkeypatch, tmp_path):
    proxy = f"http://user:{new_canary()}@proxy.invalid"
    client = client_with({"proxies": {"default": {"httpProxy": proxy}}}, tmp_path, monkeypatch)
    from agent_env.sandbox.host import container

    monkeypatch.setattr(client.api, "create_container_from_config", create := Mock(side_effect=InterruptedError))
    options = container.options(
        worker_config(WorkerSpec("docker", ScoringOptions(), None, 2), Path("/cache")), "/a/socket"
    )
    with pytest.raises(InterruptedError):
        client.containers.create("image", **options)
    assert proxy not in str(create.call_args.args[0]["Env"])


@pytest.mark.filterwarnings("ignore:docker-credential-absent")
@pytest.mark.parametrize("settings", [{"credsStore": "absent"}, {"credHelpers": {"registry.invalid": "absent"}}])
def test_a_missing_credential_helper_is_one_clear_error(settings, monkeypatch, tmp_path):
    monkeypatch.setattr(image, "connect", lambda: client_with(settings, tmp_path, monkeypatch))
    with pytest.raises(SetupError, match="docker-credential-absent"):
        list(image.build_image({}, None))


def test_an_engine_that_dies_during_the_build_is_one_clear_error(monkeypatch, tmp_path):
    def begin_and_die(listener):
        with listener.accept()[0] as peer:
            peer.sendall(b'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n10\r\n{"stream":"One"}\r\n')
            peer.shutdown(socket.SHUT_WR)
            while peer.recv(1 << 16):
                pass

    monkeypatch.setattr(image, "connect", lambda: client_with({}, tmp_path, monkeypatch))
    with socket.create_server(f"{tmp_path}/nothing", family=socket.AF_UNIX) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(60)
        pool.submit(begin_and_die, listener)
        progress = image.build_image({}, None)
        assert next(progress) == "One"
        with pytest.raises(SetupError, match="stopped answering"):
            next(progress)


def test_a_gpu_that_the_engine_cannot_give_is_one_clear_error(engine):
    from agent_env.sandbox.host import container

    before = set(engine.containers.list(all=True))
    with pytest.raises(SetupError, match="NVIDIA Container Toolkit"):
        container.launch(WorkerSpec("docker", ScoringOptions(), GPU, 2))
    assert set(engine.containers.list(all=True)) == before


@pytest.mark.parametrize("stage", ["create", "run"])
def test_snaps_docker_is_named_when_a_container_does_not_start(monkeypatch, stage):
    container = pytest.importorskip("agent_env.sandbox.host.container")
    client = Mock(**{"api.containers.return_value": []})
    if stage == "create":
        client.containers.create.side_effect = OSError("bind source path does not exist")
    client.containers.create.return_value.attach.return_value = [b"exec python: operation not permitted"]
    monkeypatch.setattr(container, "connect", lambda: client)
    monkeypatch.setattr(container, "require_image", lambda _: "image")
    for root, is_snap in (("/var/snap/docker/common/var-lib-docker", True), ("/var/lib/docker", False)):
        client.info.return_value = {"DockerRootDir": root}
        with pytest.raises(SetupError, match=r"does not exist|not permitted") as raised:
            container.launch(WorkerSpec("docker", ScoringOptions(), None, 2))
        assert ("Install Docker from apt" in str(raised.value)) == is_snap


def test_a_mount_in_the_scratch_folder_is_neither_written_to_nor_wiped(engine, monkeypatch, tmp_path):
    """NVIDIA's hook mounts the host's /tmp/nvidia-mps there."""
    from docker.types import Mount

    from agent_env.sandbox.host import container

    def with_the_mount(*arguments):
        found = options(*arguments)
        return found | {"mounts": [*found["mounts"], Mount("/tmp/nvidia-mps", str(tmp_path), type="bind")]}

    options = container.options
    monkeypatch.setattr(container, "options", with_the_mount)
    (canary := tmp_path / "control").write_text("the host's")
    canary.chmod(0o666)
    tmp_path.chmod(0o777)
    with KernelEnv(device="cpu", sandbox="docker", reuse="builds") as env:
        assert gets_through(env, "return os.path.exists('/tmp/nvidia-mps/control') and Path('a').write_text('x')")
        for attempt in (
            "Path('{}/new').write_text('x')",
            "Path('{}/control').write_text('x')",
            "os.remove('{}/control')",
        ):
            assert not gets_through(env, attempt.format("/tmp/nvidia-mps") + "; return True")
        assert env.score(drift_task(), behaviour()).status == "correct"
    assert (os.listdir(tmp_path), canary.read_text()) == (["control"], "the host's")


def test_docker_is_chosen_when_its_image_is_there(engine, caplog):
    caplog.set_level(logging.INFO)
    assert choose_sandbox() == "docker"
    assert "Sandbox: docker" in caplog.text


def test_an_image_of_another_version_is_noticed(engine, monkeypatch, caplog):
    upgraded = image.context_files() | {"agent_env/jobs.py": b"changed"}
    monkeypatch.setattr(image, "context_files", lambda: upgraded)
    assert choose_sandbox() == "local"
    assert "another version" in caplog.text
    with KernelEnv(device="cpu", sandbox="docker") as env, pytest.raises(SetupError, match="sandbox build"):
        env.machine()


def test_with_no_engine_local_is_chosen_and_the_user_is_told(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/nothing")
    assert choose_sandbox() == "local"
    assert "Sandbox: local" in caplog.text


def test_the_image_holds_no_task():
    assert not [name for name in image.context_files() if "/tasks/" in name]


def test_the_image_holds_all_that_a_worker_imports(tmp_path):
    for name, content in image.context_files().items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    script = (
        "from agent_env.sandbox.worker import supervisor, zygote; zygote._import_roles(); print(supervisor.__file__)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).startswith(str(tmp_path))


def test_a_failed_image_build_names_its_cause(engine, monkeypatch):
    base = image.image_name()  # it has no shell until this machine's is mounted
    monkeypatch.setattr(image, "REPOSITORY", "kernel-agent-env-never-built")
    with pytest.raises(SetupError, match="/bin/sh"):
        list(image.build_image({"BASE": base}, "none"))


@pytest.mark.full
def test_the_shipped_dockerfile_builds_and_scores(engine):
    if not (base := os.environ.get("AGENT_ENV_TEST_BASE")):
        pytest.skip("set AGENT_ENV_TEST_BASE to a Debian or Ubuntu image")
    command = [sys.executable, "-m", "agent_env"]
    subprocess.run([*command, "sandbox", "build", "--base", base, "--network", "host"], cwd=ROOT, check=True)
    checks = json.loads(subprocess.check_output([*command, "doctor", "--device", "cpu", "--json"], cwd=ROOT))
    assert {"name": "sandbox", "result": "ok", "detail": "docker"} in checks
    assert (checks[-1]["name"], checks[-1]["result"]) == ("cpu kernel", "ok")
