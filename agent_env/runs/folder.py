"""Reads and writes a run folder: `run.json`, and the tasks and episodes in `run.sqlite`."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import filelock

from agent_env.errors import InputError, SetupError
from agent_env.records import Task
from agent_env.runs.hardware import HardwareLog
from agent_env.runs.records import Manifest, StoredEpisode
from agent_env.version import VERSION

PathLike = str | os.PathLike[str]
MANIFEST, DATABASE, LOCK = "run.json", "run.sqlite", ".lock"
SCHEMA = """
CREATE TABLE IF NOT EXISTS tasks (sha256 TEXT, id TEXT, record TEXT NOT NULL, PRIMARY KEY (sha256, id));
CREATE TABLE IF NOT EXISTS episodes (id TEXT PRIMARY KEY, group_id TEXT, outcome TEXT, record TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS episodes_by_group ON episodes (group_id, id);
"""
# Reads are short, so that a report on a live run never holds up its writer.
PAGE = 64
BUSY_S = 600


class RunReader:
    """Safe to share between threads, and to read while another process writes."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self.manifest = _read_manifest(self.folder)
        self._lock, self._held = threading.Lock(), ExitStack()
        with self._errors():
            # Not `ro`: a killed writer leaves a journal to roll back. A write-protected file opens all the same.
            address = f"{(self.folder / DATABASE).absolute().as_uri()}?mode=rw"
            self._database = sqlite3.connect(address, BUSY_S, uri=True, check_same_thread=False, isolation_level=None)
        self._held.callback(self._database.close)

    def episodes(self) -> Iterator[StoredEpisode]:
        """In flat memory, with those of one group together."""
        last = ("", "")
        query = "SELECT group_id, id, record FROM episodes WHERE (group_id, id) > (?, ?) ORDER BY group_id, id LIMIT ?"
        while rows := self._execute(query, *last, PAGE):
            for _, episode_id, record in rows:
                yield self._episode_in(record, episode_id)
            last = rows[-1][:2]

    def episode(self, episode_id: str) -> StoredEpisode | None:
        rows = self._execute("SELECT record FROM episodes WHERE id = ?", episode_id)
        return self._episode_in(rows[0][0], episode_id) if rows else None

    def task_of(self, episode: StoredEpisode) -> Task | None:
        rows = self._execute(
            "SELECT record FROM tasks WHERE sha256 = ? AND id = ?", episode.task_sha256, episode.task_id
        )
        return Task.model_validate_json(rows[0][0]) if rows else None

    def __len__(self) -> int:
        return int(self._execute("SELECT count(*) FROM episodes")[0][0])

    def close(self) -> None:
        with self._lock:
            self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _episode_in(self, record: str, episode_id: str) -> StoredEpisode:
        try:
            return StoredEpisode.model_validate(json.loads(record))
        except ValueError as error:
            raise InputError(
                f"the episode {episode_id!r} in {self.folder} is damaged, or was written by a later agent-env"
            ) from error

    def _execute(self, statement: str, *values: object) -> list[Any]:
        with self._lock, self._errors():
            return self._database.execute(statement, values).fetchall()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise SetupError(f"can't use {self.folder / DATABASE}: {error}") from error


class RunWriter(RunReader):
    """Starts a run, or resumes one that has the same config. Each write is on disk, whole, when it returns."""

    def __init__(self, folder: PathLike, kind: str, config: dict[str, Any]) -> None:
        folder, config = Path(folder), json.loads(json.dumps(config))
        with ExitStack() as held:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                if not (folder / MANIFEST).exists() and any(not _is_ours(entry) for entry in folder.iterdir()):
                    raise InputError(f"{folder} holds other files and is not a run folder. Name a new folder.")
                held.enter_context(filelock.FileLock(folder / LOCK, blocking=False, thread_local=False))
                if not (folder / MANIFEST).exists():
                    self.folder = folder
                    self._create(kind, config)
            except filelock.Timeout:
                raise InputError(f"another process is writing to {folder}") from None
            except OSError as error:
                raise InputError(f"can't write to {folder}: {error.strerror}") from error
            _require_same(folder, kind, config)
            super().__init__(folder)
            held.callback(self._database.close)
            self._hardware = HardwareLog(folder, self.episodes())
            self._held.enter_context(held.pop_all())

    def add_task(self, task: Task) -> None:
        """Before the first episode that names it."""
        self._execute("INSERT OR IGNORE INTO tasks VALUES (?, ?, ?)", task.sha256, task.id, task.model_dump_json())

    def put(self, episode: StoredEpisode) -> None:
        """Replaces the episode of the same id."""
        self._hardware.admit(episode)
        # The standard encoder, since a model's text may hold half of a surrogate pair, which pydantic's refuses.
        record = json.dumps(episode.model_dump(exclude_computed_fields=True), separators=(",", ":"))
        self._execute(
            "REPLACE INTO episodes VALUES (?, ?, ?, ?)", episode.id, episode.group_id, episode.outcome, record
        )

    def discard(self) -> None:
        """Deletes the run, so that the folder takes any config again."""
        for name in (MANIFEST, DATABASE):
            (self.folder / name).unlink()

    def _create(self, kind: str, config: dict[str, Any]) -> None:
        """The manifest comes last and at once, so a folder that has one is whole."""
        with self._errors():
            database = sqlite3.connect(self.folder / DATABASE)
            database.executescript(SCHEMA)
            database.close()
        created = datetime.now(UTC).isoformat(timespec="seconds")
        manifest = Manifest(kind=kind, created=created, version=VERSION, config=config)
        draft = self.folder / f"{MANIFEST}.draft"
        with draft.open("w", encoding="utf-8") as file:
            print(json.dumps(manifest.model_dump(), indent=2), file=file, flush=True)
            os.fsync(file.fileno())
        draft.replace(self.folder / MANIFEST)


def named_folders(runs: PathLike | Iterable[PathLike]) -> dict[str, Path]:
    """A run goes by the shortest end of its path that tells all of them apart."""
    folders = [runs] if isinstance(runs, str | os.PathLike) else runs
    paths = {Path(os.path.realpath(folder)).parts: Path(folder) for folder in folders}
    if not paths:
        raise InputError("name at least one run folder")
    depth = 1
    while len({parts[-depth:] for parts in paths}) < len(paths):
        depth += 1
    return {str(Path(*parts[-depth:])): folder for parts, folder in paths.items()}


def _is_ours(entry: Path) -> bool:
    return entry.name.startswith((MANIFEST, DATABASE, "."))


def _read_manifest(folder: Path) -> Manifest:
    try:
        document = json.loads((folder / MANIFEST).read_bytes())
        if isinstance(document, dict) and document.get("format", 1) != 1:
            raise InputError(f"{folder} is in format {document['format']}, of a later agent-env. Upgrade to read it.")
        return Manifest.model_validate(document)
    except OSError as error:
        raise InputError(f"{folder} is not a run folder: {MANIFEST}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{folder / MANIFEST} is damaged, or was not written by agent-env") from error


def _require_same(folder: Path, kind: str, config: dict[str, Any]) -> None:
    stored = _read_manifest(folder)
    if stored.kind != kind:
        raise InputError(f"{folder} was written by {stored.kind}, so {kind} can't resume it. Name a new folder.")
    if difference := next(_differences(stored.config, config, ""), None):
        raise InputError(f"{folder} was started with another config: {difference}. Undo that, or name a new folder.")


def _differences(stored: Any, given: Any, path: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(given, dict):
        for key in stored | given:
            yield from _differences(stored.get(key), given.get(key), f"{path}.{key}" if path else key)
    elif stored != given:
        yield f"{path} was {json.dumps(stored)[:80]} and is now {json.dumps(given)[:80]}"
