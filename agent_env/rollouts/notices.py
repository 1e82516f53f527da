"""Warnings during a run. Thousands of episodes meet the same trouble, so each is said once."""

import logging

from agent_env.quoting import printable

log = logging.getLogger("agent_env")

LINE_CHARS = 400


class Notices:
    def __init__(self) -> None:
        self._said: set[str] = set()

    def once(self, topic: str, text: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            log.warning("%s", text)


def one_line(text: str) -> str:
    """A server's or a task's words, with nothing in them that a terminal would obey."""
    line = " ".join(text.split())
    return printable(line[:LINE_CHARS]) + "..." * (len(line) > LINE_CHARS)
