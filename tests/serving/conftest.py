from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.serving.rig import InThread


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in ("TOKEN", "SERVER", "PATIENCE", "SANDBOX", "REUSE"):
        monkeypatch.delenv(f"AGENT_ENV_{name}", raising=False)


@pytest.fixture
def threads():
    with ThreadPoolExecutor(64) as pool:
        yield pool


@pytest.fixture(scope="module")
def stopping():
    """uvicorn takes 0.2 s to stop, which the next test need not wait for."""
    servers = []
    yield servers
    for server in servers:
        server.stop()


@pytest.fixture
def serve(threads, stopping):
    """Starts servers with a scripted scorer. They are told to stop before `threads` is waited for."""
    started = []

    def start(**options):
        started.append(InThread(**options))
        return started[-1]

    yield start
    for server in started:
        server.signal()
        server.signal()
    stopping += started


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def short_holds(monkeypatch):
    monkeypatch.setattr("agent_env.serving.work.HOLD_S", 0.01)
