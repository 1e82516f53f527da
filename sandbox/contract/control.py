"""A task and a kernel that are known to be good. When these fail, the machine is at fault."""

import secrets
from pathlib import Path

from agent_env.records import Device, Task

FOLDER = Path(__file__).with_name("known_good")


def control_task() -> Task:
    return Task(id="control", domain="control", source=(FOLDER / "task.py").read_text())


def control_code(device: Device) -> str:
    return (FOLDER / f"{device}.py").read_text()


def unseen_control_code(device: Device) -> str:
    """Never the same file twice, since a verdict from a cache would prove nothing."""
    return f"{control_code(device)}\nNONCE = {secrets.token_hex()!r}\n"
