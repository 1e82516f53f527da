import subprocess
import sys

import pytest

from agent_env import InputError
from agent_env.serving.listening import listen
from tests.kernels import ROOT
from tests.runs.samples import TASK
from tests.serving.rig import TOKEN, Http

WITHOUT_THE_EXTRA = "import sys; sys.modules.update(fastapi=None, starlette=None, uvicorn=None, prometheus_client=None)"


def test_every_route_but_health_and_the_docs_needs_the_token(serve):
    server = serve(token=TOKEN)
    document = Http(server.url).get("/openapi.json").json()
    routes = [(method.upper(), path) for path, methods in document["paths"].items() for method in methods]
    for stranger in (Http(server.url), Http(server.url, TOKEN[:-1]), Http(server.url, "é")):
        answered = [path for method, path in routes if stranger.request(method, path).status != 401]
        assert answered == ["/kernelgym/health", "/health"]
        assert stranger.post("/ng-rollout/a/seed_session", {"kernel_task": TASK.id}).status == 401
    assert b"swagger" in Http(server.url).get("/docs").data
    assert server.get("/v1/info", headers={"Host": "gpus.example"}).status == 200


def test_a_page_cannot_drive_a_server_with_no_token(server):
    here = f"localhost:{server.port}"
    pages = [
        {"Origin": "https://page.example"},
        {"Origin": "null"},
        {"Origin": "http://localhost:1", "Host": here},
        {"Host": f"page.example:{server.port}", "Origin": f"http://page.example:{server.port}"},
        {"Host": "localhost.page.example"},
        {"Host": "["},
    ]
    body = {"task": TASK.id, "kernel_code": "correct"}
    assert [server.post("/v1/score", body, headers=page).status for page in pages] == [403] * len(pages)
    assert server.scorer.scored == []
    assert server.post("/v1/score", body, headers={"Host": here, "Origin": f"http://{here}"}).status == 200


def test_listening_is_refused_with_the_reason(server):
    with pytest.raises(InputError, match=r"on 0\.0\.0\.0 it needs AGENT_ENV_TOKEN"):
        listen("0.0.0.0", 0, None)
    with pytest.raises(InputError, match="at least 16 characters"):
        listen("127.0.0.1", 0, "short")
    with pytest.raises(InputError, match="Address already in use"):
        listen("127.0.0.1", server.port, None)


def test_without_the_extra_there_is_help_and_one_line():
    def run(*arguments):
        program = f"{WITHOUT_THE_EXTRA}; from agent_env.cli import main; main()"
        return subprocess.run([sys.executable, "-c", program, *arguments], cwd=ROOT, capture_output=True, text=True)

    assert "serve" in run("--help").stdout
    refused = run("serve")
    assert refused.returncode == 3
    assert refused.stderr == 'agent-env: serve needs fastapi. Install the extra: pip install ".[serve]" in a clone.\n'
