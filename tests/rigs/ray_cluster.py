"""A real Ray cluster, in namespaces of its own: by default Ray calls cloud metadata addresses and a usage server."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from agent_env.sandbox.host.local import cache_folder
from tests.kernels import ROOT

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # not a URL, so the report that statistics are off goes nowhere
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or a node finds its address by the route to a public one
}
KEPT = ("PATH", "CXX", "CUDA_HOME", "LD_LIBRARY_PATH")
NODE = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100_000_000, "node_ip_address": "127.0.0.1"}
# With its own process numbers too, so that nothing of it outlives the command.
ENCLOSED = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
ENCLOSED += ["sh", "-c", 'ip link set lo up && "$@"', "sh"]


def run_enclosed(*arguments, **options):
    """Runs Python where loopback is the only network. Needs root."""
    # Not pytest's folder, whose path is too long for Ray's sockets.
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks the metadata addresses
        variables = {name: os.environ[name] for name in KEPT if name in os.environ} | QUIET
        variables |= {"HOME": home, "RAY_TMPDIR": home, "PYTHONPATH": str(ROOT), "LANG": "C.UTF-8"}
        variables |= {"AGENT_ENV_CACHE": str(cache_folder()), "AGENT_ENV_SANDBOX": "local"}
        return subprocess.run([*ENCLOSED, sys.executable, *arguments], cwd=ROOT, env=variables, text=True, **options)


class Nodes:
    """A head with no GPU, and the nodes that a test adds."""

    def __init__(self):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "only under run_enclosed"
        assert QUIET.items() <= os.environ.items(), "only under run_enclosed"
        self.start_head()

    def start_head(self):
        """Always at the same address, in a network that nothing else uses."""
        from ray.cluster_utils import Cluster

        head = {"include_dashboard": False, "gcs_server_port": 6379, **NODE}
        self._cluster = Cluster(initialize_head=True, head_node_args=head)
        self.address = self._cluster.address

    def add(self, **options):
        return self._cluster.add_node(**NODE | options)

    def kill(self, node):
        """As when its power fails, Ray is not told."""
        self._cluster.remove_node(node, allow_graceful=False)

    def kill_all(self):
        """The head first, so that it tells nobody of the others."""
        self._cluster.head_node.kill_gcs_server()
        for node in self._cluster.list_all_nodes():
            node.kill_all_processes(check_alive=False, allow_graceful=False)
        self.close()

    def close(self):
        self._cluster.shutdown()


if __name__ == "__main__":
    sys.exit(run_enclosed(*sys.argv[1:]).returncode)
