"""Walks the files and folders that a user named, and gives an entry for everything in them."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from functools import partial
from itertools import chain, groupby, islice, pairwise
from pathlib import Path
from typing import Any

from agent_env.errors import AgentEnvError, InputError
from agent_env.runs.folder import DATABASE, MANIFEST, RunReader
from agent_env.runs.records import StoredSubmission
from agent_env.tasks.catalog import read_source
from agent_env.tasks.rows import MAX_ROW_MB, NOT_UTF8, FileRow, has_rows, read_rows
from agent_env.transcripts.code import DEFINES_MODEL
from agent_env.transcripts.formats import batch, exchange, kernelbench, ours, plain
from agent_env.transcripts.records import Entry, ParsedTranscript, Unreadable

TEXT_SUFFIXES = (".txt", ".md", ".log", ".text", "")
STARTS_AS_JSON = re.compile(r'[\s\[]*\{\s*"')
Found = tuple[int | None, list[ParsedTranscript]]


class TranscriptSource:
    def __init__(self, paths: Iterable[Path], leave_out: Iterable[Path] = ()) -> None:
        named = {Path(os.path.abspath(path)): path for path in paths}
        for path in named.values():
            if not os.path.isdir(path) and not os.path.isfile(path):
                raise InputError(f"{path} {'is not a file or a folder' if os.path.exists(path) else 'does not exist'}")
        if not named:
            raise InputError("name a file or a folder of transcripts")
        self.paths = sorted((path for path in named if named.keys().isdisjoint(path.parents)), key=_in_natural_order)
        self._root = Path(os.path.commonpath([path if _is_plain_folder(path) else path.parent for path in self.paths]))
        self._leave_out = {Path(os.path.abspath(path)) for path in leave_out}
        if not any(self._files()):
            raise InputError(f"there are no files in {', '.join(map(str, named.values()))}")

    def __iter__(self) -> Iterator[Entry]:
        with closing(batch.Requests()) as requests:
            request_files = dict.fromkeys(path for path in self._files() if _holds_requests(path))
            for path in request_files:
                for row in read_rows(path):
                    if batch.is_request(row.value):
                        requests.add(row.value, path)
            for path in self._files():
                if path not in request_files:
                    yield from self._entries(path, requests)
            # Last, when it is known which of them went unanswered.
            for path in request_files:
                yield from self._entries(path, requests)

    def source_of(self, path: str | Path) -> str | None:
        """What entries call a file: its path below the folder that holds all inputs. None if it lies elsewhere."""
        if not (path := Path(os.path.abspath(path))).is_relative_to(self._root):
            return None
        return str(path.relative_to(self._root)).encode(errors="backslashreplace").decode()

    def _files(self) -> Iterator[Path]:
        seen = set[str]()
        for path in self.paths:
            yield from self._below(path, seen)

    def _below(self, path: Path, seen: set[str]) -> Iterator[Path]:
        if not _is_plain_folder(path):
            yield path
        elif (real := os.path.realpath(path)) not in seen:
            seen.add(real)
            try:
                names = sorted(os.listdir(path), key=_in_natural_order)
            except OSError:
                yield path
                return
            for child in (path / name for name in names if not name.startswith((".", "__"))):
                if child not in self._leave_out and not kernelbench.is_read_with_a_kernel(child):
                    yield from self._below(child, seen)

    def _entries(self, path: Path, requests: batch.Requests) -> Iterator[Entry]:
        source = self.source_of(path) or path.name
        if _is_run(path):
            yield from _in_run(path, source)
        elif _holds_rows(path):
            # Numbered and not by line, so that an id survives blank lines and pretty-printing.
            for number, (line, transcripts) in enumerate(_in_rows(path, requests), 1):
                for part, transcript in enumerate(transcripts, 1):
                    name = f"{source}#{number}" + f".{part}" * (len(transcripts) > 1)
                    yield Entry(id=name, source=source, line=line, transcript=transcript)
        else:
            yield Entry(id=source, source=source, transcript=_guarded(lambda: [_whole_file(path)])[0])


def _in_run(folder: Path, source: str) -> Iterator[Entry]:
    try:
        with RunReader(folder) as run:
            for episode in run.episodes():
                read = partial(map, ours.from_episode, [episode], [run.task_of(episode)])
                name, file = f"{source}#{episode.id}", episode.source or source
                yield Entry(id=name, source=file, line=episode.source_line, transcript=_guarded(read)[0])
    except (AgentEnvError, ValueError) as error:
        yield Entry(id=source, source=source, transcript=_unreadable(str(error)))


def _in_rows(path: Path, requests: batch.Requests) -> Iterator[Found]:
    empty = True
    pairs = pairwise(chain([FileRow(0)], read_rows(path)))
    for (are_messages, _), group in groupby(pairs, lambda pair: _kind_of(*pair)):
        empty, rows = False, (row for _, row in group)
        for row in _conversations(rows) if are_messages else rows:
            for value in exchange.rows_inside(row.value):
                yield row.line, _guarded(partial(_in_row, row._replace(value=value), path, requests))
    if empty:
        yield None, [_unreadable("it is empty")]


def _kind_of(previous: FileRow, row: FileRow) -> tuple[bool, int | None]:
    return exchange.is_message(row.value, previous.value), row.array


def _conversations(rows: Iterable[FileRow]) -> Iterator[FileRow]:
    """Of messages that have a row each. The next conversation starts at a system message, or at a lone reply."""
    messages: list[Mapping[str, Any]] = []
    line, replied = 0, False
    for row in rows:
        role = row.value.get("role") or row.value.get("from")
        if replied and (role == "system" or (row.array is None and messages[0].get("role") == role == "assistant")):
            yield FileRow(line, messages)
            messages, replied = [], False
        line = line if messages else row.line
        messages.append(row.value)
        replied = replied or role not in ("system", "developer", "user", "human")
    yield FileRow(line, messages)


def _in_row(row: FileRow, path: Path, requests: batch.Requests) -> Iterator[ParsedTranscript]:
    if row.problem:
        raise Unreadable(row.problem)
    if batch.is_request(row.value):
        if not requests.was_answered(row.value, path):
            raise Unreadable(f"no result could be joined with the batch request {row.value['custom_id']!r}")
    elif isinstance(row.value, Mapping) and batch.is_result(row.value):
        joined = {**row.value, "request": requests.answered_by(row.value, path), "response": batch.reply_in(row.value)}
        yield from (each.model_copy(update={"format": "batch"}) for each in exchange.read_document(joined))
    else:
        yield from exchange.read_document(row.value)


def _whole_file(path: Path) -> ParsedTranscript:
    if not os.path.isfile(path):
        os.listdir(path)  # says why a folder or a dangling link can't be read
    if kernelbench.is_kernel(path):
        return kernelbench.read_kernel(path)
    if kernelbench.is_prompt(path):
        return ParsedTranscript(format="kernelbench", messages=({"role": "user", "content": read_source(path)},))
    if path.suffix == ".py":
        if not DEFINES_MODEL.search(code := read_source(path)):
            return ParsedTranscript(format="code")
        return ours.lone_submission("code", StoredSubmission(kernel_code=code))
    if path.suffix.lower() not in TEXT_SUFFIXES:
        raise Unreadable(f"{path.suffix} files are not read. Transcripts are .json, .jsonl, .parquet, .txt or .py.")
    if path.stat().st_size > MAX_ROW_MB << 20:
        raise Unreadable(f"it is larger than {MAX_ROW_MB} MB")
    if "\0" in (text := path.read_text(encoding="utf-8-sig"))[:2]:
        raise Unreadable(NOT_UTF8)
    return plain.read_text(text)


def _guarded(read: Callable[[], Iterable[ParsedTranscript]]) -> list[ParsedTranscript]:
    """One bad record never stops the rest."""
    try:
        return [_storable(transcript) for transcript in read()]
    except (Unreadable, InputError) as error:
        problem = str(error)
    except UnicodeDecodeError:
        problem = NOT_UTF8
    except OSError as error:
        problem = error.strerror or str(error)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        problem = f"a field is not what its format calls for ({type(error).__name__}: {error})"
    return [_unreadable(problem)]


def _storable(transcript: ParsedTranscript) -> ParsedTranscript:
    """Raises for the two parts that are stored as they came, if a run can't hold them."""
    if transcript.tools:
        json.dumps(transcript.model_dump(include={"tools"}))
    if transcript.task:
        transcript.task.model_dump_json()
    return transcript


def _unreadable(problem: str) -> ParsedTranscript:
    return ParsedTranscript(format="unknown", problem=" ".join(problem.split())[:400] or "it can't be read")


def _holds_requests(path: Path) -> bool:
    return _holds_rows(path) and any(batch.is_request(row.value) for row in islice(read_rows(path), 2))


def _holds_rows(path: Path) -> bool:
    """By its extension. A log, or a download that has none, may be JSON too."""
    if not os.path.isfile(path):
        return False
    if path.suffix.lower() not in TEXT_SUFFIXES:
        return has_rows(path)
    with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
        return bool(STARTS_AS_JSON.match(file.read(256)))
    return False


def _is_run(path: Path) -> bool:
    return os.path.isfile(path / MANIFEST) and os.path.isfile(path / DATABASE)


def _is_plain_folder(path: Path) -> bool:
    return os.path.isdir(path) and not _is_run(path)


def _in_natural_order(name: str | Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(9), str(name))
