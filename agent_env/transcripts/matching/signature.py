"""The argument names of a model's constructor and of its `forward`, read from text that may not parse."""

import re
from typing import NamedTuple

TOKEN = re.compile(r"""\#[^\n]*+|"[^"\n]*+"|'[^'\n]*+'|\w++|[^\s\w]""")
MAX_HEADER_CHARS = 4000


class Signature(NamedTuple):
    init: tuple[str, ...]
    forward: tuple[str, ...]

    def __str__(self) -> str:
        return f"__init__({', '.join(self.init)}), forward({', '.join(self.forward)})"


def signature_of(source: str, class_name: str) -> Signature | None:
    """Of the last class of that name. None if it has no `forward` of its own."""
    starts = [found.end() for found in re.finditer(rf"^[ \t]*+class[ \t]+{class_name}\b", source, re.MULTILINE)]
    if not starts:
        return None
    body = re.split(r"\nclass\s", source[starts[-1] :], maxsplit=1)[0]
    forward = _arguments(body, "forward")
    return None if forward is None else Signature(_arguments(body, "__init__") or (), forward)


def _arguments(body: str, method: str) -> tuple[str, ...] | None:
    if not (start := re.search(rf"def[ \t]+{method}[ \t]*\(\s*+self\b", body)):
        return None
    names, depth, previous = list[str](), 0, ""
    for match in TOKEN.finditer(body, start.end(), start.end() + MAX_HEADER_CHARS):
        if (token := match[0]).startswith("#"):
            continue
        depth += (token in "([{") - (token in ")]}")
        if depth < 0:
            return tuple(names)
        if depth == 0 and previous == "," and token.isidentifier():
            names.append(token)
        previous = token
    return None
