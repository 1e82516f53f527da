"""The process that holds a caller's connection to Ray. Ray ends its driver when the head or the driver's node dies.

python -m agent_env.cluster.driver SOCKET    SOCKET is a descriptor's number
"""

import logging
import os
import socket
import sys
import threading
from collections.abc import Iterator

from agent_env.cluster.link import JOINED, DriverCapacity, DriverRequest, DriverResponse, DriverWarning, Link
from agent_env.cluster.pool import TICK_S, RayPool
from agent_env.cluster.session import connected
from agent_env.errors import AgentEnvError
from agent_env.execution.executor import Executor


class _ToTheCaller(logging.Handler):
    def __init__(self, link: Link) -> None:
        super().__init__(logging.WARNING)
        self._link = link

    def emit(self, record: logging.LogRecord) -> None:
        self._link.send(DriverWarning(record.getMessage()))


def serve(link: Link) -> None:
    logging.getLogger("agent_env").addHandler(_ToTheCaller(link))
    messages = link.messages()
    address, options, spec = next(messages)
    try:
        with connected(address):
            _serve_with(Executor(RayPool(address, options, spec)), link, messages)
    except AgentEnvError as error:
        link.send(DriverResponse(JOINED, error=error))


def _serve_with(executor: Executor, link: Link, requests: Iterator[DriverRequest]) -> None:
    link.send(DriverCapacity(executor.capacity))
    link.send(DriverResponse(JOINED))
    threading.Thread(target=_follow_the_pool, args=[executor, link], daemon=True).start()
    for request in requests:
        threading.Thread(target=_respond, args=[executor, link, request], daemon=True).start()
    executor.close()


def _follow_the_pool(executor: Executor, link: Link) -> None:
    while not executor.pool.closed.wait(TICK_S):
        link.send(DriverCapacity(executor.capacity))
    # A pool closes itself when Ray fails, and the caller then starts a new driver.
    link.hang_up()


def _respond(executor: Executor, link: Link, request: DriverRequest) -> None:
    try:
        link.send(DriverResponse(request.number, executor.run(request.job) if request.job else executor.machine()))
    except Exception as error:
        if not executor.pool.closed.is_set():
            link.send(DriverResponse(request.number, error=error))


if __name__ == "__main__":
    end = socket.socket(fileno=int(sys.argv[1]))
    end.set_inheritable(False)
    serve(Link(end))
    # Without waiting for any thread that is still inside Ray.
    os._exit(0)
