"""One outside tool through every adapter. The tests of TRL and verl also run it in their real loops."""

import asyncio
import importlib
import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from transformers.utils import get_json_schema

from agent_env import Endpoint, InputError, KernelEnv, Policy, export_run, load_export, report_run, rescore, rollout
from agent_env.reports.episode_metrics import metrics_of
from agent_env.reports.episode_views import episode_view
from agent_env.runs.folder import RunReader
from agent_env.runs.played import Origin
from agent_env.runs.rewards import stored_episode_reward
from agent_env.trainers.episode import TrainerEpisode
from agent_env.trainers.trl import environment_factory, kernel_reward, prompt_dataset
from tests.mcp_server.test_mcp import NAMED, play
from tests.rigs.scripted_model import ScriptedModel, call, chat, in_order, submit
from tests.runs.samples import TASK
from tests.serving.rig import InThread
from tests.serving.test_nemo_protocol import Rollout
from tests.tools.check_kernel import CheckKernel
from tests.trainers.scripts import paid

PATH = "tests.tools.check_kernel:CheckKernel"
NAMES = ["get_gpu_specs", "submit_kernel", "check_kernel"]
ARGUMENTS, ANSWER = {"kernel_code": "correct", "show": "cause"}, "It is correct. \nCalls of this tool left: 1."
CHECK, DONE = chat(call("check_kernel", json.dumps(ARGUMENTS))), chat(content="Done.")


def stored(folder):
    with RunReader(folder) as run:
        (episode,) = run.episodes()
        return run.manifest.config, episode


@pytest.fixture
def roll_out(scorer, tmp_path):
    def roll_out(*replies, tools=(PATH,), **policy):
        with ScriptedModel(in_order(*replies)) as model, KernelEnv(device="cpu", tools=tools) as env:
            endpoint = Endpoint(base_url=model.url)
            rollout(env, TASK, endpoint=endpoint, policy=Policy(model="m", **policy), out=tmp_path / "run")
        return model.received

    return roll_out


@pytest.fixture
def server():
    started = InThread(tools=[PATH], queue=0)
    yield started
    started.scorer.gate.set()
    started.stop()


def test_a_rollout_offers_it_and_stores_its_calls(roll_out, tmp_path):
    first, second, _ = (request.body for request in roll_out(CHECK, chat(submit("incorrect")), DONE))
    assert first["tools"][-1] == CheckKernel.schema() and "`check_kernel` 2 times" in first["messages"][0]["content"]
    assert second["messages"][-1]["content"] == ANSWER
    config, episode = stored(tmp_path / "run")
    assert (config["tools"], config["max_turns"]) == ({"check_kernel": 2}, 14)
    assert ([each.kernel_code for each in episode.submissions], stored_episode_reward(episode)) == (["incorrect"], 0)


def test_a_run_resumes_only_with_the_same_tools(roll_out):
    roll_out(DONE, max_turns=3)
    assert roll_out(tools=[CheckKernel], max_turns=3) == []
    with pytest.raises(InputError, match=r'tools was \{"check_kernel": 2\} and is now null'):
        roll_out(tools=[], max_turns=3)


def test_in_strict_mode_an_optional_argument_is_required_and_may_be_null(roll_out):
    nulled = chat(call("check_kernel", '{"kernel_code": "correct", "show": null}'))
    first, second = (request.body for request in roll_out(nulled, DONE, strict_tools=True))
    assert first["tools"][-1]["function"]["parameters"]["required"] == ["kernel_code", "show"]
    assert second["messages"][-1]["content"].startswith("It is correct.")


def test_a_call_that_the_server_left_in_the_text_is_not_paid_zero(roll_out, tmp_path):
    roll_out(*[chat(content="[TOOL_CALLS]check_kernel[ARGS]{}")] * 2)
    _, episode = stored(tmp_path / "run")
    assert (episode.stop_reason, stored_episode_reward(episode)) == ("call_in_text", None)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_rescoring_reports_and_exports_keep_its_calls_without_the_tool(roll_out, scorer, tmp_path, suffix):
    roll_out(CHECK, chat(submit("correct 3")), DONE)
    scorer.scored.clear()
    with KernelEnv(device="cpu") as env:
        rescore(env, tmp_path / "run", out=tmp_path / "again")
    (_, before), (_, after) = stored(tmp_path / "run"), stored(tmp_path / "again")
    assert (after.messages, after.tools, len(after.submissions)) == (before.messages, before.tools, 1)

    assert report_run(tmp_path / "again", html=tmp_path / "report.html").runs[0].counts.submissions == 1
    shown = {block.get("title"): block["text"] for block in episode_view(metrics_of(after, None), TASK)["blocks"]}
    assert (json.loads(shown["Calls check_kernel"]), shown["Tool result"]) == (ARGUMENTS, ANSWER)

    export_run(tmp_path / "again", tmp_path / f"reward.{suffix}", "reward", per="episode")
    (cost,) = load_export(tmp_path / f"reward.{suffix}")[0]["turns"][0]["tool_costs"]
    assert (cost["name"], cost["status"]) == ("check_kernel", "correct")
    assert report_run(tmp_path / "again").runs[0].cost.tools["check_kernel"].calls == 1
    assert "Calls of check_kernel" in (tmp_path / "report.html").read_text()

    export_run(tmp_path / "again", tmp_path / f"sft.{suffix}", "sft")
    (row,) = load_export(tmp_path / f"sft.{suffix}")
    _, _, checked, answer, _ = row["messages"]
    assert checked["tool_calls"][0]["function"] == {"name": "check_kernel", "arguments": ARGUMENTS}
    assert (answer["content"], json.loads(row["tools"])[-1]) == (ANSWER, CheckKernel.schema())


def test_an_export_repairs_its_code_and_does_not_make_it_a_submission(scorer, tmp_path):
    flat = "incorrect = 1\nclass ModelNew:\npass\n"
    turns = [
        ("check_kernel", ARGUMENTS | {"kernel_code": flat}),
        *(("submit_kernel", {"kernel_code": code}) for code in (flat, "correct")),
    ]
    messages = [{"role": "user", "content": "Write a kernel."}]
    for name, arguments in turns:
        messages += [
            {"role": "assistant", "tool_calls": [call(name, json.dumps(arguments))]},
            {"role": "tool", "content": "Seen."},
        ]
    (tmp_path / "log.jsonl").write_text(json.dumps({"messages": messages}))
    with KernelEnv(device="cpu") as env:
        rescore(env, tmp_path / "log.jsonl", out=tmp_path / "run", task=TASK)
    export_run(tmp_path / "run", tmp_path / "sft.jsonl", "sft")
    checked = json.loads((tmp_path / "sft.jsonl").read_text())["messages"][1]["tool_calls"][0]["function"]
    assert (checked["name"], checked["arguments"]["show"]) == ("check_kernel", "cause")
    assert "    pass" in checked["arguments"]["kernel_code"]


def test_the_servers_episodes_offer_it(server):
    state = server.post("/v1/episodes", {"task": TASK.id}).json()
    assert (state["tools"][-1], state["calls_left"]) == (CheckKernel.schema(), {"check_kernel": 2})
    calls = f"/v1/episodes/{state['id']}/calls"
    result = server.post(calls, {"name": "check_kernel", "arguments": {"kernel_code": "correct"}}).json()
    assert result == {
        "observation": "It is correct.\nCalls of this tool left: 1.",
        "verdict": None,
        "done": False,
        "submissions_left": 4,
        "calls_left": {"check_kernel": 1},
        "reward": 0,
    }
    assert "no tool named" in server.post(calls, {"name": PATH}).json()["observation"]
    assert server.metric("verdicts_total") == 0


def test_a_recording_server_keeps_each_cost_with_its_call(tmp_path, request):
    request.addfinalizer((server := InThread(tools=[PATH], record=tmp_path)).stop)
    calls = f"/v1/episodes/{server.post('/v1/episodes', {'task': TASK.id}).json()['id']}/calls"
    for arguments in ({}, '{"kernel_code":"incorrect"}', ARGUMENTS, ARGUMENTS):
        server.post(calls, {"name": "check_kernel", "arguments": arguments})
    statuses = [[cost.status for cost in turn.tool_costs] for turn in stored(tmp_path)[1].turns]
    assert statuses == [[], ["incorrect"], ["correct"], []]
    assert report_run(tmp_path).runs[0].cost.tools["check_kernel"].calls == 2


def test_a_cost_is_recorded_though_the_trainer_has_cut_its_call_off(scorer):
    with KernelEnv(device="cpu", tools=[PATH]) as env:
        episode = TrainerEpisode(env, TASK)
        asyncio.run(episode.call("check_kernel", ARGUMENTS))
        _, kept = episode.stored([*episode.messages, {"role": "assistant", "content": "I"}], Origin())
    assert [cost.name for cost in kept.turns[0].tool_costs] == ["check_kernel"]


def test_its_jobs_count_towards_the_servers_queue(server):
    *busy, last = (f"/v1/episodes/{server.post('/v1/episodes', {'task': TASK.id}).json()['id']}" for _ in range(5))
    held = {"name": "check_kernel", "arguments": {"kernel_code": "correct held"}}
    with ThreadPoolExecutor(4) as pool:
        answers = [pool.submit(server.post, f"{episode}/calls", held) for episode in busy]
        server.wait_for("submissions", 4)
        statuses = [server.post(f"{last}/calls", body).status for body in (held, {"name": "get_gpu_specs"})]
        server.scorer.gate.set()
    assert (statuses, [each.result().status for each in answers]) == ([429, 200], [200] * 4)
    assert server.get(last).json()["calls_left"] == {"check_kernel": 2}


def test_a_client_with_a_tool_of_its_own_has_the_server_run_its_job(server):
    class Mine(CheckKernel):
        name = "mine"

    with KernelEnv(server=server.url, tools=[Mine]) as env:
        assert env.reset(TASK).call("mine", {"kernel_code": "incorrect"}).observation.startswith("It is incorrect.")
    assert server.scorer.scored == ["incorrect"]


def test_nemo_gym_has_a_route_for_it(server):
    row = server.post("/v1/nemo_gym/rows", {"tasks": [TASK.id], "unmeasured": "mask"}).json()
    assert [tool["name"] for tool in row["responses_create_params"]["tools"]] == NAMES
    assert "/check_kernel" in server.get("/openapi.json").json()["paths"]
    session, broken = Rollout(server, row), Rollout(server, row)
    assert session.post("check_kernel", {"kernel_code": "correct"}).data.startswith(b"It is correct.")
    assert b"Field required" in session.post("check_kernel", {}).data
    assert b"submit_kernel and check_kernel." in session.post("check", {}).data
    assert {"reward": 0, "mask_sample": False, "submissions": 0}.items() <= session.verify().json().items()
    assert broken.post("check_kernel", {"kernel_code": "raise"}).status == 503
    assert broken.verify().json()["mask_sample"]


def test_an_mcp_server_loads_it_from_the_command_line(tmp_path):
    async def agent(client):
        listed = await client.list_tools()
        return listed.tools, [await client.call_tool("check_kernel", each) for each in (ARGUMENTS, {})]

    tools, (good, bad) = play(agent, NAMED, "edge_dot", tmp_path / "run", "--tool", PATH)
    assert [tool.name for tool in tools] == NAMES
    assert (good.content[0].text, good.is_error, bad.is_error) == (ANSWER, False, True)
    config, episode = stored(tmp_path / "run")
    assert (config["tools"], episode.submissions, episode.outcome) == ({"check_kernel": 2}, (), "measured")
    assert episode.messages[3]["content"] == ANSWER


def test_trl_gets_a_method_for_it(scorer):
    env = KernelEnv(device="cpu", tools=[PATH])
    environment = pickle.loads(pickle.dumps(environment_factory(env)))()
    function = get_json_schema(environment.check_kernel)["function"]
    assert (function["name"], function["description"]) == ("check_kernel", CheckKernel.description)
    assert function["parameters"]["required"] == ["kernel_code"]
    assert function["parameters"]["properties"]["show"]["enum"] == ["speedup", "cause"]
    environment.reset(**prompt_dataset(env, [TASK])[0])
    assert asyncio.run(environment.check_kernel(**ARGUMENTS)) == ANSWER
    assert kernel_reward(environments=[environment]) == [0]


class FakeBaseTool:
    def __init__(self, config, tool_schema):
        self.tool_schema = self.get_openai_tool_schema()
        self.name = self.tool_schema["function"]["name"]


class AgentData:
    def __init__(self, row):
        self.tools_kwargs, self.extra_fields = row["extra_info"]["tools_kwargs"], {}


@pytest.fixture
def verl():
    """Our adapter, over the few names that it takes from verl, which needs an environment of its own."""
    fakes = {
        "verl.experimental.agent_loop.agent_loop": SimpleNamespace(register=lambda _: id),
        "verl.experimental.agent_loop.tool_agent_loop": SimpleNamespace(ToolAgentLoop=object),
        "verl.tools.base_tool": SimpleNamespace(BaseTool=FakeBaseTool),
        "verl.tools.schemas": SimpleNamespace(
            OpenAIFunctionToolSchema=type("Schema", (), {"model_validate": dict}), ToolResponse=SimpleNamespace
        ),
        "verl.trainer.ppo.core_algos": SimpleNamespace(
            register_adv_est=lambda _: id, compute_grpo_outcome_advantage=None
        ),
    }
    with pytest.MonkeyPatch.context() as patched:
        for name, fake in fakes.items():
            patched.setitem(sys.modules, name, fake)
        yield importlib.import_module("agent_env.trainers.verl")
    for name in [name for name in sys.modules if name.startswith("agent_env.trainers.verl")]:
        del sys.modules[name]


def test_verls_workers_load_it_from_the_config(verl, scorer, tmp_path):
    config = verl.write_config(tmp_path, [TASK], device="cpu", tools=iter([CheckKernel]))
    assert "max_assistant_turns: 15" in config.read_text()
    entries = [each["config"] for each in json.loads((tmp_path / "tools.yaml").read_text())["tools"]]
    assert [(each["tool"], each["env"]["tools"]) for each in entries] == [(name, [PATH]) for name in NAMES]
    _, submit_kernel, check_kernel = map(verl.KernelTool, entries)
    assert check_kernel.tool_schema == CheckKernel.schema()

    (row,) = pq.read_table(tmp_path / "train.parquet").to_pylist()
    data = AgentData(row)
    response, *_ = asyncio.run(check_kernel.execute("", ARGUMENTS, agent_data=data))
    assert response.text == ANSWER
    assert verl.compute_score(data_source="kernels", extra_info=data.extra_fields)["score"] == 0
    asyncio.run(submit_kernel.execute("", {"kernel_code": "correct 3"}, agent_data=data))
    assert verl.compute_score(data_source="kernels", extra_info=data.extra_fields)["score"] == pytest.approx(paid(3))

    with pytest.raises(InputError, match="'check_kernel' is none of get_gpu_specs and submit_kernel"):
        verl.KernelTool(entries[-1] | {"env": {"device": "cpu"}})
