"""Scores through a Ray driver in a child process, so that the caller outlives the head, and rejoins when it is back."""

import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import cast

from agent_env.cluster.address import AUTO, require_listener
from agent_env.cluster.driver_process import DriverProcess
from agent_env.cluster.handle import ActorSpec
from agent_env.cluster.places import kind_of
from agent_env.cluster.pool import PATIENCE_S
from agent_env.errors import SetupError
from agent_env.execution.pool import Attempt, Handle, Pool, WorkerLost
from agent_env.jobs import Result
from agent_env.records import Machine, ScoringOptions

log = logging.getLogger("agent_env")

REJOIN_EVERY_S = 5.0


class _ClusterHandle(Handle):
    def __init__(self, driver: Callable[[], DriverProcess]) -> None:
        # Jobs wait in the driver, which knows how much room the cluster has.
        super().__init__("the Ray cluster", room=sys.maxsize)
        self._driver = driver

    def run(self, attempt: Attempt[Result]) -> Result:
        return cast(Result, self._driver().ask(attempt.job))


class DriverPool(Pool):
    def __init__(self, address: str, options: ScoringOptions, spec: ActorSpec) -> None:
        super().__init__(options, patience_s=math.inf)
        self._address, self._new_driver = address, partial(DriverProcess, address, options, spec)
        self._handle, self._rejoining = _ClusterHandle(self._living_driver), threading.Lock()
        self._machine: Machine | None = None
        self._lost_at: float | None = None
        self._pid = os.getpid()
        self._join()

    @property
    def capacity(self) -> int:
        return self._driver.capacity

    @property
    def known_machine(self) -> Machine | None:
        return self._machine

    def machine(self) -> Machine:
        if not self._machine:
            self._living_driver()
        assert self._machine
        return self._machine

    def ready(self) -> list[Handle]:
        return [self._handle]

    def abandon(self) -> None:
        """Closes it without waiting."""
        # A forked copy shares the socket, and must not end the driver of the process that it was forked from.
        if os.getpid() == self._pid:
            self._stop_waiting()
            self._driver.hang_up()

    def close(self) -> None:
        self.abandon()
        self._driver.stop()

    def _join(self) -> None:
        if self._address != AUTO:
            require_listener(self._address)
        with self._changed:
            self.require_open()
            self._driver, self._is_checked = self._new_driver(), False
        try:
            self._driver.joined.result()
        except BaseException as error:
            self._driver.stop()
            if isinstance(error, WorkerLost):
                raise SetupError(f"can't join the Ray cluster at {self._address}: {error}") from None
            raise

    def _living_driver(self) -> DriverProcess:
        with self._rejoining:
            while self._driver.why_ended or not self._is_checked:
                self.require_open()
                if self._driver.why_ended:
                    self._try_to_rejoin()
                else:
                    self._check_the_machine()
            self._lost_at = None
            return self._driver

    def _try_to_rejoin(self) -> None:
        try:
            self._join()
        except SetupError as error:
            self._wait_for_the_head(error)

    def _wait_for_the_head(self, why: Exception) -> None:
        self.require_open()
        if self._lost_at is None:
            self._lost_at = time.monotonic()
            log.warning("Lost the Ray cluster, and trying to rejoin for up to %g s: %s", PATIENCE_S, why)
        if time.monotonic() - self._lost_at >= PATIENCE_S:
            raise SetupError(f"the Ray cluster was lost and has not come back: {why}") from None
        self.closed.wait(REJOIN_EVERY_S)

    def _check_the_machine(self) -> None:
        """A new cluster at the old address may have other nodes."""
        try:
            machine = self._driver.ask(None)
        except WorkerLost as loss:
            self._wait_for_the_head(loss)
            return
        self._machine = self._machine or machine
        if kind_of(machine) != kind_of(self._machine):
            raise SetupError(f"the Ray cluster came back with {kind_of(machine)}, and had {kind_of(self._machine)}")
        self._is_checked = True
