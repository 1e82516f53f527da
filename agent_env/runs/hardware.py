"""Speedups on different hardware can't be compared, so a run keeps to the kind that it began on."""

import logging
import threading
from collections.abc import Iterable
from pathlib import Path

from agent_env.errors import InputError
from agent_env.records import Device, Verdict
from agent_env.runs.records import StoredEpisode

log = logging.getLogger("agent_env")


class HardwareLog:
    def __init__(self, folder: Path, stored: Iterable[StoredEpisode]) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._before = frozenset(kind for episode in stored for kind in _timed_on(episode))
        self._seen = set(self._before)

    def admit(self, episode: StoredEpisode) -> None:
        with self._lock:
            for device, name in _timed_on(episode) - self._seen:
                if earlier := _names(self._before, device):
                    raise InputError(
                        f"{self._folder} was timed on {earlier}, and would now be on {name}. "
                        "Resume it on the same hardware, or name a new folder."
                    )
                if other := _names(self._seen, device):
                    log.warning("This run mixes times from %s and %s, which can't be compared.", other, name)
                self._seen.add((device, name))


def hardware_of(verdict: Verdict) -> str | None:
    if not (machine := verdict.machine):
        return None
    return machine.gpu.name if machine.gpu and verdict.device == "cuda" else machine.cpu


def _timed_on(episode: StoredEpisode) -> set[tuple[Device, str]]:
    return {
        (verdict.device, name)
        for submission in episode.submissions
        if (verdict := submission.verdict) and verdict.kernel and (name := hardware_of(verdict)) is not None
    }


def _names(kinds: Iterable[tuple[Device, str]], device: Device) -> str:
    return " and ".join(sorted(name for target, name in kinds if target == device))
