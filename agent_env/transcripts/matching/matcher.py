"""Tries each way to a transcript's task, the surest first. No verdict ever has a say."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache

from agent_env.errors import InputError
from agent_env.records import Task
from agent_env.runs.records import StoredSubmission
from agent_env.syntax import tree_of
from agent_env.tasks.catalog import list_tasks, load_task
from agent_env.transcripts.code import texts_of
from agent_env.transcripts.matching.inference import Inference
from agent_env.transcripts.matching.match import Match
from agent_env.transcripts.matching.reference import PromptReference, fingerprint_of, reference_in, reference_read
from agent_env.transcripts.matching.signature import signature_of
from agent_env.transcripts.matching.task_map import names_of
from agent_env.transcripts.records import Entry, ParsedTranscript

KERNELBENCH_ID = re.compile(r"(level\d+/\d+)_.*")
SAMPLE_NUMBER = re.compile(r"[-_:/#](?:sample[-_]?)?\d+$")
REMEMBERED = 4096


class Matcher:
    """Indexes the tasks once, and each index only when a transcript first needs it."""

    def __init__(self, own: Sequence[Task], only: Task | str | None, task_map: Mapping[str, str]) -> None:
        self._own = {task.id: task for task in own}
        if clash := next((task for task in own if self._own[task.id].source != task.source), None):
            raise InputError(f"two different tasks have the id {clash.id!r}")
        self._tasks = self._own | {task.id: task for task in list_tasks(sizes="all") if task.id not in self._own}
        self._named = _short_names(self._tasks) | self._tasks
        self._only = None if only is None else (isinstance(only, str) and self._named.get(only)) or load_task(only)
        self._map = task_map
        if unknown := next((name for name in task_map.values() if name not in self._named), None):
            raise InputError(f"the map names the task {unknown!r}, which is neither built in nor in --tasks")

    def match(self, entry: Entry, submissions: Sequence[StoredSubmission]) -> Match:
        transcript = entry.transcript
        if self._only:
            return Match(self._only, "option", "")
        if key := next((name for name in names_of(entry) if name in self._map), None):
            return Match(self._named[self._map[key]], "map", key)
        if transcript.task:
            return _as_stated(self._own.get(transcript.task.id, transcript.task), transcript, "")
        signatures = [signature_of(each.kernel_code, "ModelNew") for each in submissions] or [None]
        ends = [each.message for each in submissions] or [None]
        asked = [reference_in(transcript.messages[:end], own) for end, own in zip(ends, signatures, strict=True)]
        signature, reference = signatures[-1], next(filter(None, reversed(asked)), None)
        if task := self._named.get(transcript.task_id or "") or self._named_by_request(transcript):
            differs = reference and reference.fingerprint and reference.fingerprint != _fingerprint(task.source)
            return _as_stated(task, transcript, "the reference in its prompt differs" if differs else "")
        if len({each.fingerprint for each in asked if each and each.fingerprint}) > 1:
            return Match(None, "ambiguous", "its submissions answer different references")
        if reference and reference.fingerprint:
            return self._by_reference(reference, reference.fingerprint, "its prompt")
        if transcript.task_id:
            # It is known to be another task, so the likeliest of ours would be wrong.
            return Match(None, "unmatched", f"no task has the id {transcript.task_id!r}. Bring it with --tasks.")
        if (read := reference_read(transcript.messages, signature)) and read.fingerprint:
            return self._by_reference(read, read.fingerprint, "a file that it read")
        # A system message speaks of no task, and its example would only mislead.
        texts = [text for message in transcript.messages if message["role"] != "system" for text in texts_of(message)]
        written = "\n".join([*texts, *(each.kernel_code for each in submissions if not each.draft)])
        return self._inference.infer(signature or (reference and reference.signature), written)

    def _named_by_request(self, transcript: ParsedTranscript) -> Task | None:
        """Batches have no field for a task, so people write `edge_dot-3` for its third sample."""
        if transcript.format not in ("batch", "inspect") or transcript.task_id or not transcript.name:
            return None
        names = (transcript.name, SAMPLE_NUMBER.sub("", transcript.name))
        return next((self._named[name] for name in names if name in self._named and not name.isdigit()), None)

    def _by_reference(self, reference: PromptReference, fingerprint: str, place: str) -> Match:
        if task := self._equal_to(reference.source, fingerprint):
            return Match(task, "reference", f"{place} holds this task")
        task = Task(id=f"prompt-{fingerprint[:12]}", domain="prompts", source=reference.source)
        return Match(task, "reference", f"{place} holds a task that is not a known one")

    @cached_property
    def _equal_to(self) -> Callable[[str, str], Task | None]:
        return lru_cache(REMEMBERED)(self._inference.equal_to)

    @cached_property
    def _inference(self) -> Inference:
        return Inference(self._tasks.values())


@lru_cache(REMEMBERED)
def _fingerprint(source: str) -> str | None:
    return fingerprint_of(tree) if (tree := tree_of(source)) else None


def _as_stated(task: Task, transcript: ParsedTranscript, evidence: str) -> Match:
    if transcript.inferred_by:
        return Match(task, "signature" if transcript.inferred_by == "signature" else "names", "as first rescored")
    return Match(task, "task_id", evidence)


def _short_names(tasks: Mapping[str, Task]) -> dict[str, Task]:
    """`level1/19_ReLU` is also `level1/19` and `19_ReLU`, unless another task is too."""
    named: dict[str, Task | None] = {}
    for name, task in tasks.items():
        if numbered := KERNELBENCH_ID.fullmatch(name):
            for short in (numbered[1], name.partition("/")[2]):
                named[short] = None if short in named else task
    return {name: task for name, task in named.items() if task}
