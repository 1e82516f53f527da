"""Writes what verl reads: prompts as Parquet, the tools' config, and the trainer's."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from agent_env.env import TaskName, settings_of
from agent_env.errors import InputError
from agent_env.runs.rewards import find_formula
from agent_env.tools.registry import ToolRegistry
from agent_env.tools.schemas import SUBMIT
from agent_env.trainers.prompts import Prompt, prompts_for
from agent_env.trainers.verl.reward import DATA_SOURCE
from agent_env.trainers.verl.tool import ToolConfig, env_from

PROMPTS_PER_STEP = 16


def write_config(
    folder: str | os.PathLike[str],
    tasks: Iterable[TaskName] | None = None,
    *,
    validation_tasks: Iterable[TaskName] | None = None,
    test_tasks: bool = False,
    reward: str = "default",
    **env_options: Any,
) -> Path:
    """Write the prompts and configs into `folder`, and return the path of the trainer's config.

    Args:
        tasks: By default the built-in train split.
        validation_tasks: With None, verl does not validate.
        test_tasks: Accept tasks of the test split among `tasks` too.
        reward: A formula's name, or `module:function`.
        env_options: Those of `KernelEnv`, from which verl's workers make their own.
    """
    if not isinstance(reward, str):
        raise InputError("verl's workers load the reward by its name: pass it as module:function")
    find_formula(reward)
    with env_from(env_options) as env:
        train = prompts_for(env, tasks, test_tasks=test_tasks)
        validation = [] if validation_tasks is None else prompts_for(env, validation_tasks, test_tasks=True)
        settings = settings_of(env)
    folder = Path(folder).resolve()
    tools = json.dumps(
        _tools_config(reward, env_options, settings.tools), indent=2, ensure_ascii=False
    )  # which is YAML too
    config = _trainer_config(
        folder=str(folder),
        validates=bool(validation),
        prompts_per_step=min(PROMPTS_PER_STEP, len(train)),
        submissions=settings.rules.submissions,
        added_calls=sum(settings.tools.budgets.values()),
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _write_prompts(train, folder / "train.parquet")
        if validation:
            _write_prompts(validation, folder / "validation.parquet")
        (folder / "tools.yaml").write_text(tools, encoding="utf-8")
        (folder / "kernels.yaml").write_text(config, encoding="utf-8")
    except OSError as error:
        raise InputError(f"can't write to {folder}: {error.strerror or error}") from error
    return folder / "kernels.yaml"


def _write_prompts(prompts: list[Prompt], path: Path) -> None:
    rows = [
        {
            "data_source": DATA_SOURCE,
            "agent_name": "tool_agent",
            "prompt": prompt.messages,
            "reward_model": {"style": "rule", "ground_truth": prompt.task.id},
            "extra_info": {
                "index": index,
                "need_tools_kwargs": True,
                "tools_kwargs": {SUBMIT: {"create_kwargs": {"task": prompt.packed_task}}},
            },
        }
        for index, prompt in enumerate(prompts)
    ]
    pq.write_table(pa.Table.from_pylist(rows), path)


def _tools_config(reward: str, env_options: dict[str, Any], tools: ToolRegistry) -> dict[str, Any]:
    if "tools" in env_options:
        env_options = env_options | {"tools": tools.import_names()}
    # A limit that was left out must stay so, or it would have to match a server's.
    env = TypeAdapter(dict[str, Any]).dump_python(env_options, mode="json", exclude_unset=True)
    configs = [ToolConfig(tool=tool.name, reward=reward, env=env).model_dump() for tool in tools]
    return {"tools": [{"class_name": "agent_env.trainers.verl.KernelTool", "config": each} for each in configs]}


def _trainer_config(**variables: object) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("agent_env.trainers.verl"),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
    )
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False}
    return templates.get_template("kernels.yaml.j2").render(variables)
