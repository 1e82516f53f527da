"""The run folder of a training, which each of the trainer's processes opens for itself."""

import logging
import os
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from agent_env.env import KernelEnv, settings_of, target_of
from agent_env.records import Task
from agent_env.runs.folder import PathLike
from agent_env.runs.recorder import RunRecorder
from agent_env.runs.records import StoredEpisode

log = logging.getLogger("agent_env")


class TrainerRecording:
    """Raises at once for a folder that can't be used. A pickled or forked copy gets a recorder of its own."""

    def __init__(self, env: KernelEnv, folder: PathLike, kind: str) -> None:
        self._env, self._folder, self._kind = env, Path(folder).absolute(), kind
        self._recorders: dict[int, RunRecorder] = {}
        target_of(env)  # refuses a machine with no target, before there is a folder
        self.recorder()

    def recorder(self) -> RunRecorder:
        if os.getpid() not in self._recorders:
            self._recorders[os.getpid()] = RunRecorder(self._folder, self._kind, settings_of(self._env))
        return self._recorders[os.getpid()]

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainerRecording, (self._env, self._folder, self._kind)


async def record_quietly(
    env: KernelEnv, folder: str, kind: str, played: Callable[[], tuple[Task, StoredEpisode]]
) -> None:
    """For a trainer's worker, which opens the folder only once it has played."""
    try:
        await _recording(env, folder, kind).recorder().arecord(played())
    except Exception as error:  # the trainer would drop the episode, which would so escape its reward
        _warn_once(f"An episode was not recorded: {error}")


_recording = cache(TrainerRecording)


@lru_cache
def _warn_once(text: str) -> None:
    log.warning("%s", text)
