"""Which of an episode's submissions it is judged by, and how far that got. Pure."""

import math
from collections.abc import Sequence
from enum import IntEnum

from agent_env.records import Pay, Verdict

# Of a verdict from before attribution, whose share counts tiny operators for too much.
MOST_ROUGH_LIBRARY_SHARE = 0.5


class FunnelStep(IntEnum):
    scored = 0
    submitted = 1
    compiled = 2
    ran = 3
    correct = 4
    faster = 5


def paid_verdict(verdicts: Sequence[Verdict], pay: Pay) -> Verdict | None:
    """Among failures, which all earn the same, that of the one that got furthest."""
    return max(verdicts[-1 if pay == "last" else 0 :], key=_merit, default=None)


def leaves_work(verdict: Verdict) -> bool:
    """Any at all, since by time alone library calls beside an idle kernel look like part of the work."""
    if verdict.attribution:
        return verdict.attribution.left > 0
    return (verdict.library_share or 0) > MOST_ROUGH_LIBRARY_SHARE


def funnel_step_of(verdict: Verdict | None) -> FunnelStep:
    if not verdict:
        return FunnelStep.scored
    if verdict.status == "correct":
        return FunnelStep.faster if (verdict.speedup or 0) > 1 else FunnelStep.correct
    if verdict.status == "incorrect":
        return FunnelStep.ran
    return FunnelStep.compiled if verdict.phase == "run" and verdict.status != "compile_error" else FunnelStep.submitted


def _merit(verdict: Verdict) -> tuple[FunnelStep, float, float]:
    """By what the run paid, since the fastest may have left its work to libraries. No other formula moves a rate."""
    paid = -math.inf if verdict.reward is None else verdict.reward
    return min(funnel_step_of(verdict), FunnelStep.correct), paid, verdict.speedup or 0
