"""The rollout loop's own time and memory for each episode, as a run grows.

Run as `python -m benchmarks.rollouts`. It needs no GPU, and takes a few minutes. The model is a scripted server on
loopback, and the scorer answers at once. An episode has four turns and two submissions of 4 KB. Each size is played by
a new process, through the real SDK, into a real run folder.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from agent_env import KernelEnv
from agent_env.rollouts.launch import rollout
from agent_env.rollouts.options import Endpoint, Policy
from tests.kernels import FROM_TRANSCRIPTS
from tests.rigs.scripted_model import ScriptedModel, by_turn, call, chat, submit
from tests.rollouts.named_scorer import NamedScorer

TASKS, CODE = 5, "x" * 4096


def measure(url: str, episodes: int) -> str:
    scorer = NamedScorer()
    scorer.scored = deque(maxlen=0)  # or its list of all that it has scored would grow
    with scorer.installed(), KernelEnv(device="cpu", baseline="eager") as env, tempfile.TemporaryDirectory() as folder:

        def play(name: str, samples: int) -> tuple[float, float]:
            wall, cpu = time.perf_counter(), time.process_time()
            options = {"endpoint": Endpoint(base_url=url), "policy": Policy(model="scripted"), "samples": samples}
            summary = rollout(env, FROM_TRANSCRIPTS[:TASKS], out=Path(folder, name), **options)
            assert summary.correct == TASKS * samples
            return time.perf_counter() - wall, time.process_time() - cpu

        play("imports", 1)
        wall_s, cpu_s = play("run", episodes // TASKS)
        resume_s, _ = play("run", episodes // TASKS)
        disk_kb = Path(folder, "run/run.sqlite").stat().st_size / 1024
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    each = f"{1000 * wall_s / episodes:10.1f}{1000 * cpu_s / episodes:10.1f}{disk_kb / episodes:10.1f}"
    return f"{episodes:10}{each}{peak_mb:10.1f}{resume_s:10.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("episodes", type=int, nargs="*", default=[1000, 10_000])
    sizes = parser.parse_args().episodes
    submissions = [chat(submit(f"{status} {CODE}")) for status in ("incorrect", "correct")]
    script = by_turn(chat(call("get_gpu_specs")), *submissions, chat(content="Done."))
    print("".join(f"{name:>10}" for name in ("episodes", "wall ms", "CPU ms", "disk KB", "peak MB", "resume s")))
    spawn = multiprocessing.get_context("spawn")
    with ScriptedModel(script, remember=False) as model, ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for episodes in sizes:
            print(pool.submit(measure, model.url, episodes).result(), flush=True)


if __name__ == "__main__":
    main()
