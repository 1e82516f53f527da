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

from agent_env.compression import open_bytes, suffix_of
from agent_env.errors import AgentEnvError, InputError
from agent_env.runs.folder import DATABASE, MANIFEST, RunReader
from agent_env.runs.records import StoredSubmission
from agent_env.tasks.rows import FileRow, has_rows, read_rows
from agent_env.transcripts.blocks import DEFINES_MODEL
from agent_env.transcripts.copies import Copies
from agent_env.transcripts.formats import batch, claude_code, exchange, inspect, kernelbench, ours, plain, sessions
from agent_env.transcripts.formats.pages import with_pages_joined
from agent_env.transcripts.records import Entry, ParsedTranscript, Unreadable
from agent_env.transcripts.text_files import read_text_file

TEXT_SUFFIXES = (".txt", ".md", ".markdown", ".log", ".out", ".text", "")
STARTS_AS_JSON = re.compile(r'[\s\[]*\{\s*"')
EXPORT_MANIFEST = ".manifest.json"
Found = tuple[int | None, list[ParsedTranscript]]


class TranscriptSource:
    def __init__(self, paths: Iterable[Path], leave_out: Iterable[Path] = (), out: Path | None = None) -> None:
        """`out` is the run that the transcripts go to."""
        named = {Path(os.path.abspath(path)): path for path in paths}
        for path in named.values():
            if not os.path.isdir(path) and not os.path.isfile(path):
                raise InputError(f"{path} {'is not a file or a folder' if os.path.exists(path) else 'does not exist'}")
        if not named:
            raise InputError("name a file or a folder of transcripts")
        self.paths = sorted((path for path in named if named.keys().isdisjoint(path.parents)), key=_in_natural_order)
        self._root = Path(os.path.commonpath([path if _is_plain_folder(path) else path.parent for path in self.paths]))
        self._leave_out = {Path(os.path.abspath(path)) for path in leave_out}
        self._out, self._told = out and Path(os.path.realpath(out)), False
        if not any(self._files()):
            raise InputError(f"there are no files in {', '.join(map(str, named.values()))}")

    def __iter__(self) -> Iterator[Entry]:
        copies = Copies(self._files, self._out if self._out and _is_run(self._out) else None)
        with closing(batch.Requests()) as requests, copies:
            request_files = dict.fromkeys(path for path in self._files() if _holds_requests(path))
            for path in request_files:
                for row in read_rows(path):
                    if batch.is_request(row.value):
                        requests.add(row.value, path)
            for path in self._files():
                if path not in request_files:
                    yield from self._entries(path, requests, copies)
            # Last, when it is known which of them went unanswered.
            for path in request_files:
                yield from self._entries(path, requests, copies)
        if not self._told:
            copies.tell()
        self._told = True

    def require_a_transcript(self) -> None:
        """Stops at the first that can be read."""
        first = None
        for entry in self:
            if not entry.transcript.problem:
                return
            first = first or entry
        cause = f"{first.id}: {first.transcript.problem}" if first else "it only repeats what the run holds"
        raise InputError(f"nothing in {', '.join(map(str, self.paths[:3]))} can be read as a transcript. {cause}")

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
                if child not in self._leave_out and not _goes_with_another(child):
                    yield from self._below(child, seen)

    def _entries(self, path: Path, requests: batch.Requests, copies: Copies) -> Iterator[Entry]:
        source = self.source_of(path) or path.name
        if _is_run(path):
            yield from _in_run(path, source, copies)
        elif _holds_rows(path) or _is_an_archive(path):
            # Numbered and not by line, so that an id survives blank lines and pretty-printing.
            for number, (line, transcripts) in enumerate(_in_rows(path, requests, copies), 1):
                for part, transcript in enumerate(transcripts, 1):
                    name = f"{source}#{number}" + f".{part}" * (len(transcripts) > 1)
                    yield Entry(id=name, source=source, line=line or None, transcript=transcript)
        else:
            yield Entry(id=source, source=source, transcript=_guarded(lambda: [_whole_file(path)])[0])


def _in_run(folder: Path, source: str, copies: Copies) -> Iterator[Entry]:
    try:
        with RunReader(folder) as run:
            for episode in run.episodes():
                if copies.is_a_copy(folder, episode.source):
                    continue
                read = partial(map, ours.from_episode, [episode], [run.task_of(episode)])
                name, file = f"{source}#{episode.id}", episode.source or source
                yield Entry(id=name, source=file, line=episode.source_line, transcript=_guarded(read)[0])
            if damage := run.damage.in_words():
                yield Entry(id=source, source=source, transcript=_unreadable(damage))
    except (AgentEnvError, ValueError) as error:
        yield Entry(id=source, source=source, transcript=_unreadable(str(error)))


def _in_rows(path: Path, requests: batch.Requests, copies: Copies) -> Iterator[Found]:
    rows = inspect.archive_rows(path) if _is_an_archive(path) else read_rows(path)
    if not (first := list(islice(rows, sessions.TELLING_ROWS))):
        yield None, [_unreadable("it is empty")]
    elif agent := sessions.agent_of(first):
        for session in sessions.sessions_in(chain(first, rows), agent):
            yield session[0].line, _guarded(partial(map, agent.read, [session], [path]))
    else:
        for row in _documents(with_pages_joined(chain(first, rows))):
            is_a_copy = copies.is_a_copied_row(path, row.value)
            yield row.line, [] if is_a_copy else _guarded(partial(_in_row, row, path, requests))


def _documents(rows: Iterable[FileRow]) -> Iterator[FileRow]:
    for (are_messages, _), group in groupby(pairwise(chain([FileRow(0)], rows)), lambda pair: _kind_of(*pair)):
        alike = (row for _, row in group)
        for row in _conversations(alike) if are_messages else alike:
            yield from (row._replace(value=value) for value in exchange.rows_inside(row.value))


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
        return ParsedTranscript(format="kernelbench", messages=({"role": "user", "content": read_text_file(path)},))
    if (suffix := suffix_of(path)) not in (*TEXT_SUFFIXES, ".py"):
        raise Unreadable(f"{suffix} files are not read. Transcripts are .json, .jsonl, .parquet, .eval, .txt or .py.")
    if not (text := read_text_file(path)).strip():
        raise Unreadable("it is empty")
    if suffix != ".py":
        return plain.read_text(text)
    if not DEFINES_MODEL.search(text):
        return ParsedTranscript(format="code")
    return ours.lone_submission("code", StoredSubmission(kernel_code=text))


def _guarded(read: Callable[[], Iterable[ParsedTranscript]]) -> list[ParsedTranscript]:
    """One bad record never stops the rest."""
    try:
        return [_storable(transcript) for transcript in read()]
    except (Unreadable, InputError) as error:
        problem = str(error)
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


def _goes_with_another(path: Path) -> bool:
    """It is read as a part of another file in its folder, or only describes that."""
    is_manifest = path.name.endswith(EXPORT_MANIFEST) and os.path.isfile(str(path).removesuffix(EXPORT_MANIFEST))
    return is_manifest or kernelbench.is_read_with_a_kernel(path) or claude_code.is_read_with_a_session(path)


def _is_an_archive(path: Path) -> bool:
    return path.suffix.lower() == ".eval"


def _holds_requests(path: Path) -> bool:
    return _holds_rows(path) and any(batch.is_request(row.value) for row in islice(read_rows(path), 2))


def _holds_rows(path: Path) -> bool:
    """By its extension. A log, or a download that has none, may be JSON too."""
    if not os.path.isfile(path):
        return False
    if suffix_of(path) not in TEXT_SUFFIXES:
        return has_rows(path)
    with suppress(OSError), open_bytes(path) as file:
        start = file.read(256)
        return bool(STARTS_AS_JSON.match(start.decode(json.detect_encoding(start), "replace")))
    return False


def _is_run(path: Path) -> bool:
    return os.path.isfile(path / MANIFEST) and os.path.isfile(path / DATABASE)


def _is_plain_folder(path: Path) -> bool:
    return os.path.isdir(path) and not _is_run(path)


def _in_natural_order(name: str | Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(9), str(name))
