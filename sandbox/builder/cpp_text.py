"""Just enough of C++'s surface to cut a file into its top-level items.

Work is done on a mask: the same text with comments and literals blanked, so that positions in the two agree.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

NAME = re.compile(r"\b[A-Za-z_]\w*")
COMMENT_OR_LITERAL = re.compile(
    r"""//(?:\\\n|[^\n])* | /\*.*?(?:\*/|\Z)
      | \b(?:u8|[uUL])?R"(?P<mark>[^\s()\\]{0,16})\(.*?(?:\)(?P=mark)"|\Z)
      | (?P<number>\b\d(?:'?\w)*)
      | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])+'
    """,
    re.DOTALL | re.VERBOSE,
)
DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|[^\n])*", re.MULTILINE)
SCOPE_HEAD = re.compile(r"\s*((inline\s+)?namespace\b[\s\w:]*|extern\s*)")
ATTRIBUTE = re.compile(r"\b(__launch_bounds__|__cluster_dims__|__maxnreg__|__align__|alignas|__attribute__)\s*\(\s*\)")
CLOSER = {"(": ")", "[": "]", "{": "}"}


class Malformed(Exception):
    def __init__(self, message: str, source: str, position: int) -> None:
        super().__init__(message)
        self.line = source.count("\n", 0, position) + 1


@dataclass(frozen=True)
class Item:
    kind: Literal["directive", "scope", "function", "declaration"]
    start: int
    end: int
    body_start: int
    """Of a function. Otherwise the same as `end`."""


def blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def mask_of(source: str) -> str:
    def hide(found: re.Match[str]) -> str:
        if found["number"]:
            return found[0].replace("'", "0")
        # A line that a backslash continues must stay continued, or a #define would end early.
        return re.sub(r"\\(?!\n)|[^\\\n]", " ", found[0])

    return COMMENT_OR_LITERAL.sub(hide, source)


def without_directives(mask: str) -> str:
    return DIRECTIVE.sub(lambda found: blank(found[0]), mask)


def skeleton(code: str) -> str:
    """The outermost level alone: no template header, no attributes, and nothing inside brackets."""
    kept, depth = [], 0
    for piece in re.split(r"([()\[\]{}])", code):
        depth -= piece in (")", "]", "}")
        if depth == 0:
            kept.append(piece)
        depth += piece in CLOSER
    outline = ATTRIBUTE.sub(" ", "".join(kept)).replace("[]", " [] ").strip()
    while re.match(r"template\s*<", outline):
        depth = 0
        for bracket in re.finditer(r"[<>]", outline):
            depth += 1 if bracket[0] == "<" else -1
            if depth == 0:
                break
        outline = outline[bracket.end() :].strip()
    return outline


def top_level_items(mask: str) -> Iterator[Item]:
    """In order. A namespace's opening and closing are items of their own, with its contents between them."""
    code = without_directives(mask)
    if quote := re.search("[\"']", code):
        raise Malformed(f"missing terminating {quote[0]} character", mask, quote.start())
    done = 0
    for item in _code_items(code):
        yield from _directives(mask, done, item.start)
        yield item
        done = item.end
    yield from _directives(mask, done, len(mask))


def _directives(mask: str, start: int, end: int) -> Iterator[Item]:
    for found in DIRECTIVE.finditer(mask, start, end):
        yield Item("directive", found.start(), found.end(), found.end())


def _code_items(code: str) -> Iterator[Item]:
    start = 0
    body_start: int | None = None
    opened: list[int] = []
    scopes: list[int] = []
    for mark in re.finditer(r"[()\[\]{};]", code):
        char, at = mark[0], mark.start()
        kind: Literal["scope", "function", "declaration"] | None = None
        if char == "{" and not opened and SCOPE_HEAD.fullmatch(code, start, at):
            scopes.append(at)
            kind = "scope"
        elif char in CLOSER:
            if char == "{" and not opened:
                body_start = at if _heads_function(code[start:at]) else None
            opened.append(at)
        elif char == ";":
            kind = None if opened else "declaration"
        elif opened:
            if CLOSER[code[opener := opened.pop()]] != char:
                line = code.count("\n", 0, opener) + 1
                distance = code.count("\n", 0, at) + 1 - line
                where = f"{distance} lines above" if distance else "on the same line"
                raise Malformed(f"'{char}' comes while the '{code[opener]}' {where} is still open", code, at)
            # A brace or comma follows where this was only a member's initialiser in a constructor.
            if char == "}" and not opened and body_start is not None and not re.compile(r"\s*[{,]").match(code, at + 1):
                kind = "function"
        elif char == "}" and scopes:
            if code[start:at].strip():
                yield Item("declaration", _first_word(code, start), at, at)
            scopes.pop()
            start, kind = at, "scope"
        else:
            raise Malformed(f"'{char}' closes nothing", code, at)
        if kind:
            end = at + 1
            yield Item(kind, _first_word(code, start), end, body_start if kind == "function" and body_start else end)
            start, body_start = end, None
    if unclosed := opened or scopes:
        raise Malformed(f"'{code[unclosed[-1]]}' is never closed", code, unclosed[-1])
    if code[start:].strip():
        yield Item("declaration", _first_word(code, start), len(code), len(code))


def _first_word(code: str, start: int) -> int:
    space = re.compile(r"\s*").match(code, start)
    return space.end() if space else start


def _heads_function(head: str) -> bool:
    outline = re.sub(r"operator\s*[^\w\s(]+", "operator", skeleton(head))
    return "(" in outline and not re.search(r"(?<![=!<>])=(?!=)", outline.partition("(")[0])
