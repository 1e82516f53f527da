"""Recognises a task in a copy of it that has other comments, layout, sizes or inputs."""

import ast
import hashlib
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from agent_env.records import Task
from agent_env.syntax import tree_of

INPUT_MAKERS = ("get_inputs", "get_init_inputs")
WORD = re.compile(r"\w+")


class Originals:
    """Parsing takes milliseconds, so only a text that has every name of an original's `Model` is parsed."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._by_computation = {computation_of(task.source): task for task in tasks}
        self._names = [_names_in_model(task.source) for task in self._by_computation.values()]

    def of_copy(self, source: str) -> Task | None:
        # Python normalises names so.
        words = set(WORD.findall(unicodedata.normalize("NFKC", source)))
        return self._by_computation.get(computation_of(source)) if any(map(words.issuperset, self._names)) else None


def _names_in_model(source: str) -> tuple[str, ...]:
    """The longest first, since another task is least likely to have it."""
    names = set()
    for model in (node for node in ast.parse(source).body if getattr(node, "name", None) == "Model"):
        for node in ast.walk(model):
            _drop_what_is_idle(node)
        names |= {node.id for node in ast.walk(model) if isinstance(node, ast.Name)}
    return tuple(sorted(names, key=len, reverse=True))


@lru_cache(maxsize=4096)
def computation_of(source: str) -> str | None:
    """A digest of `Model` and the definitions that it uses. None for a text that has no `Model`."""
    tree = tree_of(source)
    body = tree.body if tree else []
    unused = {node.name: node for node in body if isinstance(node, ast.ClassDef | ast.FunctionDef)}
    if "Model" not in unused:
        return None
    used, digest = [unused.pop("Model")], hashlib.sha256()
    for definition in used:
        for node in ast.walk(definition):
            _drop_what_is_idle(node)
            if isinstance(node, ast.Name) and node.id in unused and node.id not in INPUT_MAKERS:
                used.append(unused.pop(node.id))
        try:
            digest.update(ascii(ast.dump(definition)).encode())
        except RecursionError:
            return None
    return digest.hexdigest()


def without_prose(source: str) -> str:
    """The same for texts that differ only in comments, docstrings and layout."""
    if not (tree := tree_of(source)):
        return source
    for node in ast.walk(tree):
        _drop_docstrings(node)
    try:
        return ast.dump(tree)
    except RecursionError:
        return source


def _drop_docstrings(node: ast.AST) -> None:
    if isinstance(body := getattr(node, "body", None), list):
        body[:] = [each for each in body if not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))]


def _drop_what_is_idle(node: ast.AST) -> None:
    """Docstrings and annotations, and numbers, since any of them may be a size."""
    _drop_docstrings(node)
    match node:
        case ast.Constant(value=int() | float()):
            node.value = 0
        case ast.arg():
            node.annotation = None
        case ast.FunctionDef():
            node.returns = None
