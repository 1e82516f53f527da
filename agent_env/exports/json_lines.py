"""Writes JSON Lines that `datasets` reads rightly with no help.

It infers the columns' types from a file's first 10 MB. A column that is null throughout those, or a shape of message
that comes only after them, makes the load fail or pads tool calls with null arguments. So where a new shape comes
late, the few rows that show each shape for the first time go to the front.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

SURELY_INFERRED_BYTES = 8 << 20


def write_json_lines(lines: Iterable[bytes], file: Path) -> None:
    """Goes over `lines` twice."""
    shapes: dict[str, set[object]] = {}
    firsts, offset, last_new = {}, 0, 0
    for number, line in enumerate(lines):
        if _shows_a_new_shape(json.loads(line), "", shapes):
            firsts[number], last_new = line, offset
        offset += len(line)
    leading = firsts if last_new > SURELY_INFERRED_BYTES else {}
    with file.open("wb") as stream:
        stream.writelines(leading.values())
        stream.writelines(line for number, line in enumerate(lines) if number not in leading)


def _shows_a_new_shape(value: Any, path: str, shapes: dict[str, set[object]]) -> bool:
    known = shapes.setdefault(path, set())
    # Having seen two shapes in one place, `datasets` keeps whatever comes there as JSON.
    if value is None or len(known) > 1:
        return False
    shape = frozenset(value) if isinstance(value, dict) else type(value)
    new = shape not in known
    known.add(shape)
    if isinstance(value, dict):
        for key, item in value.items():
            new |= _shows_a_new_shape(item, f"{path}/{key}", shapes)
    elif isinstance(value, list):
        for item in value if value and isinstance(value[0], dict) else value[:1]:
            new |= _shows_a_new_shape(item, f"{path}[]", shapes)
    return new
