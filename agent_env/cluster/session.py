"""This process's one connection to Ray: a driver's own, or the one that a trainer has opened."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import ray

from agent_env.cluster.address import AUTO, is_same_head
from agent_env.errors import InputError, SetupError

_first_users_pid = cache(os.getpid)


@contextmanager
def connected(address: str) -> Iterator[None]:
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:  # Ray raises anything from ConnectionError to ValueError
        raise SetupError(f"can't join the Ray cluster at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


def require_connection_to(address: str) -> None:
    if _first_users_pid() != os.getpid():
        raise SetupError("a connection to Ray doesn't survive a fork. Start this process with spawn.")
    current = ray.get_runtime_context().gcs_address
    if address != AUTO and not is_same_head(address, current):
        raise InputError(
            f"this process is in the Ray cluster at {current}, so it can't also use {address}. "
            "Run `agent-env serve --ray` there, and name that server instead."
        )
