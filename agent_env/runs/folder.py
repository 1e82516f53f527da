"""Reads and writes a run folder: `run.json`, and the tasks and episodes in `run.sqlite`."""

import json
import logging
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import filelock

from agent_env.errors import InputError, SetupError
from agent_env.file_locks import MOUNT_ADVICE, NO_LOCKS, lacks_locks
from agent_env.formulas import KERNEL_WORK, Formula
from agent_env.records import Task
from agent_env.runs.damage import Damage
from agent_env.runs.hardware import HardwareLog
from agent_env.runs.migration import migrated_episode, migrated_manifest
from agent_env.runs.records import Manifest, StoredEpisode
from agent_env.runs.resuming import why_formula_differs, why_not_resume
from agent_env.version import JUDGE_RULES, VERSION

log = logging.getLogger("agent_env")

PathLike = str | os.PathLike[str]
MANIFEST, DATABASE, LOCK = "run.json", "run.sqlite", ".lock"
SCHEMA = """
CREATE TABLE IF NOT EXISTS tasks (sha256 TEXT, id TEXT, record TEXT NOT NULL, PRIMARY KEY (sha256, id));
CREATE TABLE IF NOT EXISTS episodes (id TEXT PRIMARY KEY, group_id TEXT, outcome TEXT, record TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS episodes_by_group ON episodes (group_id, id);
CREATE TABLE IF NOT EXISTS damaged (id TEXT, record BLOB);
"""
PUT_TASK = """
INSERT INTO tasks VALUES (?, ?, ?)
ON CONFLICT (sha256, id) DO UPDATE SET record = excluded.record WHERE record IS NOT excluded.record
"""
PUT_EPISODE = "REPLACE INTO episodes VALUES (?, ?, ?, ?)"
# Reads are short, so that a report on a live run never holds up its writer.
PAGE = 64
BUSY_S, LOCK_S = 600, 30
LOCK_ERRORS = ("SQLITE_IOERR_LOCK", "SQLITE_IOERR_RDLOCK")


class RunReader:
    """Safe to share between threads, and to read while another process writes."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self.manifest, self.damage = _read_manifest(self.folder), Damage()
        self._lock, self._held = threading.Lock(), ExitStack()
        with self._errors():
            # Not `ro`: a killed writer leaves a journal to roll back. A write-protected file opens all the same.
            address = f"{(self.folder / DATABASE).absolute().as_uri()}?mode=rw"
            self._database = sqlite3.connect(address, BUSY_S, uri=True, check_same_thread=False, isolation_level=None)
        self._held.callback(self._database.close)

    def episodes(self) -> Iterator[StoredEpisode]:
        """In flat memory, with those of one group together. Damaged ones are left out, and noted in `damage`."""
        last = ("", "")
        # From the index alone, so that a damaged page of the table costs only the records on it.
        query = "SELECT group_id, id FROM episodes WHERE (group_id, id) > (?, ?) ORDER BY group_id, id LIMIT ?"
        while rows := self._execute(query, *last, PAGE):
            yield from filter(None, (self.episode(episode_id) for _, episode_id in rows))
            last = rows[-1]

    def stored_after(self, row: int) -> Iterator[tuple[int, StoredEpisode]]:
        """Those written since that row, each with its own. One that is replaced gets a new row, and so comes again."""
        newest = self._execute("SELECT max(rowid) FROM episodes")[0][0] or 0
        query = "SELECT rowid, id FROM episodes WHERE rowid > ? AND rowid <= ? ORDER BY rowid LIMIT ?"
        while rows := self._execute(query, row, newest, PAGE):
            for row, episode_id in rows:
                if episode := self._episode(episode_id, "rowid", row):
                    yield row, episode

    def episode(self, episode_id: str) -> StoredEpisode | None:
        """None if it is missing or damaged."""
        return self._episode(episode_id, "id", episode_id)

    def _episode(self, episode_id: str, column: str, key: object) -> StoredEpisode | None:
        try:
            if (record := self._record(f"episodes WHERE {column} = ?", key)) is None:
                return None
            return migrated_episode(StoredEpisode.model_validate(json.loads(record)), self.manifest.format)
        except ValueError:
            self.damage.episodes.add(episode_id)
            return None

    def task_of(self, episode: StoredEpisode) -> Task | None:
        """None if it has none, or that is damaged."""
        with suppress(ValueError):
            if (
                record := self._record("tasks WHERE sha256 = ? AND id = ?", episode.task_sha256, episode.task_id)
            ) is None:
                return None
            if (task := Task.model_validate_json(record)).sha256 == episode.task_sha256:
                return task
        self.damage.tasks.add(str(episode.task_id))
        return None

    def __len__(self) -> int:
        return int(self._execute("SELECT count(*) FROM episodes")[0][0])

    def close(self) -> None:
        with self._lock:
            self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _record(self, place: str, *key: object) -> bytes | None:
        """Raises `ValueError` if SQLite can't read it."""
        with self._lock, self._errors():
            try:
                # As bytes, since `sqlite3` would raise an error of its own on text that is not UTF-8.
                rows = self._database.execute(f"SELECT CAST(record AS BLOB) FROM {place}", key).fetchall()
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorname.startswith("SQLITE_CORRUPT"):
                    self.damage.in_the_database = True
                    raise ValueError(error) from error
                raise
        return rows[0][0] or b"" if rows else None

    def _execute(self, statement: str, *values: object) -> list[Any]:
        with self._lock, self._errors():
            return self._database.execute(statement, values).fetchall()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorname", "") in LOCK_ERRORS:
                raise _without_locks(self.folder) from error
            raise SetupError(f"can't use {self.folder / DATABASE}: {error}") from error


class RunWriter(RunReader):
    """Starts a run, or resumes one of the same rules and config. Each write is on disk, whole, when it returns."""

    _waits_for_the_lock = False

    def __init__(
        self,
        folder: PathLike,
        kind: str,
        config: dict[str, Any],
        formula: Formula = KERNEL_WORK,
        judge_rules: int = JUDGE_RULES,
    ) -> None:
        self.folder = folder = Path(folder)
        manifest = Manifest(
            kind=kind,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            version=VERSION,
            judge_rules=judge_rules,
            reward_formula=formula.name,
            config=json.loads(json.dumps(config)),
        )
        with ExitStack() as held:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                if not (folder / MANIFEST).exists() and any(not _is_ours(entry) for entry in folder.iterdir()):
                    raise InputError(f"{folder} holds other files and is not a run folder. Name a new folder.")
                if lacks_locks(folder):
                    raise _without_locks(folder)
                self._folder_lock = filelock.FileLock(
                    folder / LOCK, LOCK_S, blocking=self._waits_for_the_lock, thread_local=False
                )
                held.enter_context(self._folder_lock)
                if not (folder / MANIFEST).exists():
                    self._create(manifest)
            except filelock.Timeout:
                raise InputError(f"another process is writing to {folder}") from None
            except OSError as error:
                raise InputError(f"can't write to {folder}: {error.strerror}") from error
            if reason := why_not_resume(_read_manifest(folder), manifest):
                raise InputError(f"{folder} {reason}")
            super().__init__(folder)
            held.callback(self._database.close)
            self._check_stored(formula)
            self._answer_damage()
            self._held.enter_context(held.pop_all())

    def add_task(self, task: Task) -> None:
        """Before the first episode that names it. Mends a damaged record of it."""
        self._execute(PUT_TASK, *_task_row(task))

    def put(self, episode: StoredEpisode) -> None:
        """Replaces the episode of the same id. What is left of a damaged one is kept, for whoever can mend it."""
        self._hardware.admit(episode)
        if episode.id in self.damage.episodes:
            self._execute("INSERT INTO damaged SELECT id, record FROM episodes WHERE id = ?", episode.id)
            self.damage.episodes.discard(episode.id)
        self._execute(PUT_EPISODE, *_episode_row(episode))

    def discard(self) -> None:
        """Deletes the run, so that the folder takes any config again. Never one whose damage may hide episodes."""
        if self.damage.episodes or self._execute("SELECT 1 FROM damaged LIMIT 1"):
            return
        for name in (MANIFEST, DATABASE):
            (self.folder / name).unlink()

    def _check_stored(self, formula: Formula) -> None:
        self._hardware = HardwareLog(self.folder, self._paid_by(formula, self.episodes()))

    def _paid_by(self, formula: Formula, episodes: Iterable[StoredEpisode]) -> Iterator[StoredEpisode]:
        for episode in episodes:
            if reason := why_formula_differs(episode, formula):
                raise InputError(f"{self.folder} {reason}")
            yield episode

    def _answer_damage(self) -> None:
        if self.damage.in_the_database:
            raise InputError(
                f"{self.folder / DATABASE} is damaged, and writing to it could lose more. It can still be reported, "
                "exported, or rescored into a new folder. To resume it, replace it with what sqlite3's .recover makes."
            )
        if words := self.damage.in_words():
            log.warning("%s: %s One that is redone is first copied to the table `damaged`.", self.folder, words)

    def _create(self, manifest: Manifest) -> None:
        """The manifest comes last and at once, so a folder that has one is whole."""
        with self._errors():
            database = sqlite3.connect(self.folder / DATABASE)
            database.executescript(SCHEMA)
            database.close()
        draft = self.folder / f"{MANIFEST}.draft"
        with draft.open("w", encoding="utf-8") as file:
            print(json.dumps(manifest.model_dump(), indent=2), file=file, flush=True)
            os.fsync(file.fileno())
        draft.replace(self.folder / MANIFEST)


class SharedRunWriter(RunWriter):
    """One of many that add to a run at once, as a trainer's processes do. SQLite has them take turns."""

    _waits_for_the_lock = True

    def put_all(self, played: Iterable[tuple[Task, StoredEpisode]]) -> None:
        """In one transaction. A move to other hardware loses no episode, and the report warns of it."""
        tasks, episodes = set(), []
        for task, episode in played:
            try:
                rows = _task_row(task), _episode_row(episode)
            except (ValueError, TypeError, RecursionError) as error:
                log.warning("The episode %a can't be recorded: %a", episode.id, str(error)[:200])
                continue
            tasks.add(rows[0])
            episodes.append(rows[1])
        with self._lock, self._errors(), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            self._database.executemany(PUT_TASK, tasks)
            self._database.executemany(PUT_EPISODE, episodes)

    def _check_stored(self, formula: Formula) -> None:
        """Only the latest, or each process of a long training would take minutes to start."""
        self._folder_lock.release()
        latest = self._execute("SELECT id FROM episodes ORDER BY rowid DESC LIMIT ?", PAGE)
        episodes = filter(None, (self.episode(episode_id) for (episode_id,) in latest))
        self._hardware = HardwareLog(self.folder, self._paid_by(formula, episodes))


def _task_row(task: Task) -> tuple[str, str, str]:
    return task.sha256, task.id, task.model_dump_json()


def _episode_row(episode: StoredEpisode) -> tuple[str, str, str, str]:
    # The standard encoder, since a model's text may hold half of a surrogate pair, which pydantic's refuses.
    record = json.dumps(episode.model_dump(exclude_computed_fields=True), separators=(",", ":"))
    return episode.id, episode.group_id, episode.outcome, record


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


def _without_locks(folder: Path) -> SetupError:
    """SQLite can lock with a folder instead, but a job that is killed would then leave its run locked for good."""
    return SetupError(f"can't use {folder}: {NO_LOCKS}. Keep the run on another, or {MOUNT_ADVICE}.")


def _is_ours(entry: Path) -> bool:
    return entry.name.startswith((MANIFEST, DATABASE, "."))


def _read_manifest(folder: Path) -> Manifest:
    try:
        document = json.loads((folder / MANIFEST).read_bytes())
        if not isinstance(document, dict):
            raise ValueError("it is not an object")
        if document.get("format", 1) not in (1, 2):
            raise InputError(f"{folder} is in format {document['format']}, of a later agent-env. Upgrade to read it.")
        return Manifest.model_validate(migrated_manifest(document))
    except OSError as error:
        raise InputError(f"{folder} is not a run folder: {MANIFEST}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{folder / MANIFEST} is damaged, or was not written by agent-env") from error
