"""NeMo Gym's own agent, environment server and session check, against `agent-env serve`. They start no Ray."""

import pytest

pytest.importorskip("nemo_gym", reason="NeMo Gym has an environment of its own")

import json
import socket
import threading
from contextlib import ExitStack, contextmanager

import httpx
import uvicorn
from environment_servers.single_agent_turn.app import (
    SingleAgentTurnEnvironmentServer,
    SingleAgentTurnEnvironmentServerConfig,
)
from fastapi import FastAPI
from nemo_gym import global_config, server_utils
from nemo_gym.base_resources_server import ResourcesSeedSessionRequest
from nemo_gym.reward_profile import compute_aggregate_metrics
from nemo_gym.task_materialization import materialize_task
from nemo_gym.testing.session_conformance import check_resources_session_contract
from omegaconf import OmegaConf
from responses_api_agents.simple_agent.app import SimpleAgent, SimpleAgentConfig

from tests.rigs.scripted_model import by_turn, call, response, submit
from tests.serving.process import KERNEL, ROOT, nemo_gym_rows, serving

REQUIRED = {"id": "r", "created_at": 0, "model": "m", "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
REQUIRED |= {"usage": None}
DONE = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": []}
SCRIPT = by_turn(
    response(call("get_gpu_specs", id="1"), **REQUIRED),
    response(call("seed_session", json.dumps({"kernel_task": "edge_dot"}), id="2"), **REQUIRED),
    response(call("v1/score", json.dumps({"task": "edge_dot", "kernel_code": ""}), id="3"), **REQUIRED),
    response(submit(KERNEL, id="4"), **REQUIRED),
    response(DONE, **REQUIRED),
)
model = FastAPI()


@model.post("/{path:path}")
def reply(body: dict):
    return SCRIPT(body)


@contextmanager
def running(apps):
    """Each app on its listener, in one event loop, since NeMo Gym's client is global and bound to one."""

    async def by_port(scope, receive, send):
        await next(app for each, app in apps.items() if each.getsockname() == scope["server"])(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(by_port, lifespan="off", log_level="warning"))
    (thread := threading.Thread(target=server.run, args=(list(apps),))).start()
    yield
    server.should_exit = True
    thread.join()


@pytest.fixture(scope="module")
def url():
    with serving("--reuse", "builds") as (url, _):
        yield url


@pytest.fixture(scope="module")
def rows(url):
    return [json.loads(line) for line in nemo_gym_rows(url, unmeasured="mask").splitlines()]


@pytest.fixture(scope="module")
def post(url):
    """Posts to the agent of the example's config, or to an environment server around it."""
    with ExitStack() as stack:
        listeners = {name: socket.create_server(("127.0.0.1", 0)) for name in ("agent", "environment", "model")}
        at = {name: {"host": "127.0.0.1", "port": each.getsockname()[1]} for name, each in listeners.items()}
        config = OmegaConf.load(ROOT / "examples/nemo_gym/config.yaml")
        config.policy_model = {"responses_api_models": {"m": at["model"]}}
        config.observability_enabled = True
        config.kernels.resources_servers.kernels.port = httpx.URL(url).port
        (agent := config.kernel_agent.responses_api_agents.simple_agent).update(at["agent"])
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(global_config, "_GLOBAL_CONFIG_DICT", config)
        client = server_utils.ServerClient(head_server_config=at["agent"], global_config_dict=config)
        agent_config = SimpleAgentConfig(name="kernel_agent", **OmegaConf.to_container(agent))
        environment_config = SingleAgentTurnEnvironmentServerConfig(
            name="environment",
            entrypoint="app.py",
            resources_server=agent_config.resources_server,
            agent_server={"type": "responses_api_agents", "name": "kernel_agent"},
            resources_tool_transports=["direct_http"],
            default_episode_timeout_seconds=600,
            cleanup_timeout_seconds=600,
            **at["environment"],
        )
        apps = [
            SimpleAgent(config=agent_config, server_client=client).setup_webserver(),
            SingleAgentTurnEnvironmentServer(config=environment_config, server_client=client).setup_webserver(),
            model,
        ]
        stack.enter_context(running(dict(zip(listeners.values(), apps, strict=True))))
        http = stack.enter_context(httpx.Client(timeout=600, trust_env=False))

        def post(name, path, body):
            http.cookies.clear()
            return http.post(f"http://127.0.0.1:{at[name]['port']}{path}", json=body).raise_for_status().json()

        yield post


@pytest.fixture(scope="module", params=["agent", "environment"])
def results(request, post, rows):
    if request.param == "agent":
        return [post("agent", "/run", row) for row in rows]
    tasks = [materialize_task(row, taskset="kernels") for row in rows]
    runs = [{"episode_id": {"rollout_id": f"r{number}"}, "task": task} for number, task in enumerate(tasks)]
    return [post("environment", "/run", run)["result"] for run in runs]


def test_an_episode_is_played_and_paid(results):
    paid = results[0]
    specs, reseeded, astray, feedback = (item["output"] for item in paid["response"]["output"] if "output" in item)
    assert "one core of this CPU" in specs and feedback.startswith("Correct.")
    assert "can't seed another" in reseeded and "no such tool" in astray
    assert 0.1 < paid["reward"] < 1 and not paid["mask_sample"]


def test_an_unmeasured_episode_is_masked(results):
    assert (results[1]["mask_sample"], results[1]["failure_kind"]) == (True, "agent_env:task_error")


def test_the_figures_are_those_of_its_own_servers(results, post):
    rollouts = [each | {"_ng_task_index": index, "response": {}} for index, each in enumerate(results)]
    ours = post("agent", "/aggregate_metrics", {"verify_responses": rollouts})["key_metrics"]
    theirs = compute_aggregate_metrics(rollouts).key_metrics
    assert ours["mean/reward"] == results[0]["reward"]
    assert ours == pytest.approx({name: theirs[name] for name in ours})


def test_the_session_contract_holds(url, rows, monkeypatch):
    seed = ResourcesSeedSessionRequest(
        resources_session_id="contract",
        episode_id={"rollout_id": "contract"},
        task_id={"taskset": "kernels", "task_id": "drift"},
        task_data=rows[0],
    )
    with httpx.Client(base_url=url, trust_env=False) as http:
        monkeypatch.setattr("fastapi.testclient.TestClient", lambda *_, **__: http)
        check_resources_session_contract(FastAPI(), seed, keeps_state=True)
        assert http.cookies
