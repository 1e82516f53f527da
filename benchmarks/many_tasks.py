"""Looks for growth in memory while tasks come and go. Run as `python -m benchmarks.many_tasks`, as root.

Each task gets one group of submissions on the CPU target, and all of them share one build.
"""

import argparse
import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from agent_env import KernelEnv
from tests.kernels import solution, task
from tests.rigs.processes import descendants, parents

READINGS = 10
# What each submission of a group does with the task's factor, and its status.
GROUP = [
    *[("affine(x, {factor})", "correct")] * 3,
    *[("affine(x, {factor}, 1.0)", "incorrect")] * 3,
    *[("affine(x, {factor}", "compile_error")] * 3,
    ("affine(x, {factor})[9999]", "runtime_error"),
]


def private_mb(pid: int) -> float:
    """Its share of the memory that is no mapped file."""
    with suppress(OSError):
        kb = dict(re.findall(r"(\w+): +(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text()))
        return (int(kb["Pss"]) - int(kb["Pss_File"])) / 1024
    return 0.0


def reading() -> dict[str, float]:
    parent_of, worker = parents(), descendants(os.getpid())
    zygote = Counter(parent_of.get(pid) for pid in worker).most_common(1)[0][0]
    assert zygote
    sandboxed = [private_mb(pid) for pid in worker if parent_of.get(pid) == zygote]
    return {
        "caller": private_mb(os.getpid()),
        "supervisor": private_mb(parent_of[zygote]),
        "zygote": private_mb(zygote),
        "largest sandboxed process": max(sandboxed),
        "all sandboxed processes": sum(sandboxed),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=500)
    tasks, unexpected = parser.parse_args().tasks, 0
    with KernelEnv(device="cpu", sandbox="local", baseline="eager", reuse="builds") as env:
        for number in range(1, tasks + 1):
            factor = 2 + number / tasks
            scaling = task(f"return x * {factor}")
            codes = [solution(f"return {result.format(factor=factor)}") for result, _ in GROUP]
            verdicts = env.score_many([(scaling, code) for code in codes])
            for verdict, (_, status) in zip(verdicts, GROUP, strict=True):
                if verdict.status != status:
                    unexpected += 1
                    print(f"Not {status}: {verdict.feedback}", flush=True)
            if number % max(1, tasks // READINGS) == 0:
                figures = ", ".join(f"{name} {mb:.0f} MB" for name, mb in reading().items())
                print(f"After {number * len(GROUP)} verdicts: {figures}", flush=True)
    print(f"{unexpected} unexpected verdicts")


if __name__ == "__main__":
    main()
