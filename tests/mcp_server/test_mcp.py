import asyncio
import json
import os
import subprocess
import sys

import pytest
from mcp import Client, MCPError, StdioServerParameters

from agent_env import export_run, load_task, report_run, rescore
from agent_env.runs.folder import RunReader
from agent_env.runs.rewards import stored_episode_reward
from agent_env.sandbox.host.gpus import visible_gpus
from agent_env.tools.schemas import tool_schemas
from tests.kernels import ROOT, behaviour, drift_task
from tests.rigs.processes import dawdler, descendants, named, parents, wait_until
from tests.test_cli import run

REAL, NAMED = "agent_env", "tests.rollouts.named_scorer"
VARIABLES = {"AGENT_ENV_SANDBOX": "local"}


def arguments(program, task, out, *options):
    return ["-m", program, "mcp", str(task), "--device", "cpu", "--out", str(out), *options]


def play(agent, program, task, out, *options, mode="auto", **variables):
    environment = os.environ | VARIABLES | variables
    server = StdioServerParameters(
        command=sys.executable, args=arguments(program, task, out, *options), env=environment, cwd=ROOT
    )

    async def connected():
        async with Client(server, mode=mode) as client:
            return await agent(client)

    return asyncio.run(connected())


def submit(client, code):
    return client.call_tool("submit_kernel", {"kernel_code": code})


def stored(out):
    with RunReader(out) as folder:
        return list(folder.episodes())


class BareClient:
    """Writes the protocol by hand, to see every byte of the output and to leave as rudely as an agent can."""

    def __init__(self, out):
        command, pipe = [sys.executable, *arguments(REAL, drift_task(), out)], subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ | VARIABLES, cwd=ROOT)
        greeting = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
        self.send(id=0, method="initialize", params=greeting)
        self.process.stdout.readline()
        self.send(method="notifications/initialized")

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def submit(self, number, code):
        self.send(id=number, method="tools/call", params={"name": "submit_kernel", "arguments": {"kernel_code": code}})


@pytest.fixture
def bare_client(tmp_path, cpu):
    cpu.machine()
    client = BareClient(tmp_path / "run")
    with client.process:
        yield client
        client.process.kill()


def test_the_examples_episode_is_read_by_report_and_export(tmp_path, cpu):
    cpu.machine()
    done = run(tmp_path / "run", program=[sys.executable, "examples/mcp_client.py"], PYTHONPATH=str(ROOT))
    assert "Correct. Speedup" in done.stdout, done.stderr
    assert report_run(tmp_path / "run").runs[0].counts.scored == 1
    export_run(tmp_path / "run", format="sft", out=tmp_path / "sft.jsonl")
    (row,) = map(json.loads, (tmp_path / "sft.jsonl").read_text().splitlines())
    assert ([message["role"] for message in row["messages"]], row["rebuilt"]) == (
        ["system", "user", "assistant"],
        False,
    )


@pytest.mark.parametrize("mode", ["auto", pytest.param("legacy", marks=pytest.mark.full)])
def test_the_official_client_plays_an_episode(tmp_path, mode):
    async def agent(client):
        tools = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
        assert tools == {each["function"]["name"]: each["function"]["parameters"] for each in tool_schemas()}
        specs, briefing = (part.text for part in (await client.call_tool("get_gpu_specs")).content)
        assert "a test's" in specs and load_task("edge_dot").source.strip() in briefing and "2 submissions" in briefing
        assert briefing in client.instructions
        assert (await client.get_prompt("task")).messages[0].content.text == briefing
        with pytest.raises(MCPError, match="only prompt"):
            await client.get_prompt("other")
        results = [await client.call_tool("submit_kernel", {"code": "correct"}), await client.call_tool("compile")]
        results += await asyncio.gather(*(submit(client, code) for code in ("correct", "incorrect", "correct 2")))
        return [(result.is_error, result.content[0].text.split()[0]) for result in results]

    options = "--submissions", "2", "--pay", "last", "--model", "an agent"
    answers = play(agent, NAMED, "edge_dot", tmp_path, *options, mode=mode)
    assert answers == [(True, "Error:"), (True, "Error:"), (False, "Correct."), (False, "Incorrect."), (True, "Error:")]
    (episode,) = stored(tmp_path)
    assert (episode.model, episode.stop_reason, stored_episode_reward(episode)) == ("an agent", "budget_spent", 0)
    for submission, code in zip(episode.submissions, ("correct", "incorrect"), strict=True):
        (call,) = episode.messages[submission.message]["tool_calls"]
        assert (call["id"], json.loads(call["function"]["arguments"])) == (submission.call_id, {"kernel_code": code})


def test_one_shot_gives_no_feedback(tmp_path):
    result = play(lambda client: submit(client, "correct"), NAMED, "edge_dot", tmp_path, "--one-shot")
    assert (result.content[0].text, stored(tmp_path)[0].stop_reason) == (
        "Submitted. The episode is over.",
        "budget_spent",
    )


@pytest.mark.slow
def test_each_start_that_calls_a_tool_adds_an_episode(tmp_path):
    play(lambda client: client.list_tools(), NAMED, "edge_dot", tmp_path, "--submissions", "9")
    for code in ("correct", "infra_error"):
        play(lambda client, code=code: submit(client, code), NAMED, "edge_dot", tmp_path)
    assert [(episode.id, episode.stop_reason, episode.outcome) for episode in stored(tmp_path)] == [
        ("edge_dot#0", "model_stopped", "measured"),
        ("edge_dot#1", "scorer_error", "unmeasured"),
    ]
    (twin := tmp_path / "edge_dot.py").write_text(drift_task().read_text())
    done = run(*arguments(NAMED, twin, tmp_path), program=[sys.executable])
    assert (done.returncode, done.stdout, "a different task" in done.stderr) == (2, "", True)


def test_a_broken_machine_is_told_to_the_agent_and_costs_it_nothing(tmp_path):
    result = play(lambda client: submit(client, "pass"), REAL, "edge_dot", tmp_path, CXX="no-such-compiler")
    (episode,) = stored(tmp_path)
    assert result.is_error and "no C++ compiler" in result.content[0].text
    assert (stored_episode_reward(episode), episode.submissions[0].kernel_code) == (None, "pass")


def test_progress_comes_until_the_verdict_and_nothing_else_is_printed(bare_client, tmp_path):
    code = dawdler(2.5)[0] + "\nprint('not the protocol')"
    call = {"name": "submit_kernel", "arguments": {"kernel_code": code}, "_meta": {"progressToken": "mine"}}
    bare_client.send(id=1, method="tools/call", params=call)
    beats = [json.loads(bare_client.process.stdout.readline())["params"] for _ in range(2)]
    assert [(beat["progressToken"], beat["progress"]) for beat in beats] == [("mine", 0), ("mine", 1)]
    # The agent leaves before its verdict, which is stored all the same.
    rest, _ = bare_client.process.communicate()
    assert all(json.loads(line)["jsonrpc"] for line in rest.splitlines())
    assert (bare_client.process.returncode, stored_episode_reward(*stored(tmp_path / "run")) > 0) == (0, True)


@pytest.mark.full
def test_a_killed_server_loses_nothing_and_leaves_nothing(bare_client, tmp_path, cpu):
    slow, name = dawdler(1)
    for number, code in enumerate((behaviour(), slow), 1):
        bare_client.submit(number, code)
    wait_until(lambda: named(name))
    workers = descendants(bare_client.process.pid)
    bare_client.process.kill()
    wait_until(lambda: not workers & parents().keys())
    (episode,) = stored(tmp_path / "run")
    assert [each.verdict and each.verdict.status for each in episode.submissions] == ["correct", None]
    assert (episode.stop_reason, episode.outcome) == ("interrupted", "unmeasured")
    assert rescore(cpu, tmp_path / "run", out=tmp_path / "again").statuses == {"correct": 2}


def test_without_the_extra_it_says_so_and_help_works(tmp_path):
    without = [sys.executable, "-c", "import sys; sys.modules['mcp'] = None; from agent_env.cli import main; main()"]
    done = run("mcp", "edge_dot", "--out", tmp_path, program=without)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout, ".[mcp]" in line) == (3, "", True)
    assert "MCP server" in run("--help", program=without).stdout


@pytest.mark.skipif(bool(visible_gpus()), reason="a GPU is the target")
def test_with_no_gpu_it_asks_for_a_device(tmp_path):
    done = run("mcp", "edge_dot", "--out", tmp_path / "run", program=[sys.executable, "-m", NAMED])
    assert (done.returncode, "no GPU" in done.stderr, (tmp_path / "run").exists()) == (2, True, False)
