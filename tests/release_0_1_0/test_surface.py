"""Names, options, variables and routes may be added, but none may go or change its meaning."""

import inspect
import json
import os
import subprocess
import sys
from functools import cache

import pytest
from pydantic import BaseModel

from agent_env import Endpoint, InputError, KernelEnv, Policy, SetupError, list_tasks, rollout
from tests.kernels import ROOT
from tests.release_0_1_0 import surface, written
from tests.rigs.scripted_model import ScriptedModel, by_turn, chat
from tests.serving.rig import TOKEN, InThread
from tests.serving.test_client import gpu

PYTHON_API, COMMANDS, ROUTES = (written(f"{name}.json") for name in ("python_api", "commands", "routes"))
# The terms share their record with the options of `KernelEnv`, which may leave these open. A server never does.
NULL_ONLY_IN_THE_SCHEMA = {".terms.device null", ".terms.sandbox null"}
python_api, commands, exported = map(cache, (surface.python_api, surface.commands, surface.exported))


@pytest.fixture(scope="module")
def server():
    started = InThread(token=TOKEN)
    yield started
    started.stop()


@pytest.fixture(scope="module")
def routes():
    tokenless = InThread()
    yield surface.routes(tokenless.get("/openapi.json").json())
    tokenless.stop()


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("AGENT_ENV_TOKEN", TOKEN)


@pytest.mark.parametrize("name", PYTHON_API)
def test_an_exported_name_keeps_its_parameters_defaults_and_fields(name):
    assert set(PYTHON_API[name]) - set(python_api()[name]) == set()


def test_nothing_that_users_call_or_make_needs_a_new_argument():
    def needs(value):
        if inspect.isclass(value) and issubclass(value, BaseModel):
            return [f"field .{name}" for name, field in value.model_fields.items() if field.is_required()]
        parameters = inspect.signature(value).parameters.values()
        variadic = inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL
        return [f"({each.name})" for each in parameters if each.default is each.empty and each.kind not in variadic]

    made = ("KernelEnv", "Endpoint", "Policy", "Limits", "Task", "Verdict")
    names = [name for name in PYTHON_API if inspect.isfunction(exported()[name]) or name.split(".")[-1] in made]
    assert [(name, need) for name in names for need in needs(exported()[name]) if need not in PYTHON_API[name]] == []


def test_an_episode_keeps_its_attributes_and_its_tools(server):
    with KernelEnv(server=server.url) as env:
        episode = env.reset("edge_dot")
        step = episode.call("submit_kernel", {"kernel_code": "correct"})
    tools = {each["function"]["name"]: each["function"]["parameters"]["required"] for each in episode.tools}
    assert (tools["get_gpu_specs"], tools["submit_kernel"]) == ([], ["kernel_code"])
    assert [message["role"] for message in episode.messages] == ["system", "user"]
    assert (episode.task.id, episode.submissions_left, episode.submissions[0].verdict) == ("edge_dot", 3, step.verdict)


def test_a_built_in_task_keeps_its_id_and_stays_on_its_side_of_the_split():
    now = {task.id: [task.domain, task.split] for task in list_tasks()}
    assert [name for name, place in written("task_ids.json").items() if now.get(name) != place] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_keeps_its_options_and_needs_no_new_one(name):
    old, new = ({*facts} for facts in (COMMANDS[name], commands()[name]))
    assert {fact for fact in old - new if not fact.endswith("is required")} == set()
    assert {fact for fact in new - old if fact.endswith("is required")} == set()


def allowed(fields, path):
    return set(fields[path].split()) - {"required"}


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_takes_what_an_old_client_sends(routes, route):
    old, new = ROUTES[route]["request"], routes[route]["request"]
    assert [path for path in old if path not in new or allowed(old, path) - allowed(new, path)] == []
    required = [path for path in new if "required" in new[path] and path.rpartition(".")[0] in old]
    assert [path for path in required if "required" not in old.get(path, "")] == []


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_answers_what_an_old_client_can_read(routes, route):
    """It ignores a new field, but refuses a new status or a null where there was none."""
    for status, old in ROUTES[route]["answers"].items():
        new = routes[route]["answers"][status]
        assert [path for path in old if path not in new] == [], status
        widened = {f"{path} {kind}" for path in old for kind in allowed(new, path) - allowed(old, path)}
        assert widened - NULL_ONLY_IN_THE_SCHEMA == set(), status


def test_a_server_names_the_sandbox_and_the_device_that_it_chose():
    undecided = InThread(device=None, sandbox=None, gpu=gpu("H100"))
    try:
        terms = undecided.get("/v1/info").json()["terms"]
    finally:
        undecided.stop()
    assert None not in (terms["device"], terms["sandbox"])


# Those that give an option its default are among the facts of each command.
@pytest.mark.parametrize(("variable", "says"), [("AGENT_ENV_CACHE", "can't be written"), ("CXX", r"no C\+\+ compiler")])
def test_a_variable_of_the_sandbox_is_heeded(monkeypatch, variable, says):
    monkeypatch.setenv(variable, "/dev/null/absent")
    with pytest.raises(SetupError, match=says), KernelEnv(device="cpu", sandbox="local") as env:
        env.machine()


def test_the_variable_for_the_token_is_heeded(server, monkeypatch):
    with KernelEnv(server=server.url) as env:
        assert env.score("edge_dot", "correct").status == "correct"
    monkeypatch.delenv("AGENT_ENV_TOKEN")
    with pytest.raises(InputError, match="AGENT_ENV_TOKEN"), KernelEnv(server=server.url) as env:
        env.machine()


def test_the_variable_for_patience_is_heeded(server, monkeypatch):
    monkeypatch.setenv("AGENT_ENV_PATIENCE", "soon")
    with pytest.raises(InputError, match="AGENT_ENV_PATIENCE"), KernelEnv(server=server.url) as env:
        env.machine()


def test_the_variable_for_the_models_key_is_heeded(server, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "a-key")
    with ScriptedModel(by_turn(chat(content="No."))) as model, KernelEnv(server=server.url) as env:
        rollout(env, "edge_dot", endpoint=Endpoint(base_url=model.url), policy=Policy(model="m"), out=tmp_path)
    assert model.received[0].headers["authorization"] == "Bearer a-key"


@pytest.mark.parametrize(("status", "code"), [("correct", 0), ("incorrect", 1), ("infra_error", 3), ("task_error", 4)])
def test_a_verdict_keeps_its_exit_code(server, tmp_path, status, code):
    (kernel := tmp_path / "kernel.py").write_text(status)
    variables = {name: os.environ[name] for name in ("PATH", "CXX", "AGENT_ENV_TOKEN")}
    variables["AGENT_ENV_SERVER"] = server.url
    command = [sys.executable, "-m", "agent_env", "score", "edge_dot", kernel, "--json"]
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (code, status)
