"""Measures a machine on the traffic of a training run. Run as `python -m benchmarks.training`.

It sends groups as fast as they are answered, first one for each task, which is new, and then round them again. Last, it
sends groups at half that second rate, and times each from its sending to its last verdict.
"""

import argparse
import itertools
import math
import os
import random
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import fmean, median

from agent_env import KernelEnv, Limits, Task, Verdict
from benchmarks.throughput import LONG_KERNEL_US, spread
from benchmarks.training_traffic import GROUP, STATUSES, TASKS, Problem, Sample, groups, problems

MOST_GROUPS_AT_ONCE = 64


@dataclass(frozen=True)
class ScoredGroup:
    samples: list[Sample]
    verdicts: list[Verdict]
    seconds: float


def score(env: KernelEnv, samples: list[Sample]) -> ScoredGroup:
    started = time.monotonic()
    with ThreadPoolExecutor(len(samples)) as pool:
        verdicts = list(pool.map(lambda sample: env.score(sample.task, sample.code), samples))
    return ScoredGroup(samples, verdicts, time.monotonic() - started)


def at_full_load(env: KernelEnv, traffic: Iterator[list[Sample]], seconds: float, callers: int) -> list[ScoredGroup]:
    done, lock, ends = list[ScoredGroup](), threading.Lock(), time.monotonic() + seconds

    def caller(_: int) -> None:
        while time.monotonic() < ends:
            with lock:
                if not (samples := next(traffic, None)):
                    return
            done.append(score(env, samples))

    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(caller, range(callers)))
    return done


def at_a_rate(env: KernelEnv, traffic: Iterator[list[Sample]], seconds: float, groups_a_s: float) -> list[ScoredGroup]:
    """Groups come at random moments, whether or not the earlier ones have been answered."""
    rng, ends, sent = random.Random(0), time.monotonic() + seconds, []
    with ThreadPoolExecutor(MOST_GROUPS_AT_ONCE) as pool:
        while time.monotonic() < ends:
            sent.append(pool.submit(score, env, next(traffic)))
            time.sleep(rng.expovariate(groups_a_s))
    return [each.result() for each in sent]


def describe(done: Sequence[ScoredGroup]) -> Iterator[str]:
    pairs = [pair for group in done for pair in zip(group.samples, group.verdicts, strict=True)]
    by_kind = defaultdict[str, list[Verdict]](list)
    for sample, verdict in pairs:
        by_kind[f"{sample.kind}, {sample.language}"].append(verdict)
        if verdict.status not in STATUSES[sample.kind]:
            yield f"  UNEXPECTED {sample.task.id}, {sample.kind}: {verdict.status}. {verdict.cause[:200]}"
    yield f"  {'mean seconds':26}{'verdicts':>9}{'waiting':>9}{'building':>9}{'the rest':>9}"
    for kind, verdicts in sorted(by_kind.items()):
        waiting, total = fmean(each.queue_s for each in verdicts), fmean(each.total_s for each in verdicts)
        building = fmean(max((build.build_s for build in each.builds), default=0) for each in verdicts)
        yield f"  {kind:26}{len(verdicts):9}{waiting:9.2f}{building:9.2f}{total - waiting - building:9.2f}"
    for name, spreads in spreads_by_length(done).items():
        yield f"  spread of a group's speedups, {name}: {median(spreads):.2%} at the median of {len(spreads)} groups"


def spreads_by_length(done: Sequence[ScoredGroup]) -> dict[str, list[float]]:
    """A group's right kernels all do the same work."""
    spreads = defaultdict[str, list[float]](list)
    for group in done:
        right = [verdict for verdict in group.verdicts if verdict.speedup and verdict.kernel]
        if len(speedups := [verdict.speedup or 0 for verdict in right]) > 1:
            is_long = right[0].kernel and right[0].kernel.call_us >= LONG_KERNEL_US
            name = f"from {LONG_KERNEL_US} us" if is_long else f"under {LONG_KERNEL_US} us"
            spreads[name].append(spread(speedups))
    return spreads


def made_new(problem: Problem) -> Problem:
    """So that no stored profile is for its task."""
    source = f"{problem.task.source}\nNEVER_SEEN = {secrets.token_hex(8)!r}\n"
    return Problem(Task(id=problem.task.id, domain="benchmarks", source=source), problem.kernels)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--tasks", type=int, default=TASKS)
    parser.add_argument("--seconds", type=float, default=300, help="of sending, in each of the last two parts")
    parser.add_argument("--callers", type=int, default=max(1, len(os.sched_getaffinity(0)) // 2))
    parser.add_argument("--run-timeout", type=float, default=Limits().run_s)
    options = parser.parse_args(arguments)
    chosen = [made_new(problem) for problem in problems(options.device, options.tasks)]
    with KernelEnv(device=options.device, limits=Limits(run_s=options.run_timeout)) as env:
        machine = env.machine()
        print(f"{machine.gpu.name if machine.gpu else 'No GPU'}, {os.cpu_count()} cores, torch {machine.torch}")

        def rate(name: str, traffic: Iterator[list[Sample]], seconds: float) -> float:
            started = time.monotonic()
            done = at_full_load(env, traffic, seconds, options.callers)
            groups_a_s, tasks = len(done) / (time.monotonic() - started), {each.samples[0].task for each in done}
            print(f"{name}: {groups_a_s * GROUP * 3600:,.0f} an hour, {len(done)} groups on {len(tasks)} tasks")
            print(*describe(done), sep="\n", flush=True)
            return groups_a_s

        rate("New tasks", groups(iter(chosen), seed=1), math.inf)
        groups_a_s = rate("Prepared tasks", groups(itertools.cycle(chosen), seed=2), options.seconds)
        done = at_a_rate(env, groups(itertools.cycle(chosen), seed=3), options.seconds, groups_a_s / 2)
    seconds = sorted(group.seconds for group in done)
    tail = seconds[len(seconds) * 99 // 100]
    print(f"At half load: {median(seconds):.1f} s a group, and {tail:.1f} s at the 99th percentile of {len(done)}")
    print(*describe(done), sep="\n")


if __name__ == "__main__":
    main()
