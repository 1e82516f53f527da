"""Seconds from code to verdict on a GPU, beside stock load_inline. Run as `python -m benchmarks.latency`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from agent_env import KernelEnv, load_task
from benchmarks.honest_kernels import HONEST, never_seen


def ours_s(env: KernelEnv, task: str, code: str, expected: str) -> float:
    started = time.monotonic()
    verdict = env.score(task, never_seen(code))
    if verdict.status != expected or any(build.cached for build in verdict.builds):
        raise SystemExit(f"{task}: expected a fresh {expected}, and got {verdict.feedback}")
    return time.monotonic() - started


def stock_s(task: str, code: str, capability: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, "task.py"), Path(folder, "submission.py")]
        files[0].write_text(load_task(task).source)
        files[1].write_text(never_seen(code))
        environment = os.environ | {"TORCH_EXTENSIONS_DIR": folder, "TORCH_CUDA_ARCH_LIST": capability}
        command = [sys.executable, Path(__file__).with_name("stock_harness.py"), *files]
        return float(subprocess.check_output(command, env=environment, text=True).split()[-1])


def with_an_error(code: str) -> str:
    return code.replace("threadIdx.x", "threadIdx.x + undeclared_offset", 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-stock", action="store_true", help="skip the stock builds, which take minutes")
    options = parser.parse_args()
    with KernelEnv(device="cuda") as env:
        if not (gpu := (machine := env.machine()).gpu):
            raise SystemExit("this needs a GPU")
        print(f"{gpu.name}, {os.cpu_count()} cores, torch {machine.torch}, CUDA {machine.cuda}, {machine.sandbox}")
        print(f"{'seconds':24}{'first':>8}{'later':>8}{'slowest':>8}{'error':>8}{'stock':>8}")
        rows = []
        for task, code in HONEST.items():
            first = ours_s(env, task, code, "correct")  # includes admitting the task and timing its reference
            later = [ours_s(env, task, code, "correct") for _ in range(options.repeats)]
            error = ours_s(env, task, with_an_error(code), "compile_error")
            stock = float("nan") if options.no_stock else stock_s(task, code, gpu.compute_capability)
            rows.append([first, median(later), max(later), error, stock])
            print(f"{task:24}" + "".join(f"{seconds:8.2f}" for seconds in rows[-1]), flush=True)
    medians = [median(column) for column in zip(*rows, strict=True)]
    print(f"{'median':24}" + "".join(f"{seconds:8.2f}" for seconds in medians))
    print(f"stock over ours: {medians[-1] / medians[1]:.1f}")


if __name__ == "__main__":
    main()
