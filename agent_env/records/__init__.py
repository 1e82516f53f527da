"""What goes into a job and what comes out."""

from agent_env.records.base import Record
from agent_env.records.failure import Failure, Phase, Status
from agent_env.records.machine import GpuSpecs, Machine
from agent_env.records.measurements import (
    MAX_KERNEL_NAME_CHARS,
    MAX_KERNELS,
    Accuracy,
    Advice,
    Build,
    KernelResources,
    KernelTime,
    Seeds,
    Timing,
)
from agent_env.records.options import Baseline, Device, EpisodeRules, Limits, Pay, Reuse, Sandbox, ScoringOptions
from agent_env.records.task import Difficulty, Sizes, Split, Task
from agent_env.records.verdict import BaselineMode, Verdict

__all__ = [
    "MAX_KERNELS",
    "MAX_KERNEL_NAME_CHARS",
    "Accuracy",
    "Advice",
    "Baseline",
    "BaselineMode",
    "Build",
    "Device",
    "Difficulty",
    "EpisodeRules",
    "Failure",
    "GpuSpecs",
    "KernelResources",
    "KernelTime",
    "Limits",
    "Machine",
    "Pay",
    "Phase",
    "Record",
    "Reuse",
    "Sandbox",
    "ScoringOptions",
    "Seeds",
    "Sizes",
    "Split",
    "Status",
    "Task",
    "Timing",
    "Verdict",
]
