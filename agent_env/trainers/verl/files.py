"""Writes what verl reads: prompts as Parquet, the tools' config, and the trainer's."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
import pyarrow as pa
import pyarrow.parquet as pq

from agent_env.env import TaskName
from agent_env.formulas import DEFAULT
from agent_env.tools.schemas import SUBMIT
from agent_env.trainers.prompts import Prompt
from agent_env.trainers.verl.agent_loop import AGENT_NAME
from agent_env.trainers.verl.reward import DATA_SOURCE
from agent_env.trainers.verl.tool import ToolConfig
from agent_env.trainers.worker_env import PreparedTraining, prepare_training, writing_to

# For the line after a tool's feedback that says how many calls are left.
ROOM_FOR_THE_BUDGET = 148
PROMPTS_PER_STEP = 16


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
) -> Path:
    """Write the prompts and configs into `folder`, and return the path of the trainer's config.

    Args:
        tasks: By default the built-in train split.
        validation_tasks: With None, verl does not validate.
        test_tasks: Accept tasks of the test split among `tasks` too.
        validate: Check that each task is fit to be scored, and leave out those that are not, with a warning.
        reward: A formula's name, or `module:function`.
        record: A run folder, in which verl's workers keep every episode.
        env_options: Those of `KernelEnv`, from which verl's workers make their own.
    """
    prepared = prepare_training("verl", tasks, validation_tasks, test_tasks, validate, reward, record, env_options)
    train, validation, settings = prepared.train, prepared.validation, prepared.settings
    folder = Path(folder).resolve()
    tools = json.dumps(_tools_config(reward, prepared), indent=2, ensure_ascii=False)  # which is YAML too
    config = _trainer_config(
        folder=str(folder),
        validates=bool(validation),
        prompts_per_step=min(PROMPTS_PER_STEP, len(train)),
        submissions=settings.rules.submissions,
        added_calls=sum(settings.tools.budgets.values()),
        longest_answer=max(tool.max_chars for tool in settings.tools) + ROOM_FOR_THE_BUDGET,
    )
    with writing_to(folder):
        _write_prompts(train, folder / "train.parquet")
        if validation:
            _write_prompts(validation, folder / "validation.parquet")
        (folder / "tools.yaml").write_text(tools, encoding="utf-8")
        (folder / "kernels.yaml").write_text(config, encoding="utf-8")
    return folder / "kernels.yaml"


def _write_prompts(prompts: list[Prompt], path: Path) -> None:
    rows = [
        {
            "data_source": DATA_SOURCE,
            "agent_name": AGENT_NAME,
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


def _tools_config(reward: str, prepared: PreparedTraining) -> dict[str, Any]:
    configs = [
        ToolConfig(tool=tool.name, reward=reward, env=prepared.env, record=prepared.record).model_dump()
        for tool in prepared.settings.tools
    ]
    return {"tools": [{"class_name": "agent_env.trainers.verl.KernelTool", "config": each} for each in configs]}


def _trainer_config(**variables: object) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("agent_env.trainers.verl"),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
    )
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False}
    return templates.get_template("kernels.yaml.j2").render(variables)
