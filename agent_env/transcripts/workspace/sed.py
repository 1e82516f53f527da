"""The part of `sed` that agents edit with: `s` and `d`, on all lines or on numbered ones."""

import re

from agent_env.transcripts.workspace.files import MAX_CHARS, CannotFollow

COMMAND = re.compile(
    r"""[\s;]*+(?:(?P<first>\d{1,9})(?:,(?P<last>\d{1,9}))?)?
    (?:d|s(?P<mark>[^\w\s\\])(?P<old>(?:\\.|(?!(?P=mark))[^\\\n])++)(?P=mark)
        (?P<new>(?:\\.|(?!(?P=mark))[^\\\n])*+)(?P=mark)(?P<all>g?))[ \t]*+(?:[;\n]\s*+|\Z)""",
    re.VERBOSE,
)
PIECE = re.compile(r"\[\^?[\w .-]+\]|\\.|.")
# With no groups and few repeats, a pattern from a log can't take long to match.
MAX_REPEATS = 2


def run_sed(text: str, script: str, extended: bool) -> str:
    lines: dict[int, str] = dict(enumerate(text.removesuffix("\n").split("\n"), 1))
    at = 0
    while at < len(script):
        if not (command := COMMAND.match(script, at)):
            raise CannotFollow
        at, first = command.end(), int(command["first"] or 1)
        last = max(first, int(command["last"] or command["first"] or MAX_CHARS))
        chosen = [number for number in lines if first <= number <= last]
        pattern = command["old"] and _pattern(command["old"], command["mark"], extended)
        for number in chosen:
            if not pattern:
                del lines[number]
                continue
            lines[number] = pattern.sub(_template(command["new"]), lines[number], count=0 if command["all"] else 1)
        if sum(map(len, lines.values())) > MAX_CHARS:
            raise CannotFollow
    result = "".join(f"{line}\n" for line in lines.values())
    return result if text.endswith("\n") else result.removesuffix("\n")


def _pattern(written: str, mark: str, extended: bool) -> re.Pattern[str]:
    pieces, translated = PIECE.findall(written), list[str]()
    operators = ("+", "?", "(", ")", "{", "}", "|") if extended else tuple(f"\\{each}" for each in "+?(){}|")
    for number, piece in enumerate(pieces):
        anchors = (piece == "^" and number == 0) or (piece == "$" and number == len(pieces) - 1)
        if piece == f"\\{mark}" and mark in "/#@,:!%":
            translated.append(re.escape(mark))
        elif piece in operators[:2] or (piece == "*" and number):
            translated.append(piece[-1])
        elif anchors or piece in (".", r"\s", r"\w", r"\b", r"\t") or (piece[0] == "[" and len(piece) > 1):
            translated.append(piece)
        elif piece in (*operators, *"*^$" * extended, "[", r"\<", r"\>") or (piece[0] == "\\" and piece[-1].isalnum()):
            raise CannotFollow
        else:
            translated.append(re.escape(piece[-1]))
    repeats = [number for number, piece in enumerate(translated) if piece in ("*", "+", "?")]
    try:
        pattern = re.compile("".join(translated), re.DOTALL)
    except re.error:
        raise CannotFollow from None
    # Python reads `*?` as lazy, and treats empty matches differently.
    if (
        len(repeats) > MAX_REPEATS
        or any(number + 1 in repeats for number in repeats)
        or (repeats and pattern.match(""))
    ):
        raise CannotFollow
    return pattern


def _template(written: str) -> str:
    def translate(piece: re.Match[str]) -> str:
        if piece[0] in (r"\n", r"\t", "\\\\"):
            return piece[0]
        if piece[0][-1].isalnum():
            raise CannotFollow
        return r"\g<0>" if piece[0] == "&" else piece[0][-1]

    return re.sub(r"\\.|&", translate, written)
