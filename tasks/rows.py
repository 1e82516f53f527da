"""Reads the rows of a JSON, JSON Lines or Parquet file in flat memory, and carries on past a broken one."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (*JSON_SUFFIXES, *(f"{suffix}.gz" for suffix in JSON_SUFFIXES), ".parquet")
MAX_ROW_MB = 64
CHUNK = 1 << 16
# Files that were joined with `cat` have a byte-order mark at each seam.
BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")
UNDECODED = re.compile(r"[\udc80-\udcff]")
NOT_UTF8 = "it is not UTF-8 text"


class FileRow(NamedTuple):
    """A top-level value, or an element of a top-level array."""

    line: int
    """Where it starts. In Parquet, the row's number."""
    value: Any = None
    problem: str | None = None
    array: int | None = None
    """Which of the file's top-level arrays holds it."""


def has_rows(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def read_rows(path: Path) -> Iterator[FileRow]:
    """Never raises: what can't be read is a row with a `problem`."""
    line = 0
    try:
        for row in _parquet_rows(path) if path.suffix.lower() == ".parquet" else _json_rows(path):
            line = row.line
            yield row
    except (OSError, EOFError, zlib.error) as error:
        yield FileRow(line + 1, problem=getattr(error, "strerror", None) or str(error))


def _parquet_rows(path: Path) -> Iterator[FileRow]:
    import pyarrow
    import pyarrow.parquet

    line = 0
    try:
        with path.open("rb") as file:
            for batch in pyarrow.parquet.ParquetFile(file, pre_buffer=False).iter_batches(batch_size=64):
                for value in batch.to_pylist():
                    yield FileRow(line := line + 1, value)
    except (pyarrow.ArrowException, ValueError) as error:
        yield FileRow(line + 1, problem=f"it is not valid Parquet: {error}")


def _json_rows(path: Path) -> Iterator[FileRow]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    # A stray byte then costs its own row, and not the rest of the file.
    with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
        window, in_array = _Window(file), False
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
            self._skip_to_next_row()
            return FileRow(line, problem=problem)
        written = self._text[self.at : end]
        self.advance(end)
        return (
            FileRow(line, problem=NOT_UTF8)
            if not written.isascii() and UNDECODED.search(written)
            else FileRow(line, value)
        )

    def _decode(self) -> tuple[Any, int]:
        if self._text[self.at] not in "{[":
            raise json.JSONDecodeError("Expecting an object", self._text, self.at)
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
        start = self._text[self.at : error.pos + 2]
        if UNDECODED.search(start) or "\0" in start:
            return NOT_UTF8
        line = self.line + self._text.count("\n", self.at, error.pos)
        return f"it is not valid JSON: {error.msg.removesuffix(' at')} at line {line}"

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
