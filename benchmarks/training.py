"""Measures a machine on the traffic of a training run. Run as `python -m benchmarks.training`.

It sends groups as fast as they are answered, first one for each task, which is new, and then round them again. Then it
sends groups at half that rate, and times each from its sending to its last verdict. Stock builds come last.
"""

import argparse
import itertools
import json
import os
import random
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from agent_env import Limits, Task, Verdict, load_task
from agent_env.records import Device
from benchmarks.row_tasks import RowTask
from benchmarks.stock import StockBuild, stock_build_cpu_s
from benchmarks.training_figures import ScoredGroup, ScoredPart, describe, unexpected
from benchmarks.training_traffic import (
    GROUP,
    LANGUAGES,
    ROOT,
    TASKS,
    Problem,
    Sample,
    groups,
    problem_of,
    problems,
    sample,
)

LOAD = 0.5
REPEATS_ALONE = 3


@dataclass(frozen=True)
class Part:
    name: str
    groups: list[list[Sample]]
    callers: int = 1
    load: float | None = None
    full_groups_a_s: float | None = None


def made_new(problem: Problem) -> Problem:
    """So that no stored profile is for its task."""
    source = f"{problem.task.source}\nNEVER_SEEN = {secrets.token_hex(8)!r}\n"
    return Problem(Task(id=problem.task.id, domain="benchmarks", source=source), problem.kernels)


def plan(options: argparse.Namespace) -> list[Part]:
    # Its task is none of the others. It pays for starting the worker, and for a machine's precompiled headers.
    first = problem_of(RowTask(max(options.tasks, TASKS), options.device))
    parts = [Part("Warming up", [[sample(first, "right", language) for language in first.kernels]])]
    chosen = [made_new(problem) for problem in problems(options.device, options.tasks)]

    full_groups_a_s = options.full_rate and options.full_rate / GROUP / 3600

    def traffic(count: int, seed: int) -> list[list[Sample]]:
        return list(itertools.islice(groups(itertools.cycle(chosen), seed), count))

    parts += [
        Part("New tasks", traffic(len(chosen), seed=1), options.callers),
        Part("Prepared tasks", traffic(options.groups, seed=2), options.callers),
        Part("At half load", traffic(options.half_load_groups, seed=3), load=LOAD, full_groups_a_s=full_groups_a_s),
    ]
    if options.alone:
        task, code, language = load_task(options.alone[0]), options.alone[1].read_text(), LANGUAGES[options.device][0]
        problem = made_new(Problem(task, {language: lambda _: code}))
        for name, count in (("new", 1), ("warm", REPEATS_ALONE)):
            parts.append(Part(f"{task.id} alone, {name}", [[sample(problem, "right", language)] for _ in range(count)]))
    return [part for part in parts if part.groups]


def run(parts: Sequence[Part], device: Device, run_s: float, checkout: Path = ROOT) -> Iterator[ScoredPart]:
    """In a process of its own, which imports `agent_env` from the checkout."""
    sent = [
        {
            "groups": [
                {"task": group[0].task.model_dump(mode="json"), "codes": [each.code for each in group]}
                for group in part.groups
            ],
            "callers": part.callers,
            "load": part.load,
            "full_groups_a_s": part.full_groups_a_s,
        }
        for part in parts
    ]
    path = os.pathsep.join(filter(None, [str(checkout.resolve()), os.environ.get("PYTHONPATH")]))
    command, pipe = [sys.executable, "-P", Path(__file__).with_name("training_load.py")], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ | {"PYTHONPATH": path}, text=True) as load:
        assert load.stdin and load.stdout
        with load.stdin:
            json.dump({"device": device, "run_s": run_s, "parts": sent}, load.stdin)
        for part, answer in zip(parts, map(json.loads, load.stdout), strict=False):
            scored = [
                ScoredGroup(samples, list(map(Verdict.model_validate_json, group["verdicts"])), group["seconds"])
                for samples, group in zip(part.groups, answer["groups"], strict=True)
            ]
            yield ScoredPart(scored, answer["seconds"])
    if load.returncode:
        raise SystemExit(f"scoring ended with status {load.returncode}")


def stock_cpu_s(samples: Sequence[Sample], builds: int, capability: str) -> float:
    """The mean for a submission, from building some of them. Triton's are counted as costing nothing."""
    in_cpp = [each for each in samples if each.language != "triton"]
    built = random.Random(0).sample(in_cpp, min(builds, len(in_cpp)))
    chosen = [StockBuild(each.task, each.code, each.kind != "not compiling") for each in built]
    with tempfile.TemporaryDirectory() as folder:
        return stock_build_cpu_s(chosen, Path(folder), capability) * len(in_cpp) / len(samples)


def main(arguments: Sequence[str] | None = None) -> None:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--tasks", type=int, default=TASKS)
    parser.add_argument("--groups", type=int, default=TASKS, help="on prepared tasks")
    parser.add_argument("--half-load-groups", type=int, default=TASKS)
    parser.add_argument("--full-rate", type=float, help="verdicts an hour to halve, instead of the measured rate")
    parser.add_argument("--callers", type=int, default=max(1, cores // 2))
    parser.add_argument("--run-timeout", type=float, default=Limits().run_s)
    parser.add_argument("--checkout", type=Path, default=ROOT, help="of another release, to measure that one")
    parser.add_argument("--stock-builds", type=int, default=cores)
    parser.add_argument("--alone", nargs=2, type=Path, metavar=("TASK", "SUBMISSION"), help="also time these files")
    options = parser.parse_args(arguments)
    if not (options.checkout / "agent_env/__init__.py").is_file():
        parser.error(f"{options.checkout} is not a checkout of this project")
    if not options.tasks and (options.groups or options.half_load_groups or options.stock_builds):
        parser.error("groups and stock builds need at least one task")
    parts = plan(options)
    for part, scored in zip(parts, run(parts, options.device, options.run_timeout, options.checkout), strict=True):
        if part is parts[0]:
            machine = scored.groups[0].verdicts[0].machine
            assert machine, scored.groups[0].verdicts[0].cause
            print(f"{machine.gpu.name if machine.gpu else 'No GPU'}, {cores} cores, torch {machine.torch}")
            # The warm-up's kernels are in different languages, so its figures would mislead.
            lines = unexpected(scored)
        else:
            lines = describe(scored)
        print(part.name, *lines, sep="\n  ", flush=True)
    if options.stock_builds:
        mix = [each for group in parts[1].groups for each in group]
        cpu_s = stock_cpu_s(mix, options.stock_builds, machine.gpu.compute_capability if machine.gpu else "")
        # As if a core never waited for the next build, and nothing were run.
        print(f"Stock builds\n  {cores / cpu_s * 3600:,.0f} an hour at best, at {cpu_s:.1f} CPU-seconds a submission")


if __name__ == "__main__":
    main()
