"""Scores the honest kernels again and again on a GPU, and counts refusals. Run as `python -m benchmarks.refusals`.

Builds are reused, and every verdict has a new process. A thousand take about seven minutes.
"""

import argparse

from agent_env import KernelEnv
from benchmarks.honest_kernels import HONEST
from benchmarks.throughput import spread

LAP = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verdicts", type=int, default=1000)
    scored = refused = 0
    with KernelEnv(device="cuda", reuse="builds") as env:
        while scored < parser.parse_args().verdicts:
            for task, code in HONEST.items():
                verdicts = env.score_many([(task, code)] * LAP)
                speedups = [verdict.speedup for verdict in verdicts if verdict.speedup]
                scored, refused = scored + LAP, refused + LAP - len(speedups)
                print(*(f"{verdict.feedback}\n" for verdict in verdicts if not verdict.speedup), end="")
                print(f"{refused} of {scored} refused. Spread of {task}: {spread(speedups):.2%}", flush=True)
    raise SystemExit(refused > 0)


if __name__ == "__main__":
    main()
