"""The same request gets the same verdict, so submitting a kernel again can't re-roll its time."""

import hashlib
import io
import json
import re
import threading
import tokenize
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from pydantic import ValidationError

from agent_env.records import Task, Verdict
from agent_env.sandbox.contract.disk_cache import DiskCache
from agent_env.version import JUDGE_RULES

FORMAT, SIZE_MB = 1, 1024
# A busy machine can cause any other failure, and an honest kernel must then get another try. None of them has a time
# to re-roll, and an error at a line of the source is kept with the builds.
KEPT = ("correct", "incorrect")
HEEDED_COMMENT = re.compile(r"coding[:=]|type:|\0")


class VerdictCache:
    """`context` is all else that shapes a verdict: the machine, the settings and the worker's version."""

    def __init__(self, cache: Path, context: Callable[[], str]) -> None:
        self._disk, self._context = DiskCache(cache / f"verdicts-{FORMAT}", SIZE_MB), context
        self._in_flight: dict[str, Future[Verdict]] = {}
        self._lock = threading.Lock()

    def get(self, task: Task, code: str, score: Callable[[], Verdict]) -> Verdict:
        exact = self._key(task, code)
        with self._lock:
            pending = self._in_flight.setdefault(exact, own := Future[Verdict]())
        if pending is not own:
            return _as_hit(pending.result(), task)
        try:
            own.set_result(self._recall_or_score(task, exact, self._key(task, _tokens_of(code)), score))
        except BaseException as error:
            own.set_exception(error)
        finally:
            with self._lock:
                del self._in_flight[exact]
        return own.result()

    def _recall_or_score(self, task: Task, exact: str, loose: str, score: Callable[[], Verdict]) -> Verdict:
        """A failure can quote line numbers, so only a success is shared with files that differ in comments."""
        if earlier := self._read(exact) or self._read(loose):
            return _as_hit(earlier, task)
        verdict = score()
        if verdict.status not in KEPT or (verdict.kernel and verdict.kernel.is_disturbed):
            return verdict
        key = loose if verdict.status == "correct" else exact
        self._disk.add(key, verdict.model_dump_json().encode())
        # Another process may have measured it meanwhile.
        first = self._read(key)
        return _as_hit(first, task) if first and first.seeds != verdict.seeds else verdict

    def _read(self, key: str) -> Verdict | None:
        try:
            return None if (data := self._disk.get(key)) is None else Verdict.model_validate_json(data)
        except ValidationError:
            self._disk.discard(key)
            return None

    def _key(self, task: Task, code: object) -> str:
        return hashlib.sha256(json.dumps([JUDGE_RULES, self._context(), task.sha256, code]).encode()).hexdigest()


def _as_hit(verdict: Verdict, task: Task) -> Verdict:
    return verdict.model_copy(update={"task_id": task.id, "cached": True})


def _tokens_of(code: str) -> list[object]:
    """The file without its Python comments, blank lines and spacing."""
    if "\t" in code:
        return [code]  # the tokenizer accepts mixtures of tabs and spaces that Python refuses
    try:
        return [
            (token.type, "" if token.type in (tokenize.NEWLINE, tokenize.INDENT) else token.string)
            for token in tokenize.generate_tokens(io.StringIO(code, newline=None).readline)
            if token.type not in (tokenize.COMMENT, tokenize.NL) or HEEDED_COMMENT.search(token.string)
        ]
    except (tokenize.TokenError, SyntaxError, ValueError):
        return [code]
