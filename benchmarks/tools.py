"""Seconds for `compile_kernel` beside a submission's build, and for a verdict in Triton beside one in CUDA.

Run as `python -m benchmarks.tools`. Every file is new to the caches, and the four kinds take turns.
"""

import argparse
import os
import secrets
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from agent_env import KernelEnv, load_task
from agent_env.env import run_job
from agent_env.jobs import CompileJob

EXAMPLES = Path(__file__).parents[1] / "examples"
TASK = "edge_dot"
FILES = {"CUDA": EXAMPLES / "solutions/graphs/edge_dot.py", "Triton": EXAMPLES / "languages/triton/edge_dot.py"}


def unseen(language: str) -> str:
    return FILES[language].read_text().replace("edge_dot_kernel", f"edge_dot_{secrets.token_hex(4)}")


def measure(env: KernelEnv, language: str) -> dict[str, float]:
    started = time.monotonic()
    compiled = run_job(env, CompileJob(task=load_task(TASK), kernel_code=unseen(language)))
    between = time.monotonic()
    verdict = env.score(TASK, unseen(language))
    if not compiled.compiled or verdict.status != ("correct" if env.machine().gpu else "not_run"):
        raise SystemExit(f"{language}: {compiled.cause} {verdict.feedback}")
    builds = {"its builder": verdict.builds[0].build_s} if verdict.builds else {}
    return {"compile_kernel": between - started, "submit_kernel": time.monotonic() - between, **builds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    repeats, seconds = parser.parse_args().repeats, defaultdict(list)
    with KernelEnv(device="cuda", baseline="eager", reuse="builds") as env:
        machine = env.machine()
        print(
            f"{machine.gpu.name if machine.gpu else 'no GPU, so a submission is only compiled'}, {os.cpu_count()} cores"
        )
        languages = [language for language in FILES if language.lower() in machine.languages]
        for language in languages * (repeats + 1):
            for name, spent_s in measure(env, language).items():
                seconds[f"{language}, {name}"].append(spent_s)
    print(f"{'seconds':28}{'median':>8}{'least':>8}{'most':>8}")
    for name, (_, *later) in seconds.items():  # the first admits the task
        print(f"{name:28}{median(later):8.2f}{min(later):8.2f}{max(later):8.2f}")


if __name__ == "__main__":
    main()
