"""Seconds for a warm verdict in Docker, beside `local`. Run as `python -m benchmarks.sandboxes`."""

import argparse
from statistics import median

from agent_env import KernelEnv
from benchmarks.honest_kernels import HONEST
from benchmarks.latency import ours_s, print_row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with (
        KernelEnv(device="cuda", sandbox="local", baseline="eager", reuse="builds") as local,
        KernelEnv(device="cuda", sandbox="docker", baseline="eager", reuse="builds") as docker,
    ):
        print(f"{'seconds':32}{'local':>8}{'docker':>8}{'ratio':>8}")
        rows = []
        for task, code in HONEST.items():
            # In turns, so that a drift of the machine falls on both. The first turn admits the task.
            turns = [
                [ours_s(env, task, code, "correct") for env in (local, docker)] for _ in range(1 + options.repeats)
            ]
            outside, inside = map(median, zip(*turns[1:], strict=True))
            rows.append([outside, inside, inside / outside])
            print_row(task, rows[-1])
    print_row("median", [median(column) for column in zip(*rows, strict=True)])


if __name__ == "__main__":
    main()
