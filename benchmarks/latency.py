"""Seconds from code to verdict on a GPU, beside stock load_inline. Run as `python -m benchmarks.latency`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from agent_env import KernelEnv
from benchmarks.honest_kernels import HONEST, never_seen, with_a_compile_error
from benchmarks.stock import run_stock


def ours_s(env: KernelEnv, task: str, code: str, expected: str) -> float:
    started = time.monotonic()
    verdict = env.score(task, never_seen(code))
    if verdict.status != expected or any(build.cached for build in verdict.builds):
        raise SystemExit(f"{task}: expected a fresh {expected}, and got {verdict.feedback}")
    return time.monotonic() - started


def one_off_s(task: str, code: str) -> float:
    with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
        print(never_seen(code), file=file, flush=True)
        started = time.monotonic()
        subprocess.run([sys.executable, "-m", "agent_env", "score", task, file.name], check=True, capture_output=True)
        return time.monotonic() - started


def stock_s(task: str, code: str, capability: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return run_stock("verdict", task, never_seen(code), Path(folder), capability)["seconds"]


def print_row(name: str, seconds: list[float]) -> None:
    print(f"{name:32}" + "".join(f"{each:8.2f}" for each in seconds), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-stock", action="store_true", help="skip the stock builds, which take minutes")
    options = parser.parse_args()
    with KernelEnv(device="cuda", baseline="eager", reuse="builds") as env:
        if not (gpu := (machine := env.machine()).gpu):
            raise SystemExit("this needs a GPU")
        print(f"{gpu.name}, {os.cpu_count()} cores, torch {machine.torch}, CUDA {machine.cuda}, {machine.sandbox}")
        print(f"{'seconds':32}{'first':>8}{'later':>8}{'slowest':>8}{'error':>8}")
        rows = []
        for task, code in HONEST.items():
            first = ours_s(env, task, code, "correct")  # includes admitting the task and timing its reference
            later = [ours_s(env, task, code, "correct") for _ in range(options.repeats)]
            rows.append(
                [first, median(later), max(later), ours_s(env, task, with_a_compile_error(task), "compile_error")]
            )
            print_row(task, rows[-1])
    print_row("median", medians := [median(column) for column in zip(*rows, strict=True)])
    print_row("agent-env score, with its start", [one_off_s("rbf_expansion", HONEST["rbf_expansion"])])
    if not options.no_stock:
        stock = []
        for task, code in HONEST.items():
            stock.append(stock_s(task, code, gpu.compute_capability))
            print_row(f"{task}, stock", stock[-1:])
        print_row("median stock", [median(stock)])
        print_row("its ratio to ours", [median(stock) / ours for ours in medians[:2]])


if __name__ == "__main__":
    main()
