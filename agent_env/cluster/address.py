"""A cluster's address. Needs no Ray, so that a wrong one is refused at once."""

import ipaddress
import re
import socket

from agent_env.errors import InputError, SetupError

AUTO = "auto"
HOST_AND_PORT = re.compile(r"(?P<host>[\w.-]+|\[[\da-fA-F:]+\]):(?P<port>\d{1,5})", re.ASCII)
CONNECT_S = 10


def checked_address(address: object) -> str:
    """Ray would also take "local", which starts a cluster, and ray://, whose client can't stream an actor's answers."""
    if isinstance(address, str):
        parts = HOST_AND_PORT.fullmatch(address)
        if address == AUTO or (parts and int(parts["port"]) < 1 << 16):
            return address
    raise InputError(f'ray must be "auto" or the HOST:PORT of a running cluster\'s head, and is {address!r}')


def require_listener(address: str) -> None:
    """Ray itself would try for minutes."""
    try:
        socket.create_connection(_split(address), CONNECT_S).close()
    except (OSError, UnicodeError) as error:
        raise SetupError(f"no Ray cluster answers at {address}: {error}") from error


def is_same_head(named: str, connected: str) -> bool:
    (host, port), (other_host, other_port) = _split(named), _split(connected)
    numbers = _numbers_of(host)
    # Ray replaces a loopback address with the machine's own.
    is_here = any(ipaddress.ip_address(number).is_loopback for number in numbers)
    return port == other_port and (is_here or bool(numbers & _numbers_of(other_host)))


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def _numbers_of(host: str) -> set[str]:
    try:
        return {str(entry[4][0]) for entry in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError) as error:
        raise SetupError(f"can't look up the Ray head {host}: {error}") from error
