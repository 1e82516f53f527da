"""Reads a file that is one transcript, or one kernel."""

from pathlib import Path

from agent_env.compression import open_bytes
from agent_env.errors import InputError
from agent_env.tasks.rows import MAX_ROW_MB
from agent_env.text import decoded


def read_text_file(path: Path) -> str:
    with open_bytes(path) as file:
        content = file.read((MAX_ROW_MB << 20) + 1)
    if len(content) > MAX_ROW_MB << 20:
        raise InputError(f"it is larger than {MAX_ROW_MB} MB")
    return decoded(content).replace("\r\n", "\n").replace("\r", "\n")
