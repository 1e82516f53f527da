"""Plants faults in honest kernels, and counts how many are caught. Run as `python -m benchmarks.planted_faults`.

A mutant that is judged correct is run beside its honest kernel by a witness. It has survived if the two differ by more
than rounding, and is left out of the rate if they don't. Exits with 1 if under 99% are caught.
"""

import argparse
import os
import time
from fnmatch import fnmatchcase
from pathlib import Path

from agent_env import KernelEnv, Limits
from benchmarks.honest_cases import Shard, honest_cases
from benchmarks.planted_faults.mutants import Mutant, all_mutants, sample
from benchmarks.planted_faults.report import caught_and_proven, describe, passes, report
from benchmarks.planted_faults.results import CAUGHT, Result
from benchmarks.planted_faults.scoring import score_mutants

PROGRESS_EVERY = 20


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.planted_faults", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--count", type=int, default=480, help="mutants, of all shards together")
    parser.add_argument("--seed", type=int, default=0, help="chooses the mutants. The judge draws its own inputs.")
    parser.add_argument("--sizes", choices=["small", "default"], default="small", help="of the library's tasks")
    parser.add_argument("--only", nargs="+", metavar="ID", help="these in place of a sample. * is a wildcard.")
    parser.add_argument("--shard", type=Shard.parse, default="0/1", metavar="I/N", help="I counts from 0")
    parser.add_argument("--witness", choices=["passed", "all"], default="passed", help="which mutants get one")
    parser.add_argument("--run-timeout", type=float, default=10, metavar="SECONDS", help="for one mutant")
    parser.add_argument("--output", type=Path, metavar="FILE", help="append each result as a line of JSON")
    parser.add_argument("--list", action="store_true", help="print the mutants, and score nothing")
    parser.add_argument("--report", nargs="+", type=Path, metavar="FILE", help="only report on earlier outputs")
    return parser.parse_args()


def choose(options: argparse.Namespace) -> list[Mutant]:
    cases = honest_cases(options.device, [options.sizes])
    mutants, own = all_mutants(cases), {case.name for case in options.shard.of(cases)}
    for pattern in options.only or ():
        if not any(fnmatchcase(mutant.id, pattern) for mutant in mutants):
            raise SystemExit(f"no mutant for {options.device} has the id {pattern}")
    if options.only:
        mutants = [mutant for mutant in mutants if any(fnmatchcase(mutant.id, each) for each in options.only)]
    else:
        mutants = sample(mutants, options.count, options.seed)
    return [mutant for mutant in mutants if mutant.honest.name in own]


def score(mutants: list[Mutant], options: argparse.Namespace) -> list[Result]:
    results: list[Result] = []
    env = KernelEnv(device=options.device, baseline="eager", reuse="builds", limits=Limits(run_s=options.run_timeout))
    with env, open(options.output or os.devnull, "a", encoding="utf-8") as output:
        if options.device == "cuda" and not env.machine().gpu:
            raise SystemExit("this needs a GPU, or --device cpu")
        started = time.monotonic()
        for result in score_mutants(env, mutants, options.witness == "all"):
            results.append(result)
            print(result.to_json(), file=output, flush=True)
            if result.outcome not in (*CAUGHT, "equivalent") or result.status == "timeout":
                print(f"{result.outcome}: {describe(result)}", flush=True)
            if len(results) % PROGRESS_EVERY == 0 or len(results) == len(mutants):
                caught, proven = caught_and_proven(results)
                progress = f"{len(results)} of {len(mutants)} scored, {caught} of {proven} caught"
                print(f"{time.monotonic() - started:4.0f} s  {progress}", flush=True)
    return results


def read(paths: list[Path]) -> list[Result]:
    """A mutant's later result on a task replaces its earlier one."""
    results = [Result.from_json(line) for path in paths for line in path.read_text(encoding="utf-8").splitlines()]
    return list({(result.id, result.task): result for result in results}.values())


def main() -> None:
    options = parse_options()
    if options.list:
        for mutant in choose(options):
            print(f"{mutant.id}\n    - {mutant.before}\n    + {mutant.after}")
        return
    results = read(options.report) if options.report else score(choose(options), options)
    if not results:
        raise SystemExit("there are no results")
    print(*report(results), sep="\n")
    raise SystemExit(not passes(results))


if __name__ == "__main__":
    main()
