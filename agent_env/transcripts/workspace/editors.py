"""The tools that write and edit one file. Harnesses name them freely, so they are known by their arguments."""

from collections.abc import Mapping
from typing import Any

from agent_env.transcripts.workspace.files import MAX_CHARS, CannotFollow, Files

PATHS = ("file_path", "path", "filePath", "filepath", "filename", "file_name", "file", "target_file")
CONTENTS = ("content", "contents", "file_text", "text", "code")
OLD = ("old_string", "old_str", "oldString", "old_text", "oldText", "old")
NEW = ("new_string", "new_str", "newString", "new_text", "newText", "new", "insert_text")
Arguments = Mapping[str, Any]


def path_in(arguments: Arguments) -> str | None:
    return _text(arguments, PATHS)


def changes_a_file(name: str, arguments: Arguments) -> bool:
    edits = bool(arguments.keys() & {*CONTENTS, *OLD, *NEW, "edits"}) or arguments.get("command") == "undo_edit"
    return bool(path_in(arguments)) and (edits or "edit" in name.lower()) and arguments.get("command") != "view"


def apply_edit(files: Files, path: str, name: str, arguments: Arguments) -> None:
    if arguments.get("command") == "undo_edit":
        files.undo(path)
    elif arguments.get("command") == "insert":
        lines, at = files.read(path).split("\n"), arguments.get("insert_line")
        if not isinstance(at, int) or not 0 <= at <= len(lines):
            raise CannotFollow
        files.write(path, "\n".join([*lines[:at], _text(arguments, NEW) or "", *lines[at:]]))
    elif arguments.keys() & {*OLD, "edits"}:
        edits = arguments.get("edits") or [arguments]
        if not isinstance(edits, list) or not all(isinstance(edit, Mapping) for edit in edits):
            raise CannotFollow
        # Claude Code creates a file by replacing nothing.
        text = "" if _text(edits[0], OLD) == "" else files.read(path)
        for edit in edits:
            text = replaced(text, edit)
        files.write(path, text)
    elif (content := _text(arguments, CONTENTS)) is not None and not any("line" in key for key in arguments):
        appends = "append" in name.lower() or arguments.get("append") or arguments.get("mode") in ("a", "append")
        files.write(path, (files.read(path) if appends else "") + content)
    else:
        raise CannotFollow


def replaced(text: str, edit: Arguments) -> str:
    old, new = _text(edit, OLD), _text(edit, NEW) or ""
    everywhere = edit.get("replace_all") or edit.get("replaceAll")
    if old is None or not (count := text.count(old)) or (count > 1 and not everywhere) or count * len(new) > MAX_CHARS:
        raise CannotFollow
    # Claude Code deletes the end of the line with the text.
    if not new and "old_str" not in edit and not old.endswith("\n") and f"{old}\n" in text:
        old += "\n"
    return text.replace(old, new)


def _text(arguments: Arguments, keys: tuple[str, ...]) -> str | None:
    return next((value for key in keys if isinstance(value := arguments.get(key), str)), None)
