"""Runs Python as an ordinary user in a container with no privileges, as Kubernetes would.

The engine's default rules refuse user namespaces, and mount over parts of /proc.
"""

import os
import sys

from agent_env.sandbox.host import image
from agent_env.sandbox.host.local import cache_folder
from tests.kernels import ROOT
from tests.rigs.light_image import PACKAGES, borrowed_mounts

NOBODY, HOME = 65534, "/home/nobody"
# Or a change in the engine's defaults would turn this into a test of namespaces.
PRECONDITIONS = 'grep -q " /proc/[a-z]" /proc/self/mountinfo && ! unshare --user true 2>/dev/null && exec "$@"'


def run_in_pod(client, arguments):
    """Gives the exit code and the output. The engine must have the light image."""
    cache = cache_folder()
    headers = {f"{HOME}/cache/{path.relative_to(cache)}": path for path in cache.glob("headers/[!.]*/[!.]*")}
    folders = {"/tmp", HOME, f"{HOME}/cache", f"{HOME}/cache/headers", *map(os.path.dirname, headers)}
    container = client.containers.create(
        image.image_name(),
        entrypoint=["sh", "-c", PRECONDITIONS, "sh", sys.executable, *arguments],
        environment={
            "HOME": HOME,
            "AGENT_ENV_CACHE": f"{HOME}/cache",
            "PYTHONPATH": ":".join([str(ROOT), *PACKAGES]),
            "USER": "nobody",
        },
        working_dir=HOME,
        mounts=borrowed_mounts({str(ROOT): ROOT, **headers}),
        tmpfs=dict.fromkeys(folders, f"exec,uid={NOBODY},mode=755"),
        user=f"{NOBODY}:{NOBODY}",
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
        read_only=True,
        network_mode="none",
        use_config_proxy=False,
    )
    try:
        container.start()
        return container.wait(timeout=900)["StatusCode"], container.logs().decode(errors="replace")
    finally:
        container.remove(force=True)
