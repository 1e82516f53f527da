"""Plays a transcript's calls on an imagined folder, and picks the file that was the agent's answer."""

import posixpath
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from agent_env.runs.truncation import has_truncation_mark
from agent_env.transcripts.blocks import DEFINES_MODEL
from agent_env.transcripts.records import ToolUse
from agent_env.transcripts.workspace.code_mode import inner_calls
from agent_env.transcripts.workspace.editors import apply_edit, changes_a_file, path_in
from agent_env.transcripts.workspace.files import CannotFollow, Files
from agent_env.transcripts.workspace.patches import apply_patch, patch_in
from agent_env.transcripts.workspace.scripts import follow_script
from agent_env.transcripts.workspace.shell import follow_shell, names_file, script_in

# The first line of a result, where the log has no flag for a failure.
REFUSED = re.compile(
    r"\s*+(?:<tool_use_error>|the user doesn't want|permission (?:to|for) |failed in sandbox|failed to parse function"
    r"|[^\n]{0,80}(?:rejected by|requested permissions|not approved))",
    re.IGNORECASE,
)
EDIT_FAILED = re.compile(
    r"\W*+(?:error|failed|invalid|no replacement|[^\n]{0,80}(?:not found|did not appear))", re.IGNORECASE
)
PATCH_FAILED = re.compile(
    r"apply_patch verification failed|Failed to find (?:expected lines|context)|^[Ii]nvalid patch|patch rejected",
    re.MULTILINE,
)
EXITED = re.compile(r"(?:exit[ _]code|exited with code)\W{0,3}[1-9]|^Traceback \(most", re.IGNORECASE | re.MULTILINE)
SOURCES = (".cu", ".cuh", ".cpp", ".cc", ".c", ".h", ".hpp", ".ptx")


class KernelFile(NamedTuple):
    name: str
    message: int
    code: str | None
    problem: str = ""
    """Why there is no code."""


class Replay:
    def __init__(self, uses: Sequence[ToolUse], submit_tools: Collection[str]) -> None:
        self.files = files = Files()
        self.submitted: dict[int, KernelFile] = {}
        """By the number of each call that submits a file, that file as it was then."""
        self.followed: set[int] = set()
        """The numbers of the calls that work on files."""
        self.writers: set[int] = set()
        """The replies that changed a file that defines `ModelNew`."""
        for number, use in enumerate(uses):
            files.folder, files.message, files.call = use.folder, use.message, number + 1
            for path in list(files.by_path) if use.after_a_gap else ():
                files.lose(path, "what a damaged part of the log may have held")
            if use.name in submit_tools:
                if (name := self._file_named_by(use)) is not None:
                    self.submitted[number] = self._as_submission(name)
            elif self._follow(use):
                self.followed.add(number)
            elif (name := self._file_named_by(use)) and not re.search("read|view|grep|edit", use.name.lower()):
                files.mark_as_run(name)
            if use.file:
                self._see(*use.file)
            if any(file.is_kernel and file.changed == files.call for file in files.by_path.values()):
                self.writers.add(use.message)

    def result(self, prompt: str) -> KernelFile | None:
        """Of the files that define `ModelNew`: one that the prompt asked for, then the last run, then the newest."""
        ranks = {
            path: (names_file(prompt, path), file.ran, file.changed)
            for path, file in self.files.by_path.items()
            if file.is_kernel and file.changed
        }
        return self._as_submission(max(ranks, key=ranks.__getitem__)) if ranks else None

    def _file_named_by(self, use: ToolUse) -> str | None:
        names = (each for each in use.arguments.values() if isinstance(each, str) and each.endswith(".py"))
        return next((self.files.path_of(name) for name in names if self.files.get(name)), None)

    def _as_submission(self, path: str) -> KernelFile:
        file, name = self.files.by_path[path], posixpath.basename(path)
        if file.text is None:
            return KernelFile(name, file.message, None, f"{name} was changed by {file.lost_by}")
        if has_truncation_mark(file.text):
            return KernelFile(name, file.message, None, f"{name} has a truncation mark")
        # Alone it would fail, and be paid 0 for what is no fault of the model's.
        if needed := next((each for each in self.files.by_path if each != path and self._needs(file.text, each)), None):
            problem = f"{name} needs {posixpath.basename(needed)}, and a submission is one file"
            return KernelFile(name, file.message, None, problem)
        return KernelFile(name, file.message, file.text)

    def _needs(self, code: str, path: str) -> bool:
        stem, suffix = map(re.escape, posixpath.splitext(posixpath.basename(path)))
        if path.endswith(SOURCES):
            return bool(re.search(rf"""["'/]{stem}{suffix}\\?["']""", code))
        is_own_module = path.endswith(".py") and self.files.by_path[path].changed
        return bool(is_own_module and re.search(rf"(?m)^(?:import|from) {stem}\b", code))

    def _follow(self, use: ToolUse) -> bool:
        files, arguments, result = self.files, use.arguments, use.result or ""
        refused, failed = bool(REFUSED.match(result)), use.failed or bool(EXITED.search(result))
        if isinstance(folder := arguments.get("workdir") or arguments.get("working_directory"), str):
            files.folder = posixpath.join(files.folder, folder)
        if patch := patch_in(arguments):
            if not (refused or failed or PATCH_FAILED.search(result) or EDIT_FAILED.match(result)):
                apply_patch(files, patch)
        elif changes_a_file(use.name, arguments):
            if not (refused or use.failed or EDIT_FAILED.match(result)):
                self._edit(use)
        elif script := script_in(arguments):
            if not refused:
                self._run(script, result, failed)
        elif use.name == "exec":
            self._run_inner_calls(use, refused, failed)
        elif use.name == "python" and isinstance(code := arguments.get("code"), str):
            follow_script(files, code, certain=not refused)
            return any(file.changed == files.call for file in files.by_path.values())
        else:
            return False
        return True

    def _see(self, path: str, text: str) -> None:
        try:
            self.files.see(path, text)
        except CannotFollow:
            self.files.lose(path, "a change too large to follow")

    def _edit(self, use: ToolUse) -> None:
        path = path_in(use.arguments) or ""
        try:
            apply_edit(self.files, path, use.name, use.arguments)
        except CannotFollow:
            is_kernel = any(isinstance(each, str) and DEFINES_MODEL.search(each) for each in use.arguments.values())
            self.files.lose(path, f"a call of {use.name} that can't be followed", is_kernel and path.endswith(".py"))

    def _run(self, script: str, result: str, failed: bool) -> None:
        if "*** Begin Patch" in script and PATCH_FAILED.search(result):
            script = re.sub(r"(?m)^\*\*\* (?=(?:Add|Update|Delete) File: )", "", script)
        try:
            follow_shell(self.files, script, failed)
        except RecursionError:
            for path in list(self.files.by_path):
                self.files.lose(path, "scripts that call each other")

    def _run_inner_calls(self, use: ToolUse, refused: bool, failed: bool) -> None:
        script = "\n".join(each for each in use.arguments.values() if isinstance(each, str))
        calls, result, folder = [] if refused else list(inner_calls(script)), use.result or "", self.files.folder
        patches, a_patch_failed = sum(call.is_patch for call in calls), bool(PATCH_FAILED.search(result))
        for call in calls:
            self.files.folder = folder
            if not call.is_patch:
                self._run(call.text, result, failed)
            # The result doesn't say which of several patches failed.
            elif not a_patch_failed or patches > 1:
                apply_patch(self.files, call.text, certain=call.literal and not a_patch_failed)
