"""A Docker engine that a test may restart."""

import subprocess

import docker

from tests.rigs.processes import wait_until


class PrivateEngine:
    def __init__(self, folder):
        self.folder, self.host = folder, f"unix://{folder}/socket"
        (folder / "daemon.json").write_text("{}")

    def start(self, *options):
        paths = {"config-file": "daemon.json", "data-root": "data", "exec-root": "exec", "pidfile": "pid"}
        # Its own namespaces, of the network and of containerd, keep it away from the machine's own engine.
        command = ["unshare", "--net", "dockerd", f"--host={self.host}", "--containerd-namespace=agent-env-test"]
        command += [f"--{option}={self.folder / name}" for option, name in paths.items()]
        command += ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"]
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen([*command, *options], stdout=log, stderr=log)
        return wait_until(self._client)

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def _client(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()[-3000:]
        try:
            return docker.DockerClient(base_url=self.host)
        except docker.errors.DockerException:
            return None
