"""Runs stock_harness.py in a process of its own."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from agent_env import Task, load_task


class StockBuild(NamedTuple):
    task: Task | str
    code: str
    compiles: bool


def stock_build_cpu_s(builds: Sequence[StockBuild], folder: Path, capability: str) -> float:
    """The mean, with a build on every core. Each is left in the subfolder that has its number."""

    def cpu_s(number: int, build: StockBuild) -> float:
        result = run_stock("build", build.task, build.code, folder / str(number), capability)
        assert bool(result["built"]) == build.compiles, load_task(build.task).id
        return result["cpu_s"]

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return fmean(pool.map(cpu_s, range(len(builds)), builds))


def run_stock(mode: str, task: Task | str, code: str, folder: Path, capability: str, *rest: object) -> dict[str, float]:
    """A second run in the same folder finds the first one's build."""
    folder.mkdir(exist_ok=True)
    files = [folder / "task.py", folder / "submission.py"]
    files[0].write_text(load_task(task).source)
    files[1].write_text(code)
    environment = os.environ | {"TORCH_EXTENSIONS_DIR": str(folder), "TORCH_CUDA_ARCH_LIST": capability}
    command = [sys.executable, Path(__file__).with_name("stock_harness.py"), mode, *files, *map(str, rest)]
    return json.loads(subprocess.check_output(command, env=environment, text=True).splitlines()[-1])
