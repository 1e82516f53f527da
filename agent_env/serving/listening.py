"""Where a server listens."""

import socket

from agent_env.errors import InputError
from agent_env.remote.access import TOKEN_VARIABLE
from agent_env.serving.guard import is_loopback

MIN_TOKEN_CHARS, BACKLOG = 16, 2048
MAKE_ONE = "`openssl rand -hex 32` makes one."


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Before the workers start, so that a port in use shows at once, and early clients wait in the backlog."""
    if token and len(token) < MIN_TOKEN_CHARS:
        raise InputError(f"{TOKEN_VARIABLE} must have at least {MIN_TOKEN_CHARS} characters. {MAKE_ONE}")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not token and not is_loopback(str(address[0])):
            raise InputError(f"the server runs what it is sent, so on {host} it needs {TOKEN_VARIABLE}. {MAKE_ONE}")
        listener = socket.create_server(address, family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        raise InputError(f"can't listen on {host}, port {port}: {getattr(error, 'strerror', error)}") from None
    # asyncio sets this only on sockets that it made. Without it, each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if listener.family == socket.AF_INET6 else f"http://{host}:{port}"
