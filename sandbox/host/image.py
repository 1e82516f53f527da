"""The sandbox's Docker image. Its tag is a hash of the worker's source, so no other version's image is ever run."""

import hashlib
import io
import tarfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from agent_env.errors import SetupError
from agent_env.sandbox.host.cuda_releases import fault_of, release_of
from agent_env.sandbox.host.gpus import Gpu

if TYPE_CHECKING:
    from docker import DockerClient

REPOSITORY = "kernel-agent-env"
PACKAGE = next(folder for folder in Path(__file__).parents if folder.name == "agent_env")
SHARED_MODULES = ("backward.py", "errors.py", "jobs.py", "reward.py", "syntax.py", "tensor_file.py", "tf32.py")
WORKER_FOLDERS = ("attribution", "backends", "builder", "contract", "isolation", "judge", "runner", "worker")


def connect() -> "DockerClient":
    try:
        import docker
    except ImportError as error:
        raise SetupError("the Python package docker is not installed") from error
    try:
        return docker.from_env()
    except docker.errors.DockerException as error:
        reason = "permission is denied" if "PermissionError" in str(error) else "none answers"
        raise SetupError(f"no Docker engine can be used: {reason}. Start one, or set DOCKER_HOST.") from error


@cache
def context_files() -> dict[str, bytes]:
    """The worker alone. The tasks stay outside."""
    sandbox = PACKAGE / "sandbox"
    paths = [PACKAGE / name for name in SHARED_MODULES] + [sandbox / "__init__.py"]
    paths += (PACKAGE / "records").glob("*.py")
    paths += [
        path for name in WORKER_FOLDERS for path in (sandbox / name).rglob("*") if path.suffix in (".py", ".h", ".cpp")
    ]
    files = {f"agent_env/{path.relative_to(PACKAGE)}": path.read_bytes() for path in sorted(paths)}
    return {"Dockerfile": (sandbox / "Dockerfile").read_bytes(), "agent_env/__init__.py": b"", **files}


def source_digest() -> str:
    return hashlib.sha256(repr(context_files()).encode()).hexdigest()[:12]


def image_name() -> str:
    return f"{REPOSITORY}:{source_digest()}"


def require_image(client: "DockerClient") -> str:
    built = [tag for image in client.images.list(REPOSITORY) for tag in image.tags]
    if image_name() not in built:
        found = (
            f"the image {built[0]} is of another version of agent-env" if built else "the sandbox image is not built"
        )
        raise SetupError(f"{found}. Run `agent-env sandbox build`.")
    return image_name()


def require_cuda_for(client: "DockerClient", gpus: Sequence[Gpu]) -> None:
    """The image may have been built elsewhere, or before the driver changed. NVIDIA's images name their CUDA."""
    variables = client.images.get(require_image(client)).attrs["Config"].get("Env") or ()
    version = dict(variable.partition("=")[::2] for variable in variables).get("CUDA_VERSION", "")
    if (release := release_of(version)) and (fault := fault_of(release, gpus)):
        raise SetupError(f"the image doesn't suit the GPU: {fault}. Run `agent-env sandbox build`.")


def as_archive(files: dict[str, bytes]) -> io.BytesIO:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    archive.seek(0)
    return archive


def build_image(build_args: dict[str, str], network: str | None) -> Iterator[str]:
    """Yields the engine's progress, line by line."""
    client = connect()
    from docker.credentials.errors import StoreError
    from docker.errors import DockerException
    from urllib3.exceptions import HTTPError

    try:
        events = client.api.build(
            fileobj=as_archive(context_files()),
            custom_context=True,
            tag=image_name(),
            buildargs=build_args,
            network_mode=network,
            rm=True,
            forcerm=True,
            decode=True,
        )
        for event in events:
            if "error" in event:
                raise SetupError(f"the image didn't build: {' '.join(event['error'].split())[-300:]}")
            if not event.get("progressDetail"):
                yield from filter(None, (event.get("stream") or event.get("status") or "").splitlines())
    # The SDK reads the progress from urllib3 itself, beneath requests.
    except HTTPError as error:
        raise SetupError("the image didn't build: the Docker engine stopped answering") from error
    # The engine's errors are those of requests, which are OSErrors. The others come from credential helpers.
    except (OSError, DockerException, StoreError) as error:
        raise SetupError(f"the image didn't build: {getattr(error, 'explanation', error)}") from error
    finally:
        client.close()
