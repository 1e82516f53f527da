"""Runs stock_harness.py in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

from agent_env import Task, load_task


def run_stock(mode: str, task: Task | str, code: str, folder: Path, capability: str, *rest: object) -> dict[str, float]:
    """A second run in the same folder finds the first one's build."""
    folder.mkdir(exist_ok=True)
    files = [folder / "task.py", folder / "submission.py"]
    files[0].write_text(load_task(task).source)
    files[1].write_text(code)
    environment = os.environ | {"TORCH_EXTENSIONS_DIR": str(folder), "TORCH_CUDA_ARCH_LIST": capability}
    command = [sys.executable, Path(__file__).with_name("stock_harness.py"), mode, *files, *map(str, rest)]
    return json.loads(subprocess.check_output(command, env=environment, text=True).splitlines()[-1])
