"""`recheck_run`: scores a run's best kernels again."""

from collections.abc import Sequence
from typing import Any, Literal

from agent_env.env import KernelEnv, capacity_of, run_job, settings_of
from agent_env.errors import InputError
from agent_env.jobs import SanitizeJob
from agent_env.progress import map_with_progress
from agent_env.records import Record, Verdict
from agent_env.runs.folder import PathLike, RunReader
from agent_env.runs.records import Manifest
from agent_env.winners.judgement import RecheckedKernel, judged
from agent_env.winners.selection import Winner, best_kernels

TOP, REPEATS = 10, 5


class Recheck(Record):
    format: Literal[1] = 1
    repeats: int
    kernels: tuple[RecheckedKernel, ...]


def recheck_run(
    run: PathLike,
    *,
    tasks: str | Sequence[str] = (),
    top: int = TOP,
    per_task: int = 1,
    repeats: int = REPEATS,
    sanitizer: bool = True,
    **env_options: Any,
) -> Recheck:
    """Score the run's best kernels again, on new weights and inputs and against a baseline that is timed anew.

    Args:
        tasks: Only these ids or glob patterns.
        top: How many kernels in all.
        per_task: How many of them may be for one task.
        repeats: How many verdicts each gets.
        sanitizer: A GPU kernel holds only if compute-sanitizer has run it and found nothing.
        env_options: Those of `KernelEnv`. The target, baseline, language, TF32 and limits are by default the run's.
    """
    for name, value in (("top", top), ("per_task", per_task), ("repeats", repeats)):
        if value < 1:
            raise InputError(f"{name} must be 1 or more, and is {value}")
    given = {name: value for name, value in env_options.items() if value is not None}
    if given.get("reuse") == "all":
        raise InputError("with reuse all, the cache would answer with the first verdict. Use builds or none.")
    with RunReader(run) as opened:
        winners = best_kernels(opened, [tasks] if isinstance(tasks, str) else tasks, per_task)[:top]
    usual = _options_of(opened.manifest, winners[0].verdict)
    if "server" in given:
        usual.pop("limits", None)
    with KernelEnv(**usual | given) as env:
        scoring = settings_of(env).scoring
        same_baseline = (scoring.baseline, scoring.tf32) == (usual["baseline"], usual["tf32"])
        kernels = map_with_progress(
            lambda winner: _recheck(env, winner, repeats, sanitizer, same_baseline),
            winners,
            threads=capacity_of(env),
            line="Scored {done:,} of {total:,} kernels again.",
            note="Scoring again",
        )
    return Recheck(repeats=repeats, kernels=tuple(kernels))


def _options_of(manifest: Manifest, verdict: Verdict) -> dict[str, Any]:
    """Without `all`, no verdict comes from the cache, and each task gets new weights and a new baseline time."""
    baseline = manifest.baseline_of(verdict).removesuffix("_graph")
    tf32 = bool(manifest.config.get("rules", {}).get("tf32"))
    kept = {name: value for name in ("limits", "language") if (value := manifest.config.get(name))}
    return {"device": verdict.device, "baseline": baseline, "tf32": tf32, "reuse": "builds"} | kept


def _recheck(env: KernelEnv, winner: Winner, repeats: int, sanitizer: bool, same_baseline: bool) -> RecheckedKernel:
    """One verdict after another, so that it is built once and its timings are spread over a while."""
    verdicts = [env.score(winner.task, winner.kernel_code) for _ in range(repeats)]
    job = SanitizeJob(task=winner.task, kernel_code=winner.kernel_code)
    sanitized = run_job(env, job) if sanitizer and verdicts[0].device == "cuda" else None
    return judged(winner, verdicts, same_baseline, sanitized)
