"""What `serve --record` costs. Run as `python -m benchmarks.recording`.

Two servers take turns in one run, one of them recording. Their scorer only waits, so its rate is steady and can be that
of many GPUs.
"""

import argparse
import secrets
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import linear_regression, median
from unittest.mock import patch

from agent_env import KernelEnv, Task, Verdict, load_task
from agent_env.runs.folder import RunReader
from benchmarks.synthetic_runs import KERNEL
from tests.serving.rig import GatedScorer, InThread

# Half of those that the server scores at once.
WORKERS = 8


def one_round(url: str, clients: int, verdicts: int) -> tuple[float, float]:
    """Verdicts a second, and CPU milliseconds for each, of the server and its clients together."""
    task = load_task("edge_dot")

    def answered_at(_: int) -> float:
        env.score(task, f"correct {secrets.token_hex()}\n{KERNEL}")
        return time.monotonic()

    with KernelEnv(server=url) as env, ThreadPoolExecutor(clients) as threads:
        env.machine()
        cpu = time.process_time()
        moments = sorted(threads.map(answered_at, range(verdicts)))
        # The slope, since the wait for the first answer is latency, which a longer round would spread thinner.
        seconds_each = linear_regression(range(verdicts), moments).slope
        return 1 / seconds_each, 1000 * (time.process_time() - cpu) / verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=24, help="the most verdicts that the scorer gives in a second")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--verdicts", type=int, default=256, help="in each round")
    parser.add_argument("--rounds", type=int, default=5)
    options, score = parser.parse_args(), GatedScorer.score

    def slowly(scorer: GatedScorer, task: Task, code: str) -> Verdict:
        time.sleep(2 * WORKERS / options.rate)
        return score(scorer, task, code)

    with tempfile.TemporaryDirectory() as scratch, patch.multiple(GatedScorer, score=slowly, capacity=WORKERS):
        servers, rounds = {"plain": InThread(), "recording": InThread(record=Path(scratch))}, defaultdict(list)
        for _ in range(options.rounds):
            for name, server in servers.items():
                rounds[name].append(one_round(server.url, options.clients, options.verdicts))
        for name, server in servers.items():
            server.stop()
            rate, cpu_ms = map(median, zip(*rounds[name], strict=True))
            print(f"{name:10}{rate:8.2f} verdicts a second, {cpu_ms:.2f} CPU ms for each")
        cost = 1 - median(kept[0] / plain[0] for plain, kept in zip(*rounds.values(), strict=True))
        with RunReader(scratch) as run:
            kept = f"{len(run):,} of {options.rounds * options.verdicts:,}"
        print(f"Recording costs {cost:.1%} of the rate. It kept {kept} verdicts.")


if __name__ == "__main__":
    main()
