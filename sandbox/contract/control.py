"""A task and a kernel that are known to be good. When these fail, the machine is at fault."""

import secrets
from pathlib import Path

from agent_env.records import Device, Language, Task

FOLDER = Path(__file__).with_name("known_good")


def control_task() -> Task:
    return Task(id="control", domain="control", source=(FOLDER / "task.py").read_text())


def control_code(kind: Device | Language) -> str:
    return (FOLDER / f"{kind}.py").read_text()


def unseen_control_code(kind: Device | Language) -> str:
    """Never the same file twice, since a verdict from a cache would prove nothing."""
    return f"{control_code(kind)}\nNONCE = {secrets.token_hex()!r}\n"
