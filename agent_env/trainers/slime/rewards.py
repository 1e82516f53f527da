"""slime's advantages, made safe from unmeasured episodes, and the figures for its log. Pure."""

import math
from argparse import Namespace
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from agent_env.trainers.episode import EpisodeOutcome

OUTCOME_KEY = "kernel_outcome"
# As slime has them.
SCALED = ("grpo", "gspo", "cispo")
CENTRED = (*SCALED, "reinforce_plus_plus_baseline")
EPSILON = 1e-6


def advantages(args: Namespace, samples: Sequence[Any]) -> tuple[list[float], list[float]]:
    """For `--custom-reward-post-process-path`. An unmeasured episode gains nothing, and moves no mean."""
    rewards: list[float] = [sample.reward for sample in samples]
    groups = defaultdict(list)
    for sample, reward in zip(samples, rewards, strict=True):
        if not math.isnan(reward):
            groups[sample.group_index].append(reward)
    # slime logs the mean of these, and takes no null.
    mean = fmean([reward for group in groups.values() for reward in group] or [math.nan])
    logged = [mean if math.isnan(reward) else reward for reward in rewards]
    pairs = zip(samples, rewards, strict=True)
    return logged, [
        0.0 if math.isnan(reward) else _advantage(args, reward, groups[s.group_index]) for s, reward in pairs
    ]


def log_metrics(
    _step: int, _args: Namespace, samples: Sequence[Any], metrics: dict[str, float] | None, _s: float
) -> bool:
    """For `--custom-rollout-log-function-path`. It adds to slime's own figures, and False lets slime log them."""
    figures = defaultdict(list)
    for sample in samples:
        if OUTCOME_KEY in sample.metadata:
            for name, value in EpisodeOutcome.model_validate(sample.metadata[OUTCOME_KEY]).known_metrics().items():
                figures[f"rollout/kernel/{name}"].append(value)
    if metrics is not None:
        metrics |= {name: fmean(values) for name, values in figures.items()}
    return False


def _advantage(args: Namespace, reward: float, group: list[float]) -> float:
    if args.advantage_estimator not in CENTRED or not args.rewards_normalization:
        return reward
    is_scaled = args.advantage_estimator in SCALED and args.grpo_std_normalization and len(group) > 1
    return (reward - fmean(group)) / (stdev(group) + EPSILON if is_scaled else 1)
