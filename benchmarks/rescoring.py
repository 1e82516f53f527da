"""Measures the time and memory of `rescore --dry-run` as its input grows, and the repair on real submissions.

Run as `python -m benchmarks.rescoring pile`, or `python -m benchmarks.rescoring repair FOLDER`. Neither needs a GPU.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from agent_env import load_task
from agent_env.syntax import tree_of
from agent_env.transcripts.repair.search import restore_indentation
from tests.kernels import case
from tests.transcripts import samples

KERNELS = {
    "edge_dot": "cuda_edge_dot",
    "farthest_point_sampling": "cuda_fps",
    "forward_kinematics": "cuda_kinematics",
    "gcn_aggregate": "cuda_gcn",
    "rbf_expansion": "cuda_rbf",
}


def transcripts(count: int) -> Iterator[str]:
    """No two have the same code. A quarter each: a task id, a reference, a squeezed call, and a stripped draft."""
    pairs = [(load_task(task), case("submissions", kernel)) for task, kernel in KERNELS.items()]
    for number in range(count):
        task, code = pairs[number % len(pairs)]
        code = f"SAMPLE = {number}\n{code}"
        hermes = json.dumps({"name": "submit_kernel", "arguments": {"kernel_code": code}})
        rows = [
            samples.submitting(code, task_id=task.id),
            {"prompt": samples.block(task.source), "completion": f"<tool_call>{hermes}</tool_call>"},
            samples.submitting(samples.squeezed(code)),
            samples.saying(samples.block(samples.stripped(code))),
        ]
        yield json.dumps(rows[number % len(rows)]) + "\n"


def measure_dry_runs(sizes: list[int], tasks: list[str]) -> None:
    print(f"{'transcripts':>12}{'file MB':>9}{'wall s':>9}{'CPU s':>9}{'peak MB':>9}")
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            logs, output = Path(folder, "logs.jsonl"), Path(folder, "output.txt")
            with logs.open("w") as file:
                file.writelines(transcripts(size))
            command = [sys.executable, "-m", "agent_env", "rescore", logs, "--dry-run"]
            started = time.perf_counter()
            with output.open("w") as file:
                process = subprocess.Popen([*command, *(f"--tasks={each}" for each in tasks)], stdout=file)
                _, status, usage = os.wait4(process.pid, 0)
            wall_s = time.perf_counter() - started
            with output.open() as file:
                if status or sum("| submission," in line or "| draft," in line for line in file) != size:
                    raise SystemExit("the dry run did not find code in every transcript")
            cpu_s, peak_mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
            print(f"{size:12,}{logs.stat().st_size / 2**20:9.0f}{wall_s:9.1f}{cpu_s:9.1f}{peak_mb:9.1f}", flush=True)


def measure_repair(folders: list[Path]) -> None:
    texts = {file.read_text(encoding="utf-8") for folder in folders for file in folder.rglob("*.py")}
    codes = [code for code in texts if "class ModelNew" in code and tree_of(code)]
    print(f"{len(codes)} distinct submissions that parse")
    print(f"{'':22}{'unique':>8}{'of them wrong':>15}{'ambiguous':>11}{'of them right':>15}{'untouched':>11}")
    for damage in (samples.stripped, samples.without_blank_lines, samples.squeezed):
        counts = Counter[tuple[str, bool]]()
        for code in codes:
            repaired, repair = restore_indentation(damage(code))
            counts[repair, bool(tree_of(repaired)) and samples.syntax_of(repaired) == samples.syntax_of(code)] += 1
        unique, ambiguous, none = (counts[name, True] + counts[name, False] for name in ("unique", "ambiguous", "none"))
        print(
            f"{damage.__name__:22}{unique / len(codes):8.1%}{counts['unique', False]:15}"
            f"{ambiguous / len(codes):11.1%}{counts['ambiguous', True] / (ambiguous or 1):15.0%}{none:11}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    dry_runs = commands.add_parser("pile")
    dry_runs.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    dry_runs.add_argument("--tasks", action="append", default=[], help="more tasks to match among")
    commands.add_parser("repair").add_argument("folders", type=Path, nargs="+")
    options = parser.parse_args()
    if options.command == "pile":
        measure_dry_runs(options.sizes, options.tasks)
    else:
        measure_repair(options.folders)


if __name__ == "__main__":
    main()
