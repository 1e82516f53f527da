"""Tells the workers of tasks that will soon be scored, without making the caller wait."""

import logging
import threading
from collections import deque

from cachetools import TTLCache

from agent_env.errors import AgentEnvError
from agent_env.execution.executor import Executor
from agent_env.jobs import PrepareJob
from agent_env.records import Task

log = logging.getLogger("agent_env")

# A group of episodes starts on one task at once. Much later, its worker may be another.
REMEMBERED_S = 60.0
MAX_TASKS = 4096


class Preparer:
    """A worker answers a `PrepareJob` at once, so one thread sends them all. It lives only while there are some."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self._lock = executor, threading.Lock()
        self._recent = TTLCache[str, bool](MAX_TASKS, REMEMBERED_S)
        self._waiting, self._is_sending = deque[Task](maxlen=MAX_TASKS), False

    def prepare(self, task: Task) -> None:
        with self._lock:
            if task.sha256 in self._recent:
                return
            self._recent[task.sha256] = True
            self._waiting.append(task)
            if not self._is_sending:
                self._is_sending = True
                threading.Thread(target=self._send_all, daemon=True).start()

    def _send_all(self) -> None:
        while task := self._next():
            try:
                self._executor.run(PrepareJob(task=task))
            except AgentEnvError as error:
                # Whoever submits will meet the same fault, and be told.
                log.debug("%s was not prepared: %s", task.id, error)
            except Exception:
                log.exception("%s was not prepared.", task.id)

    def _next(self) -> Task | None:
        with self._lock:
            self._is_sending = bool(self._waiting)
            return self._waiting.popleft() if self._waiting else None
