"""The CPU time and peak memory of working with tables of generated tasks.

    python -m benchmarks.task_tables --copies 1 10

It generates 10,000 tasks, and makes larger tables of copies with their own ids and texts. Each step runs in a process
of its own. `prompt_dataset` runs without validation.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COUNT = 10_000
COMMAND = ["-m", "agent_env", "tasks"]
DATASET = """
import sys
from agent_env import KernelEnv, list_tasks
from agent_env.trainers.trl import prompt_dataset
tasks = list_tasks(sys.argv[1])
assert len(prompt_dataset(KernelEnv(device="cpu"), tasks, test_tasks=True, validate=False)) == len(tasks)
"""


def measure(name: str, arguments: list[str]) -> None:
    started = time.monotonic()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{name} failed")
    cpu_s, wall_s = used.ru_utime + used.ru_stime, time.monotonic() - started
    print(f"{name}: {cpu_s:.1f} s of CPU, {wall_s:.0f} s in all, {used.ru_maxrss >> 10} MB", flush=True)


def write_copies(original: Path, copies: int) -> str:
    with (table := original.with_name(f"{copies}.jsonl")).open("w") as file, original.open() as lines:
        for row in map(json.loads, lines):
            for copy in range(copies):
                print(
                    json.dumps(row | {"id": f"{row['id']}_{copy}", "source": f"# {copy}\n{row['source']}"}), file=file
                )
    return str(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 10])
    options, filters = parser.parse_args(), ["--sizes", "small", "--split", "train", "--label", "bfloat16"]
    with tempfile.TemporaryDirectory() as folder:
        original = Path(folder, "tasks.jsonl")
        measure(f"generate {COUNT}", [*COMMAND, "generate", "--count", str(COUNT), "--out", str(original)])
        for copies in options.copies:
            table, count = write_copies(original, copies), copies * COUNT
            measure(f"list {count}", [*COMMAND, "list", table])
            measure(f"filter {count}", [*COMMAND, "list", table, *filters])
            measure(f"prompt_dataset {count}", ["-c", DATASET, table])


if __name__ == "__main__":
    main()
