"""What needs no slime. `make test-slime` has slime itself play an episode."""

import json
import math
from argparse import Namespace
from pathlib import Path

import pytest

from agent_env.trainers.prompts import unpack_task
from agent_env.trainers.slime import advantages, write_config
from tests.trainers.scripts import HELD_OUT, TASK, ScriptedScorer


def test_the_arguments_name_files_that_hold_the_tasks_and_the_options(tmp_path):
    with ScriptedScorer().installed():
        words = write_config(tmp_path, [TASK], validation_tasks=[HELD_OUT], device="cpu", submissions=2)
    train, config = (Path(words[words.index(name) + 1]) for name in ("--prompt-data", "--custom-config-path"))
    tasks = [unpack_task(json.loads(file.read_text())["metadata"]["task"]) for file in (train, Path(words[-1]))]
    assert tasks == [TASK, HELD_OUT] and json.loads(config.read_text())["kernel_env"]["env"]["submissions"] == 2


@pytest.mark.parametrize(
    ("estimator", "scaled", "expected"),
    [
        ("grpo", False, [0.3, -0.3, 0, 0, 0]),
        ("grpo", True, [0.707, -0.707, 0, 0, 0]),
        ("ppo", True, [0.6, 0, 0, 0.9, 0]),
    ],
)
def test_an_unmeasured_episode_neither_gains_nor_skews_its_group(estimator, scaled, expected):
    rewards = [(0, 0.6), (0, 0.0), (0, math.nan), (1, 0.9), (1, math.nan)]
    args = Namespace(advantage_estimator=estimator, rewards_normalization=True, grpo_std_normalization=scaled)
    logged, found = advantages(args, [Namespace(group_index=group, reward=reward) for group, reward in rewards])
    assert found == pytest.approx(expected, abs=1e-3) and sum(logged) / 5 == pytest.approx(0.5)
