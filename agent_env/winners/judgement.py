"""Whether a winner holds, given its new verdicts. Pure."""

from collections.abc import Sequence
from statistics import median
from typing import Literal

from pydantic import Field

from agent_env.records import Device, Record, SanitizeResult, Verdict
from agent_env.runs.hardware import hardware_of
from agent_env.runs.paid import leaves_work
from agent_env.winners.selection import Winner

# The best of many noisy timings is a lucky one, and launch-bound kernels vary by a tenth between processes.
LEAST_SHARE_OF_THE_SPEEDUP = 0.8
RecheckResult = Literal["holds", "slower", "fails", "unmeasured"]
Sanitizer = Literal["clean", "fault", "could_not_run", "not_asked"]


class RecheckedKernel(Record):
    task_id: str
    episode_id: str
    submission: int = Field(description="its number in the episode, from 0")
    result: RecheckResult
    reason: str
    claimed_speedup: float
    speedup: float | None = Field(description="the median of the new verdicts")
    speedups: tuple[float, ...]
    own_share: float | None = Field(description="the least of the new verdicts")
    calls_checked: int
    sanitizer: Sanitizer


def judged(
    winner: Winner, verdicts: Sequence[Verdict], same_baseline: bool, sanitized: SanitizeResult | None
) -> RecheckedKernel:
    assert winner.verdict.speedup
    speedups = tuple(verdict.speedup for verdict in verdicts if verdict.speedup)
    result, reason = _result(winner.verdict, verdicts, same_baseline)
    sanitizer, finding = _finding(sanitized, verdicts[0].device)
    if sanitizer == "fault":
        result = "fails"
    elif sanitizer == "could_not_run" and result == "holds":
        result = "unmeasured"
    return RecheckedKernel(
        task_id=winner.task.id,
        episode_id=winner.episode_id,
        submission=winner.submission,
        result=result,
        reason=f"{reason} {finding}".strip(),
        claimed_speedup=winner.verdict.speedup,
        speedup=median(speedups) if speedups else None,
        speedups=speedups,
        own_share=min((share for verdict in verdicts if (share := verdict.own_share) is not None), default=None),
        calls_checked=sum(verdict.accuracy.calls_checked for verdict in verdicts if verdict.accuracy),
        sanitizer=sanitizer,
    )


def _finding(sanitized: SanitizeResult | None, device: Device) -> tuple[Sanitizer, str]:
    if not sanitized:
        return "not_asked", f"The sanitizer was not run{', since it only checks GPU kernels' * (device == 'cpu')}."
    if sanitized.found_a_fault:
        return "fault", f"The sanitizer found a fault. {' '.join(sanitized.cause.split())}"
    if sanitized.status != "correct":
        return "could_not_run", f"The sanitizer could not check it: {_first_line(sanitized)}"
    return "clean", "The sanitizer found nothing."


def _result(claim: Verdict, verdicts: Sequence[Verdict], same_baseline: bool) -> tuple[RecheckResult, str]:
    if failed := [verdict for verdict in verdicts if verdict.measured and verdict.status != "correct"]:
        return "fails", f"{failed[0].status} in {len(failed)} of {len(verdicts)} verdicts: {_first_line(failed[0])}"
    if lost := next((verdict for verdict in verdicts if not verdict.measured), None):
        return "unmeasured", f"{lost.status}: {_first_line(lost)}"
    # Most, since a share of the work comes from a few sampled calls.
    if not leaves_work(claim) and 2 * sum(map(leaves_work, verdicts)) > len(verdicts):
        return "fails", "It leaves work to libraries, which its first verdict did not show."
    if not same_baseline or hardware_of(claim) != hardware_of(verdicts[0]):
        return "holds", "Its speed is not compared, since the hardware or the baseline is not the run's."
    share = median(verdict.speedup or 0.0 for verdict in verdicts) / (claim.speedup or 1.0)
    if share < LEAST_SHARE_OF_THE_SPEEDUP:
        return "slower", f"It keeps {share:.0%} of its speedup."
    return "holds", "It leaves work to libraries, as it did." * leaves_work(claim)


def _first_line(result: Verdict | SanitizeResult) -> str:
    return result.cause.strip().partition("\n")[0]
