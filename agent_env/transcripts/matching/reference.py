"""Finds the reference in a prompt, and fingerprints it so that comments and layout don't count."""

import ast
import hashlib
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from agent_env.transcripts.fences import fenced_blocks, has_truncation_mark
from agent_env.transcripts.matching.signature import Signature, signature_of
from agent_env.transcripts.repair.search import restore_indentation
from agent_env.transcripts.syntax import parse, tree_of

DEFINES_REFERENCE = re.compile(r"^class[ \t]+Model\b", re.MULTILINE)
IMPORTS = re.compile(r"^(?:(?:import [\w.]|from [\w.]++ import )[^\n]*+\n\s*+)++", re.MULTILINE)
WHOLE = {"Model", "get_inputs", "get_init_inputs"}
MAX_REFERENCES = 16
MAX_TRIMS = 16


class Reference(NamedTuple):
    source: str
    signature: Signature | None
    fingerprint: str | None
    """None unless it is a whole task file."""


def reference_in(prompts: Iterable[str], wanted: Signature | None) -> Reference | None:
    """A prompt may hold examples too. The task is the last that has the submission's arguments, or else the last."""
    found = [reference for text in prompts if "class Model" in text for reference in _references(text)]
    alike = [each for each in found if wanted and each.signature and each.signature.forward == wanted.forward]
    return (alike or found)[-1] if found else None


def fingerprint_of(tree: ast.Module) -> str | None:
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [each for each in body if not _is_docstring(each)]
    try:
        return hashlib.sha256(ascii(ast.dump(tree)).encode()).hexdigest()
    except (RecursionError, ValueError):
        return None


@lru_cache(maxsize=512)
def _references(text: str) -> tuple[Reference, ...]:
    blocks = [block for block in fenced_blocks(text) if DEFINES_REFERENCE.search(block.code)]
    found = [(text.rfind(block.code), block.code, block.whole) for block in blocks[-MAX_REFERENCES:]]
    for start, code in _unfenced(text):
        if not any(at <= start < at + len(fenced) for at, fenced, _ in found):
            found.append((start, code, not has_truncation_mark(code)))
    return tuple(_reference(code, whole) for _, code, whole in sorted(found))


def _unfenced(text: str) -> Iterator[tuple[int, str]]:
    """KernelBench's prompt has no fences. A file there runs from its imports to the first line that is not Python."""
    for model in list(DEFINES_REFERENCE.finditer(text))[-MAX_REFERENCES:]:
        start = max((found.start() for found in IMPORTS.finditer(text, 0, model.start())), default=model.start())
        if "```" not in text[start : model.start()] and text.count("```", 0, start) % 2 == 0:
            yield model.start(), _without_prose(text[start:])


def _without_prose(text: str) -> str:
    lines = text.split("\n")
    for _ in range(MAX_TRIMS):
        try:
            body = parse("\n".join(lines)).body
        except SyntaxError as error:
            lines = lines[: min((error.lineno or 1), len(lines)) - 1]
            continue
        # "Note: important" is Python too.
        while body and _is_prose(body[-1]):
            body.pop()
        if body and DEFINES_REFERENCE.search(code := "\n".join(lines[: body[-1].end_lineno]) + "\n"):
            return code
        break
    return text


def _reference(code: str, whole: bool) -> Reference:
    source, repair = restore_indentation(code)
    tree = tree_of(source) if whole and repair != "ambiguous" else None
    is_task = tree and {getattr(node, "name", None) for node in tree.body} >= WHOLE
    return Reference(source, signature_of(source, "Model"), fingerprint_of(tree) if tree and is_task else None)


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def _is_prose(node: ast.stmt) -> bool:
    if isinstance(node, ast.AnnAssign):
        return node.value is None
    return isinstance(node, ast.Expr) and not isinstance(node.value, ast.Call)
