"""The pages in which the Responses API lists the items of one response or conversation."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from agent_env.tasks.rows import FileRow
from agent_env.transcripts.formats import responses


def with_pages_joined(rows: Iterable[FileRow]) -> Iterator[FileRow]:
    """A page and those that follow it while there are more become one row, oldest item first."""
    items: list[Any] = []
    line = 0
    for row in rows:
        if is_page := _is_page(row.value):
            line, items = line if items else row.line, [*items, *row.value["data"]]
            if row.value.get("has_more"):
                continue
        if items:
            yield FileRow(line, {"input": _oldest_first(items)})
            items = []
        if not is_page:
            yield row
    if items:
        yield FileRow(line, {"input": _oldest_first(items)})


def _is_page(value: Any) -> bool:
    """A page of whole responses or completions has a transcript in each, and is not one of these."""
    if not isinstance(value, Mapping) or value.get("object") != "list" or not isinstance(value.get("data"), list):
        return False
    return bool(value["data"]) and all(
        isinstance(item, Mapping)
        and bool(item.keys() & {"type", "role"})
        and not item.keys() & {"object", "stop_reason"}
        for item in value["data"]
    )


def _oldest_first(items: list[Any]) -> list[Any]:
    """A page doesn't say which order was asked for. Where its items don't either, it is the API's default."""
    called = set[str]()
    for item in items:
        if item.get("type") in responses.RESULTS:
            return items if str(item.get("call_id")) in called else items[::-1]
        called.add(str(item.get("call_id")))
    rank = {"system": 0, "developer": 0, "user": 1}
    first, last = (rank.get(str(item.get("role")), 2) for item in (items[0], items[-1]))
    # Chat Completions' stored messages have no type, and are listed oldest first.
    return items if first < last or (first == last and "type" not in items[0]) else items[::-1]
