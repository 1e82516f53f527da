"""Follows what a shell command does to files, and which of them it runs."""

import posixpath
import re
import shlex
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from agent_env.transcripts.blocks import DEFINES_MODEL
from agent_env.transcripts.workspace.files import CannotFollow, Files
from agent_env.transcripts.workspace.patches import apply_patch
from agent_env.transcripts.workspace.scripts import follow_script
from agent_env.transcripts.workspace.sed import run_sed
from agent_env.transcripts.workspace.shell_syntax import Command, commands_in

SHELLS = ("bash", "sh", "zsh")
PREFIX = re.compile(r"\w+=.*|timeout|env|time|nohup|sudo|exec|uv|run|\d+[sm]?", re.DOTALL)
IN_PLACE = re.compile(r"-[a-zA-Z0]*i.*|--in-place.*")
DIFF_TARGET = re.compile(r"^\+\+\+ (?:b/)?(\S+)", re.MULTILINE)
# These neither run a file that they name nor fail often enough to stop an `&&`.
HARMLESS = {
    *("cd", "pwd", "export", "source", ".", "(", ")", "echo", "ls", "cat", "head", "tail", "wc"),
    *("mkdir", "touch", "chmod", "tee", "cp", "mv", "rm", "sed"),
}
ONLY_LOOK = HARMLESS | {"grep", "rg", "diff", "nl", "git", "find", "awk", "stat", "md5sum", "sha256sum", "printf"}


def script_in(arguments: Mapping[str, Any]) -> str | None:
    if isinstance(commands := arguments.get("commands"), list):
        return "\n".join(map(str, commands))
    command = arguments.get("command") or arguments.get("cmd")
    if command is None and arguments.get("action") == "type_submit":  # Inspect's `bash_session`
        command = arguments.get("input")
    if isinstance(command, list):
        return shlex.join(map(str, command))
    return command if isinstance(command, str) and "path" not in arguments else None


def follow_shell(files: Files, script: str, failed: bool) -> None:
    """If the script `failed`, it is unknown whether the commands after an `&&` ran."""
    doubt, piped, outer = False, None, list[str]()
    for command in commands_in(script):
        while command.words and PREFIX.fullmatch(command.words[0]):
            del command.words[0]
        program = posixpath.basename(command.words[0]) if command.words else "cat"
        doubt = command.after == "||" or (doubt and command.after in ("&&", "|"))
        if command.after == "|" and command.stdin is None:
            command.stdin = piped
        certain = command.literal and not command.in_a_branch and not doubt
        if program == "(":
            outer.append(files.folder)
        elif program == ")":
            files.folder = outer.pop() if outer else files.folder
        elif program == "cd" and command.literal and command.words[1:]:
            files.folder = posixpath.normpath(posixpath.join(files.folder, command.words[-1]))
        else:
            _follow(files, program, command, certain, failed)
        piped = _printed(files, program, command) if certain else None
        doubt |= failed and program not in HARMLESS


def _follow(files: Files, program: str, command: Command, certain: bool, failed: bool) -> None:
    arguments = command.words[1:]
    code = next((arguments[at + 1] for at, each in enumerate(arguments[:-1]) if each in ("-c", "-lc")), command.stdin)
    names = [each for each in arguments if not each.startswith("-")]
    if program in SHELLS and code and not command.in_a_branch:
        follow_shell(files, code, failed)
    elif program in ("apply_patch", "applypatch"):
        apply_patch(files, command.stdin or "".join(arguments[:1]), certain)
    elif program.startswith("python"):
        script = files.get(names[0]) if names and not code else None
        follow_script(files, code or (script and not script.is_kernel and script.text) or "", certain)
    for target in _targets(files, program, command, names):
        try:
            if not certain:
                raise CannotFollow
            _change(files, program, command, names, target)
        except CannotFollow:
            is_kernel = target.endswith(".py") and bool(DEFINES_MODEL.search(command.stdin or ""))
            files.lose(target, f"a {program} command that can't be followed", is_kernel)
    if program not in ONLY_LOOK and program not in ("apply_patch", "applypatch"):
        _mark_what_ran(files, " ".join([*command.words, command.stdin or ""]))


def _targets(files: Files, program: str, command: Command, names: list[str]) -> list[str]:
    """The files that the command changes."""
    targets, words = list[str](), command.words
    if program in ("tee", "rm"):
        targets = _expanded(files, names)
    elif program in ("cp", "mv") and len(names) > 1:
        into_folder = len(names) > 2 or not posixpath.splitext(names[-1])[1]
        inside = [posixpath.join(names[-1], posixpath.basename(name)) for name in _expanded(files, names[:-1])]
        targets = inside if into_folder else names[-1:]
    elif program in ("sed", "perl") and any(map(IN_PLACE.fullmatch, words[1:])):
        targets = [name for name in _expanded(files, names) if files.get(name)]
    elif program == "patch" or words[:2] == ["git", "apply"]:
        diffs = [command.stdin, *(file.text for file in files.by_path.values())]
        targets = [name for diff in diffs for name in DIFF_TARGET.findall(diff or "")]
        targets += [name for name in names if name.endswith(".py")]
    elif program == "git" and (names[:1] in (["checkout"], ["restore"], ["stash"]) or "--hard" in words):
        everything = "--hard" in words or names[0] == "stash" or "." in names
        targets = list(files.by_path) if everything and "list" not in names else list(filter(files.get, names))
    return [*targets, *filter(None, [command.output])]


def _expanded(files: Files, names: list[str]) -> list[str]:
    return [
        path
        for name in names
        for path in ([known for known in files.by_path if _fits(known, files.path_of(name))] if "*" in name else [name])
    ]


def _fits(path: str, pattern: str) -> bool:
    return path.count("/") == pattern.count("/") and fnmatchcase(path, pattern)


def _change(files: Files, program: str, command: Command, names: list[str], target: str) -> None:
    if target == command.output or program == "tee":
        appends = command.appends if target == command.output else bool({"-a", "--append"} & set(command.words))
        if (text := _printed(files, program, command)) is None:
            raise CannotFollow
        files.write(target, (files.read(target) if appends else "") + text)
    elif program == "rm":
        files.delete(target)
    elif program in ("cp", "mv"):
        by_name = {posixpath.basename(name): name for name in _expanded(files, names[:-1])}
        files.copy(source := by_name.get(posixpath.basename(target), names[0]), target)
        if program == "mv":
            files.delete(source)
    elif program == "sed":
        files.write(target, _after_sed(files.read(target), command.words[1:]))
    else:
        raise CannotFollow


def _printed(files: Files, program: str, command: Command) -> str | None:
    arguments = command.words[1:]
    try:
        if program == "tee" or (program == "cat" and not arguments):
            return command.stdin
        if program == "cat":
            return "".join(map(files.read, arguments))
        if program == "echo" and not any(each.startswith("-") for each in arguments[:1]):
            return " ".join(arguments) + "\n"
        if program == "sed" and len(arguments) > 1:
            return _after_sed(files.read(arguments[-1]), arguments)
    except CannotFollow:
        pass
    return None


def _after_sed(text: str, arguments: list[str]) -> str:
    options = {each for each in arguments if each.startswith("-")}
    scripts = [arguments[at + 1] for at, each in enumerate(arguments[:-1]) if each == "-e"]
    if any(each not in ("-e", "-E", "-r") and not re.fullmatch(r"-i(\.\w+)?|--in-place", each) for each in options):
        raise CannotFollow
    script = "\n".join(scripts or [each for each in arguments if each and each not in options][:1])
    return run_sed(text, script, extended=bool(options & {"-E", "-r"}))


def _mark_what_ran(files: Files, text: str) -> None:
    """A file is run by its name, as a module, or by a script of the agent's that names it."""
    texts, waiting = [text], {path: file for path, file in files.by_path.items() if path.endswith((".py", ".sh"))}
    while texts:
        text = texts.pop()
        for path in [path for path in waiting if names_file(text, path)]:
            files.mark_as_run(path)
            texts.append(waiting.pop(path).text or "")


def names_file(text: str, path: str) -> bool:
    name = posixpath.basename(path)
    if (stem := posixpath.splitext(name)[0]) not in text:
        return False
    return bool(re.search(rf"(?<![\w.-]){re.escape(name)}\b|(?:import|from|-m) (?:\w+\.)*{re.escape(stem)}\b", text))
