"""Shows what submissions earn, and why. Run as `python -m benchmarks.rewards`.

It scores the example solutions and a copy kernel, or the pairs in `--pairs`. That is a folder in which each folder has
a `task.py` and a `submission.py`, or a JSON Lines file whose rows have a `name`, a `task` and a `submission`. A row's
task is a built-in task's id or a task's text.
"""

import argparse
import json
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from pathlib import Path
from statistics import quantiles
from typing import get_args

from agent_env import KernelEnv, Task, Verdict, load_task
from agent_env.records import Baseline, Device
from agent_env.reward import AT_THE_BASELINE, HOWEVER_SLOW
from benchmarks.copy_kernel import copy_submission, copy_task
from benchmarks.honest_cases import SOLUTIONS, HonestCase, Shard

SLOWER = 10
BEATEN_FROM = 1.05
# With more tasks in flight than there are warm judges, each would be started twice.
MAX_JOBS = 6
CAUSE_CHARS, SHOWN_OPERATORS = 240, 3
LINE = "{:<36} {:<13} {:>9} {:>9} {:<13} {:>9} {:<10} {:>6} {:>5} {:>6} {:>6} {:>4}"
HEADER = LINE.format(
    "", "status", "us", "baseline", "mode", "bound", "set by", "share", "left", "reward", f"x{SLOWER}", "s"
)


def examples(device: Device, size: str) -> list[HonestCase]:
    solutions = sorted(SOLUTIONS.glob("*/*.py")) if device == "cuda" else []
    suffix = "@small" * (size == "small")
    found = [HonestCase(path.stem, load_task(path.stem + suffix), path.read_text()) for path in solutions]
    return [HonestCase("copy", copy_task(device), copy_submission(device)), *found]


def read_pairs(path: Path) -> Iterator[HonestCase]:
    def case(name: str, task: str, code: str) -> HonestCase:
        return HonestCase(name, Task(id=name, domain="pairs", source=task) if "\n" in task else load_task(task), code)

    if path.is_dir():
        for file in sorted(path.glob("*/submission.py")):
            yield case(file.parent.name, file.with_name("task.py").read_text(), file.read_text())
    else:
        for row in map(json.loads, filter(str.strip, path.read_text().split("\n"))):
            yield case(row["name"], row["task"], row["submission"])


def reward_if_slower(verdict: Verdict) -> float | None:
    if not verdict.kernel:
        return None
    slower = verdict.kernel.model_copy(update={"call_us": SLOWER * verdict.kernel.call_us})
    return verdict.model_copy(update={"kernel": slower, "payment": None}).reward


def describe(name: str, verdict: Verdict) -> str:
    def shown(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    bound, attribution = verdict.bound, verdict.attribution
    line = LINE.format(
        name,
        verdict.status,
        *(shown(each.call_us if each else None, ",.1f") for each in (verdict.kernel, verdict.baseline)),
        verdict.baseline_mode or "-",
        shown(bound.call_us if bound else None, ",.1f"),
        bound.limit if bound else "-",
        shown(verdict.bound_share, ".1%"),
        shown(attribution.left if attribution else None, ".2f"),
        shown(verdict.reward, ".3f"),
        shown(reward_if_slower(verdict), ".3f"),
        f"{verdict.total_s - verdict.queue_s:.0f}",
    )
    if verdict.cause:
        return f"{line}\n    {' '.join(verdict.cause.split())[:CAUSE_CHARS]}"
    if attribution and attribution.left:
        left = ", ".join(f"{each.name[:50]} {each.call_us:,.1f}" for each in attribution.operators[:SHOWN_OPERATORS])
        library = f"library {attribution.library_us:,.1f} of the reference's {attribution.reference_library_us:,.1f}"
        return f"{line}\n    own {attribution.own_us:,.1f}, free {attribution.free_us:,.1f}, {library}: {left}"
    return line


def summarise(verdicts: dict[str, Verdict]) -> Iterator[str]:
    statuses = Counter(verdict.status for verdict in verdicts.values())
    yield ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    correct = {name: verdict for name, verdict in sorted(verdicts.items()) if verdict.status == "correct"}
    rewards = sorted(verdict.reward or 0.0 for verdict in correct.values())
    if len(rewards) > 1:
        spread = rewards[0], *quantiles(rewards, method="inclusive"), rewards[-1]
        yield "rewards of the correct (least, quartiles, most): " + " ".join(f"{each:.3f}" for each in spread)
        yield f"at {AT_THE_BASELINE} or more: {sum(each >= AT_THE_BASELINE for each in rewards)}"
    lists = {
        f"under {HOWEVER_SLOW}": [name for name, each in correct.items() if (each.reward or 0) < HOWEVER_SLOW],
        "over their bound by more than 5%": [n for n, each in correct.items() if (each.bound_share or 0) > BEATEN_FROM],
        "rejected": sorted(name for name, each in verdicts.items() if each.status == "rejected"),
    }
    yield from (f"{title}: {len(names)} {' '.join(names)}".strip() for title, names in lists.items())


def score(env: KernelEnv, cases: Sequence[HonestCase], jobs: int) -> Iterator[tuple[str, Verdict]]:
    """As they come."""
    pool = ThreadPoolExecutor(jobs)
    try:
        names = {pool.submit(env.score, case.task, case.code): case.name for case in cases}
        yield from ((names[future], future.result()) for future in as_completed(names))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only those whose name starts with one of these")
    parser.add_argument("--pairs", type=Path)
    parser.add_argument("--device", choices=get_args(Device), default="cuda")
    parser.add_argument("--baseline", choices=get_args(Baseline))
    parser.add_argument("--size", choices=("default", "small"), default="default", help="of the example solutions")
    parser.add_argument("--shard", type=Shard.parse, default=Shard(0, 1), metavar="I/N")
    parser.add_argument("--jobs", type=int, default=min(MAX_JOBS, len(os.sched_getaffinity(0))))
    parser.add_argument("--verdicts", type=Path, help="a file to keep them in, as JSON Lines")
    options = parser.parse_args(arguments)
    cases = list(read_pairs(options.pairs)) if options.pairs else examples(options.device, options.size)
    if unknown := [name for name in options.names if not any(case.name.startswith(name) for case in cases)]:
        parser.error(f"no name starts with {unknown[0]}")
    cases = options.shard.of([case for case in cases if case.name.startswith(tuple(options.names) or "")])
    verdicts, started = dict[str, Verdict](), time.monotonic()
    with ExitStack() as stack:
        env = stack.enter_context(KernelEnv(device=options.device, baseline=options.baseline, reuse="builds"))
        kept = stack.enter_context(open(options.verdicts or os.devnull, "w"))
        print(HEADER, flush=True)
        for name, verdict in score(env, cases, options.jobs):
            verdicts[name] = verdict
            print(describe(name, verdict), flush=True)
            print(json.dumps({"name": name, **verdict.model_dump(mode="json")}), file=kept, flush=True)
    print(f"{len(verdicts)} verdicts in {time.monotonic() - started:.0f} s", *summarise(verdicts), sep="\n")


if __name__ == "__main__":
    main()
