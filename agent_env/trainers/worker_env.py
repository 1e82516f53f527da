"""An environment for a trainer that is configured by files: its options are written down, and its workers make it."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from agent_env.env import KernelEnv, TaskName, settings_of
from agent_env.errors import InputError
from agent_env.runs.folder import PathLike
from agent_env.settings import Settings
from agent_env.trainers.prompts import Prompt, prompts_for
from agent_env.trainers.recording import TrainerRecording


@dataclass(frozen=True)
class PreparedTraining:
    train: list[Prompt]
    validation: list[Prompt]
    settings: Settings
    env: dict[str, Any]
    """The options for `shared_env`, as JSON has them."""
    record: str | None


def prepare_training(
    trainer: str,
    tasks: Iterable[TaskName] | None,
    validation_tasks: Iterable[TaskName] | None,
    test_tasks: bool,
    validate: bool,
    reward: str,
    record: PathLike | None,
    options: dict[str, Any],
) -> PreparedTraining:
    if not isinstance(reward, str):
        raise InputError(f"{trainer}'s workers load the reward by its name: pass it as module:function")
    with _env_from(options | {"reward": reward}) as env:
        train = prompts_for(env, tasks, test_tasks=test_tasks, validate=validate)
        validation = (
            [] if validation_tasks is None else prompts_for(env, validation_tasks, test_tasks=True, validate=validate)
        )
        settings = settings_of(env)
        if record is not None:
            # A folder that can't be used shows now, and not as a warning in a worker's log.
            TrainerRecording(env, record, trainer).recorder().close()
    if not settings.server:
        # It may have come from a variable that the workers lack, and the prompts state it.
        options = options | {"baseline": settings.scoring.baseline}
    if "tools" in options:
        options = options | {"tools": settings.tools.import_names()}
    # A limit that was left out must stay so, or it would have to match a server's.
    written = TypeAdapter(dict[str, Any]).dump_python(options, mode="json", exclude_unset=True)
    return PreparedTraining(train, validation, settings, written, None if record is None else os.path.abspath(record))


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"can't write to {folder}: {error.strerror or error}") from error


def shared_env(options: dict[str, Any], reward: str) -> KernelEnv:
    """One for the process, so that all episodes use the same workers."""
    return _env_of(json.dumps(options | {"reward": reward}, sort_keys=True))


@cache
def _env_of(options_json: str) -> KernelEnv:
    return _env_from(json.loads(options_json))


def _env_from(options: dict[str, Any]) -> KernelEnv:
    try:
        return KernelEnv(**options)
    except TypeError as error:
        raise InputError(f"the environment's options are wrong: {error}") from None
