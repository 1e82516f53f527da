"""The stages of a job, and what each needs of the device. On the CPU target, the device is the core that times."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Literal


class Need(IntEnum):
    NONE = 0
    SHARE = 1
    """It runs code on the device, and its result doesn't depend on what else does."""
    WHOLE = 2
    """It takes times, so nothing may run beside it."""


EvaluationStage = Literal["check", "time", "attribute", "profile"]
"""Those in which a judge has a runner call a model."""
Stage = Literal["discover", "compile", "admit", "script", EvaluationStage]

NEEDS: dict[Stage, Need] = {
    "discover": Need.NONE,  # import the file, to find what it builds
    "compile": Need.NONE,
    "admit": Need.SHARE,  # find out whether the task is fit to be scored, and its tolerances
    "check": Need.SHARE,  # the first calls, which are not timed
    "time": Need.WHOLE,  # these calls are checked too
    "attribute": Need.WHOLE,  # find out whose code the time is spent in
    "profile": Need.WHOLE,  # each kernel's time, as advice
    "script": Need.WHOLE,  # a model's code with no judge, which may take times of its own
}


def need_of(stages: Iterable[Stage]) -> Need:
    return max((NEEDS[stage] for stage in stages), default=Need.NONE)
