"""Keeps every worker busy with validation, and skips the tasks whose results are stored."""

import hashlib
import logging
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from agent_env.env import KernelEnv, capacity_of, settings_of
from agent_env.records import Task, Verdict
from agent_env.validation.results import ResultsFile
from agent_env.version import VERSION

log = logging.getLogger("agent_env")

# Verdicts are given in order, so this many for each thread may wait behind a slow task.
AHEAD = 64
FINAL = ("correct", "task_error")


def validate_all(
    env: KernelEnv, tasks: Sequence[Task], results: Path | None = None, *, time_baseline: bool = False
) -> Iterator[Verdict]:
    """The stored verdicts, and then the others in the order of their tasks. Each is stored as soon as it is known."""
    file = ResultsFile(results, _settings_digest(env, time_baseline)) if results else None
    left = {(task.id, task.sha256): task for task in tasks}
    for verdict in file.stored() if file else ():
        if left.pop((verdict.task_id, verdict.task_sha256), None):
            yield verdict
    if len(left) < len(tasks):
        log.info("%s already has the results of %d of the %d tasks.", results, len(tasks) - len(left), len(tasks))

    def check(task: Task) -> Verdict:
        verdict = env.time_baseline(task) if time_baseline else env.validate(task)
        if file and verdict.status in FINAL:
            file.add(verdict)
        return verdict

    threads, pending = ThreadPoolExecutor(count := capacity_of(env)), deque[Future[Verdict]]()
    try:
        for task in left.values():
            pending.append(threads.submit(check, task))
            if len(pending) > AHEAD * count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _settings_digest(env: KernelEnv, time_baseline: bool) -> str:
    settings, machine = settings_of(env), env.machine()
    scoring = settings.scoring
    # Under `compile`, a reference that doesn't compile is unfit, whether or not the baseline was asked for.
    baseline = (time_baseline or scoring.baseline == "compile") and scoring.baseline
    parts = [VERSION, settings.judge_rules, scoring.device, scoring.tf32, scoring.limits, baseline]
    return hashlib.sha256(repr([*parts, machine.gpu and machine.gpu.name, machine.torch]).encode()).hexdigest()[:16]
