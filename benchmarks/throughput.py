"""Measures the pace and the steadiness of one GPU's worker under load. Run as `python -m benchmarks.throughput`.

No two submissions have the same device code. Half are right, a quarter wrong, and a quarter don't compile. Stock builds
of the same mix follow. With the defaults it takes about eight minutes.
"""

import argparse
import itertools
import math
import os
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median, stdev

from agent_env import KernelEnv, Verdict
from benchmarks import honest_kernels as kernels
from benchmarks.stock import StockBuild, run_stock, stock_build_cpu_s
from benchmarks.worker_memory import WorkerMemory

SPREAD_OVER, PAIRS, MORE_WORK_PERCENT, MEMORY_WINDOW, LONG_KERNEL_US = 20, 20, 5, 100, 50


@dataclass(frozen=True)
class Attempt:
    task: str
    code: str
    expected: str
    extra_work: int | None = None
    lap: int = 0


def attempts() -> Iterator[Attempt]:
    for lap in itertools.count():
        for task, honest in kernels.HONEST.items():
            # On every other lap, this task's two right ones are a pair that differs in its work.
            paired = task == "rbf_expansion" and lap % 2 and lap < 2 * PAIRS
            for extra in (0, MORE_WORK_PERCENT) if paired else (None, None):
                code = honest if extra is None else kernels.rbf_with_more_work(extra)
                yield Attempt(task, kernels.never_seen(code), "correct", extra, lap)
            yield Attempt(task, kernels.never_seen(kernels.with_a_mistake(task)), "incorrect")
            yield Attempt(task, kernels.never_seen(kernels.with_a_compile_error(task)), "compile_error")


def keep_busy(env: KernelEnv, seconds: float, done: list[tuple[Attempt, Verdict]]) -> float:
    """Returns the seconds until the last verdict."""
    stream, lock, started = attempts(), threading.Lock(), time.monotonic()

    def caller(_: int) -> None:
        while time.monotonic() < started + seconds:
            with lock:
                attempt = next(stream)
            done.append((attempt, env.score(attempt.task, attempt.code)))

    callers = len(os.sched_getaffinity(0)) * 3 // 2
    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(caller, range(callers)))
    return time.monotonic() - started


def report_verdicts(done: list[tuple[Attempt, Verdict]]) -> None:
    print(f"statuses: {dict(Counter(verdict.status for _, verdict in done))}")
    print(f"cache hits: {sum(v.cached or any(build.cached for build in v.builds) for _, v in done)}")
    honest = [verdict for attempt, verdict in done if attempt.expected == "correct"]
    print(f"honest kernels refused: {sum(verdict.status != 'correct' for verdict in honest)} of {len(honest)}")
    for attempt, verdict in done:
        if verdict.status != attempt.expected:
            print(f"  {attempt.task}: expected {attempt.expected}, and got {verdict.feedback}")
    print(f"{'':24}{'verdicts':>9}{'us':>8}{'speedup':>9}{'spread of 20: median':>22}{'worst':>7}{'of all':>8}")
    for task in kernels.HONEST:
        right = right_ones(done, task)
        speedups = [verdict.speedup or 0 for verdict in right]
        starts = range(0, max(1, len(speedups) - SPREAD_OVER + 1), SPREAD_OVER)
        spreads = [spread(speedups[start : start + SPREAD_OVER]) for start in starts]
        print(
            f"{task:24}{len(right):9}{call_us(right):8.1f}{median(speedups):9.1f}"
            f"{median(spreads):22.2%}{max(spreads):7.2%}{spread(speedups):8.2%}"
        )
    less, more = ({a.lap: v.speedup for a, v in done if a.extra_work == extra} for extra in (0, MORE_WORK_PERCENT))
    ranked = [(less[lap] or 0) > (more[lap] or math.inf) for lap in less.keys() & more.keys()]
    print(f"{MORE_WORK_PERCENT}% more work ranked slower: {sum(ranked)} of {len(ranked)}")


def right_ones(done: list[tuple[Attempt, Verdict]], task: str) -> list[Verdict]:
    return [v for a, v in done if a.task == task and a.expected == v.status == "correct" and a.extra_work is None]


def call_us(verdicts: list[Verdict]) -> float:
    return median(verdict.kernel.call_us for verdict in verdicts if verdict.kernel)


def spread(values: list[float]) -> float:
    return stdev(values) / fmean(values)


def compare_with_stock(done: list[tuple[Attempt, Verdict]], hourly: float, builds: int, capability: str) -> None:
    chosen = list(itertools.islice(attempts(), builds))
    with tempfile.TemporaryDirectory() as folder:
        to_build = [StockBuild(each.task, each.code, each.expected != "compile_error") for each in chosen]
        cpu_s = stock_build_cpu_s(to_build, Path(folder), capability)
        # As if a core never waited for the next build, nor imported torch for it.
        stock_hourly = len(os.sched_getaffinity(0)) / cpu_s * 3600
        print(f"stock: {stock_hourly:,.0f} builds an hour at best. Ours is {hourly / stock_hourly:.1f} times that.")
        print(f"stock: {cpu_s:.1f} CPU-seconds a build. Ours is 1/{cpu_s / build_cpu_s(done):.1f} of that.")
        for task in dict.fromkeys(attempt.task for attempt in chosen):
            if (ours := call_us(right := right_ones(done, task))) >= LONG_KERNEL_US:
                calls = int(median(verdict.kernel.calls_per_round for verdict in right if verdict.kernel))
                number = [attempt.task for attempt in chosen].index(task)
                built = Path(folder, str(number))
                plain = run_stock("loop", task, chosen[number].code, built, capability, calls)["call_us"]
                print(f"{task}: {ours:.1f} us, against {plain:.1f} in a plain loop of {calls}: {ours / plain - 1:+.1%}")


def build_cpu_s(done: list[tuple[Attempt, Verdict]]) -> float:
    return fmean(build.cpu_s for _, verdict in done for build in verdict.builds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--stock-builds", type=int, default=32)
    parser.add_argument("--verdicts", type=Path, help="a file to keep them in, as JSON Lines")
    options = parser.parse_args()
    done: list[tuple[Attempt, Verdict]] = []
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    # In a container the worker's memory would be out of sight.
    with KernelEnv(device="cuda", sandbox="local", baseline="eager", reuse="builds") as env:
        if not (gpu := (machine := env.machine()).gpu):
            raise SystemExit("this needs a GPU")
        print(f"{gpu.name}, {os.cpu_count()} cores of {machine.cpu}, torch {machine.torch}, CUDA {machine.cuda}")
        (memory := WorkerMemory(lambda: len(done) // MEMORY_WINDOW)).start()
        seconds = keep_busy(env, options.seconds, done)
        memory.stopped.set()
        memory.join()
    if options.verdicts:
        options.verdicts.write_text("".join(f"{verdict.model_dump_json()}\n" for _, verdict in done))
    print(f"{len(done)} verdicts in {seconds:.0f} s: {(hourly := len(done) / seconds * 3600):,.0f} an hour")
    print(f"{build_cpu_s(done):.2f} CPU-seconds a build")
    report_verdicts(done)
    for name, readings in (("host", memory.host_mb), ("GPU", memory.gpu_mb)):
        print(f"{name} MB at each {MEMORY_WINDOW}th verdict:", *(f"{mb:.0f}" for at, mb in readings.items() if at))
    if options.stock_builds:
        compare_with_stock(done, hourly, options.stock_builds, gpu.compute_capability)


if __name__ == "__main__":
    main()
