"""A submission's text, less what can't change its result. Pure."""

import re

IDLE_LINE = re.compile(r"\s*($|//|#(?!\s*(include|define|undef|pragma|if|ifdef|ifndef|elif|else|endif)\b))")


def lines_that_count(code: str) -> list[str]:
    """Without blank lines, lines of comment and trailing space."""
    return [line.rstrip() for line in code.splitlines() if not IDLE_LINE.match(line)]
