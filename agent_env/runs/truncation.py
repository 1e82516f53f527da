"""The marks that loggers leave where they cut a text."""

import re

_WORD, _UNIT = "(?:omitted|truncated|elided)", "(?:chars|characters|lines|tokens|bytes)"
_AMOUNT = rf"(?:{_WORD}:? \d[\d,]{{0,15}} {_UNIT}|\d[\d,]{{0,15}} (?:more )?{_UNIT} {_WORD})"
# A comment such as "// bounds check omitted" is the model's own. A logger's mark has brackets, and dots or a count.
TRUNCATION_MARK = re.compile(
    rf"[\[(<][ .…]{{0,5}}{_AMOUNT}[ .…]{{0,5}}[\])>]|(?:\.\.\.|…) ?(?:[\[(<] ?truncated ?[\])>]|{_AMOUNT})"
    r"|\[(?:\.\.\.|…) ?truncated[ .…]{0,5}\]|^\[truncated\]$",
    re.IGNORECASE | re.MULTILINE,
)


def has_truncation_mark(text: str) -> bool:
    lowered = text.lower()
    return any(word in lowered for word in ("omitted", "truncated", "elided")) and bool(TRUNCATION_MARK.search(text))
