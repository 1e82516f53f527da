"""Scores every honest kernel again and again, and counts refusals. Run as `python -m benchmarks.refusals`.

Builds are reused, and every verdict has a new process. Any status but `correct` is a refusal.
"""

import argparse
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from agent_env import KernelEnv, Verdict
from benchmarks.honest_cases import HonestCase, Shard, honest_cases

SHOWN = 5
# Verdicts in flight must not span more tasks than there are warm judges.
MAX_TASKS_IN_FLIGHT = 4


def share_out(verdicts: int, cases: Sequence[HonestCase]) -> dict[HonestCase, int]:
    each, rest = divmod(verdicts, len(cases))
    return {case: count for number, case in enumerate(cases) if (count := each + (number < rest))}


def score_repeatedly(env: KernelEnv, counts: dict[HonestCase, int]) -> Iterator[tuple[HonestCase, list[Verdict]]]:
    def score(case: HonestCase) -> list[Verdict]:
        verdicts = []
        # One after another, so that the first one's build serves the rest.
        for _ in range(counts[case]):
            verdicts.append(verdict := env.score(case.task, case.code))
            if verdict.status != "correct":
                print(f"REFUSED {label(case)}: {verdict.status}, {verdict.seeds!r}\n{verdict.feedback}", flush=True)
        return verdicts

    with ThreadPoolExecutor(min(MAX_TASKS_IN_FLIGHT, len(os.sched_getaffinity(0)))) as pool:
        yield from zip(counts, pool.map(score, counts), strict=True)


def label(case: HonestCase) -> str:
    return f"{case.name} on {case.task.id}"


def largest(verdicts: Sequence[Verdict], figure: str) -> float:
    return max((getattr(verdict.accuracy, figure) for verdict in verdicts if verdict.accuracy), default=0)


def print_closest_calls(scored: dict[HonestCase, list[Verdict]]) -> None:
    for figure in ("error_over_tolerance", "calls_set_aside"):
        ranked = sorted(((largest(verdicts, figure), label(case)) for case, verdicts in scored.items()), reverse=True)
        lines = [f"{value:10.3g}  {name}" for value, name in ranked[:SHOWN] if value]
        print(f"Largest {figure} in one verdict:", *lines or ["      none"], sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--verdicts", type=int, default=1000, help="of all shards together")
    parser.add_argument("--shard", type=Shard.parse, default="0/1", metavar="I/N", help="I counts from 0")
    options = parser.parse_args()
    cases = honest_cases(options.device, ["small", "default"])
    own = options.shard.of(cases)
    counts = {case: count for case, count in share_out(max(0, options.verdicts), cases).items() if case in own}
    if not counts:
        parser.error("that leaves nothing to score")
    scored: dict[HonestCase, list[Verdict]] = {}
    total = refused = 0
    with KernelEnv(device=options.device, baseline="eager", reuse="builds") as env:
        if options.device == "cuda" and not env.machine().gpu:
            raise SystemExit("this needs a GPU, or --device cpu")
        started = time.monotonic()
        for case, verdicts in score_repeatedly(env, counts):
            scored[case] = verdicts
            total += len(verdicts)
            refused += sum(verdict.status != "correct" for verdict in verdicts)
            error = largest(verdicts, "error_over_tolerance")
            seconds = time.monotonic() - started
            print(f"{seconds:4.0f} s  {refused} of {total} refused  error {error:.2g}  {label(case)}", flush=True)
    print_closest_calls(scored)
    print(f"{refused} of {total} verdicts were refusals, over {len(scored)} pairs of kernel and task.")
    raise SystemExit(refused > 0)


if __name__ == "__main__":
    main()
