"""A folder under KernelBench's `runs/`: a file for each kernel, named after its level and problem."""

import os
import re
from contextlib import suppress
from pathlib import Path

from agent_env.errors import InputError
from agent_env.runs.records import StoredSubmission
from agent_env.transcripts.formats.ours import lone_submission
from agent_env.transcripts.records import ParsedTranscript
from agent_env.transcripts.text_files import read_text_file

KERNEL = re.compile(r"(?:level_(?P<level>\d+)_)?problem_(?P<problem>\d+)_(?:sample_\d+_)?kernel\.py", re.IGNORECASE)
CONFIG = "generation_config.yaml"
SETTING = re.compile(r"^(level|model_name): *['\"]?([^'\"\n]+)", re.MULTILINE)
LEVEL = re.compile(r"level_?(\d+)")


def is_kernel(path: Path) -> bool:
    return bool(KERNEL.fullmatch(path.name))


def is_prompt(path: Path) -> bool:
    return path.name.endswith("_prompt.txt") and is_kernel(_kernel_of(path))


def is_read_with_a_kernel(path: Path) -> bool:
    return path.name == CONFIG or (is_prompt(path) and os.path.exists(_kernel_of(path)))


def read_kernel(path: Path) -> ParsedTranscript:
    name, settings = KERNEL.fullmatch(path.name), _settings(path.absolute().parent)
    assert name
    level = name["level"] or settings.get("level")
    prompt = path.with_name(f"{path.stem[: -len('kernel')]}prompt.txt")
    return lone_submission(
        "kernelbench",
        StoredSubmission(kernel_code=read_text_file(path)),
        prompt=[{"role": "user", "content": read_text_file(prompt)}] if prompt.exists() else [],
        task_id=f"level{level}/{int(name['problem'])}" if level else None,
        model=settings.get("model_name"),
    )


def _kernel_of(prompt: Path) -> Path:
    return prompt.with_name(prompt.name.replace("_prompt.txt", "_kernel.py"))


def _settings(folder: Path) -> dict[str, str]:
    settings = {"level": level[1]} if (level := LEVEL.search(folder.name)) else {}
    with suppress(InputError, OSError):  # forks of the harness write no config
        settings |= SETTING.findall(read_text_file(folder / CONFIG))
    return settings
