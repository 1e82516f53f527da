"""A sandbox image that is made in a second. It holds the worker, and borrows this machine's Python and compilers.

`python -m tests.rigs.light_image ARGUMENTS` is `agent-env ARGUMENTS` with this image.
"""

import functools
import os
import sys
import tarfile
from pathlib import Path

from docker.types import Mount

from agent_env.cli import main
from agent_env.sandbox.host import container, image
from agent_env.sandbox.host.local import cache_folder
from tests.kernels import ROOT

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
# In the container /tmp is the runner's scratch folder. Borrowed at another path, torch would need new headers.
UNBORROWABLE = any(Path(prefix).is_relative_to("/tmp") for prefix in (sys.prefix, sys.base_prefix))
WHY_UNBORROWABLE = "the Docker tests can't borrow a Python that lies under /tmp. Clone to another folder."
# Packages that were installed beside Python and not into it.
PACKAGES = [path for path in os.environ.get("PYTHONPATH", "").split(":") if os.path.isabs(path) and Path(path) != ROOT]
TOOLKIT = {name: os.environ[name] for name in ("CUDA_HOME", "LD_LIBRARY_PATH", "CXX", "CC") if os.environ.get(name)}


def borrowed_mounts(more):
    """`more` maps a path in the container to one of this machine."""
    borrowed = {path: path for path in (*SYSTEM, sys.prefix, sys.base_prefix, *PACKAGES) if os.path.exists(path)} | more
    return [
        Mount(target, str(source), type="bind", read_only=True)
        for target, source in borrowed.items()
        if not os.path.islink(source)
    ]


def use(set_attribute):
    shipped_options = container.options

    @functools.wraps(shipped_options)
    def options(config, socket_path):
        found = shipped_options(config, socket_path)
        found["mounts"] += borrowed_mounts({str(container.HEADERS): cache_folder() / "headers"})
        return found

    set_attribute(image, "REPOSITORY", "kernel-agent-env-test")
    set_attribute(container, "options", options)


def load_into(client):
    archive = image.as_archive({f"opt/agent-env/source/{name}": text for name, text in image.context_files().items()})
    with tarfile.open(fileobj=archive, mode="a") as tar:
        for link in filter(os.path.islink, SYSTEM):
            tar.add(link)
    changes = [
        f'ENTRYPOINT ["{sys.executable}", "-P", "-m", "agent_env.sandbox.worker"]',
        f"ENV PYTHONPATH={':'.join(['/opt/agent-env/source', *PACKAGES])}",
        f"ENV PATH={os.environ['PATH']}:{Path(sys.executable).parent}",
        *(f"ENV {name}={value}" for name, value in TOOLKIT.items()),
    ]
    client.api.import_image_from_data(archive.getvalue(), *image.image_name().split(":"), changes=changes)


if __name__ == "__main__":
    use(setattr)
    main()
