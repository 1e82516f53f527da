"""Whether a group of episodes gives a trainer anything to learn from. Pure."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from agent_env.reports.episode_metrics import EpisodeMetrics
from agent_env.reports.records import Groups
from agent_env.reward import leave_as_much

# Launch-bound kernels move by a few percent from one process to the next, which no single verdict shows.
LEAST_NOISE = 0.05


class GroupMember(NamedTuple):
    reward: float
    speedup: float
    noise: float
    left_share: float | None


def member_of(metrics: EpisodeMetrics) -> GroupMember | None:
    """None for an episode with no reward."""
    if metrics.reward is None:
        return None
    kernel = metrics.paid.kernel if metrics.paid else None
    noise = kernel.noise_us / kernel.call_us if kernel else 0.0
    return GroupMember(metrics.reward, metrics.speedup or 0.0, noise, metrics.paid.left_share if metrics.paid else None)


def count_groups(groups: Iterable[list[GroupMember]]) -> Groups:
    return Groups(**Counter(kind for group in groups for kind in _kinds_of_group(group)))


def _kinds_of_group(group: list[GroupMember]) -> list[str]:
    if len(group) < 2:
        return []
    if len({member.reward for member in group}) == 1:
        return ["count", "equal_rewards"]
    slowest, *_, fastest = sorted(group, key=lambda member: member.speedup)
    tied = 0 < fastest.speedup <= slowest.speedup * (1 + max(LEAST_NOISE, slowest.noise + fastest.noise))
    least, *_, most = sorted(member.left_share or 0.0 for member in group)
    return ["count", "only_noise"] if tied and leave_as_much(least, most) else ["count"]
