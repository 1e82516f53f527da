"""Reads the rows of a JSON, JSON Lines or Parquet file in flat memory, and carries on past a broken one."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from agent_env.compression import open_bytes, suffix_of
from agent_env.errors import InputError
from agent_env.text import decoded

SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet")
MAX_ROW_MB = 64
CHUNK = 1 << 16
# Files that were joined with `cat` have a byte-order mark at each seam.
BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")
UNDECODED = re.compile(r"[\udc80-\udcff]")
ROW_START = re.compile(r'(?=(\[?\{ ?"[^"]{0,80}"))')
MAX_GUESSES = 16
NOT_A_ROW = "Expecting an object"


class FileRow(NamedTuple):
    """A top-level value, or an element of a top-level array."""

    line: int
    """Where it starts. In Parquet, the row's number."""
    value: Any = None
    problem: str | None = None
    array: int | None = None
    """Which of the file's top-level arrays holds it."""


def has_rows(path: Path) -> bool:
    return suffix_of(path) in SUFFIXES


def read_rows(path: Path) -> Iterator[FileRow]:
    """Never raises: what can't be read is a row with a `problem`."""
    line = 0
    try:
        for row in _parquet_rows(path) if suffix_of(path) == ".parquet" else _json_rows(path):
            line = row.line
            yield row
    except (OSError, UnicodeError) as error:
        yield FileRow(line + 1, problem=getattr(error, "strerror", None) or str(error))


def _parquet_rows(path: Path) -> Iterator[FileRow]:
    import pyarrow
    import pyarrow.parquet

    line = 0
    try:
        with open_bytes(path) as file:
            for batch in pyarrow.parquet.ParquetFile(file, pre_buffer=False).iter_batches(batch_size=64):
                for value in batch.to_pylist():
                    yield FileRow(line := line + 1, value)
    except (pyarrow.ArrowException, ValueError) as error:
        yield FileRow(line + 1, problem=f"it is not valid Parquet: {error}")


def _json_rows(path: Path) -> Iterator[FileRow]:
    with open_bytes(path) as file:
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        # A stray byte then concerns its own row, and not the rest of the file.
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        window, in_array = _Window(io.TextIOWrapper(file, encoding, errors)), False
        arrays = opened_on = 0
        while first := window.next_character():
            if first == "]" or (first == "[" and not in_array):
                in_array = first == "["
                arrays, opened_on = arrays + in_array, window.line
                window.advance(window.at + 1)
                continue
            row = window.take_row()
            yield row._replace(array=arrays if in_array else None)
            # The end of an array that was on the broken row's own line has been skipped with that line.
            if row.problem and (opened_on == row.line or not window.next_character()):
                in_array = False
        if in_array:
            yield FileRow(window.line, problem="it is cut off: an array is never closed")


class _Window:
    """The part of a file that is being decoded. One decoder serves JSON Lines, arrays and pretty-printed values."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._decoder = file, "", json.JSONDecoder()
        self.at, self.line, self.column = 0, 1, 0

    def advance(self, to: int) -> None:
        if newlines := self._text.count("\n", self.at, to):
            self.line += newlines
            self.column = to - self._text.rindex("\n", self.at, to) - 1
        else:
            self.column += to - self.at
        self.at = to

    def next_character(self) -> str:
        while True:
            self.advance(BETWEEN_ROWS.match(self._text, self.at).end())  # type: ignore[union-attr]
            if self.at < len(self._text) or not self._read_more():
                return self._text[self.at : self.at + 1]

    def take_row(self) -> FileRow:
        line = self.line
        try:
            value, end = self._decode()
        except (ValueError, RecursionError) as error:
            problem = self._describe(error)
            if not (isinstance(error, json.JSONDecodeError) and self._skip_to_appended_row(error.pos - self.at)):
                self._skip_to_next_row()
            return FileRow(line, problem=problem)
        written = self._text[self.at : end]
        self.advance(end)
        if written.isascii() or not UNDECODED.search(written):
            return FileRow(line, value)
        try:
            return FileRow(line, json.loads(decoded(written.encode(errors="surrogateescape"))))
        except InputError as error:
            return FileRow(line, problem=str(error))

    def _decode(self) -> tuple[Any, int]:
        if self._text[self.at] not in "{[":
            raise json.JSONDecodeError(NOT_A_ROW, self._text, self.at)
        while True:
            try:
                return self._decoder.raw_decode(self._text, self.at)
            except json.JSONDecodeError as error:
                ran_out = error.msg.startswith("Unterminated") or error.pos >= len(self._text) - len("-Infinity")
                if ran_out and len(self._text) - self.at > MAX_ROW_MB << 20:
                    raise ValueError(f"it is larger than {MAX_ROW_MB} MB") from None
                if not ran_out or not self._read_more():
                    raise

    def _describe(self, error: Exception) -> str:
        if not isinstance(error, json.JSONDecodeError):
            return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
        line = self.line + self._text.count("\n", self.at, error.pos)
        return f"it is not valid JSON: {error.msg.removesuffix(' at')} at line {line}"

    def _skip_to_appended_row(self, broken_at: int) -> bool:
        """A writer that died in the middle of a row left no newline, so the next row is the rest of that line."""
        while (end := self._text.find("\n", self.at)) < 0:
            if len(self._text) - self.at > MAX_ROW_MB << 20 or not self._read_more():
                end = len(self._text)
                break
        line = self._text[self.at : end].rstrip()
        first = ROW_START.match(line)
        # What the decoder got past may be a part of the cut row, unless it begins as that row does.
        starts = (
            start.start()
            for start in ROW_START.finditer(line, 1)
            if start.end(1) > broken_at or (first and start[1] == first[1])
        )
        for start in islice(starts, MAX_GUESSES):
            with suppress(ValueError, RecursionError):
                if self._decoder.raw_decode(line, start)[1] == len(line):
                    self.advance(self.at + start)
                    return True
        return False

    def _skip_to_next_row(self) -> None:
        """That is the next line that opens or closes something, and is indented no further than the broken row."""
        margin = min(self.column, 80)
        start = re.compile(rf"\n[ \t\ufeff]{{0,{margin}}}(?=[{{\[])" + (r"|\n(?=\])" if margin else ""))
        while not (found := start.search(self._text, self.at)):
            self.advance(max(self.at, len(self._text) - margin - 1))
            if not self._read_more():
                self.advance(len(self._text))
                return
        self.advance(found.end())

    def _read_more(self) -> bool:
        more = self._file.read(max(CHUNK, len(self._text) - self.at))
        if more:
            self._text, self.at = self._text[self.at :] + more, 0
        return bool(more)
