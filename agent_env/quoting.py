"""Keeps the text of users and models as text, wherever it is shown."""

import re


def fence_for(code: str) -> str:
    """Longer than any run of backticks in the code, which then can't close its own block."""
    return "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])


def fenced(code: str) -> str:
    return f"{fence_for(code)}python\n{code.rstrip()}\n{fence_for(code)}"


def printable(text: str) -> str:
    """With every character that a terminal would obey spelt out."""
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
