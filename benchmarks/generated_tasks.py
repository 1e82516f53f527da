"""Admits a random sample of generated tasks, and compares the work that the judge counts with the generator's estimate.

    python -m benchmarks.generated_tasks --sample 1000

It runs the judge's admission in this process at the small size, on the CPU. That is safe only because we wrote these
tasks. With --device cuda a worker validates them at the default size, and their measured bounds are reported.
"""

import argparse
import contextlib
import random
import statistics
import tempfile
import time
from collections import Counter
from itertools import islice

from agent_env import KernelEnv, Task
from agent_env.generation.generator import Generated, Generator
from agent_env.generation.sizing import estimate
from agent_env.tasks.fingerprints import computation_of

PROMISED_US = (50, 5000)


def admit_in_process(task: Task) -> tuple[int, int]:
    """The bytes and the flops that a call needs. Raises what the judge would refuse it with."""
    from agent_env.sandbox.judge.admission import admit
    from agent_env.sandbox.judge.reference import Reference

    [work] = admit(Reference(task.source, "cpu", tf32=False), (), lambda _: None).work
    return work.bytes, work.all_flops


def on_the_cpu(sample: list[Generated]) -> None:
    import torch

    torch.set_num_threads(1)
    ratios: dict[str, list[float]] = {"bytes": [], "flops": []}
    for each in sample:
        [task], sizes = each.family.instances("small"), each.family.sizes
        try:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                counted = admit_in_process(task)
        except Exception as error:
            print(f"{task.id}: {type(error).__name__}: {str(error)[:200]}", flush=True)
            continue
        expected = estimate(each.draft, dict(zip(sizes.names, sizes.small, strict=True)))
        ratios["bytes"].append(counted[0] / expected.bytes)
        if "compute_bound" in task.labels:
            ratios["flops"].append(counted[1] / expected.flops)
    print(f"{len(ratios['bytes'])} of {len(sample)} are admitted at the small size.")
    for name, found in ratios.items():
        low, *_, high = statistics.quantiles(found, n=50, method="inclusive")
        print(f"Counted over estimated {name}: median {statistics.median(found):.2f}, 96% in {low:.2f} to {high:.2f}.")


def on_the_gpu(sample: list[Generated]) -> None:
    bounds_us = []
    with KernelEnv(device="cuda", baseline="eager") as env:
        for each in sample:
            verdict = env.validate(each.family.task)
            bounds_us += [verdict.bound.call_us] if verdict.status == "correct" else []
            print(f"{verdict.task_id}: {verdict.cause or f'bound {bounds_us[-1]:.0f} us'}"[:300], flush=True)
    within = sum(PROMISED_US[0] <= each <= PROMISED_US[1] for each in bounds_us)
    print(f"{len(bounds_us)} of {len(sample)} are admitted, and {within} of their bounds are in {PROMISED_US} us.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sample", type=int, default=100)
    parser.add_argument("--skip", type=int, default=0, help="go on after this many of the sample")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--distinct", action="store_true", help="count the tasks that differ in more than numbers")
    options = parser.parse_args()
    generated = list(islice(Generator(options.seed), options.count))
    if options.distinct:
        print(
            len({computation_of(each.family.task.source) for each in generated}), "differ in more than their numbers."
        )
        print(len({tuple(each.draft.outline) for each in generated}), "differ in their sequence of steps.")
        print(dict(Counter(each.family.task.split for each in generated)))
    sample = random.Random(options.seed).sample(generated, options.sample)[options.skip :]
    started, cpu_started = time.monotonic(), time.process_time()
    (on_the_cpu if options.device == "cpu" else on_the_gpu)(sample)
    print(f"That took {time.monotonic() - started:.0f} s, and {time.process_time() - cpu_started:.0f} s of this CPU.")


if __name__ == "__main__":
    main()
