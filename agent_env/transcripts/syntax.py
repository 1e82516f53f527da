"""Parses Python that nobody vouches for. Nothing here executes it."""

import ast
import warnings

MAX_CHARS = 1 << 20


def parse(source: str) -> ast.Module:
    """Raises only SyntaxError."""
    if len(source) > MAX_CHARS:
        raise SyntaxError("too long")
    try:
        # C++ inside a string is full of escapes that Python warns about.
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error)) from error


def tree_of(source: str) -> ast.Module | None:
    try:
        return parse(source)
    except SyntaxError:
        return None
