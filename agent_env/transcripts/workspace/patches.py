"""Applies patches in the form that Codex's `apply_patch` and the Responses API's tool of that name take."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from agent_env.transcripts.blocks import DEFINES_MODEL
from agent_env.transcripts.workspace.files import CannotFollow, Files

BEGIN, END, MOVE, END_OF_FILE = "*** Begin Patch", "*** End Patch", "*** Move to: ", "*** End of File"
HEADER = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)\n?", re.MULTILINE)
OPERATIONS = {"create_file": "Add", "update_file": "Update", "delete_file": "Delete"}
TO_ASCII = {
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-"),
    **dict.fromkeys(range(0x2018, 0x201C), "'"),
    **dict.fromkeys(range(0x201C, 0x2020), '"'),
    **dict.fromkeys([0xA0, *range(0x2002, 0x200B), 0x202F, 0x205F, 0x3000], " "),
}
# Codex looks for lines as they are, and then ever less strictly.
LIKENESSES: tuple[Callable[[str], str], ...] = (str, str.rstrip, str.strip, lambda s: s.strip().translate(TO_ASCII))


@dataclass
class _Chunk:
    after: str | None = None
    lines: list[str] = field(default_factory=list)
    """Each with its mark."""
    at_the_end: bool = False


def patch_in(arguments: Mapping[str, Any]) -> str | None:
    if (kind := OPERATIONS.get(str(arguments.get("type")))) and "path" in arguments:
        diff = str(arguments.get("diff", "")).removesuffix("\n")
        return f"{BEGIN}\n*** {kind} File: {arguments['path']}\n{diff}\n{END}"
    return next(
        (each for each in arguments.values() if isinstance(each, str) and each.lstrip().startswith(BEGIN)), None
    )


def apply_patch(files: Files, patch: str, certain: bool = True) -> None:
    """Unless it is `certain` that the patch was applied as it stands, its files are no longer known."""
    body, end, _ = patch.replace("\r\n", "\n").rpartition(END)
    parts = HEADER.split(body) if end else [""]
    for kind, name, text in zip(parts[1::3], map(str.strip, parts[2::3]), parts[3::3], strict=True):
        lines = text.split("\n")[:-1]
        target = lines.pop(0).removeprefix(MOVE).strip() if text.startswith(MOVE) and lines else name
        added = "".join(f"{line[1:]}\n" for line in lines if line.startswith("+"))
        try:
            if not certain:
                raise CannotFollow
            if kind != "Delete":
                files.write(target, added if kind == "Add" else _updated(files.read(name), lines))
        except CannotFollow:
            files.lose(target, "a patch that can't be followed", bool(DEFINES_MODEL.search(added)))
        if kind == "Delete" or files.path_of(target) != files.path_of(name):
            files.delete(name)


def _updated(text: str, diff: list[str]) -> str:
    lines, at = text.removesuffix("\n").split("\n") if text else [], 0
    removed, added = set[int](), defaultdict[int, list[str]](list)
    for chunk in _chunks(diff):
        if chunk.after is not None:
            if (found := _find(lines, [chunk.after], at, False)) is None:
                raise CannotFollow
            at = found + 1
        marked, old = chunk.lines, [line[1:] for line in chunk.lines if line[0] != "+"]
        if not old:
            added[len(lines)] += [line[1:] for line in marked]
            continue
        found = _find(lines, old, at, chunk.at_the_end)
        if found is None and not old[-1]:
            # That empty line stood for the newline at the end of the file.
            last = max(number for number, line in enumerate(marked) if line[0] != "+")
            marked, found = marked[:last] + marked[last + 1 :], _find(lines, old[:-1], at, chunk.at_the_end)
        if found is None:
            raise CannotFollow
        # Lines of context stay as the file has them, however loosely the patch quotes them.
        for line in marked:
            if line[0] == "+":
                added[found - (found - 1 in removed)].append(line[1:])
                continue
            if line[0] == "-":
                removed.add(found)
            found += 1
        at = found
    kept = [[] if number in removed else [line] for number, line in enumerate(lines)]
    return "".join(f"{line}\n" for number, own in enumerate([*kept, []]) for line in (*added[number], *own))


def _chunks(diff: list[str]) -> Iterator[_Chunk]:
    chunk = _Chunk()
    for line in diff:
        if line.startswith("@@"):
            if chunk != _Chunk():
                yield chunk
            chunk = _Chunk(line[3:] or None)
        elif line.rstrip() == END_OF_FILE:
            chunk.at_the_end = True
        elif line[:1] not in ("", " ", "+", "-"):
            raise CannotFollow
        else:
            chunk.lines.append(line or " ")
    yield chunk


def _find(lines: list[str], wanted: list[str], start: int, at_the_end: bool) -> int | None:
    last = len(lines) - len(wanted)
    for likeness in LIKENESSES:
        have, want = [likeness(line) for line in lines], [likeness(line) for line in wanted]
        for at in range(max(last, 0) if at_the_end else start, last + 1):
            if have[at : at + len(want)] == want:
                return at
    return None
