"""Finds the reference in a prompt, and fingerprints it so that comments and layout don't count."""

import ast
import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

from agent_env.runs.records import StoredSubmission
from agent_env.runs.truncation import has_truncation_mark
from agent_env.syntax import parse, tree_of
from agent_env.transcripts.blocks import DEFINES_MODEL
from agent_env.transcripts.code import texts_of
from agent_env.transcripts.fences import fenced_blocks
from agent_env.transcripts.matching.signature import Signature, signature_of
from agent_env.transcripts.records import Message
from agent_env.transcripts.repair.search import restore_indentation

DEFINES_REFERENCE = re.compile(r"^class[ \t]+Model\b", re.MULTILINE)
IMPORTS = re.compile(r"^(?:(?:import [\w.]|from [\w.]++ import )[^\n]*+\n\s*+)++", re.MULTILINE)
LINE_NUMBER = re.compile(r"^ *\d+(?:→|\t)", re.MULTILINE)
WHOLE = {"Model", "get_inputs", "get_init_inputs"}
MAX_REFERENCES = 16
MAX_TRIMS = 16


class PromptReference(NamedTuple):
    source: str
    signature: Signature | None
    fingerprint: str | None
    """None unless it is a whole task file."""
    solved: bool
    """A `ModelNew` follows it, as one follows an example. That may also be a template, or an earlier attempt."""


def reference_in(messages: Sequence[Message], wanted: Signature | None) -> PromptReference | None:
    """The one that the model was last asked about. Earlier turns may be worked examples."""
    for is_prompt, turn in groupby(reversed(messages), lambda message: message["role"] in ("system", "user")):
        texts = [text for message in turn for text in texts_of(message)] if is_prompt else []
        found = [each for text in reversed(texts) if "class Model" in text for each in _references(text)]
        if found := [each for each in found if not _is_an_example(each, wanted)]:
            return max(reversed(found), key=lambda each: _signs_of_the_task(each, wanted, last=each is found[-1]))
    return None


def reference_read(messages: Sequence[Message], wanted: Signature | None) -> PromptReference | None:
    """A coding agent is only told where the reference is. It counts if the agent read no other that fits its code."""
    results = [text for message in messages if message["role"] == "tool" for text in texts_of(message)]
    found = {
        each.fingerprint: each
        for text in results
        if "get_init_inputs" in text
        for each in _references(LINE_NUMBER.sub("", text))
        if each.fingerprint and not each.solved and each.signature
        if not wanted or len(each.signature.forward) == len(wanted.forward)
    }
    return next(iter(found.values())) if len(found) == 1 else None


def without_examples(
    messages: Sequence[Message], submissions: Sequence[StoredSubmission]
) -> tuple[StoredSubmission, ...]:
    """A prompt may show worked examples as earlier turns, whose blocks answer another reference than the last reply."""
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    earlier = [each for each in submissions if each.draft and each.message != replies[-1]]
    if not earlier or not (task := reference_in(messages[: replies[-1]], None)) or not task.fingerprint:
        return tuple(submissions)
    asked = {each.message: reference_in(messages[: each.message], None) for each in earlier}
    examples = {at for at, each in asked.items() if each and each.fingerprint not in (None, task.fingerprint)}
    return tuple(each for each in submissions if each.message not in examples)


def _is_an_example(reference: PromptReference, wanted: Signature | None) -> bool:
    if not (reference.solved and reference.signature and wanted and wanted.forward):
        return False
    return len(reference.signature.forward) != len(wanted.forward)


def _signs_of_the_task(reference: PromptReference, wanted: Signature | None, last: bool) -> tuple[int, bool, bool]:
    """No sign is sure alone: models copy an example's argument names, and examples come before or after the task."""
    alike = bool(wanted and reference.signature and reference.signature.forward == wanted.forward)
    return (not reference.solved) + alike + last, not reference.solved, alike


def fingerprint_of(tree: ast.Module) -> str | None:
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [each for each in body if not _is_docstring(each)]
    try:
        return hashlib.sha256(ascii(ast.dump(tree)).encode()).hexdigest()
    except (RecursionError, ValueError):
        return None


@lru_cache(maxsize=512)
def _references(text: str) -> tuple[PromptReference, ...]:
    blocks = [block for block in fenced_blocks(text) if DEFINES_REFERENCE.search(block.code)]
    found = [(block.start, block.code, block.whole) for block in blocks[-MAX_REFERENCES:]]
    for start, code in _unfenced(text):
        if not any(at <= start < at + len(fenced) for at, fenced, _ in found):
            found.append((start, code, not has_truncation_mark(code)))
    spans = pairwise([*sorted(start for start, *_ in found), len(text)])
    return tuple(
        _reference(code, whole, solved=bool(DEFINES_MODEL.search(text, *span)))
        for (_, code, whole), span in zip(sorted(found), spans, strict=True)
    )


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


def _reference(code: str, whole: bool, solved: bool) -> PromptReference:
    source, repair = restore_indentation(code)
    tree = tree_of(source) if whole and repair != "ambiguous" else None
    is_task = tree and {getattr(node, "name", None) for node in tree.body} >= WHOLE
    return PromptReference(
        source, signature_of(source, "Model"), fingerprint_of(tree) if tree and is_task else None, solved
    )


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def _is_prose(node: ast.stmt) -> bool:
    if isinstance(node, ast.AnnAssign):
        return node.value is None
    return isinstance(node, ast.Expr) and not isinstance(node.value, ast.Call)
