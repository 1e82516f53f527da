"""This process's one connection to Ray. Whoever opened it closes it."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray._private import worker as ray_worker

from agent_env.cluster.address import AUTO, is_same_head, require_listener
from agent_env.errors import InputError, SetupError


class _Session:
    def __init__(self) -> None:
        self._lock, self._users, self._is_ours = threading.Lock(), 0, False
        self._pid = os.getpid()

    @contextmanager
    def joined(self, address: str) -> Iterator[None]:
        """Not for the main thread, where `ray.init` would take over SIGTERM."""
        with self._lock:
            if self._users and self._pid != os.getpid():
                raise SetupError("a connection to Ray doesn't survive a fork. Start this process with spawn.")
            if ray.is_initialized():
                _require_same_cluster(address)
            else:
                _connect(address)
                self._is_ours = True
                # Ray prints of a lost node on standard output, which may hold JSON, and has no option against that.
                ray_worker._worker_logs_enabled = False
            self._users, self._pid = self._users + 1, os.getpid()
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._is_ours and not self._users:
                    ray.shutdown()
                    self._is_ours, ray_worker._worker_logs_enabled = False, True


def _connect(address: str) -> None:
    if address != AUTO:
        require_listener(address)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:  # Ray raises anything from ConnectionError to ValueError
        ray.shutdown()
        raise SetupError(f"can't join the Ray cluster at {address}: {error}") from error


def _require_same_cluster(address: str) -> None:
    connected = ray.get_runtime_context().gcs_address
    if address != AUTO and not is_same_head(address, connected):
        raise InputError(
            f"this process is in the Ray cluster at {connected}, so it can't also use {address}. "
            "Run `agent-env serve --ray` there, and name that server instead."
        )


joined = _Session().joined
