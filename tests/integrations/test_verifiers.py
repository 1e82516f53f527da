"""verifiers' own NeMo Gym taskset and toolset, against `agent-env serve` with a token."""

# ruff: noqa: E402
import pytest

vf = pytest.importorskip("verifiers.v1", reason="verifiers has an environment of its own")

import asyncio

from verifiers.v1.errors import TaskError
from verifiers.v1.graph import MessageNode
from verifiers.v1.tasksets.nemo_gym import NeMoGymConfig, NeMoGymTaskset
from verifiers.v1.trace import AgentInfo, TraceTask

from tests.serving.process import KERNEL, nemo_gym_rows, serving

TOKEN = "a-token-for-the-tests-only"


@pytest.fixture(scope="module")
def url():
    with serving("--reuse", "builds", token=TOKEN) as (address, _):
        yield address


@pytest.fixture(params=["error", "mask"])
def taskset(url, tmp_path, request):
    (dataset := tmp_path / "rows.jsonl").write_text(nemo_gym_rows(url, TOKEN, unmeasured=request.param))
    task = {"resources_url": url, "headers": {"Authorization": f"Bearer {TOKEN}"}, "request_timeout": 3600}
    return NeMoGymTaskset(NeMoGymConfig(dataset=dataset, task=task))


async def play(taskset, task):
    """In the place of a harness, which would install its packages from the network."""
    (toolset,) = taskset.toolsets(taskset.config)
    trace = vf.Trace(
        task=TraceTask(type=type(task).__name__, data=task.data),
        agent=AgentInfo(config=vf.AgentConfig()),
        state=toolset.state,
        nodes=[MessageNode(message=vf.AssistantMessage(content="Done."), sampled=True)],
    )
    await task.setup(trace, None)
    calls = zip(await toolset.list_tools(), ({}, {"kernel_code": KERNEL}), strict=True)
    return trace, [(await toolset.call_tool(tool.name, arguments)).content[0].text for tool, arguments in calls]


def test_an_episode_is_played_and_paid(taskset):
    task, _ = taskset.load()
    trace, (specs, feedback) = asyncio.run(play(taskset, task))
    asyncio.run(task.score(trace))
    assert "one core of this CPU" in specs and feedback.startswith("Correct.")
    assert 0.1 < trace.reward < 1 and trace.metrics["correct"] == 1


def test_an_unmeasured_episode_is_an_error_with_no_reward(taskset):
    _, unfit = taskset.load()
    trace, _ = asyncio.run(play(taskset, unfit))
    with pytest.raises(TaskError, match="424"):
        asyncio.run(unfit.score(trace))
    assert trace.rewards == {"nemo_gym": None}
