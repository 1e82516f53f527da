"""Scores mutants, many at once so that their builds overlap."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from functools import partial

from agent_env import KernelEnv, Verdict
from benchmarks.honest_cases import HonestCase
from benchmarks.planted_faults.mutants import Mutant
from benchmarks.planted_faults.results import Result
from benchmarks.planted_faults.witness import Witness, witness_code

# More in flight would span more tasks than there are warm judges, and the device sets the pace anyway.
MAX_THREADS = 16


def score_mutants(env: KernelEnv, mutants: Sequence[Mutant], witness_all: bool) -> Iterator[Result]:
    """As they finish. Each honest kernel is scored too, as a control."""
    pool = ThreadPoolExecutor(min(MAX_THREADS, len(os.sched_getaffinity(0))))
    controls: dict[HonestCase, Future[Verdict]] = {}
    pending = []
    try:
        for mutant in mutants:
            # It is queued ahead of its mutants, so those that wait for it can't keep it from a thread.
            if (honest := mutant.honest) not in controls:
                controls[honest] = pool.submit(env.score, honest.task, honest.code)
            pending.append(pool.submit(_score, env, mutant, controls[honest], witness_all))
        for finished in as_completed(pending):
            yield finished.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _score(env: KernelEnv, mutant: Mutant, control: Future[Verdict], witness_all: bool) -> Result:
    honest = mutant.honest
    result = partial(Result, mutant.id, honest.task.id, mutant.kind, mutant.before, mutant.after)
    verdict = env.score(honest.task, mutant.code)
    if (refusal := control.result()).status != "correct":
        return result(None, cause=f"The honest kernel is {refusal.status}: {refusal.cause}")
    witness = None
    if verdict.status == "correct" or (witness_all and verdict.status in ("incorrect", "rejected")):
        witness = Witness.read(env.score(honest.task, witness_code(honest.code, mutant.code)))
    return result(
        verdict.status,
        verdict.phase,
        verdict.cause,
        verdict.accuracy and verdict.accuracy.error_over_tolerance,
        verdict.accuracy and verdict.accuracy.calls_set_aside,
        witness,
    )
