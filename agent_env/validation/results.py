"""The file of verdicts from which a validation resumes."""

import logging
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from agent_env.errors import InputError
from agent_env.records import Record, Verdict
from agent_env.tasks.rows import read_rows

log = logging.getLogger("agent_env")

FIRST_BYTES = b'{"format":1,"settings":'


class _Line(Record):
    format: Literal[1] = 1
    settings: str
    verdict: Verdict


class ResultsFile:
    """JSON Lines, only ever added to. `settings` is a digest of all that a verdict depends on besides its task."""

    def __init__(self, path: Path, settings: str) -> None:
        self.path, self._settings, self._lock = path, settings, threading.Lock()
        if path.suffix.lower() != ".jsonl":
            raise InputError(f"{path} must end in .jsonl")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a+b") as file:
                file.seek(0)
                if not FIRST_BYTES.startswith(start := file.read(len(FIRST_BYTES)).rstrip().partition(b"\n")[0]):
                    raise InputError(f"{path} holds something other than results of `tasks validate`. Name a new file.")
                # A writer that was killed may have left half a line.
                if start and file.seek(-1, 2) >= 0 and file.read() != b"\n":
                    file.write(b"\n")
        except OSError as error:
            raise InputError(f"can't write {path}: {error.strerror}") from error

    def stored(self) -> Iterator[Verdict]:
        others = 0
        for row in read_rows(self.path):
            with suppress(ValidationError):  # its task is then validated again
                if (line := _Line.model_validate(row.value)).settings == self._settings:
                    yield line.verdict
                else:
                    others += 1
        if others:
            log.warning("%s: %d results are of other options or another machine, and don't count.", self.path, others)

    def add(self, verdict: Verdict) -> None:
        line = _Line(settings=self._settings, verdict=verdict).model_dump_json(exclude_computed_fields=True)
        try:
            with self._lock, self.path.open("a", encoding="utf-8") as file:
                file.write(f"{line}\n")
        except OSError as error:
            raise InputError(f"can't write {self.path}: {error.strerror}") from error
