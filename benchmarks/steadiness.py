"""Scores honest kernels again and again on a GPU: refusals, and how much their times move.

Run as `python -m benchmarks.steadiness`. Builds are reused, and every verdict has a new process and new inputs.
It takes about five minutes.
"""

import argparse
from statistics import median, quantiles

from agent_env import KernelEnv
from benchmarks.honest_kernels import HONEST


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verdicts", type=int, default=200)
    each = max(2, parser.parse_args().verdicts // len(HONEST))
    refusals = 0
    print(f"{'':24}{'correct':>8}{'near-ties':>10}{'median us':>10}{'p5 us':>8}{'p95 us':>8}{'speedup':>9}")
    with KernelEnv(device="cuda") as env:
        for task, code in HONEST.items():
            verdicts = env.score_many([(task, code)] * each)
            for verdict in verdicts:
                if verdict.status != "correct":
                    refusals += 1
                    print(f"{task}: {verdict.feedback}")
            times = [verdict.kernel.call_us for verdict in verdicts if verdict.kernel]
            near_ties = sum(verdict.accuracy.calls_set_aside for verdict in verdicts if verdict.accuracy)
            low, *_, high = quantiles(times, n=20, method="inclusive")
            speedup = median(verdict.speedup for verdict in verdicts if verdict.speedup)
            print(
                f"{task:24}{len(times):8}{near_ties:10}{median(times):10.1f}{low:8.1f}{high:8.1f}{speedup:9.1f}",
                flush=True,
            )
    raise SystemExit(f"{refusals} refusals" if refusals else 0)


if __name__ == "__main__":
    main()
