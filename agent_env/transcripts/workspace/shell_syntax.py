"""Splits a shell script into its simple commands."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

TOKEN = re.compile(
    r"""(?:[ \t\r]|\\\n)++ | \#[^\n]*+
    | (?P<redirect>[\d&]?(?:<<<|<<-?|>>|>\||[<>]&?))
    | (?P<operator>&&|\|\||[;|&()\n])
    | (?P<word>(?:'[^']*+'|"(?:[^"\\]|\\.)*+"|\$\([^()]*+\)|\\.|[^\s;|&()<>'"\\])++)""",
    re.VERBOSE | re.DOTALL,
)
QUOTED = re.compile(r"""'[^']*+'|"((?:[^"\\]|\\.)*+)"|\\.""", re.DOTALL)
EXPANSION = re.compile(r"\\.|(`|\$[\w{(@*?#!$])", re.DOTALL)
OPENS, CLOSES = ("if", "for", "while", "until", "case"), ("fi", "done", "esac")
KEYWORDS = (*OPENS, *CLOSES, "then", "else", "elif", "do", "{", "}", "!")


@dataclass
class Command:
    after: str
    """The operator before it."""
    words: list[str] = field(default_factory=list)
    stdin: str | None = None
    """Its here-document."""
    output: str | None = None
    appends: bool = False
    literal: bool = True
    """The shell expands no variable and no command in it."""
    in_a_branch: bool = False


def commands_in(script: str) -> Iterator[Command]:
    """A subshell's parentheses come as commands of their own. Stops where the shell would find a syntax error."""
    line, documents = [Command("")], list[tuple[Command, str, bool]]()
    at, depth, redirect, script = 0, 0, "", script + "\n"
    while token := TOKEN.match(script, at):
        at, command = token.end(), line[-1]
        if token["redirect"]:
            redirect = token["redirect"]
        elif (word := token["word"]) and redirect in ("<<", "<<-"):
            documents.append((command, word, redirect == "<<-"))
            redirect = ""
        elif word and not redirect and not command.words and word in KEYWORDS:
            depth += (word in OPENS) - (word in CLOSES)
        elif word:
            _add_word(command, word, redirect)
            command.in_a_branch, redirect = depth > 0, ""
        elif operator := token["operator"]:
            if operator in "()":
                line.append(Command(command.after, [operator]))
            # A line that ends on `&&` goes on.
            after = operator if command.words or operator not in "(\n" else command.after
            line.append(Command(after))
            if operator == "\n":
                for owner, delimiter, strips_tabs in documents:
                    at = _read_document(script, at, owner, delimiter, strips_tabs)
                yield from (each for each in line if each.words or each.output)
                line, documents = [Command(after)], []


def _add_word(command: Command, word: str, redirect: str) -> None:
    expandable = QUOTED.sub(lambda quoted: quoted[1] or "", word)
    command.literal &= not any(EXPANSION.findall(expandable))
    try:
        # Unlike the shell, `shlex` keeps a backslash before these.
        text = "".join(shlex.split(QUOTED.sub(_without_escapes, word)))
    except ValueError:
        text, command.literal = word, False
    if redirect.lstrip("1&") in (">", ">>", ">|"):
        command.output, command.appends = text, redirect.endswith(">>")
    elif not redirect:
        command.words.append(text)


def _without_escapes(quoted: re.Match[str]) -> str:
    if quoted[1] is None:
        return quoted[0]
    return re.sub(r"(?s)\\(.)", lambda escape: {"$": "$", "`": "`", "\n": ""}.get(escape[1], escape[0]), quoted[0])


def _read_document(script: str, at: int, owner: Command, delimiter: str, strips_tabs: bool) -> int:
    bare = re.sub(r"""['"\\]""", "", delimiter)
    end = re.compile(("^\t*" if strips_tabs else "^") + re.escape(bare) + "\r?\n", re.MULTILINE).search(script, at)
    text = script[at : end.start() if end else None]
    if strips_tabs:
        text = re.sub(r"(?m)^\t+", "", text)
    if bare == delimiter:
        owner.literal &= not any(EXPANSION.findall(text))
        text = re.sub(r"\\([\\$`])|\\\n", lambda escape: escape[1] or "", text)
    # With no end, the log or the reply was cut.
    owner.stdin, owner.literal = text, owner.literal and bool(end)
    return end.end() if end else len(script)
