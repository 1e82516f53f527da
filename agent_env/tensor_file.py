"""The safetensors file that a task brings. Read from the task's text, so that the caller and the worker agree. Pure.

The text holds the file's hash. So whatever is keyed by a task's text is keyed by the file's content too.
"""

import re
from typing import NamedTuple

from agent_env.records import Failure

NAME, HASH = "TENSOR_FILE", "TENSOR_FILE_SHA256"
SUFFIX = ".safetensors"
# No name in a state dict is likely to have a slash.
INPUT_PREFIX = "inputs/"
# Each value of a recorded input is moved by up to this share of itself. That is well above the widest tolerance.
JITTER = 0.5
ASSIGNED = re.compile(rf"^({NAME}|{HASH})[ \t]*[:=](.*)$", re.MULTILINE)
FILE_NAME = re.compile(rf"[^/\\\"'\x00-\x1f]{{1,200}}{re.escape(SUFFIX)}")
QUOTED = re.compile(r"""[ \t]*(["'])([^"']*)\1\s*(#.*)?""")


class TensorFile(NamedTuple):
    name: str
    sha256: str

    def declaration(self) -> str:
        return f'{NAME} = "{self.name}"\n{HASH} = "{self.sha256}"\n'


def names_a_tensor_file(source: str) -> bool:
    return NAME in source and bool(ASSIGNED.search(source))


def tensor_file_of(source: str) -> TensorFile | None:
    """Raises a `task_error` if it is named wrongly, since the task would otherwise be scored on random values."""
    if not names_a_tensor_file(source):
        return None
    lines = ASSIGNED.findall(source)
    values = {name: found[2] for name, rest in lines if (found := QUOTED.fullmatch(rest))}
    if len(lines) > len(dict(lines)):
        fault = f"it sets {NAME} or {HASH} twice"
    elif not FILE_NAME.fullmatch(values.get(NAME, "")):
        fault = f'its {NAME} must be a literal such as "weights{SUFFIX}", the name of a file beside the task'
    elif not re.fullmatch("[0-9a-fA-F]{64}", values.get(HASH, "")):
        fault = f"its {HASH} must be a literal with the 64 digits that `sha256sum {values[NAME]}` prints"
    else:
        return TensorFile(values[NAME], values[HASH].lower())
    raise Failure("task_error", fault, "task")
