"""Writes Parquet, with types taken from the row's record and never from its values."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import pyarrow as pa
import pyarrow.parquet as pq

from agent_env.exports.rows import ExportRow, Message
from agent_env.records import Record

ROW_GROUP_BYTES = 16 << 20
SCALARS = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


def write_parquet(lines: Iterable[bytes], row: type[ExportRow], file: Path) -> None:
    schema, as_text = arrow_schema(row), pa.schema(_fields(row, pa.string()))
    conversations = [name for name, field in row.model_fields.items() if field.annotation == list[Message]]
    with file.open("wb") as stream, pq.ParquetWriter(stream, schema, compression="zstd") as writer:
        for rows in _row_groups(lines):
            for cells in rows:
                for name in conversations:
                    cells[name] = [json.dumps(message, ensure_ascii=False) for message in cells[name]]
            writer.write_table(pa.Table.from_pylist(rows, as_text).cast(schema))


def arrow_schema(row: type[ExportRow]) -> pa.Schema:
    """A message is JSON. As a struct, every tool call would get the arguments of every tool."""
    return pa.schema(_fields(row, pa.json_()))


def _fields(record: type[Record], message: pa.DataType) -> list[tuple[str, pa.DataType]]:
    return [(name, _arrow_type(field.annotation, message)) for name, field in record.model_fields.items()]


def _arrow_type(annotation: Any, message: pa.DataType) -> pa.DataType:
    if annotation == Message:
        return message
    if isinstance(annotation, UnionType):
        return _arrow_type(next(each for each in get_args(annotation) if each is not NoneType), message)
    if get_origin(annotation) is list:
        return pa.list_(_arrow_type(get_args(annotation)[0], message))
    return pa.struct(_fields(annotation, message)) if issubclass(annotation, Record) else SCALARS[annotation]


def _row_groups(lines: Iterable[bytes]) -> Iterator[list[dict[str, Any]]]:
    rows, size = [], 0
    for line in lines:
        rows.append(json.loads(line))
        size += len(line)
        if size >= ROW_GROUP_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows
