"""With the real scorer."""

import os

import pytest

from agent_env.rollouts.launch import rollout
from agent_env.rollouts.options import Endpoint, Policy
from agent_env.runs.folder import RunReader
from agent_env.runs.rewards import stored_episode_reward
from tests.kernels import ROOT, drift_task
from tests.rigs.scripted_model import ScriptedModel, by_turn, chat, submit
from tests.rollouts.replies import DONE, SPECS

REAL_SERVER = os.environ.get("AGENT_ENV_TEST_BASE_URL")


def test_specs_a_failed_submission_a_right_one_and_a_reward(envs, device, tmp_path):
    env, right = envs(device), (ROOT / f"examples/kernels/edge_dot_{device}.py").read_text()
    script = by_turn(SPECS, chat(submit(right.replace("f < width;", "f < width - 1;"))), chat(submit(right)), DONE)
    with ScriptedModel(script) as model:
        summary = rollout(
            env, "edge_dot", endpoint=Endpoint(base_url=model.url), policy=Policy(model="m"), out=tmp_path
        )
    with RunReader(tmp_path) as run:
        (episode,) = run.episodes()
    specs, failed, passed = (each["content"] for each in model.bodies[-1]["messages"] if each["role"] == "tool")
    machine, verdict = env.machine(), episode.submissions[1].verdict
    assert (machine.gpu.name if device == "cuda" else machine.cpu) in specs
    assert list(episode.messages[:2]) == env.reset("edge_dot").messages
    assert failed.startswith("Incorrect.") and passed.startswith("Correct.")
    assert (episode.stop_reason, verdict.device) == ("model_stopped", device)
    assert summary.mean_reward == stored_episode_reward(episode) == verdict.reward > 0.1


def test_a_kernel_in_a_code_block_is_scored(cpu, tmp_path):
    right = (ROOT / "examples/kernels/edge_dot_cpu.py").read_text()
    replies = (chat(content=f"Like so:\n\n```python\n{code}```") for code in ("print(1)\n", right))
    with ScriptedModel(by_turn(*replies, DONE)) as model:
        policy = Policy(model="m", tool_calls=False)
        summary = rollout(cpu, "edge_dot@small", endpoint=Endpoint(base_url=model.url), policy=policy, out=tmp_path)
    system, _, _, failed, _, passed = (each["content"] for each in model.bodies[-1]["messages"])
    assert cpu.machine().cpu in system and "ModelNew" in failed and passed.startswith("Correct.")
    assert (summary.correct, summary.stop_reasons) == (1, {"model_stopped": 1})


@pytest.mark.skipif(not REAL_SERVER, reason="AGENT_ENV_TEST_BASE_URL names no server")
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_real_server_takes_back_the_history_of_its_own_calls(cpu, tmp_path, api):
    policy = Policy(
        model=os.environ.get("AGENT_ENV_TEST_MODEL", "default"),
        api=api,
        temperature=0,
        max_tokens=96,
        max_turns=2,
        system_template="",
        task_template="Call get_gpu_specs.\n{{ source[:80] }}",
        extra_body={"tool_choice": "required", "parallel_tool_calls": False},
    )
    rollout(cpu, drift_task(), endpoint=Endpoint(base_url=REAL_SERVER), policy=policy, out=tmp_path)
    with RunReader(tmp_path) as run:
        (episode,) = run.episodes()
    assert (episode.outcome, episode.messages[2]["role"]) == ("measured", "tool")
    assert episode.turns[1].prompt_tokens > episode.turns[0].prompt_tokens
