"""Writes what slime reads: prompts as JSON Lines, and the environment's options."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agent_env.env import TaskName
from agent_env.formulas import DEFAULT
from agent_env.tools.schemas import tool_schemas
from agent_env.trainers.slime.config import ARGUMENT, PACKAGE, SlimeConfig
from agent_env.trainers.worker_env import prepare_training, writing_to

SPARE_TURNS = 4
OPTIONS = {
    "--input-key": "prompt",
    "--label-key": "task_id",
    "--tool-key": "tools",
    "--custom-generate-function-path": f"{PACKAGE}.generate",
    "--custom-reward-post-process-path": f"{PACKAGE}.advantages",
    "--custom-rollout-log-function-path": f"{PACKAGE}.log_metrics",
}
# Dividing by a group's spread turns the timing noise of equally fast kernels into whole advantages.
FLAGS = ("--apply-chat-template", "--disable-grpo-std-normalization")


def write_config(
    folder: str | os.PathLike[str],
    tasks: Iterable[TaskName] | None = None,
    *,
    validation_tasks: Iterable[TaskName] | None = None,
    test_tasks: bool = False,
    validate: bool = True,
    reward: str = DEFAULT,
    record: str | os.PathLike[str] | None = None,
    **env_options: Any,
) -> list[str]:
    """Write the prompts and the config into `folder`, and return the arguments to add to slime's command.

    The arguments are those of verl's `write_config`.
    """
    prepared = prepare_training("slime", tasks, validation_tasks, test_tasks, validate, reward, record, env_options)
    rules, tools = prepared.settings.rules, prepared.settings.tools
    turns = 2 * rules.submissions + sum(tools.budgets.values()) + SPARE_TURNS
    config = SlimeConfig(reward=reward, env=prepared.env, record=prepared.record, max_turns=turns)
    folder = Path(folder).resolve()
    train, validation, config_file = (folder / name for name in ("train.jsonl", "validation.jsonl", "kernels.yaml"))
    with writing_to(folder):
        for file, prompts in ((train, prepared.train), (validation, prepared.validation)):
            rows = [
                {
                    "prompt": prompt.messages,
                    "task_id": prompt.task.id,
                    "tools": tool_schemas(tools),
                    "metadata": {"task": prompt.packed_task},
                }
                for prompt in prompts
            ]
            if rows:
                file.write_text("".join(f"{json.dumps(row)}\n" for row in rows), encoding="utf-8")
        text = json.dumps({ARGUMENT: config.model_dump()}, indent=2, ensure_ascii=False)  # which is YAML too
        config_file.write_text(text, encoding="utf-8")
    options = {"--prompt-data": str(train), "--custom-config-path": str(config_file)} | OPTIONS
    evaluation = ["--eval-prompt-data", "kernels", str(validation)] if prepared.validation else []
    return [*(word for option in options.items() for word in option), *FLAGS, *evaluation]
