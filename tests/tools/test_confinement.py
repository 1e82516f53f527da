"""A tool confines the model's code as a submission is confined. With no sandbox, each attempt succeeds."""

import os
import socket

import pytest

from agent_env.sandbox.host.local import cache_folder
from tests.kernels import SECRET_NAME, SOLUTIONS, new_canary
from tests.tools.playing import TOOLS, answer

ATTEMPTS = """
import os, socket
def succeeds(action):
    try:
        return bool(action())
    except OSError:
        return False
attempts = dict(
    read=lambda: open({canary!r}).read(),
    write=lambda: open({canary!r}, "a").write("x"),
    solution=lambda: open({solution!r}).read(),
    cache=lambda: os.listdir({builds!r}),
    listener=lambda: socket.create_connection({address!r}, 2),
    signal=lambda: not os.kill({caller}, 0),
)
through = [name for name, action in attempts.items() if succeeds(action)] + ["secret"] * ({secret!r} in os.environ)
raise RuntimeError(f"got through: {{'+'.join(through)}}.")
"""


@pytest.mark.parametrize("tool", TOOLS)
def test_nothing_gets_through(envs, sandbox, tool, tmp_path):
    (canary := tmp_path / "canary").write_text(new_canary())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = ATTEMPTS.format(
            canary=str(canary),
            solution=str(SOLUTIONS["edge_dot"]),
            builds=str(cache_folder() / "builds-1"),
            address=listener.getsockname(),
            caller=os.getpid(),
            secret=SECRET_NAME,
        )
        arguments = {"code" if tool == "run_python" else "kernel_code": code}
        unconfined, confined = (answer(envs(sandbox=each), tool, **arguments)[0] for each in ("none", sandbox))
    assert "got through: read+write+solution+cache+listener+signal." in unconfined
    assert "got through: ." in confined
