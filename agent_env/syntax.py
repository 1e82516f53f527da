"""Parses Python that nobody vouches for. Nothing here executes it."""

import ast
import warnings

MAX_CHARS = 1 << 20
FILE_NAME = "<unvouched>"


def parse(source: str) -> ast.Module:
    """Raises only SyntaxError."""
    if len(source) > MAX_CHARS:
        raise SyntaxError("too long")
    # C++ inside a string is full of escapes that Python warns about. `catch_warnings` is not safe among threads.
    warnings.filterwarnings("ignore", module=FILE_NAME)
    try:
        return ast.parse(source, FILE_NAME)
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error)) from error


def tree_of(source: str) -> ast.Module | None:
    try:
        return parse(source)
    except SyntaxError:
        return None


def imported_names(node: ast.Import | ast.ImportFrom) -> dict[str, str]:
    """The full name of each thing that the statement binds, such as `torch.nn.functional` for `F`."""
    if isinstance(node, ast.ImportFrom):
        return {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
    packages = [each.name.partition(".")[0] for each in node.names if not each.asname]
    return {name: name for name in packages} | {each.asname: each.name for each in node.names if each.asname}
